"""A comparison as a picture. `layout` describes it once, as shapes, and `formats` writes those in a file's format."""

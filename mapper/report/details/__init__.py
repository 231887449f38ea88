"""details.json and the dump."""

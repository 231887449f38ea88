"""A snapshot's files: encoding, reading and writing."""

"""A file for each command, and those that only one command uses."""

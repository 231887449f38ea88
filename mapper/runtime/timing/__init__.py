"""The run summary: what a board would take, and apart from that what this machine took."""

"""The records and files of a snapshot."""

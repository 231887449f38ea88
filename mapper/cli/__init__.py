"""The command line: the only place for flags and printing."""

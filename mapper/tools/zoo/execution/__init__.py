"""Runs one job: from the cache, in a process, or on a cluster."""

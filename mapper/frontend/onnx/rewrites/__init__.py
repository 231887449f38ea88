"""Replaces nodes by simpler ones with the same result."""

"""A zoo's results for people and for CI."""

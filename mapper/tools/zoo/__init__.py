"""Compiling many models, with a cache, reports and a baseline."""

"""Weights and tables as integers, and their bytes."""

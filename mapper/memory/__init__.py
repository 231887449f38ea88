"""Packing intervals into a capacity."""

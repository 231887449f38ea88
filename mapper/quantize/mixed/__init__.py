"""Measures accuracy, and chooses what runs in BF16 or on the CPU."""

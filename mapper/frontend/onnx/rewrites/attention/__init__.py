"""Fused attention, its caches and rotary embeddings, taken apart again."""

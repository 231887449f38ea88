"""The typed graph of primitives."""

"""A layer's L1 tiling and quick time estimate."""

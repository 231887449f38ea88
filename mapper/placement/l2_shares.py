"""How full L2 may get. Each stage was tuned with its own figure, so merging two would change Plans."""

# The room that is left for alignment and fragmentation.
ALLOCATED_SHARE = 0.98
"""Codegen fills this much with ping-pong buffers. It knows real sizes, and can shrink them if packing fails."""
USABLE_SHARE = 0.96
"""The estimate fills this much. It knows only the busiest column's buffers, before alignment."""
CHAIN_GROWTH = 1.12
"""A chain needs this many times its peak, because its rolling buffers leave holes."""
PLACEABLE_SHARE = 0.75
"""A layer whose smallest call needs more goes to the CPU: it could not be tiled further if packing failed."""

# The room that weights may fill when they are fetched far ahead.
PREFETCH_SHARE = 0.85
"""Of all L2, and of its lower memory tile. Long-lived blocks are the hardest to pack round."""
RESIDENT_SHARE = 0.8
"""Of the room that no chain needs, for weights that stay between inferences."""

BUFFER_SHARE = 0.5
"""Of a memory tile, for one buffer. Larger ones pack badly."""
BAND_SHARE = 0.3
"""Of a memory tile, for a buffer that joins several tiles or stripes."""

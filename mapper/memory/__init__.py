"""Packing intervals into a capacity."""

from mapper.memory.blocks import Block, Packing
from mapper.memory.packing import pack

__all__ = ["Block", "Packing", "pack"]

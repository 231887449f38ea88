"""What each primitive computes, for any box of its output."""

from mapper.machine.kernels.call import Operand
from mapper.machine.kernels.stages import compute

__all__ = ["Operand", "compute"]

"""What each primitive computes, for any box of its output."""

from mapper.machine.kernels.call import KernelOperand
from mapper.machine.kernels.stages import compute

__all__ = ["KernelOperand", "compute"]

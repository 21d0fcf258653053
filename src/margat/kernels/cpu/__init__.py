"""The Numba backend.

A kernel's optional arguments are None where they don't apply, and Numba then leaves out the code
under `if argument is not None`. It prunes no other form of that test, so there is never an `else`.
"""

from margat.kernels.cpu import margins, negatives
from margat.kernels.cpu.aggregation import aggregate
from margat.kernels.cpu.backward_pass import backward
from margat.kernels.cpu.forward_pass import forward

__all__ = ["aggregate", "backward", "forward", "margins", "negatives"]

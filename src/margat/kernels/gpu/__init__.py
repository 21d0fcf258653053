"""The Triton backend. It offers the same functions as `margat.kernels.cpu`.

Work per edge is spread evenly over programs. Work per node is spread over segments of its edges, so
that a hub holds up no launch. Every sum has one owner and a fixed order: there are no atomics.
"""

from margat.kernels.gpu.attention import aggregate
from margat.kernels.gpu.passes import backward, forward

__all__ = ["aggregate", "backward", "forward"]

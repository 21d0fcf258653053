"""The Triton backend. It offers the same functions as `margat.kernels.cpu`.

On all but large graphs a GPU waits for Python, so a layer is one launch forward and two backward. A
program walks the edges of one node. Every sum has one owner and a fixed order: there are no atomics.
"""

from margat.kernels.gpu import margins, negatives, walk
from margat.kernels.gpu.aggregation import aggregate
from margat.kernels.gpu.backward_pass import backward
from margat.kernels.gpu.forward_pass import forward

__all__ = ["aggregate", "backward", "forward", "margins", "negatives", "walk"]

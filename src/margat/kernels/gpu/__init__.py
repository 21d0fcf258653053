"""The Triton backend. It offers the same passes as `margat.kernels.cpu`.

Work per edge is spread evenly over programs. Work per node is spread over segments of its edges, so
that a hub holds up no launch. Every sum has one owner and a fixed order: there are no atomics.
"""

from margat.kernels.gpu.attention import aggregate, attend, attend_backward
from margat.kernels.gpu.scores import additive_backward, additive_scores, pair_backward, pair_scores

__all__ = [
    "additive_backward",
    "additive_scores",
    "aggregate",
    "attend",
    "attend_backward",
    "pair_backward",
    "pair_scores",
]

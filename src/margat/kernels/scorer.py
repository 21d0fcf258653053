"""What a backend needs to know in order to score edges."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from margat.graph.adjacency import Adjacency


class Scorer(NamedTuple):
    """The score of an edge from `j` to `i`, per head. `f` is LeakyReLU with `slope`.

    - With `att_target` (GAT): `f(att · source[j] + att_target · target[i] + edge)`.
    - Without (GATv2): `att · f(source[j] + target[i] + edge @ edge_weight)`.
    - With `offset` (C-GAT): `f(that + offset)`.

    Without `edge_weight`, `edge` may be that product already. Only the reference computes this form.
    """

    source: Tensor  # [sources, heads, channels]
    target: Tensor  # [targets, heads, channels]
    att: Tensor  # [1, heads, channels]
    att_target: Tensor | None = None  # [1, heads, channels]
    edge: Tensor | None = None  # [edges, heads] for GAT, else [edges, features]
    edge_weight: Tensor | None = None  # [features, heads, channels]
    offset: Tensor | None = None  # [1, heads]
    slope: float = 0.2


# Any other scorer is a function that gives an adjacency's `[edges, heads]` scores, in plain PyTorch.
AnyScorer = Scorer | Callable[[Adjacency], Tensor]

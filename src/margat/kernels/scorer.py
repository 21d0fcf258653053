"""What a backend needs to know in order to score edges."""

from typing import NamedTuple

from torch import Tensor

from margat.graph import Adjacency


class Scorer(NamedTuple):
    """The score of an edge from `j` to `i`, per head. `f` is LeakyReLU with `slope`.

    - With `att_target` (GAT): `f(att · source[j] + att_target · target[i] + edge)`.
    - Without (GATv2): `att · f(source[j] + target[i] + edge @ edge_weight)`.
    - With `offset` (C-GAT): `f(that + offset)`.
    """

    source: Tensor  # [sources, heads, channels]
    target: Tensor  # [targets, heads, channels]
    att: Tensor  # [1, heads, channels]
    att_target: Tensor | None = None  # [1, heads, channels]
    edge: Tensor | None = None  # [edges, heads] for GAT, else [edges, features]
    edge_weight: Tensor | None = None  # [features, heads, channels]
    offset: Tensor | None = None  # [1, heads]
    slope: float = 0.2


class End(NamedTuple):
    """One end of the edges, for a scorer's backward pass."""

    adjacency: Adjacency  # grouped by this end
    order: Tensor | None  # each edge's row in the per-edge tensors, where it is not its own
    own: Tensor
    other: Tensor
    att: Tensor
    scores: Tensor | None  # given once, to take the scores' gradient back through the outer `f` in place
    into: Tensor | None  # a gradient to add to, in place

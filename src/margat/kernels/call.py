"""One call of a fused backend: its tensors, and all else."""

from typing import NamedTuple

from torch import Tensor

from margat.graph.adjacency import Adjacency
from margat.kernels.dropout import Dropout
from margat.kernels.scorer import Scorer


class AttentionCall(NamedTuple):
    """All that has no gradient."""

    adjacency: Adjacency
    slope: float
    top_k: int
    dropout: Dropout
    flat: bool = False  # the bias and the output have heads × channels as one dimension
    takes_loss: bool = False  # whether the pass leaves a `LossSlot`


class Inputs(NamedTuple):
    """Everything that attention can be differentiated by. A backward pass returns the gradients in this form.

    Without `values`, only scores are computed. With `scores`, the scorer's fields after it are None.
    A `source` of None is the values themselves, which lets their gradients be added in place. Only then
    may `target` be None too, with the same meaning.
    """

    values: Tensor | None = None
    bias: Tensor | None = None
    mask: Tensor | None = None
    scores: Tensor | None = None
    source: Tensor | None = None
    target: Tensor | None = None
    att: Tensor | None = None
    att_target: Tensor | None = None
    edge: Tensor | None = None
    edge_weight: Tensor | None = None
    offset: Tensor | None = None

    def scorer(self, slope: float) -> Scorer:
        source = self.values if self.source is None else self.source
        target = self.values if self.target is None else self.target
        assert source is not None and target is not None and self.att is not None
        return Scorer(source, target, self.att, self.att_target, self.edge, self.edge_weight, self.offset, slope)


class Results(NamedTuple):
    """A forward pass's results."""

    out: Tensor | None  # [targets, heads, channels]
    scores: Tensor  # [edges, heads]
    weights: Tensor | None  # [edges, heads], before dropout and the mask


class NegativeGradients(NamedTuple):
    """Non-edges that the layer's scorer scored too, and the gradient of those scores."""

    pairs: Adjacency  # the same number of sources for each target
    edge: Tensor | None  # [pairs, features]
    scores: Tensor  # [pairs, heads]
    grad: Tensor


class Upstream(NamedTuple):
    """The gradients that reach a backward pass. At least one of the first two is there. All are contiguous."""

    out: Tensor | None
    scores: Tensor | None  # from the margin losses
    negatives: NegativeGradients | None = None  # only for the CPU

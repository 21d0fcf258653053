"""The specification of every kernel, in plain PyTorch. It runs on any device."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from margat.graph import Adjacency
from margat.kernels.dropout import NO_DROPOUT, Dropout
from margat.kernels.pairs import Members
from margat.kernels.scorer import Scorer


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def score(adjacency: Adjacency, scorer: Scorer) -> Tensor:
    """`[edges, heads]` scores."""
    source, target, att = _wide(scorer.source), _wide(scorer.target), _wide(scorer.att)
    sources, targets = adjacency.sources, adjacency.targets
    if scorer.att_target is not None:
        scores = (source * att).sum(-1).index_select(0, sources)
        scores = scores + (target * scorer.att_target).sum(-1).index_select(0, targets)
        return leaky_relu(scores if scorer.edge is None else scores + scorer.edge, scorer.slope)
    hidden = source.index_select(0, sources) + target.index_select(0, targets)
    if scorer.edge is not None and scorer.edge_weight is not None:
        hidden = hidden + torch.einsum("ed,dhc->ehc", scorer.edge.to(att.dtype), _wide(scorer.edge_weight))
    scores = (leaky_relu(hidden, scorer.slope) * att).sum(-1)
    return scores if scorer.offset is None else leaky_relu(scores + scorer.offset, scorer.slope)


def _sort_within(values: Tensor, groups: Tensor, *, descending: bool) -> Tensor:
    """Per column, the stable order by group and then by value."""
    by_value = values.argsort(dim=0, descending=descending, stable=True)
    return by_value.gather(0, groups[by_value].argsort(dim=0, stable=True))


def select(adjacency: Adjacency, scores: Tensor, top_k: int) -> Tensor:
    """Whether each edge is among its target's `top_k`, per head. Ties go to the earlier edge."""
    targets = adjacency.targets
    rank = torch.arange(adjacency.num_edges, device=scores.device) - adjacency.pointer[targets]
    order = _sort_within(scores.detach(), targets, descending=True)
    return torch.zeros_like(scores, dtype=torch.bool).scatter(0, order, (rank < top_k)[:, None].expand_as(order))


def normalise(adjacency: Adjacency, scores: Tensor, top_k: int = 0) -> Tensor:
    """A softmax over each target's `top_k` edges, or over all of them if that is 0."""
    targets = adjacency.targets
    if top_k:
        scores = scores.masked_fill(~select(adjacency, scores, top_k), -torch.inf)
    zeros = scores.new_zeros(adjacency.num_targets, scores.shape[1])
    best = zeros.scatter_reduce(0, targets[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    weights = (scores - best.index_select(0, targets)).exp()
    return weights / zeros.index_add(0, targets, weights).index_select(0, targets)


def aggregate(adjacency: Adjacency, weights: Tensor, values: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
    """`[targets, heads, channels]` weighted sums of the sources' values."""
    messages = dropout.apply(weights).unsqueeze(-1) * _wide(values).index_select(0, adjacency.sources)
    return messages.new_zeros(adjacency.num_targets, *values.shape[1:]).index_add(0, adjacency.targets, messages)


def attention(
    adjacency: Adjacency, scorer: Scorer, values: Tensor, bias: Tensor | None, top_k: int, dropout: Dropout
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the scores, and the weights before dropout."""
    scores = score(adjacency, scorer)
    weights = normalise(adjacency, scores, top_k)
    out = aggregate(adjacency, weights, values, dropout)
    return out if bias is None else out + bias, scores, weights.detach()


def hinge(high: Tensor, highs: Members, low: Tensor, lows: Members, counted: Tensor | None, margin: float) -> Tensor:
    """The sum of `max(0, low + margin - high)` over heads and over each target's pairs.

    `counted`, one flag per row of `low`, leaves some out. Sorting each target's scores tells each
    score how many pairs it violates, so a target of degree d costs d log d.
    """
    values = torch.cat([low.index_select(0, lows.edges) + margin, high.index_select(0, highs.edges)])
    targets = torch.cat([lows.targets(), highs.targets()])
    is_high = torch.arange(len(values), device=values.device) >= len(lows.edges)
    is_low = ~is_high
    if counted is not None:
        is_low = torch.cat([counted[lows.edges].bool(), is_low[len(lows.edges) :]])
    order = _sort_within(values.detach(), targets, descending=False)
    row = targets[order[:, 0]]
    highs_below = is_high[order].cumsum(0) - highs.pointer[row, None]
    lows_so_far = is_low[order].cumsum(0)
    lows_above = lows_so_far[(highs.pointer + lows.pointer)[row + 1] - 1] - lows_so_far
    signed = highs_below * is_low[order] - lows_above * is_high[order]
    return (values.gather(0, order) * signed).sum()


def column_sums(adjacency: Adjacency, weights: Tensor) -> Tensor:
    """How much attention each source receives, over all heads."""
    transposed = adjacency.transposed
    assert transposed.order is not None
    # Not `index_add`, whose atomics on a GPU would make the draws differ from run to run.
    return torch.segment_reduce(weights.sum(1)[transposed.order], "sum", offsets=transposed.pointer, unsafe=True)


def draw_negatives(
    importance: Tensor, targets: int, count: int, neighbours: Adjacency, ids: Tensor | None, groups: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`count` sources per target, in proportion to `importance`, and whether each slot found one.

    A source is never the target, one of its `neighbours`, or of another of the `groups`. `ids` gives
    the sources' numbers in `neighbours`, where they differ; the targets are the first sources.
    Nothing here waits for the device.
    """
    device, tries = importance.device, 12
    nodes = torch.arange(len(importance), device=device)
    ids, groups = nodes if ids is None else ids, torch.zeros_like(nodes) if groups is None else groups
    sorted_groups, members = groups.sort(stable=True)
    # Whole numbers, since a float32 running sum would lose the small weights of a large graph.
    running = (importance[members] * 2**20).long().cumsum(0)
    bounds = torch.cat([running.new_zeros(1), running])
    first, last = (bounds[torch.searchsorted(sorted_groups, groups[:targets], right=end)] for end in (False, True))
    points = torch.randint(2**62, (targets, count, tries), device=device) % (last - first).clamp(min=1).view(-1, 1, 1)
    drawn = members[torch.searchsorted(running, points + first.view(-1, 1, 1), right=True).clamp(max=len(nodes) - 1)]

    own = ids[:targets].view(-1, 1, 1)
    edges = torch.cat([neighbours.targets * neighbours.num_sources + neighbours.sources, nodes.new_full((1,), 2**62)])
    keys = own * neighbours.num_sources + ids[drawn]
    allowed = (edges[torch.searchsorted(edges, keys)] != keys) & (ids[drawn] != own) & (last > first).view(-1, 1, 1)
    chosen = drawn.gather(2, allowed.byte().argmax(2, keepdim=True))
    return chosen.flatten().int(), allowed.any(2).flatten().byte()

"""The specification of every kernel, in plain PyTorch. It runs on any device."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from margat.graph.adjacency import Adjacency
from margat.kernels.dropout import NO_DROPOUT, Dropout
from margat.kernels.pairs import Margins, Members, Relations
from margat.kernels.scorer import AnyScorer, Scorer


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _sum_by_target(adjacency: Adjacency, x: Tensor) -> Tensor:
    # Not `index_add`, which loses repeated indices in ONNX.
    index = adjacency.targets.view(-1, *[1] * (x.dim() - 1)).expand_as(x)
    return x.new_zeros(adjacency.num_targets, *x.shape[1:]).scatter_add(0, index, x)


def score(adjacency: Adjacency, scorer: AnyScorer) -> Tensor:
    """`[edges, heads]` scores."""
    scores = _wide(scorer(adjacency)) if callable(scorer) else _built_in_score(adjacency, scorer)
    if adjacency.ignored is None:
        return scores
    return scores.masked_fill(adjacency.ignored.unsqueeze(1), -torch.inf)


def _built_in_score(adjacency: Adjacency, scorer: Scorer) -> Tensor:
    source, target, att = _wide(scorer.source), _wide(scorer.target), _wide(scorer.att)
    sources, targets = adjacency.sources, adjacency.targets
    if scorer.att_target is not None:
        scores = (source * att).sum(-1).index_select(0, sources)
        scores = scores + (target * scorer.att_target).sum(-1).index_select(0, targets)
        return leaky_relu(scores if scorer.edge is None else scores + scorer.edge, scorer.slope)
    hidden = source.index_select(0, sources) + target.index_select(0, targets)
    if scorer.edge is not None and scorer.edge_weight is None:
        hidden = hidden + scorer.edge
    elif scorer.edge is not None and scorer.edge_weight is not None:
        hidden = hidden + (scorer.edge.to(att.dtype) @ _wide(scorer.edge_weight).flatten(1)).view_as(hidden)
    scores = (leaky_relu(hidden, scorer.slope) * att).sum(-1)
    return scores if scorer.offset is None else leaky_relu(scores + scorer.offset, scorer.slope)


def _sort_within(values: Tensor, groups: Tensor, *, descending: bool) -> Tensor:
    """Per column, the stable order by group and then by value."""
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        # The ONNX exporters refuse `stable`, though ONNX's own sort always is.
        by_value = values.argsort(dim=0, descending=descending)
    else:
        by_value = values.argsort(dim=0, descending=descending, stable=True)
    count = values.shape[0]
    keys = groups[by_value] * count + torch.arange(count, device=values.device).unsqueeze(1)
    return by_value.gather(0, keys.argsort(dim=0))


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
    lowest = scores.new_full((adjacency.num_targets, scores.shape[1]), -torch.inf)
    best = lowest.scatter_reduce(0, targets.unsqueeze(1).expand_as(scores), scores.detach(), "amax")
    weights = (scores - best.index_select(0, targets)).exp()
    return weights / _sum_by_target(adjacency, weights).index_select(0, targets)


def aggregate(adjacency: Adjacency, weights: Tensor, values: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
    """`[targets, heads, channels]` weighted sums of the sources' values."""
    messages = dropout.apply(weights).unsqueeze(-1) * _wide(values).index_select(0, adjacency.sources)
    return _sum_by_target(adjacency, messages)


def attention(
    adjacency: Adjacency,
    scorer: AnyScorer,
    values: Tensor,
    bias: Tensor | None,
    top_k: int,
    dropout: Dropout,
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the scores, and the weights before dropout and the mask."""
    scores = score(adjacency, scorer)
    weights = normalise(adjacency, scores, top_k)
    out = aggregate(adjacency, weights if mask is None else weights * mask.unsqueeze(1), values, dropout)
    return out if bias is None else out + bias, scores, weights.detach()


def hinge_terms(
    high: Tensor, highs: Members, low: Tensor, lows: Members, counted: Tensor | None, margin: float
) -> tuple[Tensor, Tensor]:
    """The sum of `max(0, low + margin - high)` over heads and over each target's pairs, as values and their slopes.

    Both have a row for each of the `lows`, and then for each of the `highs`. `counted`, one flag per row of `low`,
    leaves some out. Sorting each target's scores tells each score how many pairs it violates, so a target of degree d
    costs d log d.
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
    return values, torch.zeros_like(signed).scatter(0, order, signed)


def hinge(high: Tensor, highs: Members, low: Tensor, lows: Members, counted: Tensor | None, margin: float) -> Tensor:
    values, slopes = hinge_terms(high, highs, low, lows, counted, margin)
    return (values * slopes).sum()


def margin_loss(scores: Tensor, negative_scores: Tensor | None, found: Tensor | None, margins: Margins) -> Tensor:
    """λ_g L_g + λ_b L_b. Each target has the same number of `negative_scores`, which count where `found`."""
    relations, heads = margins.relations, scores.shape[1]
    total = scores.new_zeros(())
    if negative_scores is not None and found is not None:
        slots = torch.arange(len(found), device=scores.device)
        found_by_target = found.view(len(relations.trusted_counts), -1)
        pointer = torch.arange(0, len(found) + 1, found_by_target.shape[1], device=scores.device)
        loss = hinge(
            scores, relations.trusted, negative_scores, Members(pointer, slots), found, margins.structure_margin
        )
        pairs = (relations.trusted_counts * found_by_target.T).sum()
        total = total + margins.structure_weight * (loss / (pairs * heads).clamp(min=1) if margins.mean else loss)
    if margins.boundary_weight:
        loss = hinge(scores, relations.same, scores, relations.different, None, margins.boundary_margin)
        pairs = relations.boundary_pairs
        total = total + margins.boundary_weight * (loss / (pairs * heads).clamp(min=1) if margins.mean else loss)
    return total


def sort_edges(adjacency: Adjacency, known: Tensor, alike: Tensor, false: Tensor | None) -> Relations:
    """`known` flags the labelled nodes, and `alike` the edges whose ends' labels agree.

    Edges flagged `false` are known to be so, and count as different.
    """
    sources, targets = adjacency.sources.long(), adjacency.targets
    judged = known[sources] & known[targets]
    is_same = (judged & alike) | (sources == targets)
    is_different = judged & ~alike
    if false is not None:
        is_same, is_different = is_same & ~false, is_different | false
    same, different, trusted = (Members.where(adjacency, chosen) for chosen in (is_same, is_different, ~is_different))
    boundary_pairs = (same.pointer.diff() * different.pointer.diff()).sum()
    return Relations(same, different, trusted, trusted.pointer.diff(), boundary_pairs)


def column_sums(adjacency: Adjacency, weights: Tensor) -> Tensor:
    """How much attention each source receives, over all heads."""
    transposed = adjacency.transposed
    assert transposed.order is not None
    # A running sum of whole numbers is exact on every device. The atomics of `index_add` would make
    # a GPU's draws differ from run to run, and Apple's GPUs have no `segment_reduce`.
    unit = 2**26
    running = (weights.sum(1)[transposed.order] * unit).long().cumsum(0)
    bounds = torch.cat([running.new_zeros(1), running])[transposed.pointer]
    return bounds.diff().to(weights.dtype) / unit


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

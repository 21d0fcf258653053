"""The order of the GPU's kernels, forward and backward."""

import torch
from torch import Tensor

from margat.kernels.call import AttentionCall, Inputs, Results, Upstream
from margat.kernels.gpu.attention import aggregate, normalise, row_sums, weighted_dots
from margat.kernels.gpu.scores import End, additive_backward, additive_scores, pair_backward, pair_scores


def _masked(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x * mask.unsqueeze(1)


def forward(call: AttentionCall, inputs: Inputs) -> Results:
    adjacency = call.adjacency
    if inputs.scores is not None:
        scores = inputs.scores.clone()
    elif inputs.att_target is not None:
        scores = additive_scores(adjacency, inputs.scorer(call.slope))
    else:
        scores = pair_scores(adjacency, inputs.scorer(call.slope))
    if adjacency.ignored is not None:
        scores.masked_fill_(adjacency.ignored.unsqueeze(1), -torch.inf)
    if inputs.values is None:
        return Results(None, scores, None)
    weights = normalise(adjacency, scores, call.top_k)
    out = aggregate(adjacency, None, _masked(weights, inputs.mask), inputs.values, call.dropout)
    return Results(out if inputs.bias is None else out.add_(inputs.bias), scores, weights)


def backward(
    call: AttentionCall, inputs: Inputs, scores: Tensor, weights: Tensor | None, upstream: Upstream, for_edge: bool
) -> Inputs:
    adjacency, transposed = call.adjacency, call.adjacency.transposed
    grad_values = grad_bias = grad_mask = None
    if upstream.out is None:
        assert upstream.scores is not None
        grad_scores = upstream.scores.clone()
        if inputs.values is not None:
            grad_values = scores.new_zeros(inputs.values.shape)
    else:
        assert weights is not None and inputs.values is not None
        dots = weighted_dots(adjacency, weights, inputs.values, upstream.out, call.dropout)
        if inputs.mask is not None:
            grad_mask = dots.sum(1)
        grad_scores = _masked(dots, inputs.mask)
        mean = row_sums(adjacency, None, grad_scores).index_select(0, adjacency.targets)
        grad_scores.addcmul_(weights, mean, value=-1)
        if upstream.scores is not None:
            grad_scores += upstream.scores
        grad_values = aggregate(transposed, transposed.order, _masked(weights, inputs.mask), upstream.out, call.dropout)
        if inputs.bias is not None:
            grad_bias = upstream.out.sum(0, keepdim=True)
    if inputs.scores is not None:
        return Inputs(grad_values, grad_bias, grad_mask, grad_scores)
    grads = _scorer_backward(call, inputs, scores, grad_scores, grad_values, for_edge)
    return grads._replace(values=grad_values, bias=grad_bias, mask=grad_mask)


def _scorer_backward(
    call: AttentionCall, inputs: Inputs, scores: Tensor, grad_scores: Tensor, grad_values: Tensor | None, for_edge: bool
) -> Inputs:
    """An end that is the values themselves adds its gradient to `grad_values`."""
    scorer, transposed = inputs.scorer(call.slope), call.adjacency.transposed
    ends_in_leaky_relu = scorer.att_target is not None or scorer.offset is not None
    targets = End(
        call.adjacency,
        order=None,
        own=scorer.target,
        other=scorer.source,
        att=scorer.att if scorer.att_target is None else scorer.att_target,
        scores=scores if ends_in_leaky_relu else None,
        into=grad_values if inputs.target is None else None,
    )
    sources = End(
        transposed,
        order=transposed.order,
        own=scorer.source,
        other=scorer.target,
        att=scorer.att,
        scores=None,
        into=grad_values if inputs.source is None else None,
    )
    grad_att_target = grad_edge = grad_edge_weight = grad_offset = None
    if scorer.att_target is not None:
        grad_target, grad_att_target = additive_backward(targets, scorer, grad_scores)
        grad_source, grad_att = additive_backward(sources, scorer, grad_scores)
        if for_edge:
            grad_edge = grad_scores
    else:
        if for_edge and scorer.edge is not None:
            grad_edge = torch.empty_like(scorer.edge)
        grad_target, grad_att, grad_offset, sums = pair_backward(targets, scorer, grad_scores, grad_edge)
        grad_source, share, _, _ = pair_backward(sources, scorer, grad_scores)
        grad_att += share
        if sums is not None and scorer.edge_weight is not None:
            grad_att += (sums * scorer.edge_weight).sum(0)
            grad_edge_weight = sums * scorer.att
    return Inputs(
        source=None if inputs.source is None else grad_source,
        target=None if inputs.target is None else grad_target,
        att=grad_att,
        att_target=grad_att_target,
        edge=grad_edge,
        edge_weight=grad_edge_weight,
        offset=grad_offset,
    )

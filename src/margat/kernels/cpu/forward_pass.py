"""Score, select, normalise and aggregate on the CPU, in one walk over the targets."""

from typing import Any

import numpy as np

from margat.kernels.call import AttentionCall, Inputs, Results
from margat.kernels.cpu.launch import Kernel, Work, empty, inlined
from margat.kernels.cpu.vector import AHEAD, any_greater, drop, exp, full, head_sum, if_greater, prefetch
from margat.kernels.scorer import Scorer


@Kernel
def _node_terms(chunk: int, start: int, stop: int, nodes: Any, att: Any, terms: Any, att_2: Any, terms_2: Any) -> None:
    for i in range(start, stop):
        row = nodes[i]
        terms[i] = head_sum(row * att[0])
        if att_2 is not None:
            terms_2[i] = head_sum(row * att_2[0])


@inlined
def _top_k_numerators(scores: Any, weights: Any, first: int, last: int, top_k: int) -> Any:
    """Fill `weights` with `exp(score - best)` for the top k and 0 for the rest, and return their sum."""
    # The row's first k weights serve as a list of its best scores, in descending order.
    for slot in range(first, first + top_k):
        weights[slot] = -np.inf
    for e in range(first, last):
        score = scores[e]
        if any_greater(score, weights[first + top_k - 1]):
            for slot in range(first, min(e + 1, first + top_k)):
                held = weights[slot]
                weights[slot] = if_greater(score, held, score, held)
                score = if_greater(score, held, held, score)
    best, cut = weights[first], weights[first + top_k - 1]
    ties = full(scores, 0.0)  # places left for scores equal to the cut; low sources win
    for slot in range(first, first + top_k):
        ties += if_greater(weights[slot], cut, 0.0, 1.0)
    mass = full(scores, 0.0)
    for e in range(first, last):
        score = scores[e]
        tied = if_greater(cut, score, 0.0, if_greater(score, cut, 0.0, if_greater(ties, 0.0, 1.0, 0.0)))
        ties -= tied
        weight = exp(score - best) * if_greater(score, cut, 1.0, tied)
        weights[e] = weight
        mass += weight
    return mass


@Kernel
def _forward(
    chunk: int,
    start: int,
    stop: int,
    pointer: Any,
    sources: Any,
    ignored: Any,
    source_terms: Any,
    target_terms: Any,
    edge_terms: Any,
    source: Any,
    target: Any,
    att: Any,
    edge: Any,
    edge_weight: Any,
    edge_dim: int,
    offset: Any,
    slope: Any,
    scores: Any,
    values: Any,
    bias: Any,
    mask: Any,
    top_k: int,
    seed: int,
    threshold: int,
    scale: Any,
    weights: Any,
    out: Any,
) -> None:
    """GAT's scores come from the `terms`, and a pair scorer's from `source`. With neither, they are given."""
    final = pointer[stop] - 1
    for i in range(start, stop):
        first, last = pointer[i], pointer[i + 1]
        best = full(scores, -np.inf)
        for e in range(first, last):
            score = scores[e]
            if source_terms is not None:
                prefetch(source_terms, sources[min(e + 2 * AHEAD, final)])
                score = source_terms[sources[e]] + target_terms[i]
                if edge_terms is not None:
                    score += edge_terms[e]
                score = if_greater(score, 0.0, score, score * slope)
            if source is not None:
                prefetch(source, sources[min(e + AHEAD, final)])
                hidden = source[sources[e]] + target[i]
                if edge is not None:
                    for d in range(edge_dim):
                        hidden += edge[e * edge_dim + d] * edge_weight[d]
                score = head_sum(att[0] * if_greater(hidden, 0.0, hidden, hidden * slope))
                if offset is not None:
                    score += offset[0]
                    score = if_greater(score, 0.0, score, score * slope)
            if ignored is not None:
                score = full(scores, -np.inf) if ignored[e] else score
            scores[e] = score
            best = if_greater(score, best, score, best)

        if values is not None:
            mass = full(scores, 0.0)
            if 0 < top_k < last - first:
                mass = _top_k_numerators(scores, weights, first, last, top_k)
            else:
                for e in range(first, last):
                    weight = exp(scores[e] - best)
                    weights[e] = weight
                    mass += weight
            share = 1.0 / mass
            result = full(out, 0.0)
            for e in range(first, last):
                prefetch(values, sources[min(e + AHEAD, final)])
                weight = weights[e] * share
                weights[e] = weight
                if threshold:
                    weight = drop(weight, e, seed, threshold, scale)
                if any_greater(weight, 0.0):
                    if mask is not None:
                        weight *= mask[e]
                    result += weight * values[sources[e]]
            if bias is not None:
                result += bias[0]
            out[i] = result


def _additive_arguments(scorer: Scorer) -> dict[str, Any]:
    """GAT's score is a sum of one term per end, which is cheaper to gather than the end itself."""
    source, target = scorer.source, scorer.target
    sources, heads, channels = source.shape
    source_terms, target_terms = empty(source, sources, heads), empty(source, target.shape[0], heads)
    work = Work(sources, heads * channels // 2)
    if target is source:
        _node_terms(work, source, scorer.att, source_terms, scorer.att_target, target_terms)
    else:
        _node_terms(work, source, scorer.att, source_terms)
        _node_terms(Work(target.shape[0], heads * channels // 2), target, scorer.att_target, target_terms)
    return {"source_terms": source_terms, "target_terms": target_terms, "edge_terms": scorer.edge}


def pair_arguments(scorer: Scorer) -> dict[str, Any]:
    """What the kernels need to recompute a pair scorer's hidden row."""
    arguments: dict[str, Any] = {"source": scorer.source, "target": scorer.target, "att": scorer.att}
    if scorer.edge is not None:
        arguments.update(edge=scorer.edge.view(-1), edge_weight=scorer.edge_weight, edge_dim=scorer.edge.shape[1])
    return arguments


def forward(call: AttentionCall, inputs: Inputs) -> Results:
    adjacency, values = call.adjacency, inputs.values
    rows = inputs.source if values is None else values
    assert rows is not None
    _, heads, channels = rows.shape
    if inputs.scores is not None:
        scores, arguments = inputs.scores.clone(), {}
    else:
        scores, scorer = empty(rows, adjacency.num_edges, heads), inputs.scorer(call.slope)
        arguments = pair_arguments(scorer) if scorer.att_target is None else _additive_arguments(scorer)
        arguments.update(offset=scorer.offset, slope=call.slope)
    weights = out = None
    if values is not None:
        weights, out = empty(rows, adjacency.num_edges, heads), empty(rows, adjacency.num_targets, heads, channels)
        seed, threshold, scale = call.dropout.words()
        arguments.update(values=values, bias=inputs.bias, mask=inputs.mask, weights=weights, out=out)
        arguments.update(top_k=call.top_k, seed=seed, threshold=threshold, scale=scale)
    work = Work.over(adjacency, heads * channels)
    _forward(work, adjacency.pointer, adjacency.sources, adjacency.ignored, scores=scores, **arguments)
    return Results(out, scores, weights)

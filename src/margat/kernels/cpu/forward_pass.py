"""Score, select, normalise and aggregate on the CPU, in one walk over the targets."""

from typing import Any

import numpy as np

from margat.kernels.call import AttentionCall, Inputs, Results
from margat.kernels.cpu.launch import Kernel, Rows, Work, inlined
from margat.kernels.cpu.memory import empty
from margat.kernels.cpu.vector import AHEAD, any_greater, drop, exp, full, head_sum, if_greater, prefetch


@inlined
def _higher_first(a: Any, b: Any) -> Any:
    return if_greater(b, a, b, a), if_greater(b, a, a, b)


@inlined
def _top_k_numerators(scores: Any, weights: Any, first: int, last: int, top_k: int, best: Any) -> Any:
    """Fill `weights` with `exp(score - best)` for the top k and 0 for the rest, and return their sum."""
    # A sieve of four registers keeps the four highest scores, with no branch to mispredict. The rest fall through,
    # into `weights`, for the next sieve. Infinities stop up the places that are not wanted.
    rest, cut = scores, best
    for wanted in range(top_k, 0, -4):
        a = full(scores, -np.inf if wanted > 3 else np.inf)
        b = full(scores, -np.inf if wanted > 2 else np.inf)
        c = full(scores, -np.inf if wanted > 1 else np.inf)
        cut = full(scores, -np.inf)
        for e in range(first, last):
            a, score = _higher_first(a, rest[e])
            b, score = _higher_first(b, score)
            c, score = _higher_first(c, score)
            cut, weights[e] = _higher_first(cut, score)
        rest = weights
    ties = full(scores, top_k)  # places left for scores equal to the cut; low sources win
    for e in range(first, last):
        ties -= if_greater(scores[e], cut, 1.0, 0.0)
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
    source: Any,
    target: Any,
    att: Any,
    att_target: Any,
    edge_terms: Any,
    pair: Any,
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
    """`att_target` selects GAT's scorer, and `pair` the others. With neither, the scores are given."""
    final = pointer[stop] - 1
    for i in range(start, stop):
        first, last = pointer[i], pointer[i + 1]
        best = full(scores, -np.inf)
        if att_target is not None:
            target_term = head_sum(target[i] * att_target[0])
        for e in range(first, last):
            score = scores[e]
            if source is not None:
                prefetch(source, sources[min(e + AHEAD, final)])
            if att_target is not None:
                score = head_sum(source[sources[e]] * att[0]) + target_term
                if edge_terms is not None:
                    score += edge_terms[e]
                score = if_greater(score, 0.0, score, score * slope)
            if pair is not None:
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
                mass = _top_k_numerators(scores, weights, first, last, top_k, best)
            else:
                for e in range(first, last):
                    weight = exp(scores[e] - best)
                    weights[e] = weight
                    mass += weight
            share = 1.0 / mass
            result = full(out, 0.0)
            ahead = AHEAD + min(last - first, 2 * AHEAD)  # the scorer may have fetched this target's values
            for e in range(first, last):
                prefetch(values, sources[min(e + ahead, final)])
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


def scorer_arguments(inputs: Inputs) -> dict[str, Any]:
    """What all three walks read of a built-in scorer."""
    source = inputs.values if inputs.source is None else inputs.source
    target = inputs.values if inputs.target is None else inputs.target
    arguments: dict[str, Any] = {"source": source, "target": target, "att": inputs.att}
    if inputs.att_target is None:
        arguments["pair"] = 1
        if inputs.edge is not None:
            arguments.update(edge=inputs.edge.view(-1), edge_weight=inputs.edge_weight, edge_dim=inputs.edge.shape[1])
    return arguments


def forward(call: AttentionCall, inputs: Inputs) -> Results:
    adjacency, values = call.adjacency, inputs.values
    rows = inputs.source if values is None else values
    assert rows is not None
    _, heads, channels = rows.shape
    if inputs.scores is not None:
        scores, arguments = inputs.scores.clone(), {}
    else:
        scores, arguments = empty(rows, adjacency.num_edges, heads), scorer_arguments(inputs)
        arguments.update(att_target=inputs.att_target, offset=inputs.offset, slope=call.slope)
        if inputs.att_target is not None:
            arguments["edge_terms"] = inputs.edge
    weights = out = None
    if values is not None:
        weights = empty(rows, adjacency.num_edges, heads)
        out = empty(rows, adjacency.num_targets, *((heads * channels,) if call.flat else (heads, channels)))
        arguments.update(
            values=values, mask=inputs.mask, top_k=call.top_k, weights=weights, out=Rows(out, heads, channels)
        )
        if inputs.bias is not None:
            arguments["bias"] = Rows(inputs.bias, heads, channels)
        arguments["seed"], arguments["threshold"], arguments["scale"] = call.dropout.words()
    work = Work.over(adjacency, heads * channels)
    _forward(work, adjacency.pointer, adjacency.sources, adjacency.ignored, scores=scores, **arguments)
    return Results(out, scores, weights)

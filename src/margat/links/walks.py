"""Walks out from one source, and totals its paths to every node that it reaches.

A walk reads a bounded number of links: the last few of a hub, and beyond two steps only those of the nodes
that are most like the source. It never follows a link of the source to its `hidden` node, and counts none in a degree.
"""

from typing import Any, NamedTuple

import numpy as np

from margat._jit import IN_LOOPS, jit
from margat.database.index import visible_end
from margat.links.heap import new_heap, replace_lowest

# The columns of the totals. A "walk" is the chance that a random one ends there. "Even" paths are divided by the root
# of each degree on the way, and "recent" ones fade with their events' ages.
(
    LINKED, DISTANCE, FLOW, VIA_ALIKE,
    PATHS_2, WALK_2, EVEN_2, RECENT_2, ONWARD_2, BACKWARD_2, SAME_TARGETS_2,
    PATHS_3, WALK_3, EVEN_3, ITEMS_3, SIMILAR_3, MOST_SIMILAR_3, ONWARD_3, RECENT_3, RECENT_WALK_3,
    EVEN_4, EVEN_5,
    SENT, SENT_SHORT, SENT_MEDIUM, SENT_LONG, SENT_AGE, FIRST_AGE, MOMENTS_SINCE, RECEIVED, RECEIVED_AGE,
) = range(31)  # fmt: skip
WIDTH = 31
RELATIVE = (WALK_2, WALK_3, EVEN_3, SIMILAR_3, EVEN_5, RECENT_3, SENT_LONG)
# What is read out for a pair: its totals, the two results of the walk, and the most that any node has in each of those.
READ_OUT = WIDTH + 2 + len(RELATIVE)

HUB = 256  # links of one node
_FOLLOWED = 128  # nodes, from which each further step is taken
_SEARCHED = 3000  # links, in the search for the shortest paths
_OWN_EVENTS, _RECENT_EVENTS = 4096, 48


class Scratch(NamedTuple):
    """A node gets the next slot when a walk first touches it, so that all that the walk reads again lies together."""

    totals: np.ndarray  # [slots, WIDTH], all 0 between walks
    slots: np.ndarray  # by node. One that is untouched has slot 0, whose totals stay 0.
    touched: np.ndarray  # by slot, its node; at 0, their count
    ends: np.ndarray  # each node's `visible_end`
    end_times: np.ndarray  # and the time that it was found for


class Walker(NamedTuple):
    source: int
    time: float
    hidden: int
    hidden_links: int  # 2 if they go both ways


@jit
def new_scratch(nodes: int) -> Scratch:
    totals = np.zeros((nodes + 1, WIDTH), np.float32)
    slots, touched = np.zeros(nodes, np.uint32), np.zeros(nodes + 1, np.int32)
    return Scratch(totals, slots, touched, np.empty(nodes, np.int64), np.full(nodes, np.nan))


@jit
def clear(scratch: Any) -> None:
    totals, slots, touched = scratch[:3]
    for slot in range(1, touched[0] + 1):
        slots[touched[slot]] = 0
        for column in range(WIDTH):
            totals[slot, column] = 0
    touched[0] = 0


def _touch(slots: Any, touched: Any, node: Any) -> Any:
    """The result is its slot. Being unsigned, neither number is checked for counting from the end."""
    node = np.uint32(node)
    if not slots[node]:
        touched[0] += 1
        slots[node], touched[touched[0]] = touched[0], node
    return slots[node]


touch = jit(_touch, **IN_LOOPS)


@jit
def walker_for(links: Any, source: int, time: float, hidden: int) -> Walker:
    count = 0
    if hidden >= 0:
        fewer = source if links.pointer[source + 1] - links.pointer[source] < HUB else hidden
        for place in range(links.pointer[fewer], links.pointer[fewer + 1]):
            count += links.others[place] == source + hidden - fewer
    return Walker(source, time, hidden, count)


@jit
def last_links(links: Any, walker: Any, node: int, end: int, most: int) -> tuple[int, int, int]:
    """Where the node's `most` last links begin, the neighbour to skip among them or -1, and its degree."""
    start = links.pointer[node]
    if not walker.hidden_links or (node != walker.source and node != walker.hidden):
        return max(start, end - most), -1, end - start
    skipped, place = walker.source + walker.hidden - node, end
    while place > start and most:
        place -= 1
        most -= links.others[place] != skipped
    return place, skipped, end - start - walker.hidden_links


def _end_of(pointer: Any, known: Any, ends: Any, end_times: Any, node: int, time: float) -> int:
    if not len(known):
        return pointer[node + 1]
    if end_times[node] != time:
        ends[node], end_times[node] = visible_end(pointer, known, node, time), time
    return ends[node]


end_of = jit(_end_of, **IN_LOOPS)


@jit
def _reach(links: Any, scratch: Any, walker: Any, node: int) -> tuple[int, int, int, int]:
    """The places of the links to follow from a node, the neighbour to skip, and its degree."""
    end = end_of(links.pointer, links.known, scratch.ends, scratch.end_times, node, walker.time)
    start, skipped, degree = last_links(links, walker, node, end, HUB)
    return start, end, skipped, degree


@jit
def best_by(links: Any, scratch: Any, walker: Any, column: int, count: int) -> tuple[Any, Any]:
    """A heap of the nodes with the most in a column, for the root of their degree."""
    totals, _, touched, ends, end_times = scratch
    (scores, nodes), pointer, known = new_heap(count), links.pointer, links.known
    for slot in range(1, touched[0] + 1):
        node = touched[slot]
        if totals[slot, column] > scores[0] and node != walker.source:
            degree = end_of(pointer, known, ends, end_times, node, walker.time) - pointer[node]
            degree -= walker.hidden_links * (node == walker.hidden)
            score = totals[slot, column] / np.sqrt(np.float32(max(1, degree)))
            if score > scores[0]:
                replace_lowest(scores, nodes, score, node)
    return scores, nodes


@jit
def _two_steps(links: Any, scratch: Any, walker: Any) -> int:
    """The result is the source's degree."""
    (totals, slots, touched), others, outgoing = scratch[:3], links.others, links.outgoing
    start, end, hidden, own_degree = _reach(links, scratch, walker, walker.source)
    for first in range(start, end):
        if others[first] == hidden:
            continue
        begin, stop, _, degree = _reach(links, scratch, walker, others[first])
        walk, even = 1 / degree, 1 / np.sqrt(degree)
        for second in range(begin, stop):
            slot = touch(slots, touched, others[second])
            totals[slot, PATHS_2] += 1
            totals[slot, WALK_2] += walk
            totals[slot, EVEN_2] += even
            if outgoing[first]:
                totals[slot, ONWARD_2 if outgoing[second] else SAME_TARGETS_2] += even
            elif not outgoing[second]:
                totals[slot, BACKWARD_2] += even
    return own_degree


@jit
def _third_step(links: Any, scratch: Any, walker: Any, middles: Any, own_degree: int) -> None:
    (totals, slots, touched), others, outgoing = scratch[:3], links.others, links.outgoing
    for middle in middles:
        if middle < 0:
            continue
        start, end, skipped, degree = _reach(links, scratch, walker, middle)
        own = slots[middle]
        paths, walk, even = totals[own, PATHS_2], totals[own, WALK_2] / degree, totals[own, EVEN_2]
        cosine, root = paths / np.sqrt(degree * min(own_degree, HUB)), 1 / np.sqrt(degree)
        onward = totals[own, SAME_TARGETS_2] * root
        for place in range(start, end):
            node = others[place]
            if node == skipped:
                continue
            slot = touch(slots, touched, node)
            totals[slot, PATHS_3] += paths
            totals[slot, WALK_3] += walk
            totals[slot, EVEN_3] += even * root
            totals[slot, ITEMS_3] += even
            totals[slot, SIMILAR_3] += cosine**3
            totals[slot, MOST_SIMILAR_3] = max(totals[slot, MOST_SIMILAR_3], cosine)
            totals[slot, ONWARD_3] += onward * outgoing[place]


@jit
def _spread(links: Any, scratch: Any, walker: Any, weights: Any, nodes: Any, column: int) -> None:
    """Add each node's weight, over the root of its degree, to its neighbours' `column`."""
    (totals, slots, touched), others = scratch[:3], links.others
    for place, node in enumerate(nodes):
        if node < 0:
            continue
        start, end, skipped, degree = _reach(links, scratch, walker, node)
        share = weights[place] / np.sqrt(max(1, degree))
        for link in range(start, end):
            if others[link] != skipped:
                totals[touch(slots, touched, others[link]), column] += share


@jit
def _shortest_paths(links: Any, scratch: Any, walker: Any) -> int:
    """Breadth first. The result is how many nodes the source can reach, or 0 if the search gave up."""
    (totals, slots, touched), others = scratch[:3], links.others
    queue = np.empty(_SEARCHED + HUB + 3, np.int64)
    queue[0], totals[touch(slots, touched, walker.source), FLOW] = walker.source, 1
    done, count, work = 0, 1, 0
    while done < count and work < _SEARCHED:
        node = queue[done]
        start, end, skipped, degree = _reach(links, scratch, walker, node)
        distance, flow = totals[slots[node], DISTANCE] + 1, totals[slots[node], FLOW] / max(1, degree)
        done, work = done + 1, work + min(degree, HUB)
        for place in range(start, end):
            other = others[place]
            if other == skipped or other == walker.source:
                continue
            slot = touch(slots, touched, other)
            if not totals[slot, DISTANCE]:
                totals[slot, DISTANCE], queue[count] = distance, other
                count += 1
            if totals[slot, DISTANCE] == distance:
                totals[slot, FLOW] += flow
    return count if done == count else 0


@jit
def own_past(events: Any, scratch: Any, walker: Any, spans: Any, both_ways: bool) -> int:
    """The source's own events, by their other end. The result is how many different times they have."""
    totals, slots, touched = scratch[:3]
    end, moments, last = visible_end(events.pointer, events.known, walker.source, walker.time), 0, np.inf
    for place in range(end - 1, max(events.pointer[walker.source], end - _OWN_EVENTS) - 1, -1):
        node, age = events.others[place], walker.time - events.at[place]
        slot = touch(slots, touched, node)
        if not (both_ways or events.outgoing[place]):
            if not totals[slot, RECEIVED]:
                totals[slot, RECEIVED_AGE] = age
            totals[slot, RECEIVED] += 1
            continue
        moments, last = moments + (events.at[place] != last), events.at[place]
        if not totals[slot, SENT]:
            totals[slot, SENT_AGE], totals[slot, MOMENTS_SINCE] = age, moments
        totals[slot, FIRST_AGE] = age
        weight = 0.5 if node == walker.source else 1.0  # the index lists a loop under both its ends
        totals[slot, SENT] += weight
        for number in range(3):
            totals[slot, SENT_SHORT + number] += weight * np.exp(-age / spans[1 + number])
    return moments


@jit
def _add_recent(events: Any, scratch: Any, node: int, time: float, span: float, weight: float, column: int) -> None:
    (totals, slots, touched), others, at = scratch[:3], events.others, events.at
    end = visible_end(events.pointer, events.known, node, time)
    for place in range(max(events.pointer[node], end - _RECENT_EVENTS), end):
        totals[touch(slots, touched, others[place]), column] += weight / (1 + (time - at[place]) / span) ** 2


@jit
def _recent_paths(links: Any, events: Any, scratch: Any, walker: Any, span: float, similar: Any) -> None:
    time, end = walker.time, visible_end(events.pointer, events.known, walker.source, walker.time)
    for place in range(max(events.pointer[walker.source], end - _RECENT_EVENTS), end):
        node, fade = events.others[place], 1 / (1 + (time - events.at[place]) / span)
        if node != walker.source:
            degree = _reach(links, scratch, walker, node)[3]
            _add_recent(events, scratch, node, time, span, fade / np.sqrt(degree), RECENT_2)
    for column, (weights, nodes) in (
        (RECENT_3, similar),
        (RECENT_WALK_3, best_by(links, scratch, walker, RECENT_2, _FOLLOWED)),
    ):
        for place in range(len(nodes)):
            if nodes[place] >= 0:
                _add_recent(events, scratch, nodes[place], time, span, weights[place], column)


@jit
def walk(
    links: Any, events: Any, scratch: Any, walker: Any, spans: Any, both_ways: bool, alike: Any
) -> tuple[int, int]:
    """`alike` has the nodes with the most similar columns. The results are those of the search and the past."""
    own_degree = _two_steps(links, scratch, walker)
    similar = best_by(links, scratch, walker, EVEN_2, _FOLLOWED)
    _third_step(links, scratch, walker, similar[1], own_degree)
    for column, into in ((EVEN_3, EVEN_4), (EVEN_4, EVEN_5)):
        weights, nodes = best_by(links, scratch, walker, column, _FOLLOWED // 2)
        _spread(links, scratch, walker, weights, nodes, into)
    _spread(links, scratch, walker, alike[0], alike[1], VIA_ALIKE)
    reached = _shortest_paths(links, scratch, walker)
    if not len(events.known):
        return reached, 0
    _recent_paths(links, events, scratch, walker, spans[2], similar)
    return reached, own_past(events, scratch, walker, spans, both_ways)


@jit
def read_out(links: Any, scratch: Any, walker: Any, results: Any, targets: Any, out: Any) -> None:
    """After a `walk` with these `results`: a row of `READ_OUT` for each of the `targets`."""
    totals, slots, touched = scratch[:3]
    most = np.zeros(len(RELATIVE), np.float32)
    for slot in range(1, touched[0] + 1):
        if touched[slot] != walker.source and (totals[slot, DISTANCE] != 1 or len(links.known)):
            for number, column in enumerate(RELATIVE):
                most[number] = max(most[number], totals[slot, column])
    for pair, target in enumerate(targets):
        for column in range(WIDTH):
            leads_back = target == walker.source and column < SENT  # as every path does, which says nothing
            out[pair, column] = 0 if leads_back else totals[slots[target], column]
        out[pair, WIDTH], out[pair, WIDTH + 1] = results
        for number in range(len(most)):
            out[pair, WIDTH + 2 + number] = most[number]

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
    TOUCHED, LINKED, DISTANCE, FLOW, VIA_ALIKE,
    PATHS_2, WALK_2, EVEN_2, RECENT_2, ONWARD_2, BACKWARD_2, SAME_TARGETS_2,
    PATHS_3, WALK_3, EVEN_3, ITEMS_3, SIMILAR_3, MOST_SIMILAR_3, ONWARD_3, RECENT_3, RECENT_WALK_3,
    EVEN_4, EVEN_5,
    SENT, SENT_SHORT, SENT_MEDIUM, SENT_LONG, SENT_AGE, FIRST_AGE, MOMENTS_SINCE, RECEIVED, RECEIVED_AGE,
) = range(32)  # fmt: skip
WIDTH = 32

HUB = 256  # links of one node
_FOLLOWED = 128  # nodes, from which each further step is taken
_SEARCHED = 3000  # links, in the search for the shortest paths
_OWN_EVENTS, _RECENT_EVENTS = 4096, 48


class Scratch(NamedTuple):
    totals: np.ndarray  # [nodes, WIDTH], all 0 between walks
    touched: np.ndarray  # the nodes that have any; the last place holds their count
    ends: np.ndarray  # each node's `visible_end`
    end_times: np.ndarray  # and the time that it was found for


class Walker(NamedTuple):
    source: int
    time: float
    hidden: int
    hidden_links: int  # 2 if they go both ways


@jit
def new_scratch(nodes: int) -> Scratch:
    totals, touched = np.zeros((nodes, WIDTH), np.float32), np.zeros(nodes + 1, np.int32)
    return Scratch(totals, touched, np.empty(nodes, np.int64), np.full(nodes, np.nan))


@jit
def touched_nodes(scratch: Any) -> Any:
    return scratch.touched[: scratch.touched[-1]]


@jit
def clear(scratch: Any) -> None:
    totals = scratch.totals
    for node in touched_nodes(scratch):
        for column in range(WIDTH):
            totals[node, column] = 0
    scratch.touched[-1] = 0


def _touch(totals: Any, touched: Any, node: int) -> None:
    if not totals[node, TOUCHED]:
        totals[node, TOUCHED], touched[touched[-1]] = 1, node
        touched[-1] += 1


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
    (scores, nodes), (totals, _, ends, end_times), pointer, known = new_heap(count), scratch, links.pointer, links.known
    for node in touched_nodes(scratch):
        if totals[node, column] > scores[0] and node != walker.source:
            degree = end_of(pointer, known, ends, end_times, node, walker.time) - pointer[node]
            degree -= walker.hidden_links * (node == walker.hidden)
            score = totals[node, column] / np.sqrt(np.float32(max(1, degree)))
            if score > scores[0]:
                replace_lowest(scores, nodes, score, node)
    return scores, nodes


@jit
def _two_steps(links: Any, scratch: Any, walker: Any) -> int:
    """The result is the source's degree."""
    totals, touched, others, outgoing = scratch.totals, scratch.touched, links.others, links.outgoing
    start, end, hidden, own_degree = _reach(links, scratch, walker, walker.source)
    for first in range(start, end):
        if others[first] == hidden:
            continue
        begin, stop, _, degree = _reach(links, scratch, walker, others[first])
        walk, even = 1 / degree, 1 / np.sqrt(degree)
        for second in range(begin, stop):
            node = others[second]
            touch(totals, touched, node)
            totals[node, PATHS_2] += 1
            totals[node, WALK_2] += walk
            totals[node, EVEN_2] += even
            if outgoing[first]:
                totals[node, ONWARD_2 if outgoing[second] else SAME_TARGETS_2] += even
            elif not outgoing[second]:
                totals[node, BACKWARD_2] += even
    return own_degree


@jit
def _third_step(links: Any, scratch: Any, walker: Any, middles: Any, own_degree: int) -> None:
    totals, touched, others, outgoing = scratch.totals, scratch.touched, links.others, links.outgoing
    for middle in middles:
        if middle < 0:
            continue
        start, end, skipped, degree = _reach(links, scratch, walker, middle)
        paths, walk, even = totals[middle, PATHS_2], totals[middle, WALK_2] / degree, totals[middle, EVEN_2]
        cosine, root = paths / np.sqrt(degree * min(own_degree, HUB)), 1 / np.sqrt(degree)
        onward = totals[middle, SAME_TARGETS_2] * root
        for place in range(start, end):
            node = others[place]
            if node == skipped:
                continue
            touch(totals, touched, node)
            totals[node, PATHS_3] += paths
            totals[node, WALK_3] += walk
            totals[node, EVEN_3] += even * root
            totals[node, ITEMS_3] += even
            totals[node, SIMILAR_3] += cosine**3
            totals[node, MOST_SIMILAR_3] = max(totals[node, MOST_SIMILAR_3], cosine)
            totals[node, ONWARD_3] += onward * outgoing[place]


@jit
def _spread(links: Any, scratch: Any, walker: Any, weights: Any, nodes: Any, column: int) -> None:
    """Add each node's weight, over the root of its degree, to its neighbours' `column`."""
    totals, touched, others = scratch.totals, scratch.touched, links.others
    for place, node in enumerate(nodes):
        if node < 0:
            continue
        start, end, skipped, degree = _reach(links, scratch, walker, node)
        share = weights[place] / np.sqrt(max(1, degree))
        for link in range(start, end):
            if others[link] != skipped:
                touch(totals, touched, others[link])
                totals[others[link], column] += share


@jit
def _shortest_paths(links: Any, scratch: Any, walker: Any) -> int:
    """Breadth first. The result is how many nodes the source can reach, or 0 if the search gave up."""
    totals, touched, others, queue = (
        scratch.totals,
        scratch.touched,
        links.others,
        np.empty(_SEARCHED + HUB + 3, np.int64),
    )
    touch(totals, touched, walker.source)
    queue[0], totals[walker.source, FLOW], done, count, work = walker.source, 1, 0, 1, 0
    while done < count and work < _SEARCHED:
        node = queue[done]
        start, end, skipped, degree = _reach(links, scratch, walker, node)
        distance, flow = totals[node, DISTANCE] + 1, totals[node, FLOW] / max(1, degree)
        done, work = done + 1, work + min(degree, HUB)
        for place in range(start, end):
            other = others[place]
            if other == skipped or other == walker.source:
                continue
            if not totals[other, DISTANCE]:
                touch(totals, touched, other)
                totals[other, DISTANCE], queue[count] = distance, other
                count += 1
            if totals[other, DISTANCE] == distance:
                totals[other, FLOW] += flow
    return count if done == count else 0


@jit
def own_past(events: Any, scratch: Any, walker: Any, spans: Any, both_ways: bool) -> int:
    """The source's own events, by their other end. The result is how many different times they have."""
    totals, touched = scratch.totals, scratch.touched
    end, moments, last = visible_end(events.pointer, events.known, walker.source, walker.time), 0, np.inf
    for place in range(end - 1, max(events.pointer[walker.source], end - _OWN_EVENTS) - 1, -1):
        node, age = events.others[place], walker.time - events.at[place]
        touch(totals, touched, node)
        if not (both_ways or events.outgoing[place]):
            if not totals[node, RECEIVED]:
                totals[node, RECEIVED_AGE] = age
            totals[node, RECEIVED] += 1
            continue
        moments, last = moments + (events.at[place] != last), events.at[place]
        if not totals[node, SENT]:
            totals[node, SENT_AGE], totals[node, MOMENTS_SINCE] = age, moments
        totals[node, FIRST_AGE] = age
        weight = 0.5 if node == walker.source else 1.0  # the index lists a loop under both its ends
        totals[node, SENT] += weight
        for number in range(3):
            totals[node, SENT_SHORT + number] += weight * np.exp(-age / spans[1 + number])
    return moments


@jit
def _add_recent(events: Any, scratch: Any, node: int, time: float, span: float, weight: float, column: int) -> None:
    totals, touched, others, at = scratch.totals, scratch.touched, events.others, events.at
    end = visible_end(events.pointer, events.known, node, time)
    for place in range(max(events.pointer[node], end - _RECENT_EVENTS), end):
        touch(totals, touched, others[place])
        totals[others[place], column] += weight / (1 + (time - at[place]) / span) ** 2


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

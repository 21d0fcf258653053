"""The targets that are worth scoring for a source: the best of several cheap lists, taken in turn."""

from typing import Any, NamedTuple

import numpy as np

from margat._jit import jit
from margat._threads import in_threads
from margat.database.index import visible_end
from margat.links import walks
from margat.links.graph import LinkGraph, Views
from margat.links.heap import new_heap, replace_lowest, sort_heap
from margat.links.inputs import PairReader
from margat.links.profiles import profiles

COUNT = 150  # for each source
_PAST = np.array([walks.SENT_LONG, walks.SENT_SHORT])
_LISTS = np.array(
    [
        *_PAST,
        walks.RECEIVED,
        walks.WALK_2,
        walks.WALK_3,
        walks.SIMILAR_3,
        walks.EVEN_5,
        walks.RECENT_3,
        walks.VIA_ALIKE,
        walks.FLOW,
    ]
)
_NO_PAIRS = np.empty((2, 0), np.int64)
_SPARE = 1000  # popular targets, in case a source has the first ones already


class Candidates(NamedTuple):
    targets: np.ndarray  # [views, count], the likeliest first, and then -1
    keys: np.ndarray  # in order: of a view's place and a target, for each pair that the walks were read out for
    read_out: np.ndarray  # [keys, READ_OUT]

    def walked(self, keys: np.ndarray) -> np.ndarray:
        return self.read_out[np.searchsorted(self.keys, keys)]


def _by_popularity(graph: LinkGraph, span: float, time: float, count: int) -> np.ndarray:
    """Lately, where there is time. Those with no link at all come last, and then -1."""
    targets, index = graph.existing(graph.targets, time), graph.indexes_by_way[-1]
    times = np.full(len(targets), time)
    ever = index.count_before(targets, times)
    lately = ever - index.count_before(targets, times - span) if graph.dated else ever
    best = targets[np.lexsort((graph.hashes[targets], -ever, -lately))[:count]]
    return np.pad(best, (0, count - len(best)), constant_values=-1)


def _popular(reader: PairReader, views: Views, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some lists, and each view's place among them. Sources that are asked at their own times share a recent one."""
    asked, times, span = reader.graph.asked, views.times, reader.spans[1]
    if reader.graph.dated and not asked.window:
        span = reader.spans[2]
        times = np.floor(times / (span / 4)) * (span / 4)
    moments, places = np.unique(times, return_inverse=True)
    return np.stack([_by_popularity(reader.graph, span, time, count + _SPARE) for time in moments]), places


def _merged(
    reader: PairReader,
    views: Views,
    count: int,
    new_only: bool,
    lists: np.ndarray,
    nearest: np.ndarray,
    wanted: np.ndarray = _NO_PAIRS,
) -> Candidates:
    """`wanted` has the view's place and the target of each pair to read out. A target of `~n` is its n-th candidate."""
    graph, out = reader.graph, np.full((len(views.nodes), count), -1)
    may_loop = ~(graph.looped_before(views) & new_only) if graph.loops else np.zeros(len(out), bool)
    rules = graph.targets.start, graph.known_from, new_only, may_loop
    extra = nearest, *_popular(reader, views, count)
    order = np.argsort(wanted[0], kind="stable")
    places, targets = wanted[0, order], wanted[1, order]
    read_out = np.empty((len(targets), walks.READ_OUT), np.float32)
    pairs = np.searchsorted(places, np.arange(len(out) + 1)), targets, read_out
    in_threads(_merge, len(out), reader.walk_arguments(views), rules, lists, extra, pairs, out, per_thread=50)
    keys = np.where(targets >= 0, graph.keys(places, targets), -1)
    order = np.argsort(keys)
    return Candidates(out, keys[order], read_out[order])


def candidates(
    reader: PairReader, views: Views, flags: np.ndarray, *, new_only: bool, others: np.ndarray = _NO_PAIRS
) -> Candidates:
    """With `new_only`, no known link is among them.

    The walk that finds them also gives a pair's inputs. It is read out for the candidates that have one of the
    `[views, count]` flags, and for the `others`, each of which is a view's place and a target.
    """
    graph, columns, nearest = reader.graph, reader.columns, np.empty((len(views.nodes), 0), np.int64)
    count, (places, ranks) = flags.shape[1], np.nonzero(flags)
    if columns.width:
        wanted = np.ascontiguousarray(profiles(graph, columns.vectors, views)[:, -1])
        nearest = columns.cells[1].nearest(wanted, views, graph.known_from, count // 2)[1]
    return _merged(reader, views, count, new_only, _LISTS, nearest, np.hstack([[places, ~ranks], others]))


def most_popular(reader: PairReader, views: Views, count: int, *, new_only: bool) -> np.ndarray:
    return _merged(reader, views, count, new_only, _LISTS[:0], np.empty((len(views.nodes), 0), np.int64)).targets


def own_recent(reader: PairReader, views: Views, count: int) -> np.ndarray:
    """A source's earlier targets, by a count that fades with age; and after them the most popular."""
    return _merged(reader, views, count, False, _PAST[:1], np.empty((len(views.nodes), 0), np.int64)).targets


@jit
def _rule_out_known(links: Any, scratch: Any, walker: Any, both_ways: bool) -> None:
    totals, slots, touched = scratch[:3]
    end = visible_end(links.pointer, links.known, walker.source, walker.time)
    for place in range(links.pointer[walker.source], end):
        if both_ways or links.outgoing[place]:
            totals[walks.touch(slots, touched, links.others[place]), walks.LINKED] = 1


@jit
def _best_targets(scratch: Any, first_target: int, lists: Any, count: int) -> Any:
    totals, touched, (scores, nodes) = scratch.totals, scratch.touched, new_heap(len(lists) * count)
    scores, nodes = scores.reshape(len(lists), count), nodes.reshape(len(lists), count)
    for slot in range(1, touched[0] + 1):
        if touched[slot] >= first_target and not totals[slot, walks.LINKED]:
            for number in range(len(lists)):
                if totals[slot, lists[number]] > scores[number, 0]:
                    replace_lowest(scores[number], nodes[number], totals[slot, lists[number]], touched[slot])
    for number in range(len(lists)):
        sort_heap(scores[number], nodes[number])
    return nodes


@jit
def _merge(first: int, last: int, arguments: Any, rules: Any, lists: Any, extra: Any, pairs: Any, out: Any) -> None:
    links, events, views, spans, both_ways, alike = arguments
    (first_target, known_from, new_only, may_loop), (nearest, popular, popular_places) = rules, extra
    scratch, count = walks.new_scratch(len(links.pointer) - 1), out.shape[1]
    (totals, slots, touched), (pointer, targets, read_out) = scratch[:3], pairs
    for view in range(first, last):
        walker, found, results = walks.walker_for(links, views.nodes[view], views.times[view], -1), 0, (0, 0)
        if len(lists) > 1:
            results = walks.walk(links, events, scratch, walker, spans, both_ways, (alike[0][view], alike[1][view]))
        elif len(lists):
            walks.own_past(events, scratch, walker, spans, both_ways)
        if new_only:  # without time, a link either way is known
            _rule_out_known(links, scratch, walker, both_ways or not len(links.known))
        totals[walks.touch(slots, touched, walker.source), walks.LINKED] = not may_loop[view]
        best, favourites = _best_targets(scratch, first_target, lists, count), popular[popular_places[view]]
        # Among several lists the popular targets take a turn for a while. In the end they fill what is left.
        for turn in range(count + len(favourites)):
            for number in range(len(lists) + 2):
                node = -1
                if number < len(lists) and turn < count:
                    node = best[number, turn]
                elif number == len(lists) and turn < nearest.shape[1]:
                    node = nearest[view, turn]
                elif number > len(lists) and turn >= count:
                    node = favourites[turn - count]
                elif number > len(lists) > 1 and turn < count // 3:
                    node = favourites[turn]
                is_free = node >= 0 and not totals[slots[node], walks.LINKED] and known_from[node] < walker.time
                if is_free and found < count:
                    totals[walks.touch(slots, touched, node), walks.LINKED] = 1
                    out[view, found], found = node, found + 1
            if found == count:
                break
        start, stop = pointer[view], pointer[view + 1]
        for pair in range(start, stop):
            targets[pair] = targets[pair] if targets[pair] >= 0 else out[view, ~targets[pair]]
        walks.read_out(links, scratch, walker, results, targets[start:stop], read_out[start:stop])
        walks.clear(scratch)

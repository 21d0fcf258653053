"""Holds links out, to learn from them and to score: by a hash of their ends, or by time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from margat._arrays import distinct
from margat.database import Examples
from margat.errors import MargatError
from margat.links.graph import LinkGraph, Views, mixed
from margat.targets.question import periods

FOLDS = 10
_FEWEST_LINKS = 50
_MOST_WINDOWS = 12  # the latest are learned from


class Round(NamedTuple):
    """Some links to find, and the graph to find them in. With time, it may hold later rows, which no example sees."""

    graph: LinkGraph
    links: Examples  # each at the time that it is asked. An undirected one is there both ways.
    time: float | None = None  # of all, unless each has its own
    asks_all: bool = True  # whether the sources that gain no link are asked too

    def sources(self) -> tuple[Views, np.ndarray]:
        """Those that gain a link, and each link's place among them."""
        return Views.of(self.links.rows, self.links.time).distinct()

    def idle_sources(self) -> np.ndarray:
        return (
            np.setdiff1d(asked_sources(self.graph, self.time), self.links.rows)
            if self.asks_all
            else np.empty(0, np.int64)
        )


class Holdout(NamedTuple):
    train: list[Round]
    val: Round
    test: Round
    whole: list[Round]  # what the model that serves learns from. Of windows, it has the very rounds that train.


def asked_sources(graph: LinkGraph, time: float | None) -> np.ndarray:
    sources, tables = graph.existing(graph.sources, time), graph.database.tables
    if time is None or tables is None or tables.link_rows is None:
        return sources
    return tables.link_rows.kept_at(time, sources)


def _pairs(graph: LinkGraph, ends: np.ndarray, times: np.ndarray | None) -> Examples:
    if graph.links.oriented:
        return Examples.of_pairs(ends[0], ends[1], times)
    return Examples.of_pairs(ends.ravel(), ends[::-1].ravel(), None if times is None else np.tile(times, 2))


def _hiding(graph: LinkGraph, given: np.ndarray, hidden: np.ndarray) -> Round:
    return Round(graph.only(given & ~hidden), _pairs(graph, graph.links.ends[:, given & hidden], None))


def _as_if_never_given(held: Round) -> Round:
    """A value that only hidden links have would not be in the tables, and its being there would give them away."""
    graph = replace(held.graph, bare_values=False)
    return Round(graph, held.links[np.isin(held.links.rows, asked_sources(graph, None))])


def _by_hash(graph: LinkGraph, seed: int, rounds: int) -> Holdout:
    """A link and its reverse share a fold, which is the same in any copy of the tables."""
    nodes = mixed(graph.hashes + np.uint64(seed))
    folds = mixed(nodes[graph.links.ends].sum(0)) % np.uint64(FOLDS)
    # Some nodes lose all their links, so that the model learns what to do with a new one.
    has_columns = graph.database.x.shape[1] > 2 * graph.has_two_tables
    as_new = (nodes % np.uint64(20 * FOLDS))[graph.links.ends]

    def of_training(given: np.ndarray, first: int) -> list[Round]:
        chosen = range(first, min(FOLDS, first + rounds))
        return [_hiding(graph, given, (folds == fold) | (has_columns & (as_new == fold).any(0))) for fold in chosen]

    every = np.ones(len(folds), bool)
    val, test = _hiding(graph, folds != 0, folds == 1), _as_if_never_given(_hiding(graph, every, folds == 0))
    return Holdout(of_training(folds > 1, 2), val, test, of_training(every, 0))


def in_window(graph: LinkGraph, time: float) -> Round:
    assert graph.events is not None and graph.events.times is not None
    at, asked = graph.events.times.at, graph.asked
    ends = graph.events.ends[:, (at >= asked.opens(time)) & (at < asked.closes(time) - 1e-9 * asked.window)]
    keys = distinct(graph.keys(*(ends if graph.links.oriented else np.sort(ends, 0))))
    ends = np.stack(np.divmod(keys, graph.size))
    links = _pairs(graph, ends, np.full(ends.shape[1], time))
    return Round(graph, links[np.isin(links.rows, asked_sources(graph, time))], time)


def _at_their_times(graph: LinkGraph, start: float, stop: float) -> Round:
    assert graph.events is not None and graph.events.times is not None
    times = graph.events.times
    inside = (times.at >= start) & (times.known < stop)
    return Round(graph, _pairs(graph, graph.events.ends[:, inside], times.at[inside]), asks_all=False)


def _by_time(graph: LinkGraph) -> Holdout:
    asked = graph.asked
    if not asked.window:
        val, test = asked.times
        parts = ((-np.inf, val), (val, test), (test, np.inf), (-np.inf, np.inf))
        train, held, last, whole = (_at_their_times(graph, *part) for part in parts)
        return Holdout([train], held, last, [whole])

    def ending_by(time: float) -> list[float]:
        return [each for each in asked.times if asked.closes(each) - 1e-9 * asked.window <= time]

    def spread(times: list[float]) -> list[Round]:
        """No closer than half a window, since more would repeat the same links."""
        step = max(1, round(asked.window / 2 / (times[-1] - times[-2]))) if len(times) > 1 else 1
        return [in_window(graph, time) for time in times[::-step][:_MOST_WINDOWS]]

    test = asked.times[-1]
    val = ending_by(test)[-1]
    early = ending_by(val)
    rounds, later = spread(early), spread([time for time in asked.times if time not in early])
    return Holdout(rounds, in_window(graph, val), in_window(graph, test), (later + rounds)[:_MOST_WINDOWS])


def holdout_of(graph: LinkGraph, seed: int, most_links: int) -> Holdout:
    """Without time, there are only as many training rounds as `most_links` needs."""
    count = graph.links.ends.shape[1]
    rounds = -(-most_links * FOLDS // max(1, count * (2 - graph.links.oriented)))
    holdout = _by_time(graph) if graph.dated else _by_hash(graph, seed, rounds)
    sizes = [sum(len(each.links) for each in part) for part in (holdout.train, [holdout.val], [holdout.test])]
    if count < _FEWEST_LINKS or not all(sizes):
        raise MargatError(
            f"The graph has {count:,} distinct links, which leaves {sizes[0]:,} pairs to train, {sizes[1]:,} to "
            f"validate "
            f"and {sizes[2]:,} to test. That is too few to hold links out: give at least {_FEWEST_LINKS}, with some "
            f"in each part."
        )
    return holdout


def tested(graph: LinkGraph, seed: int) -> Round:
    """The links that chose nothing of the model. In a copy with later rows, those of the last whole window."""
    test, asked = (_by_time(graph) if graph.dated else _by_hash(graph, seed, 0)).test, graph.asked
    if asked.window and graph.events is not None and graph.events.times is not None:
        times = periods.without_strays(graph.events.times.at, asked.window)
        latest = (
            periods.last_time(asked, periods.end_of_data(times, asked.grain, graph.as_of)) if len(times) else -np.inf
        )
        test = in_window(graph, latest) if latest > asked.times[-1] else test
    return test

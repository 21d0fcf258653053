"""From the user's ids, times and tables of pairs to a graph's nodes."""

from typing import Any

import numpy as np
import polars as pl

from margat.database import Examples
from margat.database.ids import find_nodes
from margat.errors import MargatError, warn
from margat.links.graph import LinkGraph
from margat.tables.columns.ids import locate
from margat.tables.schemas import clock
from margat.tables.schemas.options import time_text
from margat.tables.schemas.pair_list import End, PairTable, pair_times, read_pairs


def _ends(graph: LinkGraph) -> tuple[End, End]:
    tables, (first, second) = graph.database.links.tables, graph.links.roles
    sources, targets = (
        graph.names(np.arange(each.start, each.stop)).cast(pl.String) for each in (graph.sources, graph.targets)
    )
    return End(first, tables[0].name, sources), End(second, tables[-1].name, targets)


def _clock(graph: LinkGraph) -> clock.Moments | None:
    tables = graph.database.tables
    return tables.clock if tables is not None and graph.dated else None


def time_of(graph: LinkGraph, as_of: Any) -> float | None:
    if as_of is None:
        return graph.now
    if (moments := _clock(graph)) is None:
        raise MargatError("as_of is for links that have a time, and these have none.")
    return clock.moment_of(time_text(as_of), moments, "as_of")


def find_sources(graph: LinkGraph, ids: Any) -> np.ndarray:
    """Each once, in their order."""
    return pl.Series(find_nodes(graph.database, ids)).unique(maintain_order=True).to_numpy()


def find_targets(graph: LinkGraph, ids: pl.Series) -> np.ndarray:
    """They must all be known."""
    return locate(_ends(graph)[1].ids, ids).to_numpy() + graph.targets.start


def pairs_in(graph: LinkGraph, given: Any, role: str) -> tuple[PairTable, np.ndarray, np.ndarray]:
    """The table, and the nodes of its sources and targets."""
    notes, schema = list[str](), graph.database.schema
    pairs = read_pairs(given, role, _ends(graph), notes, None if schema is None else schema.encoding)
    for note in notes:
        warn(note)
    return pairs, pairs.rows[0], pairs.rows[1] + graph.targets.start


def read_given_pairs(graph: LinkGraph, given: Any, time: float | None) -> tuple[pl.DataFrame, Examples]:
    """Their ids as they were given; and the pairs, at `time` unless they have their own."""
    pairs, sources, targets = pairs_in(graph, given, "pairs")
    times, moments, schema = None, _clock(graph), graph.database.schema
    if time is not None and moments is not None and schema is not None:
        own = pair_times(pairs, schema.tables[graph.asked.clock].time or "time", moments)
        times = np.full(len(sources), time) if own is None else np.minimum(own, graph.as_of or np.inf)
    return pl.DataFrame({"source": pairs.names[0], "target": pairs.names[1]}), Examples.of_pairs(
        sources, targets, times
    )

"""From the user's ids, times and tables of pairs to a graph's nodes."""

from typing import Any

import numpy as np
import polars as pl

from margat.database import Examples
from margat.database.ids import find_nodes
from margat.errors import MargatError, warn
from margat.inputs.nouns import Noun, noun_of_table
from margat.links.graph import LinkGraph
from margat.tables.columns.ids import locate
from margat.tables.schemas import clock
from margat.tables.schemas.options import time_text
from margat.tables.schemas.pair_list import End, PairTable, pair_times, read_pairs

# What makes a column the targets' names. In a real shop, a few rows of a product have a remark in place of its name.
_AGREEING, _DISTINCT = 0.9, 0.5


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


def _names_in(cells: pl.Series, targets: np.ndarray, count: int) -> pl.Series | None:
    """Each target's commonest cell, if nearly all its rows agree and most targets differ. No address is a name."""
    rows = pl.DataFrame({"target": targets, "name": cells}).filter(pl.col("target") >= 0).drop_nulls()
    commonest = rows.group_by("target", "name").len().sort("len", "name").unique("target", keep="last")
    names = commonest["name"]
    if not len(rows) or commonest["len"].sum() < _AGREEING * len(rows) or names.n_unique() <= _DISTINCT * len(names):
        return None
    are_addresses = names.str.contains("@").sum() > 0.1 * len(names)
    begin_with_words = names.str.contains(r"^[^\d]*\p{L}{2}").sum() >= len(names) / 2
    if are_addresses or not begin_with_words:
        return None
    return pl.repeat(None, count, dtype=pl.String, eager=True).scatter(commonest["target"], names)


def end_nouns(graph: LinkGraph) -> tuple[Noun, Noun]:
    """What a source and a target are called: by their tables, where those tell them apart."""
    source, target = (noun_of_table(graph.database, name) for name in graph.asked.tables)
    if source != target and not any(" " in each.one or each.one == "row" for each in (source, target)):
        return source, target
    return Noun("source", "sources"), Noun("target", "targets")


def target_names(graph: LinkGraph) -> tuple[str, pl.Series] | None:
    """Where the targets are things of another table, such as products: a column with a name for each, and those."""
    tables, count = graph.database.tables, len(graph.targets)
    if tables is None or tables.link_rows is None or tables.given.chunked or not graph.has_two_tables:
        return None
    for name, targets in ((graph.asked.tables[1], np.arange(count)), (graph.asked.table, tables.link_rows.ends[1])):
        table, roles = tables.tables[name], tables.schema.tables[name]
        for column in (each for each in table.columns if each not in roles.named_columns):
            cells = table.values(column)
            if cells.dtype == pl.String and (names := _names_in(cells, targets, count)) is not None:
                return column, names
    return None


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

"""A person's verdicts on links, which a run keeps by their ids; and the audit's table."""

from typing import Any

import numpy as np
import polars as pl

from margat.errors import MargatError, warn
from margat.links.audit import LinkAudit
from margat.links.graph import LinkGraph
from margat.links.naming import pairs_in
from margat.links.scorer import Scorer
from margat.tables.formats.lines import ROW
from margat.tables.schemas.pair_list import verdicts_in


def _named(graph: LinkGraph, places: np.ndarray | slice) -> pl.DataFrame:
    sources, targets = graph.links.ends[:, places]
    return pl.DataFrame({"source": graph.names(sources), "target": graph.names(targets)})


def _keyed(graph: LinkGraph, table: pl.DataFrame) -> pl.DataFrame:
    """With ids as text, and the lesser first if the links have no direction."""
    ends = [pl.col(name).cast(pl.String) for name in ("source", "target")]
    source, target = ends if graph.links.oriented else (pl.min_horizontal(ends), pl.max_horizontal(ends))
    return table.with_columns(source=source, target=target)


def with_verdicts(graph: LinkGraph, kept: pl.DataFrame | None, given: Any) -> pl.DataFrame:
    """Those that were `kept` and those that are `given`, which overrule them."""
    pairs, sources, targets = pairs_in(graph, given, "reviewed")
    table, verdicts, places = pairs.table, verdicts_in(pairs), graph.places_of(sources, targets)
    rows = np.flatnonzero(~np.isnan(verdicts))
    if len(absent := rows[places[rows] < 0]):
        source, target = (names[int(absent[0])][:60] for names in pairs.names)
        raise MargatError(
            f"{table.name}: {len(absent):,} rows name a pair that is no link (first: {source!r} to {target!r}, row "
            f"{table.row(absent[0])}). Give verdicts on the graph's own links."
        )
    true, false = (rows[verdicts[rows] == verdict] for verdict in (0, 1))
    _, in_true, in_false = np.intersect1d(places[true], places[false], return_indices=True)
    if len(in_true):
        first, second = sorted((table.row(true[in_true[0]]), table.row(false[in_false[0]])))
        raise MargatError(
            f"{table.name}: rows {first} and {second} contradict each other about one link. Keep one of them."
        )
    new = _keyed(graph, _named(graph, places[rows])).with_columns(false=verdicts[rows] == 1).unique(maintain_order=True)
    if kept is None:
        return new
    if changed := len(kept.join(new, on=["source", "target"]).filter(pl.col("false") != pl.col("false_right"))):
        warn(f"{table.name}: {changed:,} of its verdicts contradict earlier ones, and replace them.")
    return pl.concat([kept.join(new, on=["source", "target"], how="anti"), new])


def audit_table(scorer: Scorer, verdicts: pl.DataFrame | None, seed: int, *, quoting: bool = True) -> pl.DataFrame:
    """The links that wait for a verdict, the most suspicious first, and then the rest. `link` is each one's place.

    Without `quoting`, no reason holds a cell.
    """
    graph = scorer.graph
    if not graph.links.ends.shape[1]:
        raise MargatError("The graph has no links to audit.")
    table, audit = _named(graph, slice(None)).with_row_index("link"), LinkAudit.of(scorer, quoting=quoting)
    false = pl.repeat(None, len(table), dtype=pl.Boolean, eager=True)
    if verdicts is not None:
        false = _keyed(graph, table).join(verdicts, on=["source", "target"], how="left", maintain_order="left")["false"]
    places = false.is_not_null().arg_true().to_numpy()
    suspicion = audit.suspicion(places, false.drop_nulls().to_numpy().astype(bool), seed)
    table = table.with_columns(suspicion=suspicion, reason=audit.reasons(), false=false)
    return table.sort(pl.col("false").is_null(), "suspicion", descending=True, maintain_order=True)


def rows_without(graph: LinkGraph, removed: np.ndarray) -> pl.DataFrame:
    """The user's table of links, less every row of those at these places."""
    tables, rows = graph.database.tables, graph.database.links.relations[0]
    if tables is None or tables.link_rows is None:
        return _named(graph, np.setdiff1d(np.arange(graph.links.ends.shape[1]), removed))
    frame = tables.whole[rows.table].frame
    return frame.filter(
        ~np.isin(frame[ROW].to_numpy(), rows.lines[np.isin(graph.places_of(*rows.ends), removed)])
    ).drop(ROW)

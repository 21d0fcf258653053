"""What was understood of the links to predict, for `inspect`, `train` and the report."""

from typing import Any

from margat.links.graph import LinkGraph

_DIRECTIONS = {True: "directed", False: "undirected"}


def _held_out(graph: LinkGraph) -> str:
    asked = graph.asked
    if not graph.dated:
        return "A tenth of the links validates, and a tenth tests."
    if asked.window:
        return f"The window from {asked.time_text(asked.times[-1])} tests, and the last one before it validates."
    val, test = map(asked.time_text, asked.times)
    return f"The links from {val} validate, and those from {test} test."


def unchanging_columns(graph: LinkGraph) -> list[str]:
    """Those of the ends' tables, which dated links read as if they had always been so."""
    schema = graph.database.schema
    if schema is None or not graph.dated:
        return []
    return [f"{table}.{column}" for table in schema.node_tables for column in schema.tables[table].features]


def about_links(graph: LinkGraph) -> dict[str, Any]:
    links, asked = graph.links.ends.shape[1], graph.asked
    ends = f"{_DIRECTIONS[graph.links.oriented]} links among {graph.size:,} nodes"
    if graph.has_two_tables:
        ends = f"links from {len(graph.sources):,} sources to {len(graph.targets):,} targets"
    return {
        "sentence": asked.sentence,
        "size": f"{links:,} distinct {ends}.",
        "held_out": _held_out(graph),
        "links": links,
        "sources": len(graph.sources),
        "targets": len(graph.targets),
        "directed": graph.links.oriented,
        "unchanging": unchanging_columns(graph),
    }

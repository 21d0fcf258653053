"""The page of a run that predicts links: how good it is, what it recommends, and which links look false."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from margat.errors import MargatError
from margat.inputs.book import Row, RowBook
from margat.links.graph import LinkGraph
from margat.links.holdout import asked_sources
from margat.links.naming import find_sources, find_targets, time_of
from margat.links.scores import NAMES, comparisons
from margat.links.summary import about_links
from margat.links.verdicts import audit_table
from margat.report.columns import named_columns
from margat.report.template import data_name, filled
from margat.run.link_run import LinkRun

_SOURCES, _TOP, _LISTED, _MOST_OWN = 150, 5, 15, 12
_MOST_AUDITED = 100_000  # links


def _own_links(graph: LinkGraph, node: int, time: float | None) -> dict[str, Any]:
    found = graph.event_index.earlier(np.array([node]), np.array([np.inf if time is None else time]))
    names, times = graph.names(found.others[::-1][:_MOST_OWN]).cast(str).to_list(), None
    if graph.events is not None and graph.events.times is not None:
        times = list(map(graph.asked.time_text, graph.events.times.at[found.rows[::-1][:_MOST_OWN]]))
    return {"count": len(found.rows), "ids": names, "times": times}


def _cells(book: RowBook, nodes: np.ndarray) -> list[str]:
    """Of the columns that the user named. No other's cells are on this page."""
    return [book.in_brief(Row(node)) if book.quoted else "" for node in nodes.tolist()]


def render(run: LinkRun, source: Any, as_of: Any = None, show: Sequence[str] = ()) -> str:
    given = run.dataset_of(source)
    scorer = run.read(given)
    graph, time = scorer.graph, time_of(scorer.graph, as_of)
    book = RowBook(graph.database, named_columns(graph.database, show))
    if of_links := sorted(column for table, column in book.quoted or () if table == graph.links.table):
        raise MargatError(
            f"This page lists nodes, and {of_links[0]!r} (--show) is a column of the links. Leave it out."
        )
    suspects, asked, about = None, asked_sources(graph, time), about_links(graph)
    nodes = asked[np.argsort(graph.hashes[asked])[:_SOURCES]]
    best = run.recommend(scorer, graph.names(nodes), top=1, as_of=as_of, reasons=True)
    best = best.sort("score", descending=True).head(_LISTED).cast({"source": str, "target": str})
    cited = [] if graph.has_two_tables or best.is_empty() else find_sources(graph, best["target"]).tolist()
    if graph.links.ends.shape[1] <= _MOST_AUDITED:
        table = audit_table(scorer, run.verdicts, run.request.seed, quoting=False)
        waiting = table.filter(table["false"].is_null(), table["suspicion"] > 0.5)
        suspects = {
            "rows": waiting.head(_LISTED).cast({"source": str, "target": str}).to_dicts(),
            "total": len(waiting),
            "reviewed": table["false"].count(),
        }
        cited += graph.links.ends[:, waiting["link"].head(_LISTED).to_numpy()].ravel().tolist()
    nodes = np.array(list(dict.fromkeys(node for node in [*nodes.tolist(), *cited] if node in graph.sources)))
    ids = graph.names(nodes).cast(str).to_list()
    lists = run.recommend(scorer, ids, top=_TOP, as_of=as_of, reasons=True).cast({"source": str, "target": str})
    data: dict[str, Any] = {
        name: {"links": _own_links(graph, node, time), "cells": cells, "best": []}
        for name, node, cells in zip(ids, nodes, _cells(book, nodes), strict=True)
    }
    of_targets = _cells(book, find_targets(graph, lists["target"]))
    for (name, target, _, score, reasons), cells in zip(lists.rows(), of_targets, strict=True):
        data[name]["best"].append([target, float(f"{score:.3g}"), reasons, cells])
    return filled(
        "links.html",
        run=run,
        title=about["sentence"],
        data_name=data_name(given.source),
        about=about,
        as_of=None if time is None else graph.asked.time_text(time),
        scores=run.metrics["test"],
        names=NAMES,
        comparisons=comparisons(run.metrics["test"]),
        best=best.to_dicts(),
        suspects=suspects,
        one_table=not graph.has_two_tables,
        data={"sources": list(data.items()), "oneTable": not graph.has_two_tables},
    )

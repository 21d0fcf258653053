"""The page of a run that predicts links: how good it is, what it recommends, and which links look false."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.inputs.book import Row, RowBook
from margat.inputs.nouns import are_people
from margat.inputs.reach import Reached, latest_of
from margat.inputs.words import chance_text, shown
from margat.links.graph import LinkGraph
from margat.links.holdout import asked_sources
from margat.links.naming import end_nouns, find_targets, target_names, time_of
from margat.links.scorer import Scorer
from margat.links.scores import NAMES, comparisons
from margat.links.summary import about_links
from margat.links.verdicts import audit_table
from margat.report.columns import named_columns
from margat.report.page_data import PageData
from margat.report.template import data_name, filled
from margat.run.link_run import LinkRun
from margat.tables.columns.dates import as_iso

Describer = Callable[[np.ndarray], list[str]]

MOST_SOURCES, _TOP, _LISTED, _MOST_OWN = 5000, 5, 15, 8
_MOST_AUDITED = 100_000  # links


def _suspects(run: LinkRun, scorer: Scorer) -> dict[str, Any] | None:
    if scorer.graph.links.ends.shape[1] > _MOST_AUDITED:
        return None
    table = audit_table(scorer, run.verdicts, run.request.seed, quoting=False)
    waiting = table.filter(table["false"].is_null(), table["suspicion"] > 0.5)
    rows = waiting.head(_LISTED).cast({"source": str, "target": str}).to_dicts()
    return {"rows": rows, "total": len(waiting), "reviewed": table["false"].count()} if rows else None


def _names(graph: LinkGraph, named: set[tuple[str, str]]) -> tuple[str | None, pl.Series | None]:
    """The targets' column of names, and those. People's are private, unless the user has `named` that column."""
    column, names = target_names(graph) or (None, None)
    if are_people(graph.asked.tables[1]) and all(each != column for _, each in named):
        return None, None
    return column, names


def _descriptions(graph: LinkGraph, book: RowBook, names: pl.Series | None, nodes: np.ndarray) -> list[str]:
    """Of nodes of one table: a target's name, and the cells that the user named. No other's are on this page."""
    if not len(nodes):
        return []
    table, places = book.places_of([Row(node) for node in nodes.tolist()])
    columns = [each for each in book.told_columns(table) if (table, each) in (book.quoted or ())]
    parts = [[cell and f"{column} {cell}" for cell in book.texts(table, column, places)] for column in columns]
    if names is not None and nodes[0] in graph.targets:
        parts.insert(0, [shown(name or "", 80) for name in names.gather(nodes - graph.targets.start)])
    return [", ".join(filter(None, cells)) for cells in zip(*parts, [""] * len(nodes), strict=True)]


def _own_links(graph: LinkGraph, nodes: np.ndarray, time: float | None, page: PageData) -> tuple[Reached, list[int]]:
    """Each source's latest, and the texts of their times."""
    found = graph.event_index.earlier(nodes, np.full(len(nodes), np.inf if time is None else time))
    own = latest_of(graph.event_index, found, _MOST_OWN)
    if graph.events is None or graph.events.times is None:
        return own, [0] * len(own.found.rows)
    times, places = np.unique(graph.events.times.at[own.found.rows], return_inverse=True)
    if (day := graph.asked.day) is None:
        texts = [f"{each:.15g}" for each in times]
    else:
        texts = as_iso(times / day).str.replace("T", " ").to_list()
    return own, np.array(page.texts(texts), np.int64)[places].tolist()


def _data(
    graph: LinkGraph, lists: pl.DataFrame, nodes: np.ndarray, time: float | None, described: Describer
) -> dict[str, Any]:
    """A source has its id, its description, its count of links, its latest links and its best targets."""
    page, ids = PageData(), graph.names(nodes).cast(str).to_list()
    (own, counts), times = _own_links(graph, nodes, time, page)
    targets = find_targets(graph, lists["target"])
    others = np.unique(np.r_[targets, own.others]).astype(np.int64)
    names = graph.names(others).cast(str).to_list()
    latest, best = list(zip(np.searchsorted(others, own.others).tolist(), times, strict=True)), defaultdict(list)
    for (name, score, reasons), target in zip(
        lists.select("source", "score", "reasons").rows(), np.searchsorted(others, targets).tolist(), strict=True
    ):
        best[name].append([target, chance_text(score), *page.texts(reasons.split("; "))])
    parts = zip(ids, described(nodes), counts.tolist(), pairwise(own.pointer.tolist()), strict=True)
    sources = [
        [name, cells, count, latest[start:stop][::-1], best[name]] for name, cells, count, (start, stop) in parts
    ]
    return {
        "sources": sources,
        "others": list(zip(names, described(others), strict=True)),
        "texts": page.whole()["texts"],
    }


def render(run: LinkRun, source: Any, as_of: Any = None, show: Sequence[str] = ()) -> str:
    given = run.dataset_of(source)
    scorer = run.read(given)
    graph, time = scorer.graph, time_of(scorer.graph, as_of)
    named = named_columns(graph.database, show)
    name_column, names = _names(graph, named)
    if of_links := sorted(column for table, column in named if table == graph.links.table and column != name_column):
        raise MargatError(
            f"This page lists sources and targets, and {of_links[0]!r} (--show) is a column of the links. Leave it out."
        )
    asked, about, suspects = asked_sources(graph, time), about_links(graph), _suspects(run, scorer)
    nodes = asked[np.argsort(graph.hashes[asked])[:MOST_SOURCES]]

    def recommended(sources: np.ndarray) -> pl.DataFrame:
        found = run.recommend(scorer, graph.names(sources), top=_TOP, as_of=as_of, reasons=True)
        return found.cast({"source": str, "target": str})

    lists = recommended(nodes)
    best = lists.filter(rank=1).sort("score", descending=True, maintain_order=True).head(_LISTED)
    cited = [] if graph.has_two_tables else find_targets(graph, best["target"]).tolist()
    cited += graph.links.ends[:, [row["link"] for row in suspects["rows"]]].ravel().tolist() if suspects else []
    if len(more := np.setdiff1d([node for node in cited if node in graph.sources], nodes).astype(np.int64)):
        nodes, lists = np.r_[nodes, more], pl.concat([lists, recommended(more)])
    described = partial(_descriptions, graph, RowBook(graph.database, named), names)
    source_noun, target_noun = end_nouns(graph)
    opened = {
        "opened": len(nodes),
        "of": max(len(nodes), len(asked)),
        "noun": source_noun.many,
        "oneTable": not graph.has_two_tables,
    }
    return filled(
        "links.html",
        run=run,
        title=about["sentence"],
        data_name=data_name(given.source),
        about=about,
        source=source_noun,
        target=target_noun,
        as_of=None if time is None else graph.asked.time_text(time),
        scores=run.metrics["test"],
        names=NAMES,
        comparisons=comparisons(run.metrics["test"]),
        best=best.with_columns(
            name=pl.Series(described(find_targets(graph, best["target"])), dtype=pl.String)
        ).to_dicts(),
        chance_text=chance_text,
        name_column=name_column,
        suspects=suspects,
        one_table=not graph.has_two_tables,
        data=_data(graph, lists, nodes, time, described) | opened,
    )

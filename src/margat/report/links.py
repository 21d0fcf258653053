"""The page of a run that predicts links: how good it is, what it recommends, and which links look false."""

from typing import Any

import numpy as np

from margat.links.graph import LinkGraph
from margat.links.holdout import asked_sources
from margat.links.naming import find_sources, time_of
from margat.links.scores import NAMES
from margat.links.summary import about_links
from margat.links.verdicts import audit_table
from margat.report.template import data_name, filled
from margat.run.link_run import LinkRun

_SOURCES, _TOP, _LISTED, _MOST_OWN = 150, 5, 15, 12
_MOST_AUDITED = 100_000  # links


def _own_links(graph: LinkGraph, node: int, time: float | None) -> dict[str, Any]:
    found = graph.event_index.earlier(np.array([node]), np.array([np.inf if time is None else time]))
    names, times = graph.names(found.others[::-1][:_MOST_OWN]).cast(str).to_list(), None
    if graph.events is not None and graph.events.times is not None and graph.question is not None:
        times = list(map(graph.question.time_text, graph.events.times.at[found.rows[::-1][:_MOST_OWN]]))
    return {"count": len(found.rows), "ids": names, "times": times}


def render(run: LinkRun, source: Any, as_of: Any = None) -> str:
    given = run.graph_of(source)
    scorer = run.read(given)
    graph, time = scorer.graph, time_of(scorer.graph, as_of)
    suspects, asked, about = None, asked_sources(graph, time), about_links(graph)
    nodes = asked[np.argsort(graph.hashes[asked])[:_SOURCES]]
    best = run.recommend(scorer, graph.names(nodes), top=1, as_of=as_of, reasons=True)
    best = best.sort("score", descending=True).head(_LISTED).cast({"source": str, "target": str})
    cited = [] if graph.has_two_tables or best.is_empty() else find_sources(graph, best["target"]).tolist()
    if graph.links.ends.shape[1] <= _MOST_AUDITED:
        table = audit_table(scorer, run.verdicts, run.request.seed)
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
        name: {"links": _own_links(graph, node, time), "best": []} for name, node in zip(ids, nodes, strict=True)
    }
    for name, target, _, score, reasons in lists.rows():
        data[name]["best"].append([target, float(f"{score:.3g}"), reasons])
    return filled(
        "links.html",
        run=run,
        title=about["sentence"],
        data_name=data_name(given.source),
        about=about,
        as_of=None if time is None or graph.question is None else graph.question.time_text(time),
        scores=run.metrics["test"],
        names=NAMES,
        best=best.to_dicts(),
        suspects=suspects,
        one_table=not graph.has_two_tables,
        data={"sources": list(data.items()), "oneTable": not graph.has_two_tables},
    )

"""The nodes that the page can open, each with its neighbours in the order that `explain` gives them."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from margat.analysis.explain import Explainer, Explanation, neighbour_order
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.links import link_columns
from margat.database import Database
from margat.database.ids import graph_column, node_names
from margat.report.figures import COLOURS
from margat.tasks import Numbers, Task

MOST_NEIGHBOURS = 24
_MOST_NODES, _MOST_LINKS = 5000, 40_000
# In nodes and rows; see `Explainer`. The nodes that the page lists come first.
_WORK_FOR_LISTED, _WORK_FOR_OTHERS = 8_000_000, 1_500_000
_LONGEST = 80


def node_keys(database: Database, nodes: np.ndarray) -> list[str]:
    """Ids that tell all nodes apart: with the graph if graphs reuse ids, and the table if it is not predicted."""
    names = node_names(database, nodes).cast(pl.String)
    if graphs := graph_column(database, nodes):
        return (graphs["graph"] + "/" + names).to_list()
    if database.is_plain:
        return names.to_list()
    tables = (database.links.tables[number].name for number in database.links.node_type[nodes])
    return [
        name if node < database.num_nodes else f"{table}: {name}"
        for node, table, name in zip(nodes, tables, names, strict=True)
    ]


def clipped(values: pl.Series) -> list[str | None]:
    if values.dtype.is_float():
        values = values.round_sig_figs(4)
    return [text and (text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…") for text in values.cast(pl.String)]


def _certainty_text(task: Task, predictions: np.ndarray) -> list[str]:
    if isinstance(task, Numbers):
        return [f"{low:.4g} to {high:.4g}" for _, low, high in predictions]
    return [f"{confidence:.0%}" for confidence in task.certainty(predictions)["confidence"]]


class Neighbourhoods:
    def __init__(self, analysis: GraphAnalysis, explainer: Explainer, listed: list[int], suspects: np.ndarray) -> None:
        """`listed` are the nodes that other parts of the page name, and `suspects` the ends of doubtful edges."""
        self.analysis, self.database, listed = analysis, analysis.database, list(dict.fromkeys(listed))
        others = np.random.default_rng(0).permutation(self.database.num_nodes)[:_MOST_NODES]
        nodes = np.array(list(dict.fromkeys([*listed, *others.tolist()])))
        fitting = np.minimum(self.database.topology.in_degree[nodes], MOST_NEIGHBOURS).cumsum() <= _MOST_LINKS
        self.found = [
            explainer.outline(node, analysis.outputs, analysis.attention)
            for node in nodes[: max(len(listed), fitting.sum())].tolist()
        ]
        explainer.measure_in_full(self.found[: len(listed)], _WORK_FOR_LISTED)
        explainer.measure_in_full(self.found[len(listed) :], _WORK_FOR_OTHERS)
        self.suspects: dict[int, set[int]] = defaultdict(set)
        for first, second in suspects.T.tolist():
            self.suspects[first].add(second)
            self.suspects[second].add(first)

    def _rows(self, found: Explanation) -> list[tuple[int, int, float | None, float | None]]:
        """Each neighbour that is shown, with its edge, its effect and its weight."""
        edges, suspects = found.edges, self.suspects.get(found.node, set())
        order = neighbour_order(self.analysis.run, found)[:-1]
        shown = order[(np.arange(len(order)) < MOST_NEIGHBOURS) | np.isin(edges.sources[order], list(suspects))]
        rows: list[tuple[int, int, float | None, float | None]] = [
            (
                int(edges.sources[place]),
                int(edges.edge_ids[place]),
                None if np.isnan(effect := found.effects[place]) else float(f"{effect:.3g}"),
                round(float(edges.weights[0, place, 0]), 4),
            )
            for place in shown
        ]
        # A suspect that was set aside, or that leads only away, sends the node no message.
        return rows + [(other, -1, None, None) for other in sorted(suspects - {row[0] for row in rows})]

    def data(self, count: int) -> dict[str, Any]:
        """For the first `count` nodes. The lists about nodes go on to their other neighbours."""
        analysis, database, found = self.analysis, self.database, self.found[:count]
        place, rows = {each.node: number for number, each in enumerate(found)}, [self._rows(each) for each in found]
        edges = np.array([row[1] for each in rows for row in each], np.int64)
        kinds = iter(link_columns(database, edges).get("link", [None] * len(edges)))
        links = [
            [
                [
                    place.setdefault(other, len(place)),
                    effect,
                    weight,
                    int(other in self.suspects.get(each.node, ())),
                    next(kinds),
                ]
                for other, _, effect, weight in own
            ]
            for each, own in zip(found, rows, strict=True)
        ]
        nodes, names = np.array(list(place)), analysis.task.group_names()
        colours = analysis.memberships[nodes].argmax(1).clip(max=len(COLOURS) - 1)
        return {
            "ids": node_keys(database, nodes),
            "labels": clipped(analysis.text(analysis.examples.labels, nodes)),
            "predictions": clipped(analysis.text(analysis.decided, nodes)),
            "certainty": _certainty_text(
                analysis.task, analysis.predictions[np.minimum(nodes, database.num_nodes - 1)]
            ),
            "colours": np.where(nodes < database.num_nodes, colours, len(COLOURS)).tolist(),
            "degrees": [len(each.edges.sources) - 1 for each in found],
            "links": links,
            "palette": [*COLOURS, "#ffffff"],
            "legend": [
                *clipped(pl.Series(names[: len(COLOURS) - 1], dtype=pl.String)),
                *[""] * (len(COLOURS) - 1 - len(names)),
                "any other",
                "of another table",
            ],
        }

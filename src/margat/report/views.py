"""The rows that the page can open. Whatever its lists cite comes first, and then a sample of the others."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from margat.analysis.explain import Explainer, Explanation, Reason, neighbour_order
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.linked_rows import LinkedRows
from margat.inputs.book import Row
from margat.inputs.words import shown
from margat.report.figures import COLOURS
from margat.tasks import Numbers

MOST_NEIGHBOURS, _MOST_EVENTS = 24, 12
_MOST_SAMPLED, _MOST_OTHERS = 1200, 800  # rows to predict, and of other tables
_MOST_EXPLAINED = 100  # of the sample
_WORK = 60_000  # for the reasons of a node that no list names; see `Explainer`
_WORK_FOR_CITED, _WORK_FOR_OTHERS = 4_000_000, 1_500_000


def clipped(values: pl.Series) -> list[str | None]:
    return [None if value is None else shown(value, 80) for value in values]


class Views:
    def __init__(self, analysis: GraphAnalysis, explainer: Explainer) -> None:
        self.analysis, self.explainer, self.book = analysis, explainer, explainer.wording.book
        self.linked = LinkedRows(self.book)
        self.explained: dict[int, tuple[Explanation, list[Reason], int | None]] = {}
        self.cited: dict[Row, None] = {}  # in order
        self.remarks: dict[int, str] = {}  # what a list says of a node
        self.suspects: dict[int, set[int]] = defaultdict(set)

    def explain(self, nodes: np.ndarray, toward: int | None, work: int | None = None) -> list[list[Reason]]:
        """Their views then have the same reasons. With no bound on the `work`, those are the reasons of `explain`."""
        new = np.array([node for node in nodes.tolist() if node not in self.explained], np.int64)
        for found in self.explainer.explain(new, self.analysis.outputs[new], toward=toward, work=work):
            self.explained[found.node] = found, self.explainer.reasons(found), toward
        return [self.explained[node][1] for node in nodes.tolist()]

    def cite(self, rows: list[Row]) -> list[str]:
        """Their keys, which will open."""
        self.cited |= dict.fromkeys(rows)
        return self.book.keys(rows)

    def rows(self) -> list[Row]:
        """Call it once the lists are made."""
        database, random = self.book.database, np.random.default_rng(0)
        cited = np.array([row.place for row in self.cited if self.book.is_predicted(row)], np.int64)
        sample = random.permutation(database.num_nodes)[:_MOST_SAMPLED]
        self.explain(cited, None, min(_WORK, max(1, _WORK_FOR_CITED // max(1, len(cited)))))
        self.explain(sample[:_MOST_EXPLAINED], None, _WORK_FOR_OTHERS // max(1, _MOST_EXPLAINED))
        degrees = np.zeros(database.topology.num_nodes - database.num_nodes)
        for ends in (each.ends.ravel() for each in database.links.relations if len(degrees)):
            degrees += np.bincount(ends, minlength=database.topology.num_nodes)[database.num_nodes :]
        busiest = database.num_nodes + np.argsort(-degrees, kind="stable")[:_MOST_OTHERS]
        near = [
            row
            for node in self.cited
            if self.book.is_predicted(node)
            for reason in self.explained[node.place][1]
            for row in reason.rows
        ]
        others = map(self.book.node, [*sample.tolist(), *busiest.tolist()])
        return list(dict.fromkeys([*self.cited, *near[:_MOST_OTHERS], *others]))

    def _sentence(self, node: int) -> str:
        analysis, task, rows = self.analysis, self.analysis.task, slice(node, node + 1)
        label, predicted = (
            clipped(analysis.text(each[rows]))[0] for each in (analysis.examples.labels, analysis.decided)
        )
        if task.why_no_interval():
            certainty = "with no interval"
        elif isinstance(task, Numbers):
            certainty = "likely from {} to {}".format(*map(shown, analysis.predictions[node, 1:]))
        else:
            certainty = f"{task.certainty(analysis.predictions[rows])['confidence'][0]:.0%}"
        labelled = "has no label, and " if label is None else f"is labelled {label or 'with none'}, and "
        start = "" if analysis.run.target.makes_labels else labelled
        return f"{start}is predicted to be {predicted or 'none'} ({certainty}). {self.remarks.get(node, '')}".strip()

    def _links(self, found: Explanation) -> list[tuple[Row, str | None, float | None, float | None]]:
        """Each neighbour that is shown, in the order of `explain`: its kind of link, its effect and its weight."""
        edges, suspects = found.edges, self.suspects.get(found.node, set())
        order = neighbour_order(self.analysis.run, found)[:-1]
        order = order[(np.arange(len(order)) < MOST_NEIGHBOURS) | np.isin(edges.sources[order], list(suspects))]
        kinds = self.book.database.edges.origins(edges.edge_ids[order]).get("link", [None] * len(order))
        kinds = kinds if self.analysis.run.target.names_links else [None] * len(order)
        effects = [None if np.isnan(effect) else float(f"{effect:.3g}") for effect in found.effects[order]]
        weights = edges.weights[:, order].mean((0, 2)).astype(float).round(4).tolist()
        links = list(zip(map(self.book.node, edges.sources[order].tolist()), kinds, effects, weights, strict=True))
        # A suspect that was set aside, or that leads only away, sends the node no message.
        silent = sorted(suspects - set(edges.sources[order].tolist()))
        return [link for link in links if link[0].place != found.node] + [
            (Row(other), None, None, None) for other in silent
        ]

    def _of_prediction(self, node: int) -> dict[str, Any]:
        analysis = self.analysis
        found, reasons, toward = self.explained.get(node) or (
            self.explainer.outline(node, analysis.outputs, analysis.attention),
            None,
            None,
        )
        return {
            "sentence": self._sentence(node),
            "toward": None if toward is None else analysis.task.group_names()[toward],
            "reasons": None
            if reasons is None
            else [(each.text, float(f"{each.effect:.3g}"), each.rows) for each in reasons],
            "links": self._links(found),
            "degree": int(np.isin(found.edges.sources, [node, self.book.subject_of(node)], invert=True).sum()),
        }

    def _of_other_row(self, row: Row) -> dict[str, Any]:
        analysis, kinds = self.analysis, self.linked.neighbours(row)
        account = self.linked.account(row, analysis.task, analysis.examples, analysis.predictions.__getitem__)
        first = self.suspects.get(row.place, set()) if row.table is None else set()
        links = [
            (self.book.node(node), name, None, None)
            for name, nodes in kinds
            for node in [*first.intersection(nodes.tolist() if first else ()), *nodes[:MOST_NEIGHBOURS].tolist()]
        ]
        return {
            "sentence": "is not of the table to predict.",
            "reasons": [(text, None, rows) for text, rows in account],
            "links": list(dict.fromkeys(links))[:MOST_NEIGHBOURS],
            "degree": sum(len(nodes) for _, nodes in kinds),
        }

    def view(self, row: Row) -> dict[str, Any]:
        view = self._of_prediction(row.place) if self.book.is_predicted(row) else self._of_other_row(row)
        events, count = self.linked.timeline(row.place, _MOST_EVENTS) if row.table is None else ([], 0)
        suspects = self.suspects.get(row.place, set()) if row.table is None else set()
        return view | {
            "links": [(*link, link[0].place in suspects) for link in view["links"]],
            "cells": list(self.book.cells(row).items()),
            "events": [(each.time, each.row, each.other) for each in events],
            "eventCount": count,
        }

    def data(self, views: dict[Row, dict[str, Any]]) -> dict[str, Any]:
        """Rows become their places in lists of facts. Those that can be opened come first."""
        analysis, places = self.analysis, {row: place for place, row in enumerate(views)}

        def numbered(value: Any) -> Any:
            if isinstance(value, Row):
                return places.setdefault(value, len(places))
            return list(map(numbered, value)) if isinstance(value, list | tuple) else value

        listed = [{name: numbered(value) for name, value in view.items()} for view in views.values()]
        dated = {event[1] for view in views.values() for event in view["events"]}
        count, names = self.book.database.num_nodes, analysis.task.group_names()
        nodes = np.array([row.place if self.book.is_predicted(row) else count for row in places])
        colours = (
            analysis.task.memberships(analysis.predictions[nodes.clip(max=count - 1)])
            .argmax(1)
            .clip(max=len(COLOURS) - 1)
        )
        legend = [
            *clipped(pl.Series(names[: len(COLOURS) - 1], dtype=pl.String)),
            *[""] * (len(COLOURS) - 1 - len(names)),
        ]
        return {
            "ids": self.book.keys(list(places)),
            "views": listed,
            "briefs": [self.book.in_brief(row) if row in dated else "" for row in places],
            "labels": clipped(analysis.text(analysis.examples.labels, nodes)),
            "predictions": clipped(analysis.text(analysis.decided, nodes)),
            "colours": np.where(nodes < count, colours, len(COLOURS)).tolist(),
            "palette": [*COLOURS, "#ffffff"],
            "legend": [*legend, "any other", "of another table"],
            "main": analysis.run.target.subject_table,
        }

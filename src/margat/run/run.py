"""A trained model together with all that ties it to the user's tables."""

from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.config import Request, Settings
from margat.errors import MargatError, warn
from margat.features.encoded import EncodedGraph, node_matrix
from margat.features.encoder import Encoder
from margat.features.label_inputs import LabelInputs
from margat.features.scales import Scales
from margat.features.table_graph import TableGraph
from margat.graph import Graph
from margat.graph.digests import label_digest
from margat.graph.graph import MASKS, changed
from margat.graph.ids import graph_column, id_series
from margat.graph.split import Split
from margat.models.blend import Blend
from margat.tables.schema import Schema
from margat.tables.split_names import SPLITS
from margat.tasks import Task


def check_graph(graph: Any) -> None:
    if not isinstance(graph, Graph):
        raise MargatError(f"Expected a margat.Graph, not {type(graph).__name__}. See Graph.from_pyg and read_graph.")


def _keys_without_id(graph: Graph) -> dict[str, pl.Series]:
    """The link and time columns of a table that has no ids."""
    if graph.tables is None or (roles := graph.tables.schema.tables[graph.tables.schema.main]).id is not None:
        return {}
    table = graph.tables.tables[graph.tables.schema.main]
    return {
        name: table.values(name) for name in (*roles.links, roles.time) if name is not None and name in table.columns
    }


@dataclass
class Run:
    request: Request
    settings: Settings
    schema: Schema | None  # None for a graph of arrays, as is the encoder
    encoder: Encoder | None
    scales: Scales
    split: Split | None  # None in format 1, which didn't keep it
    task: Task
    blend: Blend
    directed: bool | None  # None where format 1 didn't keep it
    source: dict[str, Any]  # how to load the training graph again; empty if it was in memory
    digests: dict[str, str]
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    finished: bool = True
    metrics: dict[str, Any] = field(default_factory=dict)
    member_scores: list[float | None] = field(default_factory=list)  # each member's alone, on the validation nodes

    def members(self) -> list[dict[str, Any]]:
        """Each member's kind, its weight in the blend, and its own validation score."""
        rows = zip_longest(self.blend.members, self.blend.weights, self.member_scores)
        return [{"kind": member.kind, "weight": weight, "score": score} for member, weight, score in rows]

    def encode(self, graph: Graph, *, scoring: bool = False) -> EncodedGraph:
        """The graph as this run reads it. For `scoring`, only training labels are among the inputs."""
        check_graph(graph)
        graph = self.task.aligned(self.with_features(graph))
        if self.directed is not None and graph.directed != self.directed:
            warn(
                f"The model was trained on {'directed' if self.directed else 'undirected'} edges, and this graph's "
                f"are not, so it predicts less well. Make the graph with directed={self.directed}."
            )
        every_label = graph.split_drawn and not scoring and self.split is not None
        graph = self._with_split(graph, scoring=scoring)
        shown = self.task.learnable(graph.y) & (True if every_label else graph.train_mask)
        if self.blend.reads_labels and not shown.any():
            warn(
                "This model reads the training labels of a node's neighbours, and the graph has none, so it "
                "predicts less well. Give the labels and the split too, if you have them."
            )
        known = LabelInputs(graph.y, shown, self.task.as_inputs)
        return EncodedGraph.of(graph, node_matrix(graph), self.scales, known, label_inputs=self.settings.label_inputs)

    def with_features(self, graph: Graph) -> Graph:
        if self.schema is None or self.encoder is None:
            return graph.as_arrays()
        if isinstance(graph, TableGraph):
            return graph.encoded_for(self.schema, self.encoder)
        if graph.encoder is not None and graph.encoder != self.encoder:
            raise MargatError(
                "The store's features were encoded for another model. Convert its tables again with --like RUN."
            )
        return changed(graph, encoder=self.encoder)

    def _with_split(self, graph: Graph, *, scoring: bool) -> Graph:
        if self.split is not None:
            return self.split.applied_to(graph, warns=scoring)
        if not scoring or label_digest(graph) == self.digests["labels or split"]:
            return graph
        warn(
            "This run is of format 1, which doesn't record the nodes that it learned from. If this graph holds any "
            "of them, its test scores flatter the model. Train again to be sure."
        )
        if not graph.split_drawn:
            return graph
        none = np.zeros(len(graph.y), bool)
        return changed(graph, train_mask=none, val_mask=none, test_mask=labelled(graph.y))

    def predict(self, encoded: EncodedGraph, nodes: np.ndarray | None = None) -> np.ndarray:
        """The task's predictions for these nodes, or for all."""
        return self.task.predictions(self.blend.predict(encoded, nodes))

    def table(self, graph: Graph, predictions: np.ndarray) -> pl.DataFrame:
        """What `margat predict` writes. `graph` is that of an `EncodedGraph`."""
        return pl.DataFrame(
            {
                "id": id_series(graph),
                **graph_column(graph),
                **_keys_without_id(graph),
                "prediction": self.task.text(self.task.decide(predictions), graph),
                **self.task.certainty(predictions),
                **self.task.details(predictions),
            }
        )

    def scores(self, graph: Graph, predictions: np.ndarray) -> dict[str, Any]:
        """The metrics of each split that has labels."""
        masks = {split: getattr(graph, name) & labelled(graph.y) for split, name in zip(SPLITS, MASKS, strict=True)}
        return {
            split: self.task.scores(graph.y[mask], predictions[mask]) for split, mask in masks.items() if mask.any()
        }

    def evaluate(self, encoded: EncodedGraph) -> dict[str, Any]:
        """`encoded` must be for scoring."""
        if not (metrics := self.scores(encoded.graph, self.predict(encoded))):
            raise MargatError(
                "No node in any split of this graph has a label, so there is nothing to score. Use predict."
            )
        return metrics

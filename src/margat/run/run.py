"""A trained model together with all that ties it to the user's tables."""

import math
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.config import Request, Settings
from margat.errors import MargatError, warn
from margat.features.drift import DataSummary, column_changes, degree_changes
from margat.features.encoded import EncodedGraph, GivenEdges, node_matrix
from margat.features.encoder import Encoder
from margat.features.label_inputs import LabelInputs
from margat.features.scales import Scales
from margat.features.table_graph import TableGraph
from margat.graph import Graph
from margat.graph.aside import SetAside, without_edges
from margat.graph.digests import label_digest
from margat.graph.graph import MASKS, changed
from margat.graph.ids import graph_column, id_series
from margat.graph.split import Split
from margat.models.blend import Blend
from margat.models.network import GraphNetwork
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import SPLITS
from margat.tasks import Task

_MOST_WARNINGS = 10


def check_graph(graph: Any) -> None:
    if not isinstance(graph, Graph):
        raise MargatError(f"Expected a margat.Graph, not {type(graph).__name__}. See Graph.from_pyg and read_graph.")


def key_columns(graph: Graph) -> pl.DataFrame:
    """Those that tell each node in an output."""
    return pl.DataFrame({"id": id_series(graph), **graph_column(graph), **keys_without_id(graph.tables)})


def keys_without_id(tables: MatchedTables | None) -> dict[str, pl.Series]:
    """The link and time columns of a table that has no ids."""
    if tables is None or (roles := tables.schema.tables[tables.schema.main]).id is not None:
        return {}
    table = tables.tables[tables.schema.main]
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
    aside: SetAside | None = None  # the edges that screening took for false
    # Format 1 has neither of these.
    data: DataSummary | None = None
    nonconformity: np.ndarray | None = None  # of the held-out labels, in ascending order

    def members(self) -> list[dict[str, Any]]:
        """Each member's kind, its weight in the blend, and its own validation score."""
        rows = zip_longest(self.blend.members, self.blend.weights, self.member_scores)
        return [{"kind": member.kind, "weight": weight, "score": score} for member, weight, score in rows]

    def encode(self, graph: Graph, *, scoring: bool = False, all_labels: bool = False) -> EncodedGraph:
        """The graph as this run reads it. For `scoring`, only training labels are among the inputs."""
        check_graph(graph)
        graph = self.task.aligned(self.with_features(graph))
        if self.directed is not None and graph.directed != self.directed:
            warn(
                f"The model was trained on {'directed' if self.directed else 'undirected'} edges, and this graph's "
                f"are not, so it predicts less well. Make the graph with directed={self.directed}."
            )
        for change in self.changes(graph)[:_MOST_WARNINGS]:
            warn(change)
        every_label = not scoring and (all_labels or (graph.split_drawn and self.split is not None))
        graph = self._with_split(graph, scoring=scoring)
        if self.settings.folds > 1:  # the validation nodes have trained too
            graph = changed(graph, train_mask=graph.train_mask | graph.val_mask, val_mask=np.zeros(len(graph.y), bool))
        shown = self.task.learnable(graph.y) & (True if every_label else graph.train_mask)
        if self.blend.reads_labels and not shown.any():
            warn(
                "This model reads the training labels of a node's neighbours, and the graph has none, so it "
                "predicts less well. Give the labels and the split too, if you have them."
            )
        known = LabelInputs(graph.y, shown, self.task.as_inputs)
        return self.encoded(graph, known, screens=self.screens(graph))

    def changes(self, graph: Graph) -> list[str]:
        """How this graph, which has the run's features, has visibly left the training data."""
        return [] if self.data is None else degree_changes(graph, self.data) + column_changes(graph, self.data)

    def screens(self, graph: Graph) -> bool:
        return self.aside is not None and self.split is not None and self.split.is_about(graph)

    def encoded(self, graph: Graph, known: LabelInputs, *, screens: bool) -> EncodedGraph:
        """From a graph with this run's features. If it `screens`, the edges that were set aside are left out."""
        given = None
        if screens and self.aside is not None and (flags := self.aside.flags(graph)).any():
            graph, given = without_edges(graph, flags), GivenEdges(graph, flags)
        encoded = EncodedGraph.of(
            graph, node_matrix(graph), self.scales, known, label_inputs=self.settings.label_inputs
        )
        return replace(encoded, given=given)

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

    def embed(self, encoded: EncodedGraph) -> np.ndarray:
        network = self.blend.members[0].copies[0]
        if not isinstance(network, GraphNetwork):
            raise MargatError("The model trees has no network, and so no vectors. Train another model.")
        return network.embed(encoded)

    def conformal_bound(self, coverage: float) -> float:
        """The nonconformity that this share of new labels stays within, if they are like the held-out ones."""
        if not 0 < coverage < 1:
            raise MargatError(f"The coverage is {coverage!r}. Make it a share between 0 and 1, such as 0.9.")
        if self.nonconformity is None:
            raise MargatError("This run is of format 1, which kept no errors to set a coverage by. Train it again.")
        count = len(self.nonconformity)
        if (rank := math.ceil(round(coverage * (count + 1), 9))) > count:
            raise MargatError(
                f"{count} validation labels vouch for a coverage of {count / (count + 1):.3f} at most. Ask for less."
            )
        return float(self.nonconformity[rank - 1])

    def table(self, graph: Graph, predictions: np.ndarray, nodes: np.ndarray | None = None) -> pl.DataFrame:
        """What `margat predict` writes, for these nodes or for all. `graph` is that of an `EncodedGraph`."""
        keys = key_columns(graph)
        return self.beside(keys if nodes is None else keys[nodes], graph, predictions)

    def beside(self, keys: pl.DataFrame, graph: Graph, predictions: np.ndarray) -> pl.DataFrame:
        task = self.task
        columns = {"prediction": task.text(task.decide(predictions), graph), **task.certainty(predictions)}
        return pl.DataFrame({**keys.to_dict(), **columns, **task.details(predictions)})

    def predicted_table(self, encoded: EncodedGraph, nodes: np.ndarray | None, coverage: float | None) -> pl.DataFrame:
        bound = None if coverage is None else self.conformal_bound(coverage)
        if (
            bound is not None
            and self.schema is not None
            and (self.schema.timed or self.schema.tables[self.schema.main].split_by)
        ):
            warn("The coverage holds only as far as later rows are like those that validated. `evaluate` measures it.")
        outputs = self.blend.predict(encoded, nodes)
        table = self.table(encoded.graph, self.task.predictions(outputs), nodes)
        return table if bound is None else table.with_columns(**self.task.covering(outputs, bound))

    def scores(self, graph: Graph, predictions: np.ndarray) -> dict[str, Any]:
        """The metrics of each split that has labels."""
        masks = {split: getattr(graph, name) & labelled(graph.y) for split, name in zip(SPLITS, MASKS, strict=True)}
        return {
            split: self.task.scores(graph.y[mask], predictions[mask]) for split, mask in masks.items() if mask.any()
        }

    def evaluate(self, encoded: EncodedGraph, predictions: np.ndarray) -> dict[str, Any]:
        """`encoded` must be for scoring."""
        if not (metrics := self.scores(encoded.graph, predictions)):
            raise MargatError(
                "No node in any split of this graph has a label, so there is nothing to score. Use predict."
            )
        if self.digests.get("learned") == label_digest(encoded.graph):
            metrics |= {split: scores for split, scores in self.metrics.items() if "folds" in scores}
        return {split: metrics[split] for split in SPLITS if split in metrics}

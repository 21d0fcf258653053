"""A trained model together with what ties it to the user's tables."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from margat.data.origin import origin_of
from margat.errors import MargatError, warn
from margat.graph import Graph
from margat.graph.graph import changed
from margat.graph.splits import SPLITS, labelled
from margat.training import inference
from margat.training.checkpoint import label_digest
from margat.training.fit import conclude
from margat.training.loop import Trainer
from margat.training.metrics import all_scores
from margat.training.model import Model


def check_graph(graph: Any) -> None:
    if not isinstance(graph, Graph):
        raise MargatError(f"Expected a margat.Graph, not {type(graph).__name__}. See Graph.from_pyg and read_graph.")


@dataclass
class Run:
    model: Model
    preset: str
    seed: int
    request: dict[str, Any]  # the model, and the settings that the user chose
    classes: list[str]
    source: dict[str, Any]
    columns: dict[str, Any]
    digests: dict[str, str]
    encoder: Any  # an `Encoder`, or None for a graph of arrays
    finished: bool = True
    metrics: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def concluded(
        cls, trainer: Trainer, graph: Graph, preset: str, request: dict[str, Any], digests: dict[str, str]
    ) -> "Run":
        model, probabilities = conclude(trainer)
        origin, count = origin_of(graph), model.task.classes
        names = list(map(str, range(count))) if graph.classes is None else graph.classes[:count]
        run = cls(
            model,
            preset,
            trainer.batches.seed,
            request,
            names,
            origin.source,
            origin.columns,
            digests,
            origin.encoder,
            trainer.done,
        )
        run.metrics = run.score(graph, probabilities)
        predicted = model.task.decide(probabilities)
        if (predicted == predicted[0]).all():
            warn(
                "The model predicts the same class for every node. Rank by its probabilities, or add labels or "
                "features."
            )
        return run

    def aligned(self, graph: Graph) -> Graph:
        """The graph with this model's features and class numbers."""
        check_graph(graph)
        if self.encoder is not None:
            from margat.graph.reading import encoded_for

            graph = encoded_for(graph, self.encoder)
        task, known = self.model.task, labelled(graph.y)
        if not known.any():
            return changed(
                graph,
                y=np.full((graph.num_nodes, task.classes) if task.multi_label else graph.num_nodes, -1, np.int8),
                classes=self.classes,
            )
        if graph.classes is None or (
            graph.classes[: task.classes] == self.classes and task.multi_label == (graph.y.ndim == 2)
        ):
            if graph.y.shape[1:] != ((task.classes,) if task.multi_label else ()):
                raise MargatError("The graph's labels have another shape than those the model was trained on.")
            extra = range(task.classes, 0 if task.multi_label else graph.y.max() + 1)
            return changed(graph, classes=graph.classes or [*self.classes, *map(str, extra)])
        from margat.tables.labels import renumbered

        y, classes = renumbered(graph.y, graph.classes, self.classes, many=task.multi_label)
        return changed(graph, y=y, classes=classes)

    def probabilities(self, graph: Graph) -> np.ndarray:
        """`graph` must be `aligned`."""
        return inference.probabilities(self.model, inference.outputs(self.model, self.model.inputs(graph)))

    def for_scoring(self, graph: Graph) -> Graph:
        """An aligned graph. If it is a new one that came with no split, all its labels are for testing."""
        check_graph(graph)
        if graph._split_drawn and label_digest(graph) != self.digests["labels or split"]:
            none = np.zeros(graph.num_nodes, bool)
            graph = changed(graph, train_mask=none, val_mask=none, test_mask=labelled(graph.y))
        return self.aligned(graph)

    def evaluate(self, graph: Graph) -> dict[str, Any]:
        if not (metrics := self.score(graph, self.probabilities(graph))):
            raise MargatError(
                "No node in any split of this graph has a label, so there is nothing to score. Use predict."
            )
        return metrics

    def score(self, graph: Graph, probabilities: np.ndarray) -> dict[str, Any]:
        masks = {split: getattr(graph, f"{split}_mask") & labelled(graph.y) for split in SPLITS}
        task = self.model.task
        return {
            split: all_scores(graph.y[mask], probabilities[mask], task, self.classes)
            for split, mask in masks.items()
            if mask.any()
        }

"""The member that runs boosted trees on a node's own columns and on summaries of its surroundings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from margat._arrays import labelled
from margat.errors import MargatError
from margat.features.dates import validates_later
from margat.features.encoded import EncodedGraph
from margat.features.readable import ReadableColumns, choose_features
from margat.features.summaries import Summaries
from margat.models.forest import Forest
from margat.models.predictor import Blueprint, Driver, Internals, LocalView, Predictor, Reading
from margat.tasks import Task
from margat.training.job import Job

_MOST_TRAINING_ROWS = 200_000
_MOST_LABEL_COLUMNS = 32  # with more, the neighbours' labels are not summarised


def _summaries(
    encoded: EncodedGraph,
    task: Task,
    chosen: list[np.ndarray],
    labels: bool,
    in_order: bool,
    plain: bool,
    directed: bool,
) -> Summaries:
    readable, known = ReadableColumns(encoded.graph, chosen), encoded.known_labels if labels else None
    return Summaries(
        encoded.graph, readable, known, task.input_names(), in_order, directed if plain else None, encoded.ranks
    )


@dataclass(frozen=True)
class BoostedTrees(Predictor):
    kind = "trees"

    task: Task
    chosen: list[np.ndarray]  # the features that are read or summarised
    typical: np.ndarray  # each column's median in training
    forest: Forest
    reads_labels: bool = False
    in_order: bool = False  # whether a labelled row sees only the labels of earlier rows
    plain: bool = False  # whether the edges had no kinds, repeats or times
    directed: bool = False

    @classmethod
    def fit(cls, job: Job, drive: Driver) -> list[Predictor]:
        if not job.settings.has_trees:
            return []
        task, graph, random = job.task, job.encoded.graph, np.random.default_rng(job.seed)
        train = np.sort(random.permutation(np.flatnonzero(labelled(job.labels)))[:_MOST_TRAINING_ROWS])
        chosen = choose_features(graph, train, task.as_inputs(job.labels[train]))
        # A held-out graph has no labels to show.
        labels = graph.graph_id is None and task.input_width <= _MOST_LABEL_COLUMNS
        if graph.links is not None and graph.links.timed and graph.links.label_delay is None:
            labels = False
        manner = labels, validates_later(graph, labelled(job.labels), job.val), graph.links is None, graph.directed
        summaries = _summaries(job.encoded.shared_by(job.ranks), task, chosen, *manner)
        columns = summaries.of(np.r_[train, np.flatnonzero(job.val)])
        x, held_x = np.split(columns.values, [len(train)])
        typical = np.nan_to_num(np.ma.median(np.ma.masked_invalid(x[:: 1 + len(x) // 2000]), 0).filled(0))

        def grow() -> list[np.ndarray]:
            forest = Forest.fit(x, held_x, task.tree_problem(job.labels[train], job.val_labels), job.seed)
            offsets = task.constant_outputs(torch.from_numpy(forest.predict(held_x)), job.val_labels)
            return list(replace(forest, base=forest.base + offsets).arrays().values())

        forest = Forest(*job.ranks.by_first(grow))
        return [cls(task, chosen, typical.astype(np.float32), forest, *manner)]

    def summaries(self, encoded: EncodedGraph) -> Summaries:
        return _summaries(encoded, self.task, self.chosen, self.reads_labels, self.in_order, self.plain, self.directed)

    def importance(self) -> np.ndarray:
        """For each column, how far the leaves that it tells apart differ, summed over the trees."""
        forest, totals = self.forest, np.zeros(len(self.typical))
        leaves = np.arange(forest.leaves.shape[1])
        for level in range(forest.features.shape[1]):
            gaps = np.abs(forest.leaves - forest.leaves[:, leaves ^ (1 << level)]).mean((1, 2))
            np.add.at(totals, forest.features[:, level], gaps * np.isfinite(forest.thresholds[:, level]))
        return totals

    def outputs(self, values: np.ndarray) -> Tensor:
        if values.shape[1] != len(self.typical):
            raise MargatError(
                "This graph's links are not of the kinds that the model was trained on. Give it the same tables."
            )
        return torch.from_numpy(self.forest.predict(values))

    def predict(
        self, encoded: EncodedGraph, nodes: np.ndarray | None = None, internals: Internals | None = None
    ) -> Tensor:
        nodes = np.arange(encoded.graph.num_nodes) if nodes is None else nodes
        return torch.from_numpy(self.summaries(encoded).mapped(nodes, lambda values: self.outputs(values).numpy()))

    def local_view(self, encoded: EncodedGraph, node: int, most_edges: int) -> LocalView:
        return _TreesView(self, encoded, node)

    def state(self) -> dict[str, Tensor]:
        arrays = {f"forest.{name}": array for name, array in self.forest.arrays().items()}
        arrays |= {f"chosen.{number}": places for number, places in enumerate(self.chosen)}
        arrays |= {
            "typical": self.typical,
            "manner": np.array([self.reads_labels, self.in_order, self.plain, self.directed]),
        }
        return {name: torch.tensor(array) for name, array in arrays.items()}

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, Tensor], device: torch.device) -> Self:
        arrays = {name: tensor.numpy() for name, tensor in state.items()}
        forest = Forest(
            **{name.removeprefix("forest."): each for name, each in arrays.items() if name.startswith("forest.")}
        )
        forest.check(len(arrays["typical"]))
        chosen = [arrays[f"chosen.{number}"] for number in range(sum(name.startswith("chosen.") for name in arrays))]
        return cls(blueprint.task, chosen, arrays["typical"], forest, *map(bool, arrays["manner"]))


class _TreesView(LocalView):
    """Trees can't scale a feature away, so what is left out takes its typical value."""

    def __init__(self, trees: BoostedTrees, encoded: EncodedGraph, node: int) -> None:
        summaries = trees.summaries(encoded)
        self.trees, self.columns = trees, summaries.of(np.array([node]))
        self.places, self.width = summaries.readable.own_places, encoded.x.shape[1]
        self.summaries, self.node = summaries, node

    def reads_labels_of(self, others: np.ndarray) -> np.ndarray:
        if self.summaries.labels is None:
            return super().reads_labels_of(others)
        return self.summaries.labels.shown[others] & self.summaries.knows(np.full(len(others), self.node), others)

    def outputs(self, own: bool = True, others: bool = True) -> Tensor:
        kept = np.where(np.arange(len(self.columns.names)) < len(self.places), own, others)
        return self.trees.outputs(np.where(kept, self.columns.values, self.trees.typical))[0]

    def _effects(self, columns: np.ndarray, direction: Tensor) -> np.ndarray:
        rows = np.repeat(self.columns.values, len(columns), 0)
        rows[np.arange(len(columns)), columns] = self.trees.typical[columns]
        return ((self.outputs() - self.trees.outputs(rows)) @ direction).numpy()

    def feature_effects(self, direction: Tensor) -> np.ndarray:
        effects = np.zeros(self.width, np.float32)
        effects[self.places] = self._effects(np.arange(len(self.places)), direction)
        return effects

    def readings(self, direction: Tensor) -> list[Reading]:
        used = np.unique(self.trees.forest.features)
        used = used[used >= len(self.places)]
        names, values = self.columns.names, self.columns.values[0]
        return [
            Reading(names[column], float(values[column]), float(self.trees.typical[column]), float(effect))
            for column, effect in zip(used, self._effects(used, direction), strict=True)
        ]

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
from margat.features.readable import Columns, ReadableColumns, choose_features
from margat.features.summaries import Summaries
from margat.models.forest import Forest
from margat.models.predictor import Blueprint, Driver, Internals, LocalView, Predictor
from margat.tasks import Task
from margat.training.job import Job

_MOST_TRAINING_ROWS = 200_000
_CHUNK = 200_000  # nodes
_MOST_LABEL_COLUMNS = 32  # with more, the neighbours' labels are not summarised


def _summaries(
    encoded: EncodedGraph, task: Task, chosen: list[np.ndarray], *, labels: bool, in_order: bool
) -> Summaries:
    readable = ReadableColumns(encoded.graph, chosen)
    return Summaries(encoded.graph, readable, encoded.known_labels if labels else None, task.input_names(), in_order)


def _columns(summaries: Summaries, nodes: np.ndarray) -> Columns:
    return Columns.joined([summaries.readable.own(nodes), summaries.of(nodes)])


@dataclass(frozen=True)
class BoostedTrees(Predictor):
    kind = "trees"

    task: Task
    chosen: list[np.ndarray]  # the features that are read or summarised
    typical: np.ndarray  # each column's median in training
    forest: Forest
    reads_labels: bool = False
    in_order: bool = False  # whether a labelled row sees only the labels of earlier rows

    @classmethod
    def fit(cls, job: Job, drive: Driver) -> list[Predictor]:
        if not job.settings.has_trees or job.ranks.rank:
            return []
        task, graph, random = job.task, job.encoded.graph, np.random.default_rng(job.seed)
        train = np.sort(random.permutation(np.flatnonzero(labelled(job.labels)))[:_MOST_TRAINING_ROWS])
        chosen = choose_features(graph, train, task.as_inputs(job.labels[train]))
        # A held-out graph has no labels to show.
        labels = graph.graph_id is None and task.input_width <= _MOST_LABEL_COLUMNS
        if graph.links is not None and graph.links.timed and graph.links.label_delay is None:
            labels = False
        in_order = validates_later(graph)
        summaries = _summaries(job.encoded, task, chosen, labels=labels, in_order=in_order)
        columns = _columns(summaries, np.r_[train, np.flatnonzero(job.val)])
        x, held_x = np.split(columns.values, [len(train)])
        typical = np.nan_to_num(np.ma.median(np.ma.masked_invalid(x[:: 1 + len(x) // 2000]), 0).filled(0))
        x[:, np.isnan(x).all(0)] = 0  # scikit-learn can't bin a column with no value
        problems, held = task.tree_problems(job.labels[train]), task.tree_problems(job.val_labels)
        forest = Forest.fit(x, problems, held_x, held, task.outputs, job.seed)
        offsets = task.constant_outputs(torch.from_numpy(forest.predict(held_x)), job.val_labels)
        forest = replace(forest, base=forest.base + offsets)
        return [cls(task, chosen, typical.astype(np.float32), forest, labels, in_order)]

    def summaries(self, encoded: EncodedGraph) -> Summaries:
        return _summaries(encoded, self.task, self.chosen, labels=self.reads_labels, in_order=self.in_order)

    def outputs(self, values: np.ndarray) -> Tensor:
        if values.shape[1] != len(self.typical):
            raise MargatError(
                "This graph's links are not of the kinds, or the direction, that the model was trained on. Give it "
                "the same tables."
            )
        return torch.from_numpy(self.forest.predict(values))

    def predict(
        self, encoded: EncodedGraph, nodes: np.ndarray | None = None, internals: Internals | None = None
    ) -> Tensor:
        nodes, summaries = np.arange(encoded.graph.num_nodes) if nodes is None else nodes, self.summaries(encoded)
        chunks = (nodes[start : start + _CHUNK] for start in range(0, max(1, len(nodes)), _CHUNK))
        return torch.cat([self.outputs(_columns(summaries, chunk).values) for chunk in chunks])

    def local_view(self, encoded: EncodedGraph, node: int) -> LocalView:
        return _TreesView(self, encoded, node)

    def state(self) -> dict[str, Tensor]:
        arrays = {f"forest.{name}": array for name, array in self.forest.arrays().items()}
        arrays |= {f"chosen.{number}": places for number, places in enumerate(self.chosen)}
        arrays |= {
            "typical": self.typical,
            "reads_labels": np.array(self.reads_labels),
            "in_order": np.array(self.in_order),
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
        return cls(
            blueprint.task, chosen, arrays["typical"], forest, bool(arrays["reads_labels"]), bool(arrays["in_order"])
        )


class _TreesView(LocalView):
    """Trees can't scale a feature away, so what is left out takes its typical value."""

    def __init__(self, trees: BoostedTrees, encoded: EncodedGraph, node: int) -> None:
        self.trees, self.node, self.summaries = trees, node, trees.summaries(encoded)
        self.row = _columns(self.summaries, np.array([node])).values
        self.places, self.width = self.summaries.readable.own_places, encoded.x.shape[1]

    def outputs(self, own: bool = True, others: bool = True, without: int | None = None) -> Tensor:
        row = self.row
        if without is not None:
            row = _columns(self.summaries.without(self.node, without), np.array([self.node])).values
        kept = np.where(np.arange(row.shape[1]) < len(self.places), own, others)
        return self.trees.outputs(np.where(kept, row, self.trees.typical))[0]

    def feature_effects(self, direction: Tensor) -> np.ndarray:
        rows, own = np.repeat(self.row, len(self.places), 0), np.arange(len(self.places))
        rows[own, own] = self.trees.typical[own]
        effects = np.zeros(self.width, np.float32)
        effects[self.places] = (self.outputs() - self.trees.outputs(rows)) @ direction
        return effects

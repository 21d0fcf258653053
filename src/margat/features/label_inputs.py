"""Known labels as inputs. A node is never shown its own label while it is learned or predicted."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, only_labels_of
from margat.graph import Graph

FOLDS = 5  # where labels are summarised or spread, a labelled node sees those of the other folds only
_FEWEST_HIDDEN = 0.2  # of the labels, in a step


@dataclass(frozen=True)
class LabelInputs:
    labels: np.ndarray
    shown: np.ndarray  # a flag per node
    encode: Callable[[np.ndarray], np.ndarray]  # from labels to `[labels, columns]`
    # A number per node for each way of grouping the shown ones. A part of a graph keeps those of the whole.
    groups: dict[str, np.ndarray] = field(default_factory=dict)

    def hiding(self, nodes: np.ndarray) -> "LabelInputs":
        shown = self.shown.copy()
        shown[nodes] = False
        return replace(self, shown=shown, groups={})

    def subset(self, nodes: np.ndarray) -> "LabelInputs":
        groups = {name: numbers[nodes] for name, numbers in self.groups.items()}
        return replace(self, labels=self.labels[nodes], shown=self.shown[nodes], groups=groups)

    def extended(self, count: int) -> "LabelInputs":
        """With so many more nodes, which have no label."""
        blank = only_labels_of(np.zeros((count, *self.labels.shape[1:]), self.labels.dtype), np.zeros(count, bool))
        groups = {name: np.pad(numbers, (0, count), constant_values=FOLDS) for name, numbers in self.groups.items()}
        return replace(
            self, labels=np.concatenate([self.labels, blank]), shown=np.pad(self.shown, (0, count)), groups=groups
        )

    def halves(self, graph: Graph) -> list[np.ndarray]:
        """The shown nodes in two sets, whatever the order of the rows. Each is predicted with its labels hidden."""
        if "halves" not in self.groups:
            nodes, numbers = np.flatnonzero(self.shown), np.full(len(self.shown), FOLDS, np.int8)
            keys = [graph.ids[nodes].astype(str)]
            if graph.graph_id is not None:
                keys.insert(0, graph.graph_id[nodes])
            for number, half in enumerate(
                np.array_split(np.random.default_rng(0).permutation(nodes[np.lexsort(keys)]), 2)
            ):
                numbers[half] = number
            self.groups["halves"] = numbers
        return [half for number in (0, 1) if len(half := np.flatnonzero(self.groups["halves"] == number))]

    def folds(self, graph: Graph, *, in_order: bool = False) -> np.ndarray:
        """Each node's fold, by its id or `in_order` of time. It is `FOLDS` for one whose label is not shown."""
        name = "periods" if in_order else "folds"
        if name not in self.groups:
            folds, shown = np.full(len(self.shown), FOLDS, np.int8), np.flatnonzero(self.shown)
            if in_order and graph.links is not None and graph.links.time is not None:
                times = graph.links.time[shown]
                folds[shown] = np.searchsorted(np.sort(times), times) * FOLDS // max(1, len(shown))
            else:
                folds[shown] = [zlib.crc32(str(name).encode(errors="replace")) % FOLDS for name in graph.ids[shown]]
            self.groups[name] = folds
        return self.groups[name]

    def columns(self, nodes: np.ndarray) -> np.ndarray:
        """The labels of these nodes as features. All are zeros for a hidden one, and for a node of another table."""
        predicted = nodes < len(self.labels)
        rows = np.where(predicted, nodes, 0)
        return np.where((predicted & self.shown[rows])[:, None], self.encode(self.labels[rows]), 0).astype(np.float32)

    def beside(self, x: Matrix, nodes: np.ndarray) -> Matrix:
        """`x`, the rows of these nodes, followed by their `columns`."""
        columns = self.columns(nodes)
        if sparse.issparse(x):
            return sparse.hstack([x, sparse.csr_array(columns)], "csr")
        return np.hstack([x, columns])


def draw_hidden(count: int, random: np.random.Generator) -> np.ndarray:
    """A flag per node. Most steps hide few labels and some hide nearly all, so the model copes with any share."""
    return random.random(count) < _FEWEST_HIDDEN + (1 - _FEWEST_HIDDEN) * random.random() ** 3

"""Known labels as inputs. A node is never shown its own label while it is learned or predicted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from margat._arrays import Matrix
from margat.graph import Graph

_FEWEST_HIDDEN = 0.2  # of the labels, in a step


@dataclass(frozen=True)
class LabelInputs:
    labels: np.ndarray
    shown: np.ndarray  # a flag per node
    encode: Callable[[np.ndarray], np.ndarray]  # from labels to `[labels, columns]`

    def hiding(self, nodes: np.ndarray) -> "LabelInputs":
        shown = self.shown.copy()
        shown[nodes] = False
        return replace(self, shown=shown)

    def subset(self, nodes: np.ndarray) -> "LabelInputs":
        return replace(self, labels=self.labels[nodes], shown=self.shown[nodes])

    def halves(self, graph: Graph) -> list[np.ndarray]:
        """The shown nodes in two sets, whatever the order of the rows. Each is predicted with its labels hidden."""
        nodes = np.flatnonzero(self.shown)
        keys = [graph.ids[nodes].astype(str)]
        if graph.graph_id is not None:
            keys.insert(0, graph.graph_id[nodes])
        nodes = np.random.default_rng(0).permutation(nodes[np.lexsort(keys)])
        return [half for half in np.array_split(nodes, 2) if len(half)]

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

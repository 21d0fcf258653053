"""Training labels as inputs. A node is never shown its own label while it is learned or predicted."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from margat.graph.arrays import Matrix
from margat.graph.splits import labelled, within_classes

_FEWEST_HIDDEN = 0.2  # of the labels, in a step


@dataclass(frozen=True)
class Hints:
    labels: np.ndarray
    classes: int
    shown: np.ndarray  # a flag per node

    @classmethod
    def of(cls, y: np.ndarray, train_mask: np.ndarray, classes: int) -> "Hints":
        """A class that the model has no output for is not shown."""
        return cls(y, classes, train_mask & labelled(y) & within_classes(y, classes))

    def hiding(self, nodes: np.ndarray) -> "Hints":
        shown = self.shown.copy()
        shown[nodes] = False
        return replace(self, shown=shown)

    def subset(self, nodes: np.ndarray) -> "Hints":
        return Hints(self.labels[nodes], self.classes, self.shown[nodes])

    def halves(self, ids: np.ndarray) -> list[np.ndarray]:
        """The shown nodes in two sets, whatever the order of the rows. Each is predicted with its labels hidden."""
        nodes = np.flatnonzero(self.shown)
        nodes = np.random.default_rng(0).permutation(nodes[np.argsort(ids[nodes].astype(str), kind="stable")])
        return [half for half in np.array_split(nodes, 2) if len(half)]

    def beside(self, x: Matrix, nodes: np.ndarray | slice) -> Matrix:
        """`x`, the rows of these nodes, with a column for each class. A hidden label is all zeros."""
        labels = self.labels[nodes]
        signs = 2 * labels - 1 if labels.ndim == 2 else labels[:, None] == np.arange(self.classes)
        columns = (signs * self.shown[nodes, None]).astype(np.float32)
        return sparse.hstack([x, sparse.csr_array(columns)], "csr") if sparse.issparse(x) else np.hstack([x, columns])


def draw_hidden(count: int, random: np.random.Generator) -> np.ndarray:
    """A flag per node. Most steps hide few labels and some hide nearly all, so the model copes with any share."""
    return random.random(count) < _FEWEST_HIDDEN + (1 - _FEWEST_HIDDEN) * random.random() ** 3

"""Known labels as inputs. A node is never shown its own label while it is learned or predicted."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, labelled
from margat.database import Database, Examples

FOLDS = 5  # where labels are summarised or spread, a labelled node sees those of the other folds only
_FEWEST_HIDDEN = 0.2  # of the labels, in a step


@dataclass(frozen=True)
class LabelInputs:
    """Some examples' labels, laid out by row of the table to predict."""

    labels: np.ndarray
    shown: np.ndarray  # a flag per row
    encode: Callable[[np.ndarray], np.ndarray]  # from labels to `[labels, columns]`
    known_at: np.ndarray | None  # when each becomes known, if the schema says
    # A number per node for each way of grouping the shown ones. A part of a graph keeps those of the whole.
    groups: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, shown: Examples, rows: int, encode: Callable[[np.ndarray], np.ndarray]) -> "LabelInputs":
        labels, known_at = shown.labels_by_row(rows), None
        if shown.known_at is not None:
            known_at = np.full(rows, np.inf)
            known_at[shown.rows] = shown.known_at
        return cls(labels, labelled(labels), encode, known_at)

    def hiding(self, nodes: np.ndarray) -> "LabelInputs":
        shown = self.shown.copy()
        shown[nodes] = False
        return replace(self, shown=shown, groups={})

    def subset(self, nodes: np.ndarray) -> "LabelInputs":
        groups = {name: numbers[nodes] for name, numbers in self.groups.items()}
        known_at = None if self.known_at is None else self.known_at[nodes]
        return LabelInputs(self.labels[nodes], self.shown[nodes], self.encode, known_at, groups)

    def extended(self, count: int) -> "LabelInputs":
        """With so many more nodes, which have no label."""
        labels = np.concatenate([self.labels, np.zeros((count, *self.labels.shape[1:]), self.labels.dtype)])
        known_at = None if self.known_at is None else np.pad(self.known_at, (0, count), constant_values=np.inf)
        groups = {name: np.pad(numbers, (0, count), constant_values=FOLDS) for name, numbers in self.groups.items()}
        return LabelInputs(labels, np.pad(self.shown, (0, count)), self.encode, known_at, groups)

    def halves(self, database: Database) -> list[np.ndarray]:
        """The shown nodes in two sets, whatever the order of the rows. Each is predicted with its labels hidden."""
        if "halves" not in self.groups:
            nodes, numbers = np.flatnonzero(self.shown), np.full(len(self.shown), FOLDS, np.int8)
            keys = [database.ids[nodes].astype(str)]
            if database.graph_id is not None:
                keys.insert(0, database.graph_id[nodes])
            for number, half in enumerate(
                np.array_split(np.random.default_rng(0).permutation(nodes[np.lexsort(keys)]), 2)
            ):
                numbers[half] = number
            self.groups["halves"] = numbers
        return [half for number in (0, 1) if len(half := np.flatnonzero(self.groups["halves"] == number))]

    def folds(self, database: Database, *, in_order: bool = False) -> np.ndarray:
        """Each node's fold, by its id or `in_order` of time. It is `FOLDS` for one whose label is not shown."""
        name = "periods" if in_order else "folds"
        if name not in self.groups:
            folds, shown = np.full(len(self.shown), FOLDS, np.int8), np.flatnonzero(self.shown)
            if in_order and (times := database.examples(shown).time) is not None:
                folds[shown] = np.searchsorted(np.sort(times), times) * FOLDS // max(1, len(shown))
            else:
                folds[shown] = [zlib.crc32(str(name).encode(errors="replace")) % FOLDS for name in database.ids[shown]]
            self.groups[name] = folds
        return self.groups[name]

    def known_before(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Flags those whose label is shown, and was known strictly before its time."""
        if self.known_at is None:
            return np.zeros(len(rows), bool)
        return self.shown[rows] & (self.known_at[rows] < times)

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

"""What is asked of a database, and the only place where labels live."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from margat._arrays import labelled
from margat.tables.split_names import NO_PART, SPLITS, TRAIN, VAL, parts_of


@dataclass(frozen=True, eq=False)
class Examples:
    rows: np.ndarray  # each one's entity, as its row in the table to predict
    time: np.ndarray | None  # when it is asked, if that table has a time
    labels: np.ndarray  # laid out as `Graph.y`
    known_at: np.ndarray | None  # when its label becomes known, if the schema says
    part: np.ndarray  # its place among `SPLITS`, or `NO_PART`
    classes: list[str] | None = None
    class_type: str = "text"
    drawn: Literal["seed", "time"] | None = None  # how the parts were drawn, unless they are the user's own
    targets: np.ndarray | None = None  # of pairs, whose `rows` are their sources. Both are then numbered as nodes.

    @classmethod
    def of_pairs(cls, sources: np.ndarray, targets: np.ndarray, time: np.ndarray | None) -> "Examples":
        """With no labels."""
        labels, part = np.full(len(sources), -1, np.int8), np.full(len(sources), NO_PART, np.int8)
        return cls(sources.astype(np.int64), time, labels, None, part, targets=targets.astype(np.int64))

    @property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.targets is not None
        return self.rows, self.targets

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> "Examples":
        """Those that are flagged, or at these places."""
        arrays: dict[str, Any] = {name: array[chosen] for name, array in self._arrays().items()}
        return replace(self, **arrays)

    def _arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("rows", "time", "labels", "known_at", "part", "targets")}
        return {name: array for name, array in arrays.items() if array is not None}

    def joined(self, others: "Examples") -> "Examples":
        """Both, in order of row. A row that both have comes once."""
        both: dict[str, Any] = {
            name: np.concatenate([array, getattr(others, name)]) for name, array in self._arrays().items()
        }
        return replace(self, **both)[np.unique(both["rows"], return_index=True)[1]]

    @property
    def has_label(self) -> np.ndarray:
        return labelled(self.labels)

    def flags(self, *parts: int) -> np.ndarray:
        """Which ones have a label, and are in one of these parts."""
        return np.isin(self.part, parts) & self.has_label

    def by_split(self) -> dict[str, np.ndarray]:
        """The `flags` of each part, under its name."""
        return {name: self.flags(part) for part, name in enumerate(SPLITS)}

    @property
    def learned(self) -> "Examples":
        """Those that train or validate."""
        return self[self.flags(TRAIN, VAL)]

    def with_parts(self, train: np.ndarray, val: np.ndarray, test: np.ndarray) -> "Examples":
        return replace(self, part=parts_of(train, val, test))

    def labels_by_row(self, count: int) -> np.ndarray:
        """For a table of `count` rows. One that is none of these examples is unlabelled."""
        blank = np.nan if self.labels.dtype.kind == "f" else -1
        labels = np.full((count, *self.labels.shape[1:]), blank, self.labels.dtype)
        labels[self.rows] = self.labels
        return labels

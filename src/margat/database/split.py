"""Which rows a run learned from, by id, so that none of them is ever scored as a test row."""

import zlib
from dataclasses import dataclass

import numpy as np
import polars as pl

from margat.database.database import Database
from margat.database.digests import digest
from margat.database.examples import Examples
from margat.database.ids import graph_series, id_series
from margat.errors import warn
from margat.tables.split_names import TEST, TRAIN, VAL

_FEWEST_COMPARED = 10  # labels; fewer may differ because they were corrected


def _keys(database: Database) -> pl.DataFrame:
    ids, graphs = id_series(database).cast(pl.String), graph_series(database)
    return pl.DataFrame([ids] if graphs is None else [graphs, ids])


def _is_numbered(database: Database) -> bool:
    """Whether the nodes go by their row numbers, which any other graph uses too."""
    return database.ids.dtype.kind in "iu" and np.array_equal(database.ids, np.arange(len(database.ids)))


def _checksums(database: Database, rows: int, labels: np.ndarray) -> list[str]:
    """Of the learned labels, the edges and the first rows' features. Any one that recurs tells the same nodes."""
    checksums = [digest(labels)]
    if database.num_edges:
        checksums.append(digest(database.edge_index))
    if database.x.shape[1]:
        checksums.append(digest(database.x if rows == database.num_nodes else database.x[:rows]))
    return checksums


def _as_numbers(labels: np.ndarray) -> np.ndarray:
    """One number per example, which is the same where the labels are."""
    if labels.ndim == 1:
        return labels.astype(np.float64)
    return np.array([zlib.crc32(row.tobytes()) for row in labels], np.float64)


def _mostly_disagree(before: np.ndarray, now: np.ndarray) -> bool:
    """Whether two lists of labels agree less than halfway from chance to always."""
    if len(before) < _FEWEST_COMPARED:
        return False
    values, counts = np.unique(before, return_counts=True)
    if len(values) > len(before) / _FEWEST_COMPARED:  # amounts, which may have been rounded or revised
        before, now = before > np.median(before), now > np.median(before)
        values, counts = np.unique(before, return_counts=True)
    chance = sum(count * np.mean(now == value) for value, count in zip(values, counts, strict=True)) / len(before)
    return bool(np.mean(before == now) < (1 + chance) / 2)


@dataclass(frozen=True)
class Split:
    """Every other labelled row is free to test."""

    # `id`, `graph` in a collection, and `trained`: true for training, false for validation. From format 3 on also
    # `label` and any `time`, which tell a learned row from another with the same id.
    nodes: pl.DataFrame
    rows: int = 0  # of a graph whose nodes are only numbered, as are the checksums
    marks: tuple[str, ...] = ()
    tested_from: float | None = None  # in a split that was drawn by time, the time of the first test row

    @classmethod
    def of(cls, database: Database, examples: Examples, asked_at: np.ndarray | None) -> "Split":
        """`asked_at` has the times that the examples are predicted as of, if they are."""
        learned = examples.learned
        nodes = _keys(database)[learned.rows].with_columns(
            trained=learned.part == TRAIN, label=_as_numbers(learned.labels)
        )
        if asked_at is not None:
            nodes = nodes.with_columns(time=asked_at[examples.flags(TRAIN, VAL)])
        tested_from = None
        if examples.drawn == "time" and examples.time is not None and examples.flags(TEST).any():
            tested_from = float(examples.time[examples.flags(TEST)].min())
        if not _is_numbered(database):
            return cls(nodes, tested_from=tested_from)
        marks = tuple(_checksums(database, database.num_nodes, learned.labels))
        return cls(nodes, database.num_nodes, marks, tested_from)

    def _has_same_numbers(self, database: Database, examples: Examples) -> bool:
        if not self.marks or not _is_numbered(database):
            return True
        if database.num_nodes < self.rows:
            return False
        learned = self.nodes["id"].cast(pl.Int64).to_numpy()
        return not set(self.marks).isdisjoint(_checksums(database, self.rows, examples.labels[learned]))

    def places_in(self, database: Database, examples: Examples) -> np.ndarray | None:
        """Each row's place among the `nodes`, or -1 if it is none of them. None if the ids are of other rows."""
        if not self._has_same_numbers(database, examples):
            return None
        keys = _keys(database)
        shared = [name for name in keys.columns if name in self.nodes.columns]
        known = self.nodes.with_row_index("place").sort("trained", descending=True).unique(shared, keep="first")
        found = keys.join(known, on=shared, how="left", maintain_order="left")
        same = found["trained"].is_not_null().to_numpy()
        if "time" in found.columns and examples.time is not None:
            same = same & (found["time"].to_numpy() == examples.time)
        if "label" in found.columns:
            compared = same & examples.has_label
            if _mostly_disagree(found["label"].to_numpy()[compared], _as_numbers(examples.labels[compared])):
                warn(
                    f"{compared.sum():,} rows have ids that the model learned from, but their labels are not those. "
                    "They are taken for other rows."
                )
                return None
        return np.where(same, found["place"].fill_null(0).to_numpy().astype(np.int64), -1)

    def parts_in(self, database: Database, examples: Examples) -> tuple[np.ndarray, np.ndarray] | None:
        """Flags the rows that trained the run, and those that validated it. None if the ids are of other rows."""
        if (places := self.places_in(database, examples)) is None:
            return None
        trained = self.nodes["trained"].to_numpy()[places]
        return (places >= 0) & trained, (places >= 0) & ~trained

    def applied_to(
        self, examples: Examples, learned: tuple[np.ndarray, np.ndarray] | None, ids: np.ndarray, *, warns: bool
    ) -> Examples:
        """With parts for scoring. The user's own stand, except where they would test a `learned` label."""
        if learned is None:
            learned = np.zeros(len(examples), bool), np.zeros(len(examples), bool)
        trained, validated = learned
        if examples.drawn:
            test = examples.has_label
            if self.tested_from is not None and examples.time is not None and trained.any():
                test = test & (examples.time >= self.tested_from)
            return examples.with_parts(trained, validated, test)
        moved = (examples.part == TEST) & (trained | validated)
        if warns and moved.any():
            warn(
                f"The model learned from {moved.sum():,} of this graph's test nodes, such as "
                f"{str(ids[moved.argmax()])!r}, so they are scored as training or validation nodes. If they "
                "are other nodes, give them other ids."
            )
        train, val = (examples.part == TRAIN) | (moved & trained), (examples.part == VAL) | (moved & validated)
        return examples.with_parts(train, val, examples.part == TEST)

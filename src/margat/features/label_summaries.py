"""Other rows' labels among the trees' inputs. In time a label waits until it is known; else a row sees other folds."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from margat.database import Database, Examples
from margat.database.index import Found, LinkIndex
from margat.features.label_inputs import FOLDS, LabelInputs
from margat.features.meanings import Meaning
from margat.features.readable import LABELS, Columns, Parent
from margat.features.reductions import RUNNING, running_statistics, segment_statistics

_OF_COUNT = [Meaning(topic="count")]  # of the known labels


@dataclass(frozen=True)
class LabelSummaries:
    """Each matrix here has a column for each of `names`, and a last one that counts the known labels."""

    database: Database
    labels: LabelInputs
    names: list[str]
    in_order: bool  # whether the folds follow time, so that a labelled row sees only earlier ones
    _indexes: dict[LinkIndex, LinkIndex] = field(default_factory=dict)

    @cached_property
    def _folds(self) -> np.ndarray:
        """Each row's fold, or `FOLDS` if its label is not shown, so that it may see all."""
        return self.labels.folds(self.database, in_order=self.in_order)

    def _sees(self, reader: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Whether one fold sees the labels of another."""
        return other < reader if self.in_order else other != reader

    def _by_label_time(self, link: LinkIndex) -> LinkIndex:
        if link not in self._indexes:
            known_at = self.labels.known_at
            self._indexes[link] = link.of_labels(
                np.full(len(self.labels.shown), np.inf) if known_at is None else known_at
            )
        return self._indexes[link]

    def _matrix(self, nodes: np.ndarray) -> np.ndarray:
        return np.c_[self.labels.columns(nodes), self.labels.shown[nodes]].astype(np.float32)

    def _named(self, link: LinkIndex, values: np.ndarray, template: str) -> Columns:
        columns = {template.replace("{}", name): column for name, column in zip(self.names, values.T, strict=True)}
        return Columns.of(
            Parent(link.relation.name, LABELS), columns, [Meaning.of("labels", labels=self)] * len(columns)
        )

    def _shares(
        self, link: LinkIndex, examples: Examples, found: Found, labels: np.ndarray, rows: np.ndarray, suffix: str
    ) -> Columns:
        total = segment_statistics(found.pointer, rows, labels)[0]
        known = total[:, -1]
        shares = self._named(link, total[:, :-1] / np.where(known > 0, known, np.nan)[:, None], f"mean of {{}}{suffix}")
        if self.in_order:  # the count would be the date in disguise
            return shares
        if not self.database.timed:
            # A labelled row sees fewer labels than the others. Unless that is made up for, the count tells them apart.
            known = known * np.where(self._folds[examples.rows] < FOLDS, FOLDS / (FOLDS - 1), 1)
        return Columns.joined([shares, Columns.of(shares.parents[0], {f"count of labels{suffix}": known}, _OF_COUNT)])

    def read_by(self, example: Examples, others: np.ndarray) -> np.ndarray:
        """Flags the rows whose labels one example may read, wherever a link leads to them."""
        if not self.database.timed or example.time is None:
            return self.labels.shown[others] & self._sees(self._folds[example.rows], self._folds[others])
        return self.known_before(others, example.time)

    def known_before(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        known_at = self.labels.known_at
        return np.zeros(len(rows), bool) if known_at is None else self.labels.shown[rows] & (known_at[rows] < times)

    def of_neighbours(
        self, link: LinkIndex, examples: Examples, found: Found, neighbours: np.ndarray, places: np.ndarray
    ) -> Columns:
        """`places` are those of the `found` rows' other ends among the `neighbours`."""
        if self.database.timed:
            found = self._by_label_time(link).visible(examples.rows, examples.time)
            places = np.searchsorted(neighbours, found.others)
        else:
            seen = self._sees(self._folds[examples.rows[found.owners]], self._folds[found.others])
            found, places = found.only(seen), places[seen]
        return self._shares(link, examples, found, self._matrix(neighbours), places, f" through {link.name}")

    @property
    def width_by_fold(self) -> int:
        return (FOLDS + 1) * (len(self.names) + 1)

    def by_fold(self, found: Found, nodes: np.ndarray, places: np.ndarray) -> Columns:
        """For each key of `found`, the mean of its rows' labels as each fold sees them, side by side."""
        folds = np.arange(FOLDS + 1)
        seen = self._sees(folds, folds[:, None]).astype(np.float32).take(self._folds[nodes], 0)
        labels = np.einsum("nf,nl->nfl", seen, self._matrix(nodes)).reshape(len(nodes), self.width_by_fold)
        means = np.nan_to_num(segment_statistics(found.pointer, places, labels)[1])
        return Columns.of(
            Parent("", LABELS),
            {str(place): column for place, column in enumerate(means.T)},
            [Meaning()] * means.shape[1],
        )

    def from_folds(
        self, link: LinkIndex, examples: Examples, found: Found, by_fold: np.ndarray, places: np.ndarray, suffix: str
    ) -> Columns:
        """The labels two links away. `by_fold` has a row for each neighbour."""
        own_fold = places * (FOLDS + 1) + self._folds[examples.rows][found.owners]
        return self._shares(link, examples, found, by_fold.reshape(-1, len(self.names) + 1), own_fold, suffix)

    def of_history(
        self, link: LinkIndex, keys: np.ndarray, places: np.ndarray, now: np.ndarray, suffix: str
    ) -> Columns:
        """For each of some `keys`, by its place, and a time: the labels among its rows that were known by then."""
        link = self._by_label_time(link)
        events, counts = link.all_rows(keys), link.count_before(keys[places], now)
        labels = self._matrix(events.others)
        labels[labels[:, -1] == 0, :-1] = np.nan
        running = running_statistics(events.pointer, link.times(events).known, labels, places, counts, now)[1]
        statistics = dict(zip(RUNNING, running, strict=True))
        means = [
            self._named(link, statistics[name][:, :-1], f"{name} {{}}{suffix}")
            for name in ("mean of", "recent mean of")
        ]
        count = Columns.of(means[0].parents[0], {f"count of labels{suffix}": statistics["sum of"][:, -1]}, _OF_COUNT)
        return Columns.joined([*means, count])

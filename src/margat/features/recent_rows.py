"""What the network reads of an example's history: a bounded sample of the rows that it may see, by each way to them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from margat._arrays import Matrix
from margat.database import Database, Examples
from margat.database.index import Found, LinkIndex, Sample, Way
from margat.database.ways import follow
from margat.features.cells import Cell, feature_of
from margat.features.label_inputs import LabelInputs

_BRANCHES = 4  # the first link's latest rows, from which a second link is followed
_AGES = 9  # steps in the logarithm of an age
_LIMIT = 5.0  # spreads from the mean


class Path(NamedTuple):
    """One link from the examples, or two in turn."""

    first: LinkIndex
    second: LinkIndex | None = None

    @property
    def last(self) -> LinkIndex:
        return self.second or self.first


class Rows(NamedTuple):
    """The sampled rows of one way, in order of example."""

    owners: np.ndarray  # each one's example
    nodes: np.ndarray
    values: np.ndarray  # [rows, width]
    has_label: np.ndarray  # flags those whose label the example may know


def _dense(x: Matrix, places: list[int]) -> np.ndarray:
    values = x[:, places]
    return np.asarray(values.toarray() if sparse.issparse(values) else values, np.float32).clip(-_LIMIT, _LIMIT)


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


@dataclass(frozen=True)
class RowsRead:
    """What the network reads of other rows. It is chosen along with the trees' inputs, and saved as JSON."""

    near: list[Way]  # that one layer reads
    far: list[Way]  # and those that take a second
    columns: dict[str, list[Cell]]  # by table
    labels: bool
    burst: float = 0.0  # the time within which rows count as one
    total: Cell | None = None  # the measure that is added up over each of those


@dataclass(frozen=True)
class RecentRows:
    database: Database
    labels: LabelInputs
    read: RowsRead
    span: float  # the age beyond which all are alike
    unit: float  # the usual size of what a question aggregates
    most: int  # rows of one way
    layers: int
    _tables: dict[str, np.ndarray] = field(default_factory=dict)
    _parents: dict[LinkIndex, np.ndarray] = field(default_factory=dict)

    @cached_property
    def ways(self) -> list[Path]:
        links, followed = self.database.links, [self.read.near, self.read.far][: self.layers]
        ways = [Path(*follow(self.database, way)) for each in followed for way in each]
        # A shared value has no cells of its own. What tells is the rows that share it.
        return [way for way in ways if links.tables[way.last.other_type].dating != "first use" or self._has_values(way)]

    def _has_values(self, way: Path) -> bool:
        return way.last.relation.table in self.database.links.values

    def _columns(self, table: str, x: Matrix, start: int = 0, stop: int | None = None) -> np.ndarray:
        if table not in self._tables:
            places = [feature_of(self.database, cell).place for cell in self.read.columns[table]]
            self._tables[table] = _dense(x[start:stop], places)
        return self._tables[table]

    def _cells(self, link: LinkIndex, found: Found) -> list[np.ndarray]:
        database, kind = self.database, link.other_type
        start, stop = database.links.starts[kind : kind + 2]
        cells = [self._columns(link.tables[kind].name, database.x, start, stop)[found.others - start]]
        if (table := link.relation.table) in database.links.values:
            cells.append(self._columns(table, database.links.values[table])[link.relation.rows[found.rows]])
        return cells

    def _link_columns(self, node_type: int) -> list[LinkIndex]:
        return [link for link in self.database.links.indexes_from(node_type) if link.is_to_one]

    def _parent(self, link: LinkIndex, nodes: np.ndarray) -> np.ndarray:
        if link not in self._parents:
            self._parents[link] = np.full(len(link.keys), -1, np.int32)
            self._parents[link][link.relation.ends[0] - link.keys.start] = link.relation.ends[1]
        return self._parents[link][nodes - link.keys.start]

    def _likeness(self, way: Path, nodes: np.ndarray, examples: np.ndarray) -> list[np.ndarray]:
        """Whether each row links to what its example links to, as a card's earlier payment at the same shop does."""
        columns = []
        for theirs in self._link_columns(way.last.other_type):
            for ours in self._link_columns(0):
                if theirs.other_type == ours.other_type and theirs.relation is not way.last.relation:
                    parents = self._parent(theirs, nodes)
                    columns.append((parents == self._parent(ours, examples)) & (parents >= 0))
        return columns

    @cached_property
    def _quantities(self) -> dict[LinkIndex, np.ndarray]:
        total, measures = self.read.total, self.database.measures
        if total is None or measures is None:
            return {}
        values = measures[:, 0] if total.part == "measure" else np.isfinite(measures[:, 0]).astype(float)
        return {way.last: way.last.running_totals(values) for way in self.ways if way.last.other_table == total.table}

    def _sample(
        self, link: LinkIndex, keys: np.ndarray, times: np.ndarray, count: int, random: np.random.Generator | None
    ) -> Sample:
        older = count // 4
        offsets = np.full((len(keys), older), 0.5) if random is None else random.random((len(keys), older))
        return link.sample_before(keys, times, count - older, offsets, self.read.burst)

    def _of_way(self, way: Path, examples: Examples, random: np.random.Generator | None) -> Rows:
        assert examples.time is not None
        horizons = way.first.horizons(examples.rows, examples.time)
        if way.second is None:
            sample = self._sample(way.first, examples.rows, horizons, self.most, random)
            owners = sample.found.owners
        else:
            branches = 1 if way.first.is_to_one else _BRANCHES
            near = way.first.sample_before(examples.rows, horizons, branches, np.empty((len(examples), 0))).found
            count = 1 if way.second.is_to_one else max(1, self.most // branches)
            sample = self._sample(way.second, near.others, examples.time[near.owners], count, random)
            owners = near.owners[sample.found.owners]
        found, now = sample.found, examples.time[owners]
        ages = (now - way.last.times(found).at).clip(0, self.span) / self.span
        steps = np.log2(1 + ages.astype(np.float32) * 2.0**_AGES)[:, None] - np.arange(_AGES, dtype=np.float32)
        columns = [
            *self._cells(way.last, found),
            steps.clip(0, 1),
            np.log1p(sample.slots) / 2,
            np.log(sample.sizes) / 2,
        ]
        columns += self._likeness(way, found.others, examples.rows[owners])
        if (totals := self._quantities.get(way.last)) is not None:
            total = totals[1, sample.places] - totals[0, sample.places + 1 - sample.sizes]
            columns.append(_signed_log(total / self.unit))
        has_label = np.zeros(len(owners), bool)
        if self.read.labels and way.last.other_type == 0:
            has_label = self.labels.known_before(found.others, now)
            columns += [has_label, self.labels.columns(found.others) * has_label[:, None]]
        values = np.concatenate([each[:, None] if each.ndim == 1 else each for each in columns], 1, dtype=np.float32)
        return Rows(owners, found.others, values, has_label)

    def of(self, examples: Examples, random: np.random.Generator | None = None) -> list[Rows]:
        """For each of the `ways`. Without `random`, the older rows are evenly spaced."""
        return [self._of_way(way, examples, random) for way in self.ways]

"""The columns of a link's two ends, in the forms by which two nodes are compared."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from margat._arrays import row_chunks
from margat._jit import jit
from margat._threads import in_threads
from margat.features.cells import Cell, node_cells
from margat.features.columns import Column
from margat.features.scaling import Scaler
from margat.links.graph import LinkGraph
from margat.links.nearest import Cells, fit_centres, unit_rows

_TOPICS, _MOST_FITTED = 128, 30_000
_MOST_COMPARED = 12  # columns of each kind
ALL_COLUMNS = "all columns"


class Layout:
    """One place for each feature. The two tables share those of a column that both have."""

    def __init__(self, graph: LinkGraph) -> None:
        width, encoder = graph.database.x.shape[1], graph.database.encoder
        self.merge, self.width = sparse.eye_array(width, dtype=np.float32, format="csr"), width
        self.comparable: dict[str, tuple[Column, list[int]]] = {}  # the columns that both ends have, and their places
        self.shares_all = not graph.has_two_tables
        if encoder is None:
            return
        tables = [features for name, features in encoder.features.items() if name not in encoder.edge_tables]
        ours, theirs = (
            {each.column["name"]: each.column for each in table if each.column} for table in (tables[0], tables[-1])
        )
        shared = {name for name, column in ours.items() if theirs.get(name) == column}
        places, pairs = dict[tuple[int, str], int](), []
        for number, features in enumerate(tables):
            for feature in features:
                column = feature.column if feature.column and feature.column["name"] in shared else None
                place = places.setdefault((0 if column else number, str(feature.cell)), len(places))
                pairs.append((feature.place, place))
                if column is not None and number == 0:
                    self.comparable.setdefault(column["name"], (column, []))[1].append(place)
        rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
        self.merge = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (width, len(places)))
        self.width = len(places)

    def of_kinds(self, *kinds: str) -> dict[str, tuple[Column, list[int]]]:
        found = [(name, each) for name, each in self.comparable.items() if each[0]["type"] in kinds]
        return dict(found[:_MOST_COMPARED])


def _scaled(graph: LinkGraph, layout: Layout, scaler: Scaler) -> sparse.csr_array:
    x = graph.database.x
    if not x.shape[1]:
        return sparse.csr_array((graph.size, 0), dtype=np.float32)
    x = scaler.storage(x)
    parts = [sparse.csr_array(scaler.apply(x[rows])) @ layout.merge for rows in row_chunks(x)]
    return sparse.csr_array(sparse.vstack(parts, "csr", np.float32)).sorted_indices()


@dataclass(frozen=True)
class Topics:
    """What is fitted of the columns, without any link."""

    scaler: Scaler
    basis: np.ndarray  # [features, topics]: their main directions
    means: np.ndarray  # [tables, topics]
    centres: np.ndarray  # of the cells in which the nearest nodes are searched

    @classmethod
    def fit(cls, graph: LinkGraph, time: float | None) -> "Topics":
        """On the nodes that are known before `time`."""
        x, encoder, nodes = graph.database.x, graph.database.encoder, graph.existing(range(graph.size), time)
        is_scaled = not x.shape[1] or (encoder is not None and encoder.scaled)
        scaler = Scaler.fit(x[nodes], "none" if is_scaled else "auto")
        nodes = nodes[np.argsort(graph.hashes[nodes])]
        scaled = _scaled(graph, Layout(graph), scaler)[nodes]
        basis = np.eye(scaled.shape[1], min(scaled.shape[1], _TOPICS), dtype=np.float32)
        if scaled.shape[1] > _TOPICS and len(nodes):
            from sklearn.utils.extmath import randomized_svd

            basis = randomized_svd(scaled[:_MOST_FITTED], _TOPICS, n_iter=3, random_state=0)[2].T.astype(np.float32)
        vectors, tables = scaled @ basis, graph.database.links.node_type[nodes]
        counts = np.bincount(tables, minlength=1 + graph.has_two_tables).clip(1)
        means = np.stack([vectors[tables == table].sum(0) / count for table, count in enumerate(counts)]).astype(
            np.float32
        )
        return cls(scaler, basis, means, fit_centres(unit_rows(vectors - means[tables])))

    def arrays(self) -> dict[str, np.ndarray]:
        fitted = {"basis": self.basis, "means": self.means, "centres": self.centres}
        return fitted | {name: np.asarray(value) for name, value in vars(self.scaler).items()}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> "Topics":
        scaler = Scaler(arrays["shift"], arrays["scale"], bool(arrays["unit_rows"]))
        if arrays["centres"].shape[1] != arrays["basis"].shape[1] or not len(arrays["centres"]):
            raise ValueError("its topics are malformed")
        return cls(scaler, arrays["basis"], arrays["means"], arrays["centres"])


class NodeColumns:
    """Of one database's nodes, whichever of its links are shown."""

    def __init__(self, graph: LinkGraph, topics: Topics) -> None:
        self._topics, self._layout, self._ranges = topics, Layout(graph), (graph.sources, graph.targets)
        self._database = graph.database
        self._x = _scaled(graph, self._layout, topics.scaler)
        self.topics = (self._x @ topics.basis - topics.means[graph.database.links.node_type]).astype(np.float32)
        self.vectors = unit_rows(self.topics)

    @property
    def width(self) -> int:
        return self.topics.shape[1]

    @cached_property
    def cells(self) -> tuple[Cells, Cells]:
        """Of the sources and of the targets."""
        cells = {nodes: Cells(self._topics.centres, self.vectors, nodes) for nodes in set(self._ranges)}
        return cells[self._ranges[0]], cells[self._ranges[1]]

    @cached_property
    def _groups(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The columns that are compared by a cosine; each feature's among them; and each node's length in each."""
        columns = self._layout.of_kinds("text", "category", "embedding")
        groups = np.full(self._layout.width, len(columns))
        for number, (_, places) in enumerate(columns.values()):
            groups[places] = number
        members = sparse.csr_array(
            (np.ones(len(groups), np.float32), (np.arange(len(groups)), groups)), (len(groups), len(columns) + 1)
        )
        squares = (self._x.power(2) @ members).toarray()
        squares[:, -1] = squares.sum(1)
        return [*columns, ALL_COLUMNS], groups, np.sqrt(squares)

    def _cells(self, column: str) -> np.ndarray:
        """For each node, of a column that the tables of both ends have."""
        database, starts = self._database, self._database.links.starts
        tables = [
            node_cells(database, number, [Cell(table, column)], np.arange(*starts[number : number + 2]))
            for number, table in enumerate(list(database.encoder.features)[: len(starts) - 1])
        ]
        return np.concatenate(tables)[:, 0]

    @cached_property
    def _numbers(self) -> dict[str, np.ndarray]:
        numbers = {}
        for name, (column, places) in self._layout.of_kinds("number", "date", "boolean").items():
            values = self._x[:, places].toarray()
            if column["type"] == "number":
                values[np.isnan(self._cells(name))] = np.nan
            elif column["missing"]:
                values[values[:, 1] == 1] = np.nan
            numbers[name] = values[:, 0]
        return numbers

    def likeness(self, sources: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """By column: a cosine, or minus the difference of two numbers. It is NaN where a cell is empty."""
        if not (self._layout.comparable or (self._layout.shares_all and self.width)):
            return {}
        (names, groups, lengths), x = self._groups, self._x
        products = np.zeros((len(sources), len(names)), np.float32)
        in_threads(_products, len(sources), x.indptr, x.indices, x.data, groups, sources, targets, products)
        products[:, -1] = products.sum(1)
        with np.errstate(invalid="ignore"):
            cosines = products / (lengths[sources] * lengths[targets])
        differences = {name: -np.abs(values[sources] - values[targets]) for name, values in self._numbers.items()}
        return dict(zip(names, cosines.T, strict=True)) | differences


@jit
def _products(
    first: int, last: int, pointer: Any, columns: Any, values: Any, groups: Any, sources: Any, targets: Any, out: Any
) -> None:
    row = np.zeros(len(groups), np.float32)
    for pair in range(first, last):
        source, target = sources[pair], targets[pair]
        for place in range(pointer[source], pointer[source + 1]):
            row[columns[place]] = values[place]
        for place in range(pointer[target], pointer[target + 1]):
            out[pair, groups[columns[place]]] += row[columns[place]] * values[place]
        for place in range(pointer[source], pointer[source + 1]):
            row[columns[place]] = 0

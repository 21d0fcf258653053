"""The features of linked tables, column by column. Trees read a few of them, so the matrix is made only on demand."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, row_chunks, rows_of
from margat.database.index import ranges

_ROWS_AT_ONCE = 1 << 15


class Block(NamedTuple):
    """The features that one column gives its table's rows."""

    matrix: Matrix
    shared: np.ndarray | None = None  # each row's place in the matrix, if rows with the same cell share one

    def places(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.shared is None else self.shared[rows]

    def expanded(self) -> Matrix:
        """With a row for each of the table's."""
        return self.matrix if self.shared is None else rows_of(self.matrix, self.shared)

    def entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of those that are not 0: each one's place among the `rows`, its column and its value."""
        places = self.places(rows)
        if not sparse.issparse(self.matrix):
            values = self.matrix[places]
            owners, columns = values.nonzero()
            return owners, columns, values[owners, columns]
        pointer, found = ranges(self.matrix.indptr[places], self.matrix.indptr[places + 1])
        return np.repeat(np.arange(len(rows)), np.diff(pointer)), self.matrix.indices[found], self.matrix.data[found]

    def picked(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        matrix, places = self.matrix, self.places(rows)
        if not sparse.issparse(matrix):
            return matrix[places[:, None], columns]
        if len(places) < matrix.shape[0]:
            return matrix[places][:, columns].toarray()
        return matrix[:, columns].toarray().take(places, 0)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A sparse matrix with a row for each node. Each table has features of its own, which are 0 for the others."""

    tables: list[list[Block]]
    sizes: list[int]  # of the tables
    nodes: np.ndarray | None = None  # those that it holds, if not all
    _whole: list[sparse.csr_array] = field(default_factory=list)  # of all nodes, once it is made. Copies share it.

    @cached_property
    def shape(self) -> tuple[int, int]:
        width = sum(block.matrix.shape[1] for blocks in self.tables for block in blocks)
        return sum(self.sizes) if self.nodes is None else len(self.nodes), width

    def _numbered(self, nodes: np.ndarray) -> np.ndarray:
        return nodes if self.nodes is None else self.nodes[nodes]

    def _blocks_of(self, nodes: np.ndarray) -> Iterator[tuple[Block, int, np.ndarray, np.ndarray]]:
        """Each block, with its first column, the places of its table's nodes among these, and their rows in it."""
        nodes, start, first = self._numbered(nodes), 0, 0
        for blocks, size in zip(self.tables, self.sizes, strict=True):
            places = np.flatnonzero((start <= nodes) & (nodes < start + size))
            rows = nodes[places] - start
            for block in blocks:
                if len(rows):
                    yield block, first, places, rows
                first += block.matrix.shape[1]
            start += size

    def only(self, nodes: np.ndarray) -> "Blocks":
        return replace(self, nodes=self._numbered(nodes))

    def __getitem__(self, nodes: np.ndarray) -> sparse.csr_array:
        parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
        for block, first, places, rows in self._blocks_of(nodes):
            owners, columns, values = block.entries(rows)
            parts.append((places[owners], first + columns, values))
        owners, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, (owners, columns)), shape=(len(nodes), self.shape[1]), dtype=np.float32)

    def picked(self, nodes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`[nodes, columns]`, dense."""
        values = np.zeros((len(nodes), len(columns)), np.float32)
        for block, first, places, rows in self._blocks_of(nodes):
            if len(own := np.flatnonzero((first <= columns) & (columns < first + block.matrix.shape[1]))):
                where = np.s_[:, own] if len(places) == len(nodes) else np.ix_(places, own)
                values[where] = block.picked(rows, columns[own] - first)
        return values

    @cached_property
    def matrix(self) -> sparse.csr_array:
        if not self._whole:
            whole, count = replace(self, nodes=None), sum(self.sizes)
            chunks = [whole[nodes] for nodes in np.array_split(np.arange(count), 1 + count // _ROWS_AT_ONCE)]
            self._whole.append(sparse.vstack(chunks, "csr") if len(chunks) > 1 else chunks[0])
        return self._whole[0] if self.nodes is None else self._whole[0][self.nodes]


def whole_matrix(x: Matrix | Blocks) -> Matrix:
    return x.matrix if isinstance(x, Blocks) else x


def _sums_of_bits(x: Matrix, factors: np.ndarray) -> np.ndarray:
    def bits(values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)  # the sum makes -0.0 a plain 0

    if sparse.issparse(x):
        return sparse.csr_array((bits(x.data), x.indices, x.indptr), shape=x.shape) @ factors
    return bits(x) @ factors


def row_checksums(x: Matrix | Blocks) -> np.ndarray:
    """A number for each row, which is the same however the matrix is laid out."""
    factors = np.random.PCG64(0).random_raw(x.shape[1]) | 1
    if not isinstance(x, Blocks):
        return np.concatenate([_sums_of_bits(x[rows], factors) for rows in row_chunks(x)])
    sums = np.zeros(x.shape[0], np.uint64)
    for block, first, places, rows in x._blocks_of(np.arange(x.shape[0])):
        own = factors[first : first + block.matrix.shape[1]]
        sums[places] += _sums_of_bits(block.matrix, own)[block.places(rows)]
    return sums

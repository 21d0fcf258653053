"""What may be read of a row: a `Cell` names it, a `Feature` says where it lies, and the functions here read it.

A number, a flag or a date is read as it is, however far it lies from those of training, and is NaN if it is empty.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, row_chunks, rows_of
from margat.database import Database
from margat.database.blocks import Blocks
from margat.database.index import LinkIndex, Step
from margat.database.links import OTHER_LINKS
from margat.errors import MargatError
from margat.features.columns import Column, EncodedColumn, has_cells, original_numbers, source_of

_LARGEST = 1e30  # so that sums still fit a float of 32 bits

Part = Literal[
    "cell",  # a number, a flag, or a date in days; where rows are dated, how long before its row
    "missing",  # whether it is empty
    "category",  # whether it is the `value`
    "word",  # the weight of the `value` in its text
    "dimension",  # the `value`-th number of its vector
    "meaning",  # likewise, of the vector that a text model makes of it
    "sine", "cosine",  # of a date's place in the cycle that is the `value`
    "matrix",  # the `value`-th column of a matrix that came with the tables
    "array",  # the `value`-th feature of a graph of arrays
    "label",  # the `value`-th of the numbers that stand for a row's label
    "labelled",  # whether its label is known
    "measure",  # what a question aggregates
    "picked",  # whether that is the `value`-th of its common values
    "counted",  # whether a question counts the row
    "code",  # the same number for the same cell
    "clue",  # the `value`-th of the numbers that the doubt in a link comes from
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Cell:
    table: str
    column: str
    part: Part = "cell"
    value: str | int = ""
    via: Step | None = None  # the link column that leads to `table`, if the rows are of another
    # Runs before format 4 read a cell from the network's feature of it, where an empty one may be the median.
    read: Literal["as it is", "encoded", "imputed"] = "as it is"

    @property
    def key(self) -> tuple[str, str, str, str | int]:
        return self.table, self.column, self.part, self.value

    @property
    def title(self) -> str:
        """That of its column, or its own if it is of a bare matrix."""
        return self.column or str(self)

    def __str__(self) -> str:
        return _NAMES.get(self.part, "{column}").format(column=self.column, part=self.part, value=self.value)


_NAMES = {
    "missing": "{column} is missing",
    "dimension": "{column}[{value}]",
    "meaning": "meaning of {column}[{value}]",
    "label": "label {value}",
    "labelled": "labels",
    "clue": "clue {value}",
    **dict.fromkeys(("category", "word"), "{column}: {value}"),
    **dict.fromkeys(("sine", "cosine"), "{column} within the {value} ({part})"),
    **dict.fromkeys(("matrix", "array"), "feature {value}"),
}


class Feature(NamedTuple):
    cell: Cell
    place: int  # in `x`, or among the features of its own table of edges
    is_number: bool  # whether its sum and extremes mean anything
    column: Column | None = None  # that it was made from, unless it is of a bare matrix
    cell_place: int | None = None  # among its table's real cells, if it is one

    @property
    def kind(self) -> str:
        """The type of its column."""
        return "number" if self.column is None else self.column["type"]


def _parts(column: Column) -> list[tuple[Part, str | int]]:
    """Those that its features stand for, in their order."""
    if column["type"] == "category":
        return [("category", value) for value in column["values"]]
    if column["type"] == "text":
        return [("word", term) for term in column["terms"]]
    if column["type"] == "embedding":
        return [("meaning" if "source" in column else "dimension", place) for place in range(len(column["mean"]))]
    parts: list[tuple[Part, str | int]] = [("cell", ""), ("missing", "")] if column["missing"] else [("cell", "")]
    for cycle in column.get("cycles", ()):
        parts += [("sine", cycle), ("cosine", cycle)]
    return parts


def features_of(table: str, columns: list[Column], first: int) -> list[Feature]:
    """`first` is the place of the first."""
    features, cells = list[Feature](), 0
    for column in columns:
        for part, value in _parts(column):
            cell, place = Cell(table, source_of(column), part, value), first + len(features)
            if part == "cell" and has_cells(column):
                features.append(Feature(cell, place, column["type"] != "boolean", column, cells))
                cells += 1
            else:
                features.append(Feature(cell, place, column["type"] == "embedding", column))
    return features


def array_features(table: str, width: int, *, are_numbers: bool) -> list[Feature]:
    return [Feature(Cell(table, "", "array", place), place, are_numbers) for place in range(width)]


def features_by_table(database: Database) -> dict[str, list[Feature]]:
    """The tables of nodes come first, in their order."""
    if database.encoder is not None:
        return database.encoder.features
    x, links = database.features, database.links
    nodes = {
        table.name: array_features(table.name, x.shape[1], are_numbers=not sparse.issparse(x)) for table in links.tables
    }
    return nodes | {name: array_features(name, each.shape[1], are_numbers=True) for name, each in links.values.items()}


def feature_of(database: Database, cell: Cell) -> Feature:
    if cell.part == "array":
        return Feature(cell, int(cell.value), is_number=True)
    return database.encoder.features_by_key[cell.key]


def cell_matrix(columns: list[EncodedColumn], rows: int) -> np.ndarray:
    cells = [each.cells.clip(-_LARGEST, _LARGEST) for each in columns if each.cells is not None]
    return np.stack(cells, 1, dtype=np.float32) if cells else np.empty((rows, 0), np.float32)


def _picked(matrix: Matrix | Blocks, rows: np.ndarray, places: list[int]) -> np.ndarray:
    if max(places, default=-1) >= matrix.shape[1]:
        raise MargatError(OTHER_LINKS)
    if isinstance(matrix, Blocks):
        return matrix.picked(rows, np.array(places, np.int64))
    if sparse.issparse(matrix):
        return matrix[rows][:, places].toarray()
    return rows_of(matrix, rows).take(places, 1)


_Picker = Callable[[list[int]], np.ndarray]  # some rows' values at these places


def _read(database: Database, cells: list[Cell], encoded: _Picker, real: _Picker) -> np.ndarray:
    features = [feature_of(database, cell) for cell in cells]
    kept = {number: each.cell_place for number, each in enumerate(features) if each.cell_place is not None}
    if len(kept) == len(cells) and all(cell.read == "as it is" for cell in cells):
        return real(list(kept.values()))
    values = encoded([feature.place for feature in features])
    for number, given in zip(kept, real(list(kept.values())).T if kept else (), strict=True):
        cell, feature = cells[number], features[number]
        if cell.read == "as it is":
            values[:, number] = given
            continue
        if feature.column is not None and feature.kind == "number":
            values[:, number] = original_numbers(values[:, number], feature.column)
        if cell.read == "encoded":
            values[np.isnan(given), number] = np.nan
    return values


def node_cells(database: Database, node_type: int, cells: list[Cell], nodes: np.ndarray) -> np.ndarray:
    """`[nodes, cells]`, for nodes of one table."""
    if not cells:
        return np.empty((len(nodes), 0), np.float32)
    rows = nodes - database.links.starts[node_type] if node_type else nodes
    return _read(
        database,
        cells,
        encoded=lambda places: _picked(database.features, nodes, places),
        real=lambda places: _picked(database.cells[node_type], rows, places),
    )


def is_of_edges(database: Database, link: LinkIndex, cell: Cell) -> bool:
    """Whether the cell is of the link's own rows, and not of the nodes that those lead to."""
    if database.encoder is not None and cell.table in database.encoder.edge_tables:
        return True
    return cell.table in (link.relation.table, link.relation.name) and not link.is_link_column


def edge_cells(database: Database, link: LinkIndex, cells: list[Cell], places: np.ndarray) -> np.ndarray:
    """`[places, cells]`, for the rows at these `places` in a link's relation."""
    links, table, rows = database.links, link.relation.table, link.relation.rows[places]
    if table not in links.values:
        raise MargatError(OTHER_LINKS)
    return _read(
        database,
        cells,
        encoded=lambda places: _picked(links.values[table], rows, places),
        real=lambda places: _picked(links.cells[table], rows, places),
    )


# From some features of a column that has no flag for it, to which of them stand for an empty cell.
_EmptyTest = Callable[[np.ndarray, Column], np.ndarray]


def _decoded(x: Matrix, features: list[Feature], is_empty: _EmptyTest | None) -> np.ndarray:
    kept = [(each.place, each.column) for each in features if each.column and each.cell_place is not None]
    rows = np.arange(x.shape[0])
    cells = _picked(x, rows, [place for place, _ in kept])
    flags = iter(_picked(x, rows, [place + 1 for place, column in kept if column["missing"]]).T)
    for values, (_, column) in zip(cells.T, kept, strict=True):
        if column["missing"]:
            values[next(flags) == 1] = np.nan
        elif is_empty is not None and column["type"] != "boolean":
            values[is_empty(values, column)] = np.nan
        if column["type"] != "boolean":
            values[:] = original_numbers(values, column)
    return cells


def with_decoded_cells(database: Database, is_empty: _EmptyTest | None = None) -> Database:
    """For one that has features and no tables. A cell far outside the range of training comes back clipped."""
    links, encoder, cells = database.links, database.encoder, list[Matrix]()
    for features, start, stop in zip(encoder.features.values(), links.starts, links.starts[1:], strict=False):
        x = database.x[start:stop]
        chunks = (_decoded(x[rows], features, is_empty) for rows in [slice(0), *row_chunks(x)])
        if sparse.issparse(x):
            cells.append(sparse.vstack([sparse.csr_array(each) for each in chunks], "csr"))
        else:
            cells.append(np.concatenate(list(chunks)))
    of_edges = {}
    for table, values in links.values.items():
        name = table if table in encoder.features else encoder.edge_tables[0]  # arrays don't know their table's name
        of_edges[table] = _decoded(values, encoder.features[name], is_empty)
    return replace(database, cells=tuple(cells), edges=database.edges.with_cells(of_edges))

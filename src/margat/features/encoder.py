"""Turns tables into features. It is fitted without labels, and applied unchanged to new graphs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from margat._arrays import Matrix, as_matrix, finite
from margat._progress import step
from margat.database import Database
from margat.database.blocks import Block, Blocks
from margat.errors import MargatError
from margat.features.cells import Cell, Feature, cell_matrix, features_of
from margat.features.columns import Column, EncodedColumn, encode_column, fit_column, source_of
from margat.features.dates import Trend, encode_date, fit_date, runs_ahead
from margat.features.scaling import Scaler, sample_rows
from margat.tables.columns.matrix import FeatureMap
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas import chunks
from margat.tables.schemas.matched import MatchedTables
from margat.tables.table import Table

_NODE_CATEGORIES, _EDGE_CATEGORIES = 2000, 16  # the most frequent are kept
_NARROW_MAP = 10_000  # a wider feature map that is mostly gaps keeps only the indices in use

_FEWEST_LINKS = 5  # that a node with no columns needs, to be known by its id
_MOST_NOTES = 20  # from a table that is encoded in chunks
_CATEGORY = ColumnFormat(type="category")


class NodeFeatures(NamedTuple):
    """Of some nodes, as the fields of a `Database`."""

    x: Matrix | Blocks
    cells: tuple[Matrix, ...]


def _trend(matched: MatchedTables, table: str, column: str, days: np.ndarray, split: list[np.ndarray] | None) -> Trend:
    roles = matched.schema.tables[table]
    is_snapshot = roles.undated and not roles.split_by  # whose one date is a column like any other
    if column == roles.time and not is_snapshot:
        return "none"
    if matched.days(table) is not None:
        return "age"
    return "none" if split is not None and runs_ahead(days, *split) else "date"


def _fit_table(matched: MatchedTables, name: str, rows: np.ndarray, split: list[np.ndarray] | None) -> list[Column]:
    schema, table = matched.schema, matched.tables[name]
    parser = Parser(table.only(np.flatnonzero(rows)), schema.decimal)
    most_categories = _EDGE_CATEGORIES if name in schema.edge_tables else _NODE_CATEGORIES
    columns = []
    for column, form in schema.tables[name].features.items():
        if form.type == "date":
            days = parser.days(column, form.date_order, zone=schema.zone)
            row_days = matched.days(name)
            if row_days is not None:
                row_days = row_days[rows]
            split_of_rows = None if split is None else [mask[rows] for mask in split]
            trend = _trend(matched, name, column, days, split_of_rows)
            columns.append({"name": column, "type": "date"} | fit_date(days, row_days, trend))
        else:
            columns.append(fit_column(parser, column, form, most_categories))
    return columns


def _fit_identity(matched: MatchedTables, name: str, rows: Mapping[str, np.ndarray]) -> list[Column]:
    """A node with no columns, such as a venue, is known by its id, if enough rows link to it."""
    table, column = matched.tables[name], matched.schema.tables[name].id
    named = [
        matched.links[other][link][rows[other]]
        for other, roles in matched.schema.tables.items()
        for link, target in roles.links.items()
        if target == name
    ]
    if column is None or not named:
        return []
    linked = np.concatenate(named)
    counts = np.bincount(linked[linked >= 0], minlength=table.frame.height)
    commonest = np.argsort(-counts, kind="stable")[:_NODE_CATEGORIES]
    common = table.only(np.sort(commonest[counts[commonest] >= _FEWEST_LINKS]))
    return [fit_column(Parser(common), column, _CATEGORY, _NODE_CATEGORIES)]


def _fit_namesakes_together(
    matched: MatchedTables, columns: dict[str, list[Column]], rows: Mapping[str, np.ndarray]
) -> None:
    """So that a link's two ends can be compared by a column that both their tables have."""
    first, second = matched.schema.node_tables
    theirs = {(column["name"], column["type"]): place for place, column in enumerate(columns[second])}
    for place, column in enumerate(columns[first]):
        name, kind = column["name"], column["type"]
        if (name, kind) not in theirs or kind not in ("text", "category", "number"):
            continue
        parts = []
        for table in (first, second):
            parser = Parser(matched.tables[table], matched.schema.decimal)
            form = matched.schema.tables[table].columns[name]
            cells = pl.Series(parser.numbers(name, form.decimal)) if kind == "number" else parser.text(name)
            parts.append(cells.filter(rows[table]))
        frame = pl.DataFrame({name: pl.concat(parts)}).with_row_index(ROW, 1)
        both = fit_column(
            Parser(Table(first, frame.lazy(), frame=frame)), name, ColumnFormat(type=kind), _NODE_CATEGORIES
        )
        columns[first][place] = columns[second][theirs[name, kind]] = both


@dataclass(frozen=True)
class Encoder:
    """With several tables of nodes, each has features of its own, and one that says that a node is of it."""

    columns: dict[str, list[Column]]  # by table, from the one to predict
    matrix: dict[str, Any] | None  # its width, and its scaling if it stands beside columns
    edge_tables: list[str] = field(default_factory=lambda: ["edges"])
    linked: bool = False  # whether each table of nodes has that one feature
    device: str = field(default="cpu", compare=False)  # on which its text model runs

    @classmethod
    def fit(cls, matched: MatchedTables, rows: Mapping[str, np.ndarray], split: list[np.ndarray]) -> "Encoder":
        """On the `rows` that are flagged in each table. `split` holds the training and validation masks."""
        schema, columns = matched.schema, {}
        main, node_tables = schema.main, schema.node_tables
        asked_about = () if schema.asking is None else schema.asking.subjects  # whose ids would be learned by heart
        for name in [*node_tables, *schema.edge_tables]:
            if name == main:
                loaded = [mask[matched.loaded] for mask in split]
                columns[name] = _fit_table(matched, name, rows[name][matched.loaded], loaded)
            else:
                columns[name] = _fit_table(matched, name, rows[name], None)
                if not columns[name] and name in node_tables and name not in asked_about:
                    columns[name] = _fit_identity(matched, name, rows)
        if schema.links is not None and len(node_tables) > 1:
            _fit_namesakes_together(matched, columns, rows)
        linked = not schema.is_one_kind_of_node
        state: dict[str, Any] | None = None
        if matched.matrix is not None:
            name, matrix = matched.matrix
            state = {}
            if isinstance(matrix, FeatureMap):
                used = np.unique(matrix.indices)
                if matrix.shape[1] > max(_NARROW_MAP, 2 * len(used)):
                    matrix = matrix.with_columns(used)
                    state["indices"] = used.tolist()
            state["width"] = matrix.shape[1]
            if columns[main] or linked:
                state |= _fit_matrix(name, matrix if rows[main].all() else matrix[np.flatnonzero(rows[main])])
        return cls(columns, state, schema.edge_tables, linked)

    @property
    def state(self) -> dict[str, Any]:
        """What is saved."""
        return {name: getattr(self, name) for name in ("columns", "matrix", "edge_tables", "linked")}

    @property
    def meanings(self) -> list[Column]:
        return [column for columns in self.columns.values() for column in columns if "source" in column]

    @property
    def text_columns(self) -> list[tuple[str, str]]:
        """With their tables."""
        return [(name, each["name"]) for name, own in self.columns.items() for each in own if each["type"] == "text"]

    def with_meanings(self, matched: MatchedTables, rows: Mapping[str, np.ndarray], model: str) -> "Encoder":
        """Each text column is then read by this sentence model too. Columns of one name share their directions."""
        from margat.features.sentences.components import fit_meaning, texts_of
        from margat.features.sentences.files import pinned

        pin, columns = pinned(model), {name: list(own) for name, own in self.columns.items()}
        for column in dict.fromkeys(column for _, column in self.text_columns):
            tables = [table for table, name in self.text_columns if name == column]
            texts = pl.concat([texts_of(Parser(matched.tables[name]), column).filter(rows[name]) for name in tables])
            if meaning := fit_meaning(pin, texts, column, self.device):
                for table in tables:
                    columns[table].append(meaning)
        return replace(self, columns=columns)

    @property
    def _node_tables(self) -> list[str]:
        return [name for name in self.columns if name not in self.edge_tables]

    @property
    def scaled(self) -> bool:
        """False for a bare matrix, or for a bag of words spread over columns: the model scales those."""
        columns = self.columns[self._node_tables[0]]
        thin = sum(column["type"] == "boolean" or column.get("sparse", False) for column in columns)
        return self.linked or (bool(columns) and (self.matrix is not None or thin < max(100, len(columns))))

    @cached_property
    def features(self) -> dict[str, list[Feature]]:
        """By table. Those of nodes come first."""
        result, start = {}, 0
        for table, columns in self.columns.items():
            first = 0 if table in self.edge_tables else start
            features = features_of(table, columns, first)
            if table == self._node_tables[0] and self.matrix is not None:
                width = self.matrix["width"]
                for number in self.matrix.get("indices", range(width)):
                    features.append(Feature(Cell(table, "", "matrix", number), first + len(features), width < 100))
            result[table] = features
            start += len(features) + 1
        return result

    @cached_property
    def features_by_key(self) -> dict[tuple, Feature]:
        return {feature.cell.key: feature for features in self.features.values() for feature in features}

    def with_edges_encoded(self, database: Database) -> Database:
        """Without `x`, for a caller that takes the nodes' features in chunks."""
        assert database.tables is not None
        notes = list(database.notes)
        values, cells = self.edge_features(database.tables, notes)
        return replace(database, edges=database.edges.with_columns(values, cells), encoder=self, notes=notes)

    @step("Encoding the columns")
    def encoded(self, database: Database) -> Database:
        database = self.with_edges_encoded(database)
        assert database.tables is not None
        x, cells = self.node_features(database.tables, database.notes)
        return replace(database, features=x, cells=cells, notes=list(dict.fromkeys(database.notes)))

    def node_features(self, matched: MatchedTables, notes: list[str]) -> NodeFeatures:
        main, *others = self._node_tables
        if not self.linked:
            return self._plain_rows(matched, main, matched.tables[main], matched.matrix, notes)
        tables, cells, sizes = [], [], [matched.tables[name].frame.height for name in (main, *others)]
        for name, size in zip((main, *others), sizes, strict=True):
            blocks, own_cells = self._blocks(matched, name, matched.tables[name], matched.matrix, notes)
            mark = Block(np.ones((1, 1), np.float32), np.broadcast_to(0, size))
            tables.append([*blocks, mark])
            cells.append(own_cells)
        return NodeFeatures(Blocks(tables, sizes), tuple(cells))

    def node_feature_chunks(self, matched: MatchedTables, notes: list[str]) -> Iterator[NodeFeatures]:
        """The same for a plain pair of tables, a few rows at a time."""
        name, matrix = matched.matrix or ("", None)
        dense_width = matrix.shape[1] if isinstance(matrix, np.ndarray) else 0
        start, chunk_notes = 0, list[str]()
        for table in chunks.in_chunks(matched.tables["nodes"], dense_width):
            stop = start + table.frame.height
            place = f"{name} (counting from row {start})" if start and dense_width else name
            rows = None if matrix is None else (place, matrix[start:stop])
            yield self._plain_rows(matched, "nodes", table, rows, chunk_notes)
            start = stop
        notes += chunk_notes[:_MOST_NOTES]

    def edge_features(
        self, matched: MatchedTables, notes: list[str]
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """For each table of edges that has columns: the features of each of its rows, and their real cells."""
        values, cells = {}, {}
        for name in self.edge_tables:
            if columns := self._columns(matched, name, matched.tables[name], notes):
                values[name] = _dense([each.block.expanded() for each in columns])
                cells[name] = cell_matrix(columns, len(values[name]))
        return values, cells

    def _plain_rows(
        self, matched: MatchedTables, name: str, table: Table, matrix: tuple[str, Matrix] | None, notes: list[str]
    ) -> NodeFeatures:
        blocks, cells = self._blocks(matched, name, table, matrix, notes)
        return NodeFeatures(_side_by_side([block.expanded() for block in blocks], table.frame.height), (cells,))

    def _blocks(
        self, matched: MatchedTables, name: str, table: Table, matrix: tuple[str, Matrix] | None, notes: list[str]
    ) -> tuple[list[Block], Matrix]:
        """With the table's real cells."""
        columns = self._columns(matched, name, table, notes)
        blocks = [each.block for each in columns]
        if self.matrix is not None and name == matched.schema.main:
            blocks.append(Block(_matrix_block(self.matrix, matrix, notes)))
        cells = cell_matrix(columns, table.frame.height)
        if _is_mostly_sparse([each.features for each in columns if each.cells is not None]):
            cells = sparse.csr_array(cells)
        return blocks, cells

    def _columns(self, matched: MatchedTables, table_name: str, table: Table, notes: list[str]) -> list[EncodedColumn]:
        parser, names, columns = Parser(table, matched.schema.decimal, notes), table.columns, []
        exact, formats = set(names), matched.schema.tables[table_name].columns
        for column in self.columns[table_name]:
            name = source_of(column) if source_of(column) in exact else find(names, source_of(column))
            if name is None:
                raise MargatError(
                    f"{table.name}: lacks the column {column['name']!r}, which the model was trained on. Add it, "
                    "even if empty."
                )
            form = formats.get(column["name"], _CATEGORY)  # an id has none
            if column["type"] == "date":
                days = parser.days(name, form.date_order, form.strays, zone=matched.schema.zone)
                encoded = encode_date(days, matched.days(table_name), column)
            elif "source" in column:
                from margat.features.sentences.components import encode_meaning

                encoded = EncodedColumn(encode_meaning(parser, name, column, self.device))
            else:
                encoded = encode_column(parser, name, form, column)
            columns.append(encoded)
            if encoded.imputed:
                notes.append(f"{table.name}: imputed {encoded.imputed:,} missing values in column {name!r}.")
        return columns


def _dense(blocks: list[Matrix]) -> np.ndarray:
    return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])


def _is_mostly_sparse(blocks: list[Matrix]) -> bool:
    """It follows from the encoder alone, so that all chunks of a table agree."""
    dense_width = sum(block.shape[1] for block in blocks if not sparse.issparse(block))
    return 4 * dense_width < sum(block.shape[1] for block in blocks)


def _side_by_side(blocks: list[Matrix], rows: int) -> Matrix:
    if not blocks:
        return np.empty((rows, 0), np.float32)
    if len(blocks) == 1:
        return blocks[0]
    if _is_mostly_sparse(blocks):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    return _dense(blocks)


def _fit_matrix(name: str, matrix: Matrix) -> dict[str, Any]:
    sample = as_matrix(sample_rows(matrix), name)
    if isinstance(sample, np.ndarray):
        sample = np.nan_to_num(sample, posinf=0, neginf=0)
    scaler = Scaler.fit(sample, "auto")
    return {"shift": scaler.shift.tolist(), "scale": scaler.scale.tolist(), "unit_rows": scaler.unit_rows}


def _matrix_block(state: dict[str, Any], given: tuple[str, Matrix] | None, notes: list[str]) -> Matrix:
    if given is None:
        raise MargatError("The model was trained with a feature matrix. Pass the new graph's with --features.")
    name, x = given
    if isinstance(x, FeatureMap):
        x = x.with_columns(np.array(state["indices"]) if "indices" in state else np.arange(state["width"]))
    x = finite(as_matrix(x, name), name, notes)
    if x.shape[1] != state["width"]:
        raise MargatError(f"{name}: has {x.shape[1]} columns, but the model was trained on {state['width']}.")
    if "scale" not in state:
        return x
    scaler = Scaler(np.array(state["shift"], np.float32), np.array(state["scale"], np.float32), state["unit_rows"])
    return scaler.apply(x.toarray() if sparse.issparse(x) and scaler.shift.any() else x)

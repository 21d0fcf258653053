"""A summary of the data that a run was trained on, and the ways in which other data has visibly left it."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from margat.database import Database
from margat.features.cells import array_features, node_cells
from margat.features.columns import Column, encode_column
from margat.features.storage import Storage
from margat.tables.columns.parsing import Parser
from margat.tables.names import find

_MOST_ROWS = 5000
_MOST_FEATURES = 300  # of a bare matrix
_CHANCE = 1e-4  # that fresh data of the same kind gives one warning of one column
_SCALE = 3.0  # the factor by which a column's usual size must change
_SHARE = 0.3  # and the rise in a share of empty or unseen values
FACTOR = 1.75  # by which a mean count of links must change
_FEWEST_NODES = 30
_PASSING = 0.8  # of a column's later values, that its earlier rows lack


class ColumnSummary(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    empty: float | None = None  # a share of the rows
    unseen: float | None = None  # of the values, as fresh data would have it
    sizes: tuple[float, float, float] | None = None  # the quartiles of the numbers' sizes, zeros aside


class Activity(BaseModel):
    """Of one table of a question, in training. An entity is active if it has a row in the last few windows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    settled: float  # an active entity's rows in those windows, at the last time that was asked
    quietest: float  # its rows in the last window alone, at the time that had the fewest
    reach: float  # how far back the rows went at that last time, up to those windows


class DataSummary(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: dict[str, ColumnSummary]
    degrees: dict[str, float]  # the mean of a node to predict, by kind of edge
    activity: dict[str, Activity] = {}  # of a question's entities, by table
    storage: Storage | None = None


class _Cells:
    """What is known of a sample of one column."""

    def __init__(self, numbers: np.ndarray | None = None, empty: np.ndarray | None = None) -> None:
        self.empty, self.unseen, self.seen_once = empty, None, 0
        self.sizes = np.empty(0) if numbers is None else np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])

    def summary(self) -> ColumnSummary:
        unseen = None
        if self.unseen is not None and len(self.unseen):
            # Good and Turing: new values come as often as those that were seen once.
            unseen = float(self.unseen.sum() + self.seen_once) / len(self.unseen)
        return ColumnSummary(
            empty=None if self.empty is None or not len(self.empty) else float(self.empty.mean()),
            unseen=unseen,
            sizes=np.quantile(self.sizes, (0.25, 0.5, 0.75)).tolist() if len(self.sizes) >= _FEWEST_NODES else None,
        )


def _table_cells(parser: Parser, name: str, column: Column, database: Database, table: str) -> _Cells:
    assert database.tables is not None
    form = database.tables.schema.tables[table].columns[column["name"]]
    if column["type"] == "number":
        numbers = parser.numbers(name, form.decimal, form.strays)
        return _Cells(numbers, np.isnan(numbers))
    cells = _Cells(empty=parser.table.values(name).is_null().to_numpy())
    if column["type"] in ("category", "text"):
        block = encode_column(parser, name, form, column).block.expanded()
        cells.unseen = (np.diff(block.indptr) == 0)[~cells.empty]  # type: ignore[assignment, operator]
        cells.seen_once = int((np.bincount(block.indices) == 1).sum()) if column["type"] == "category" else 0
    return cells


def _passes_with_time(values: pl.Series, times: np.ndarray) -> bool:
    """As invoice numbers do. In later rows nearly all are new, and that is no sign of a fault."""
    ordered = values.gather(np.argsort(times, kind="stable")).drop_nulls()
    earlier, later = ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]
    return bool(len(earlier) and (~later.is_in(earlier.implode())).sum() > _PASSING * len(later))


def _sample(count: int) -> slice:
    return slice(None, None, 1 + count // _MOST_ROWS)


def _columns(database: Database, visible: dict[str, np.ndarray] | None, past: Database) -> Iterator[tuple[str, _Cells]]:
    """From the `visible` rows of the tables where those are at hand, and else from the features of the `past`."""
    tables, encoder = database.tables, database.encoder
    from_tables = tables is not None and encoder is not None and not tables.given.chunked
    if tables is not None and from_tables:
        for table_name, columns in encoder.columns.items():
            table, roles = tables.tables[table_name], tables.schema.tables[table_name]
            rows = np.arange(table.frame.height) if visible is None else np.flatnonzero(visible[table_name])
            rows = rows[_sample(len(rows))]
            parser, names = Parser(table.only(rows), tables.schema.decimal), set(table.columns)
            for column in columns:
                name = column["name"] if column["name"] in names else find(table.columns, column["name"])
                if name is not None and column["name"] in roles.columns:
                    label = column["name"] if table_name == tables.schema.main else f"{table_name}.{column['name']}"
                    cells = _table_cells(parser, name, column, database, table_name)
                    if column["type"] == "category" and visible is not None and table_name in tables.times:
                        times = tables.times[table_name][rows]
                        cells.unseen = None if _passes_with_time(parser.table.values(name), times) else cells.unseen
                    yield label, cells
    if from_tables and encoder.matrix is None:
        return
    if encoder is None:
        features = array_features("nodes", min(past.x.shape[1], _MOST_FEATURES), are_numbers=True)
    else:
        numbers = [each for each in next(iter(encoder.features.values())) if each.is_number]
        features = [
            each for each in numbers if not each.column or (each.column["type"] == "number" and not from_tables)
        ]
    read = [feature.cell for feature in features[:_MOST_FEATURES]]
    cells_by_row = node_cells(past, 0, read, np.arange(past.num_nodes)[_sample(past.num_nodes)])
    for cell, values in zip(read, cells_by_row.T, strict=True):
        yield str(cell), _Cells(values)


def degrees_of(database: Database) -> dict[str, float]:
    topology, nodes = database.topology, database.num_nodes
    if topology.edge_type is None:
        return {"edges": float(topology.in_degree.mean())}
    edges = topology.edge_ids[: topology.neighbours.pointer[nodes]]
    counts = np.bincount(topology.edge_type[edges[edges >= 0]], minlength=len(topology.kinds))
    return {kind.name: count / nodes for kind, count in zip(topology.kinds, counts.tolist(), strict=True)}


def summarise_data(database: Database, visible: dict[str, np.ndarray] | None, past: Database) -> DataSummary:
    """Of what training may see: the `visible` rows of its tables, and the database as it then stood."""
    columns = {name: cells.summary() for name, cells in _columns(database, visible, past)}
    return DataSummary(columns=columns, degrees=degrees_of(past))


def _is_commoner(flags: np.ndarray, before: float) -> bool:
    """Whether more are set than chance could make of a share a little above the old one."""
    from scipy.special import bdtrc

    return bool(len(flags) and bdtrc(int(flags.sum()) - 1, len(flags), min(1.0, before + 0.05)) < _CHANCE)


def _column_change(cells: _Cells, before: ColumnSummary) -> str | None:
    for flags, share, words in (
        (cells.empty, before.empty, "empty"),
        (cells.unseen, before.unseen, "unseen in training"),
    ):
        if flags is None or share is None or not len(flags):
            continue
        if flags.mean() > min(share + _SHARE, (1 + share) / 2) and _is_commoner(flags, share):
            return f"{flags.mean():.0%} of its values are {words}, where {share:.0%} were expected"
    if before.sizes is None or not len(cells.sizes):
        return None
    (low, middle, high), now = before.sizes, float(np.median(cells.sizes))
    shrank = now < middle / _SCALE and _is_commoner(cells.sizes < low, 0.25)
    grew = now > middle * _SCALE and _is_commoner(cells.sizes > high, 0.25)
    return (
        f"its scale has changed: values are about {now:.3g} in size, and were {middle:.3g}" if shrank or grew else None
    )


def column_changes(database: Database, before: DataSummary) -> list[str]:
    changes = (
        (name, _column_change(cells, before.columns[name]))
        for name, cells in _columns(database, None, database)
        if name in before.columns
    )
    return [
        f"Column {name!r} is unlike the training data: {change}. Check how it was made."
        for name, change in changes
        if change
    ]


def degree_changes(now: dict[str, float], before: DataSummary, nodes: int) -> list[str]:
    """`now` are the mean degrees of so many `nodes`."""
    changes = []
    for kind, degree in now.items() if nodes >= _FEWEST_NODES else ():
        was = before.degrees.get(kind, degree)
        if not was / FACTOR <= degree <= was * FACTOR and abs(degree - was) * nodes > _FEWEST_NODES:
            changes.append(
                f"The degrees have shifted: a node has {degree:.3g} links in {kind} on average, and had {was:.3g} in "
                "training. Check that the links are whole."
            )
    return changes

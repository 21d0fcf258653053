"""Tables whose columns have their roles, and whose links are matched to rows. Nothing is fitted yet."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from margat.tables.labels import Labels
from margat.tables.options import Options
from margat.tables.schema import Schema
from margat.tables.table import Table


@dataclass(frozen=True)
class GivenTables:
    """The tables as they came, so that a trained run can match them again by its own schema."""

    tables: dict[str, Table]
    options: Options
    features: Any = None  # a matrix, a map from id to indices, or the path of either
    chunked: bool = False  # whether only a sample of the nodes' rows is loaded
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class MatchedTables:
    given: GivenTables
    known: Schema | None  # the trained run's schema that they were matched by
    schema: Schema
    tables: dict[str, Table]  # without the rows that were dropped
    links: dict[str, dict[str, np.ndarray]]  # by table and column: the row that each cell names
    ids: pl.Series  # of the table to predict, as are all the fields below
    graphs: pl.Series | None  # each row's graph, in a collection
    labels: Labels | None
    masks: dict[str, np.ndarray]  # `train_mask` and the others; empty if the table has no split
    matrix: tuple[str, Any] | None  # the name and the rows of `given.features`
    loaded: np.ndarray  # the rows that its `Table` holds: all, unless `given.chunked`
    notes: list[str]

    @property
    def pairs(self) -> np.ndarray:
        """The `[2, rows]` node numbers of the edge table."""
        return np.stack(list(self.links["edges"].values()))

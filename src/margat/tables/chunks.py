"""Reads a node table whose features need not fit the memory."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from margat.features.encoder import Encoder, Raw
from margat.graph.arrays import Matrix
from margat.tables.delimited import ROW
from margat.tables.names import USUAL_NAMES, key
from margat.tables.parsing import Parser
from margat.tables.roles import Columns, expand
from margat.tables.table import Table

CHUNK_CELLS = 1 << 23

Sink = Callable[[Iterator[Matrix]], Matrix]  # takes the features in chunks, and returns them as a map


def _row_cells(table: Table) -> int:
    """About how many numbers' worth a row holds."""
    first = table.holding(table.lazy.head(100)).frame
    return max(first.width, int(first.estimated_size()) // 8 // max(1, first.height))


def some_rows(table: Table) -> Table:
    """Evenly spaced rows, enough to fit the encoder."""
    cells = table.holding(table.lazy.select(pl.len())).frame.item() * _row_cells(table)
    return table.holding(
        table.lazy.with_row_index("\0place")
        .filter(pl.col("\0place") % (1 + cells // (4 * CHUNK_CELLS)) == 0)
        .drop("\0place")
    )


def role_columns(sample: Table, options: Columns) -> Table:
    """Every row, but only of the columns that may hold the ids, labels, split or graphs."""
    names = [*expand(options.label, sample.columns), options.graph_id or "id"]
    keys = options.header_keys("nodes") | {key(name) for some in (names, *USUAL_NAMES.values()) for name in some}
    outer = sample.columns[:2] + sample.columns[-2:]
    wanted = [name for name in sample.columns if name in outer or key(name) in keys]
    return sample.holding(sample.lazy.select(ROW, pl.selectors.by_name(wanted)))


def feature_chunks(encoder: Encoder, raw: Raw, notes: list[str]) -> Iterator[Matrix]:
    table, start = raw.nodes.table, 0
    name, matrix = raw.matrix or ("", None)
    dense = isinstance(matrix, np.ndarray)
    size = CHUNK_CELLS // (_row_cells(table) + (matrix.shape[1] if isinstance(matrix, np.ndarray) else 0))
    imputed: list[str] = []
    for frame in table.lazy.collect_batches(chunk_size=max(1, size)):
        place = f"{name} (counting from row {start})" if start and dense else name
        rows = None if matrix is None else (place, matrix[start : start + frame.height])
        yield encoder.node_features(Parser(table.holding(frame), raw.nodes.decimal), rows, imputed)
        start += frame.height
    notes += imputed[:20]

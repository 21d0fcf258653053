"""Reads a node table whose features need not fit the memory."""

from collections.abc import Iterator

import polars as pl

from margat.tables.columns.masks import may_be_mask
from margat.tables.formats.lines import ROW
from margat.tables.names import USUAL_NAMES, key
from margat.tables.schemas.options import Options, words_in
from margat.tables.schemas.roles import expand
from margat.tables.table import Table

CHUNK_CELLS = 1 << 23


def _row_cells(table: Table) -> int:
    """About how many numbers' worth a row holds."""
    first = table.holding(table.lazy.head(100)).frame
    return max(first.width, int(first.estimated_size()) // 8 // max(1, first.height))


def some_rows(table: Table) -> Table:
    """Evenly spaced rows, enough to fit the encoder."""
    cells = table.lines.rows * _row_cells(table)
    return table.holding(
        table.lazy.with_row_index("\0place")
        .filter(pl.col("\0place") % (1 + cells // (4 * CHUNK_CELLS)) == 0)
        .drop("\0place")
    )


def role_columns(sample: Table, options: Options) -> Table:
    """Every row, but only of the columns that may hold the ids, labels, split or graphs."""
    names = [*expand(options.label, sample.columns), *words_in(*options.label), options.graph_id or "id"]
    keys = options.header_keys("nodes") | {key(name) for some in (names, *USUAL_NAMES.values()) for name in some}
    outer = sample.columns[:2] + sample.columns[-2:]
    wanted = [name for name in sample.columns if name in outer or key(name) in keys or may_be_mask(name)]
    return sample.holding(sample.lazy.select(ROW, pl.selectors.by_name(wanted)))


def in_chunks(table: Table, extra_cells: int) -> Iterator[Table]:
    """All the table's rows, a few at a time. Each row comes with `extra_cells` numbers from elsewhere."""
    rows = max(1, CHUNK_CELLS // (_row_cells(table) + extra_cells))
    return (table.holding(frame) for frame in table.lazy.collect_batches(chunk_size=rows))

"""Turns the text cells below a header into rows of data."""

import polars as pl

from margat.tables.formats.header import Header
from margat.tables.formats.lines import ROW, Lines

_COMPARED = 20  # columns, to tell a repeated header


def grid_schema(width: int) -> dict[str, pl.DataType]:
    return {f"column_{number + 1}": pl.String() for number in range(width)}


def trimmed(cells: pl.LazyFrame) -> pl.LazyFrame:
    """Without spaces at the ends of cells, and with empty ones null."""
    cells = cells.with_columns(pl.col(pl.String).str.strip_chars())
    return cells.with_columns(pl.when(pl.col(pl.String) != "").then(pl.col(pl.String)))


def _without_skipped(cells: pl.LazyFrame, repeats_header: pl.Expr, lines: Lines) -> pl.LazyFrame:
    is_blank = pl.all_horizontal(pl.col(pl.String).is_null())
    reason = pl.when(is_blank).then(pl.lit("blank")).when(repeats_header).then(pl.lit("repeated header"))
    skipped = cells.select(ROW, reason=reason).drop_nulls().collect(engine="streaming")
    for why, count, first_line in skipped.group_by("reason").agg(pl.len(), pl.min(ROW)).sort(ROW).rows():
        lines.skip(why, first_line, count)
        lines.rows -= count
    return cells.filter(~pl.col(ROW).is_in(skipped[ROW].implode()))


def data_rows(cells: pl.LazyFrame, header: Header, lines: Lines) -> pl.LazyFrame:
    """The rows under their columns' names. `lines` counts them, and those that are blank or repeat the header.

    `cells` are `trimmed`, and have `ROW` and the columns of `grid_schema`.
    """
    columns = list(grid_schema(len(header.names)))
    headings = zip(columns[:_COMPARED], header.row.cells if header.row else [], strict=False)
    # Files joined end to end repeat their header.
    same = [pl.col(column).eq_missing(heading) for column, heading in headings if heading] or [pl.lit(False)]
    in_doubt = pl.col(columns[0]).is_null() | same[0]  # one or two columns clear most files
    lines.rows, any_in_doubt = cells.select(pl.len(), in_doubt.any()).collect(engine="streaming").row(0)
    if any_in_doubt:
        cells = _without_skipped(cells, pl.all_horizontal(same), lines)
    return cells.rename(dict(zip(columns, header.names, strict=True)))

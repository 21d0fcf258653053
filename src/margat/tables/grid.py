"""Turns the text cells below a header into rows of data."""

import polars as pl

from margat.tables.header import Header
from margat.tables.lines import ROW, Lines

_COMPARED = 20  # columns, to tell a repeated header


def grid_schema(width: int) -> dict[str, pl.DataType]:
    return {f"column_{number + 1}": pl.String() for number in range(width)}


def data_rows(cells: pl.LazyFrame, header: Header, lines: Lines) -> pl.LazyFrame:
    """The rows under their columns' names, with spaces stripped and empty cells null. `lines` counts them.

    `cells` has `ROW` and the columns of `grid_schema`.
    """
    columns = list(grid_schema(len(header.names)))
    cells = cells.with_columns(pl.col(pl.String).str.strip_chars())
    cells = cells.with_columns(pl.when(pl.col(pl.String) != "").then(pl.col(pl.String)))
    reason = pl.when(pl.all_horizontal(pl.col(pl.String).is_null())).then(pl.lit("blank"))
    if header.row is not None:  # files joined end to end repeat their header
        headings = zip(columns[:_COMPARED], header.row.cells, strict=False)
        same = [pl.col(column).eq_missing(heading) for column, heading in headings if heading]
        reason = reason.when(pl.all_horizontal(same)).then(pl.lit("repeated header"))  # type: ignore[assignment]
    counts = cells.group_by(reason.alias("reason")).agg(pl.len(), pl.col(ROW).min()).collect(engine="streaming")
    for why, count, first_line in counts.sort(ROW).rows():
        if why is None:
            lines.rows = count
        else:
            lines.skip(why, first_line, count)
    if counts["reason"].count():
        cells = cells.filter(reason.is_null())
    return cells.rename(dict(zip(columns, header.names, strict=True)))

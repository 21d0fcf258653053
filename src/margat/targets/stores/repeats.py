"""Finds the new rows that a store has already, reading only the parts of its files that could hold them."""

import polars as pl

from margat.tables.formats.lines import ROW
from margat.targets.stores.hashes import key_text

_DATE_LENGTH = 10  # characters
# What two exports of one row may write differently. None of it changes how a number or a date begins.
_RESPELLINGS = (
    (r"^(\d{4}-\d\d-\d\d)t", "$1 "),
    (r"(:\d\d[\d.]*)(z|\+00:?00)$", "$1"),
    (r"(^[+-]?\d+|:\d\d)(?:(\.\d*[1-9])|\.)0*$", "$1$2"),
    (r" 00:00:00$", ""),
)


def _column(name: str) -> pl.Expr:
    """Polars would take a name like `^price$` for a pattern."""
    return pl.selectors.by_name(name).as_expr()


def _respelled(text: pl.Expr) -> pl.Expr:
    text = text.fill_null("").str.strip_chars().str.to_lowercase()
    for pattern, plain in _RESPELLINGS:
        text = text.str.replace(pattern, plain)
    return text


def _could_be_among(name: str, cells: pl.Series) -> pl.Expr:
    """A quick test that every stored cell passes if it equals one of these. Parquet's statistics serve it."""
    if cells.has_nulls():
        return pl.lit(True)
    if cells.dtype.is_integer() or cells.dtype in (pl.Date, pl.Datetime):
        return _column(name) >= pl.lit(cells.min(), cells.dtype)
    if cells.dtype != pl.String or not cells.str.contains(r"^\d[\d/.:+ TZ-]*$").all():
        return pl.lit(True)
    plain = pl.select(_respelled(pl.lit(cells))).to_series()
    length = min(_DATE_LENGTH, plain.str.len_chars().to_numpy().min())
    starts = cells.str.head(length).unique()
    return (_column(name) >= starts.min()) & _column(name).str.head(length).is_in(starts.implode())


def are_stored(rows: pl.DataFrame, stored: pl.LazyFrame) -> pl.Series:
    """Flags the rows that equal a stored one in every cell."""
    columns = [name for name in rows.columns if name != ROW]
    candidates = stored.filter(*(_could_be_among(name, rows[name].alias("cells")) for name in columns))
    plain = _respelled(pl.col(pl.String))
    keys = [str(place) for place in range(len(columns))]
    names = dict(zip(columns, keys, strict=True))
    new = rows.lazy().rename(names).with_columns(plain)
    old = candidates.drop(ROW).rename(names).with_columns(plain)
    shared = old.join(new, on=keys, how="semi", nulls_equal=True).collect(engine="streaming")
    repeated = new.join(shared.lazy(), on=keys, how="semi", nulls_equal=True).collect()
    return rows[ROW].is_in(repeated[ROW].implode())


def stored_ids(name: str, ids: pl.Series, stored: pl.LazyFrame) -> pl.Series:
    """The `key_text` of those of these ids that are in a stored column."""
    if ids.dtype == pl.String:
        ids = pl.concat([ids, key_text(ids), key_text(ids) + ".0"])
    found = stored.select(_column(name)).filter(_column(name).is_in(ids.implode())).collect(engine="streaming")
    return key_text(found[name])

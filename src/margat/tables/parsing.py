"""Reads a table's column as one type, or says which cell doesn't fit."""

from functools import cached_property

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables import dates
from margat.tables.formats import DateOrder, DecimalMark
from margat.tables.numbers import decimal_mark, numbers, truth_values, without_missing
from margat.tables.table import Table


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text. Whole numbers have no `.0`, and lists are joined by spaces."""
    if column.dtype in (pl.List, pl.Array):
        items = column.arr.to_list() if column.dtype == pl.Array else column
        return items.cast(pl.List(pl.String)).list.join(" ")
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _shown_order(column: pl.Series, readings: dict[str, pl.Series], known: DateOrder | None) -> DateOrder | None:
    day_first, month_first = readings["dmy"], readings["mdy"]
    if day_first.null_count() != month_first.null_count():
        return "dmy" if day_first.null_count() < month_first.null_count() else "mdy"
    differ = (day_first != month_first).fill_null(False)
    if known is None and differ.any() and column.filter(differ).str.contains(r"^\d+\.").all():
        return "dmy"  # with dots, the day comes first
    return known


class Parser:
    """Reads the columns of one table. `decimal` is the user's `--decimal`, and `notes` receives what was assumed."""

    def __init__(self, table: Table, decimal: DecimalMark | None = None, notes: list[str] | None = None) -> None:
        self.table, self.decimal = table, decimal
        self.notes = [] if notes is None else notes

    def refuse(self, name: str, bad: pl.Series | np.ndarray, cause: str, remedy: str) -> MargatError:
        index = int(np.argmax(np.asarray(bad)))
        value = str(self.table.frame[name][index : index + 1].to_list()[0])[:60]
        return MargatError(
            f"{self.table.name}: row {self.table.row(index)}, column {name!r}: {value!r} {cause}. {remedy}"
        )

    def text(self, name: str) -> pl.Series:
        """With the usual spellings of a missing value as null."""
        return without_missing(as_text(self.table.frame[name]))

    def _checked(self, name: str, text: pl.Series, values: pl.Series, kind: str) -> np.ndarray:
        if values.null_count() > text.null_count():
            remedy = f"Correct or empty the cell, or pass --type '{name}=category' or --ignore '{name}'."
            raise self.refuse(name, values.is_null() & text.is_not_null(), f"is not {kind}", remedy)
        return values.to_numpy()

    def _finite(self, name: str, values: np.ndarray) -> np.ndarray:
        if (bad := np.abs(values) > 1e150).any():
            raise self.refuse(
                name, bad.reshape(len(bad), -1).any(1), "is infinite", "Give a finite number, or empty the cell."
            )
        return values

    @cached_property
    def _table_mark(self) -> DecimalMark | None:
        """The decimal mark that the table's other numbers use."""
        sample = self.table.frame.select(pl.col(pl.String)).head(2000)
        marked = sample.select(pl.all().str.contains(r"^\W*\d+[.,]\d[\d.,]*\W*$").mean() > 0.1)
        marks = {decimal_mark(sample[column.name]) for column in marked if column[0]} - {None}
        return marks.pop() if len(marks) == 1 else None

    def decimal_mark(self, name: str) -> DecimalMark | None:
        """The mark that this column's numbers use, or else the table's. None if nothing shows it."""
        if self.table.frame[name].dtype != pl.String:
            return None
        text = self.text(name)
        if mark := self.decimal or decimal_mark(text) or self._table_mark:
            return mark
        commas = text.str.contains(",", literal=True).fill_null(False)
        if not commas.any():
            return "." if text.str.contains(".", literal=True).any() else None
        if self.table.separator == "," or commas.sum() == text.count():
            return "," if self.table.separator == ";" else "."
        return None

    def _mark(self, name: str, text: pl.Series, known: DecimalMark | None) -> DecimalMark:
        if known and not self.decimal:
            shown = decimal_mark(text)
            if shown is None or shown == known:
                return known
            self.notes.append(f"{self.table.name}: column {name!r} has the decimal mark {shown!r}, unlike in training.")
            return shown
        if mark := self.decimal_mark(name):
            return mark
        commas = text.str.contains(",", literal=True).fill_null(False)
        if numbers(text.filter(commas), ".").null_count() == commas.sum():
            return "."  # no number under either mark, as the caller will report
        raise self.refuse(
            name, commas, "may have a decimal comma or a thousands separator", "Pass --decimal , or --decimal ."
        )

    def numbers(self, name: str, known: DecimalMark | None = None) -> np.ndarray:
        """Floats, with NaN where missing. The `known` mark applies unless the values only fit the other."""
        column = self.table.frame[name]
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return self._finite(name, column.cast(pl.Float64).to_numpy())
        if column.dtype in (pl.Duration, pl.Time):
            return column.to_physical().cast(pl.Float64).to_numpy()
        text = self.text(name)
        values = numbers(text, self._mark(name, text, known))
        return self._finite(name, self._checked(name, text, values, "a number"))

    def booleans(self, name: str) -> np.ndarray:
        column = self.table.frame[name]
        plain = column.cast(pl.Float64, strict=False) if not column.dtype.is_nested() else column.clear()
        if len(plain) and plain.null_count() == column.null_count():  # a number that training never saw is kept
            return self._finite(name, plain.to_numpy())
        text = self.text(name)
        return self._checked(name, text, truth_values(text), "true or false")

    def _date_readings(self, name: str) -> tuple[pl.Series, dict[str, pl.Series]]:
        column = self.table.frame[name]
        column = column if column.dtype.is_temporal() else self.text(name)
        return column, {order: dates.days(column, order) for order in ("dmy", "mdy")}

    def date_order(self, name: str) -> DateOrder | None:
        """The order of day and month, if the column shows it."""
        return _shown_order(*self._date_readings(name), None)

    def days(self, name: str, known: DateOrder | None = None) -> np.ndarray:
        """Days since 1970, with NaN where missing. The `known` order applies unless the values only fit the other."""
        column, readings = self._date_readings(name)
        order = _shown_order(column, readings, known)
        if order is None and (differ := (readings["dmy"] != readings["mdy"]).fill_null(False)).any():
            remedy = f"Pass --type '{name}=date-dmy' or --type '{name}=date-mdy'."
            raise self.refuse(name, differ, "may have the day or the month first", remedy)
        return self._checked(name, column, readings[order or "dmy"], "a date")

    def vectors(self, name: str, width: int | None) -> np.ndarray:
        """`[rows, width]`, with NaN in missing rows."""
        column = self.table.frame[name]
        if column.dtype == pl.Array:
            column = column.arr.to_list()
        if column.dtype != pl.List:
            column = self.text(name).str.extract_all(r"[^\s,;\[\](){}]+")
        lengths = column.list.len().fill_null(0).to_numpy()
        width = width or int(np.bincount(lengths[lengths > 0]).argmax())
        if (bad := (lengths > 0) & (lengths != width)).any():
            raise self.refuse(name, bad, f"is not a list of {width} numbers", "Give all the lists one length.")
        items = column.filter(lengths > 0).explode()
        values = items.cast(pl.Float32, strict=False)
        result = np.full((len(column), width), np.nan, np.float32)
        if values.null_count() > items.null_count():
            bad[lengths > 0] = (values.is_null() & items.is_not_null()).to_numpy().reshape(-1, width).any(1)
            raise self.refuse(name, bad, "is not a list of numbers", f"Correct it, or pass --type '{name}=text'.")
        result[lengths > 0] = values.to_numpy().reshape(-1, width)
        return self._finite(name, result.astype(np.float64))

"""Reads a table's column as one type, or says which cell doesn't fit."""

from functools import cached_property

import numpy as np
import polars as pl

from margat.data import dates
from margat.data.numbers import decimal_mark, numbers, truth_values, without_missing
from margat.data.tables import Table
from margat.errors import MargatError


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text. Whole numbers have no `.0`, and lists are joined by spaces."""
    if column.dtype in (pl.List, pl.Array):
        items = column.arr.to_list() if column.dtype == pl.Array else column
        return items.cast(pl.List(pl.String)).list.join(" ")
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


class Cells:
    def __init__(self, table: Table, decimal: str | None = None) -> None:
        self.table, self.decimal = table, decimal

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
    def _table_mark(self) -> str | None:
        """The decimal mark that the table's other numbers use."""
        sample = self.table.frame.select(pl.col(pl.String)).head(2000)
        marked = sample.select(pl.all().str.contains(r"^\W*\d+[.,]\d[\d.,]*\W*$").mean() > 0.1)
        marks = {decimal_mark(sample[column.name]) for column in marked if column[0]} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _mark(self, name: str, text: pl.Series) -> str:
        mark = self.decimal or decimal_mark(text)
        if mark or not text.str.contains("[.,]").any():
            return mark or "."
        if self._table_mark or not (commas := text.str.contains(",", literal=True).fill_null(False)).any():
            return self._table_mark or "."
        if numbers(text.filter(commas), ".").null_count() == commas.sum():
            return "."  # no number under either mark, as the caller will report
        if self.table.separator == "," or commas.sum() == text.count():
            return "," if self.table.separator == ";" else "."
        raise self.refuse(
            name, commas, "may have a decimal comma or a thousands separator", "Pass --decimal , or --decimal ."
        )

    def numbers(self, name: str) -> np.ndarray:
        """Floats, with NaN where missing."""
        column = self.table.frame[name]
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return self._finite(name, column.cast(pl.Float64).to_numpy())
        if column.dtype in (pl.Duration, pl.Time):
            return column.to_physical().cast(pl.Float64).to_numpy()
        text = self.text(name)
        return self._finite(name, self._checked(name, text, numbers(text, self._mark(name, text)), "a number"))

    def booleans(self, name: str) -> np.ndarray:
        column = self.table.frame[name]
        plain = column.cast(pl.Float64, strict=False) if not column.dtype.is_nested() else column.clear()
        if len(plain) and plain.null_count() == column.null_count():  # a number that training never saw is kept
            return self._finite(name, plain.to_numpy())
        text = self.text(name)
        return self._checked(name, text, truth_values(text), "true or false")

    def days(self, name: str, order: str | None) -> tuple[np.ndarray, str | None]:
        """Days since 1970, and the order of day and month if the column shows it. `order` breaks a tie."""
        column = self.table.frame[name]
        column = column if column.dtype.is_temporal() else self.text(name)
        readings = {each: dates.days(column, each) for each in ("dmy", "mdy")}
        first, second = readings.values()
        if first.null_count() != second.null_count():
            order = "dmy" if first.null_count() < second.null_count() else "mdy"
        elif order is None and (differ := (first != second).fill_null(False)).any():
            if not column.filter(differ).str.contains(r"^\d+\.").all():  # with dots, the day comes first
                remedy = f"Pass --type '{name}=date-dmy' or --type '{name}=date-mdy'."
                raise self.refuse(name, differ, "may have the day or the month first", remedy)
            order = "dmy"
        return self._checked(name, column, readings[order or "dmy"], "a date"), order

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

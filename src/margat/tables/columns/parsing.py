"""Reads a table's column as one type, or says which cell doesn't fit."""

import uuid
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns import dates
from margat.tables.columns.numbers import any_match, decimal_mark, numbers, truth_values, without_missing
from margat.tables.columns.types import DateOrder, DecimalMark
from margat.tables.table import Table

_SURE_POINT = r"^[+-]?(0\d*|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|\..*[eE]"  # any but the one in 1.234
STRAYS = "and count as missing"
_EITHER_MARK = r"^[^:\n]*\d[.,]\d{3}"


def _value_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()
    return None if value is None else str(value)


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text. Whole numbers have no `.0`, lists are joined by spaces, and 16 bytes are a UUID."""
    name, column = column.name, column.alias("value")
    try:
        if column.dtype in (pl.List, pl.Array):
            text = column.cast(pl.List(pl.String)).list.join(" ")
        else:
            text = column.cast(pl.String)
    except pl.exceptions.PolarsError:  # durations, records, and bytes that are no text
        text = pl.Series([_value_text(value) for value in column.to_list()], dtype=pl.String)
    if column.dtype.is_float():
        text = text.str.strip_suffix(".0")
    return text if name.startswith("^") else text.alias(name)  # Polars would take such a name for a pattern


def bytes_as_text(column: pl.Series) -> pl.Series:
    """In hexadecimal, and 16 bytes as a UUID."""
    return column.bin.encode("hex").str.replace(r"^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$", "$1-$2-$3-$4-$5")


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
        self._shown_marks: dict[str, DecimalMark | None] = {}
        self._guessed_mark = False  # one note stands for all of a table's columns

    def refuse(self, name: str, bad: pl.Series | np.ndarray, cause: str, remedy: str) -> MargatError:
        index = int(np.argmax(np.asarray(bad)))
        value = self.table.values(name)[index : index + 1].to_list()[0]
        shown = "the empty cell" if value is None else repr(str(value)[:60])
        return MargatError(
            f"{self.table.name}: row {self.table.row(index)}, column {name!r}: {shown} {cause}. {remedy}"
        )

    def text(self, name: str) -> pl.Series:
        """With the usual spellings of a missing value as null."""
        return without_missing(as_text(self.table.values(name)))

    def note(self, name: str, remark: str) -> None:
        """Say something about a column, once."""
        if (note := f"{self.table.name}: column {name!r} {remark}") not in self.notes:
            self.notes.append(note)

    def _refuse_type(self, name: str, bad: pl.Series, kind: str) -> MargatError:
        remedy = f"Correct or empty the cell, or pass --type '{name}=category' or --ignore '{name}'."
        return self.refuse(name, bad, f"is not {kind}", remedy)

    def _without_strays(self, name: str, text: pl.Series, values: pl.Series, kind: str) -> np.ndarray:
        """A few words among the values count as missing. More than that show a column of another type."""
        strays = values.is_null() & text.is_not_null()
        if 4 * strays.sum() > 3 * text.count():
            raise self._refuse_type(name, strays, kind)
        if strays.any():
            first = strays.arg_true()[0]
            self.note(
                name,
                f"has cells that are not {kind} {STRAYS}, {strays.sum():,} in all (first: "
                f"{text[first][:40]!r}, row {self.table.row(first)}). --type '{name}=category' keeps them.",
            )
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
        sample = self.table.frame[:2000, :500].select(pl.col(pl.String))
        shares = sample.select(pl.all().str.contains(r"^\W*\d+[.,]\d[\d.,]*\W*$").mean())
        marked = [share.name for share in shares if (share[0] or 0) > 0.1]
        marks = {decimal_mark(as_text(sample[name])) for name in marked[:20]} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _shown_mark(self, name: str) -> DecimalMark | None:
        """The only mark that fits the column's values."""
        if name not in self._shown_marks:
            column = self.table.values(name)
            if self.table.plain_numbers(name) is None:
                self._shown_marks[name] = decimal_mark(self.text(name))
            else:
                sure = any_match(column[:5], _SURE_POINT)  # as a rule, the first few tell
                sure = sure or (any_match(column, r"\.") and any_match(column, _SURE_POINT))
                self._shown_marks[name] = "." if sure else None
        return self._shown_marks[name]

    def decimal_mark(self, name: str) -> DecimalMark | None:
        """The mark that this column's numbers use, or else the table's. None if nothing shows it."""
        column = self.table.values(name)
        if column.dtype != pl.String:
            return None
        if mark := self.decimal or self._shown_mark(name) or self._table_mark:
            return mark
        if not any_match(column, "[.,]") or not any_match(column, _EITHER_MARK):
            return None
        if not any_match(column, ","):
            mark = "."
        elif self.table.separator == "," or self.text(name).str.contains(",", literal=True).all():
            mark = "," if self.table.separator == ";" else "."
        else:
            return None
        if not self._guessed_mark:
            self._guessed_mark = True
            example = column.filter(column.str.contains(_EITHER_MARK))[0]
            remedy = f"If that is wrong, pass --decimal {',' if mark == '.' else '.'}"
            self.note(name, f"has values like {example!r}, read with the decimal mark {mark!r}. {remedy}")
        return mark

    def _mark(self, name: str, known: DecimalMark | None) -> DecimalMark:
        if known == "." and not self.decimal and self.table.plain_numbers(name) is not None:
            return known
        if known and not self.decimal:
            shown = self._shown_mark(name)
            if shown not in (None, known):
                self.note(name, f"has the decimal mark {shown!r}, unlike in training.")
            return shown or known
        if mark := self.decimal_mark(name):
            return mark
        if self.table.plain_numbers(name) is None:
            text = self.text(name)
            if (differ := (numbers(text, ".") != numbers(text, ",")).fill_null(False)).any():
                cause = "may have a decimal comma or a thousands separator"
                raise self.refuse(name, differ, cause, "Pass --decimal , or --decimal .")
        return "."

    def numbers(self, name: str, known: DecimalMark | None = None) -> np.ndarray:
        """Floats, with NaN where missing, and times in seconds.

        The `known` mark applies unless the values only fit the other.
        """
        column = self.table.values(name)
        if column.dtype in (pl.Duration, pl.Time):
            ticks = {"ms": 1e3, "us": 1e6, "ns": 1e9}[getattr(column.dtype, "time_unit", "ns")]
            return column.to_physical().cast(pl.Float64).to_numpy() / ticks
        mark = self._mark(name, known) if column.dtype == pl.String else "."
        if mark == "." and (plain := self.table.plain_numbers(name)) is not None:
            return self._finite(name, plain)
        text = self.text(name)
        values = numbers(text, mark)
        if values.null_count() > text.null_count():
            other = numbers(text.set(values.is_not_null(), None), "," if mark == "." else ".")
            if other.count():
                cause = f"is not a number with the decimal mark {mark!r}"
                raise self.refuse(name, other.is_not_null(), cause, "Use one mark, and name it with --decimal.")
        return self._finite(name, self._without_strays(name, text, values, "a number"))

    def note_strays(self, name: str) -> None:
        """Note the words in a column of numbers, without yet deciding on its decimal mark."""
        if self.table.plain_numbers(name) is None and self.table.values(name).dtype == pl.String:
            text = self.text(name)
            values = numbers(text, ".")
            if values.null_count() > text.null_count():
                self._without_strays(name, text, values.fill_null(numbers(text, ",")), "a number")

    def booleans(self, name: str) -> np.ndarray:
        if (plain := self.table.plain_numbers(name)) is not None:  # a number that training never saw is kept
            return self._finite(name, plain)
        text = self.text(name)
        values = truth_values(text)
        if values.null_count() > text.null_count():
            raise self._refuse_type(name, values.is_null() & text.is_not_null(), "true or false")
        return values.to_numpy()

    def _date_readings(self, name: str) -> tuple[pl.Series, dict[str, pl.Series]]:
        if name not in self.table.dates:
            column = self.table.values(name)
            column = column if column.dtype in (pl.Date, pl.Datetime) else self.text(name)
            iso = dates.iso_days(column)
            self.table.dates[name] = column, dates.readings(column) if iso is None else {"dmy": iso, "mdy": iso}
        return self.table.dates[name]

    def date_order(self, name: str) -> DateOrder | None:
        """The order of day and month, if the column shows it."""
        return _shown_order(*self._date_readings(name), None)

    def days(self, name: str, known: DateOrder | None = None) -> np.ndarray:
        """Days since 1970, with NaN where missing. The `known` order applies unless the values only fit the other."""
        column, readings = self._date_readings(name)
        order = _shown_order(column, readings, known)
        if order is None and (readings["dmy"].is_null() != readings["mdy"].is_null()).any():
            order = "dmy"  # as many rows fit only the one order as only the other, which is refused below
        if order is None and (differ := (readings["dmy"] != readings["mdy"]).fill_null(False)).any():
            remedy = f"Pass --type '{name}=date-dmy' or --type '{name}=date-mdy'."
            raise self.refuse(name, differ, "may have the day or the month first", remedy)
        values = readings[order or "dmy"]
        if values.null_count() > column.null_count():
            # With a digit it is a date gone wrong, perhaps in the other order, and no stray word.
            wrong = values.is_null() & as_text(column).str.contains(r"\d").fill_null(False)
            if (other := wrong & readings["mdy" if order == "dmy" else "dmy"].is_not_null()).any():
                first, second = ("day", "month") if order == "mdy" else ("month", "day")
                raise self.refuse(
                    name,
                    other,
                    f"has the {first} first, and other rows have the {second} first",
                    "Write all in one order.",
                )
            if wrong.any():
                raise self._refuse_type(name, wrong, "a date")
        return self._without_strays(name, column, values, "a date")

    def vectors(self, name: str, width: int | None) -> np.ndarray:
        """`[rows, width]`, with NaN in missing rows."""
        column = self.table.values(name)
        if column.dtype == pl.Array:
            column = column.arr.to_list()
        if column.dtype != pl.List:
            column = self.text(name).str.extract_all(r"[^\s,;\[\](){}]+")
        lengths = column.list.len().fill_null(0).to_numpy()
        width = width or int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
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

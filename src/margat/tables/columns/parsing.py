"""Reads a table's column as one type, or says which cell doesn't fit."""

import uuid
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from margat._arrays import distinct_with_places
from margat.errors import MargatError
from margat.tables.columns.calendars import UTC
from margat.tables.columns.date_column import DateColumn, DateError
from margat.tables.columns.numbers import any_match, decimal_mark, numbers, truth_values, without_missing
from margat.tables.columns.types import DateOrder, DecimalMark, Strays
from margat.tables.table import Table

_SURE_POINT = r"^[+-]?(0\d*|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|\..*[eE]"  # any but the one in 1.234
STRAYS = "and count as missing"
_EITHER_MARK = r"^[^:\n]*\d[.,]\d{3}"
_UNTRAINED = Strays(most=0.75)  # more than that show a column of another type
_NO_STRAYS = Strays(most=0.1)  # what new rows may have, where training had none
_FEW_CELLS = 200  # for which finding the repeats takes longer than reading them again
_MOST_WORDS = 20  # that a run remembers of one column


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


def distinct_texts(column: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """A column's texts, each once where that saves work, with null for an empty cell; and each cell's place there."""
    if len(column) < _FEW_CELLS:
        return as_text(column), np.arange(len(column))
    if column.dtype.is_signed_integer():
        numbers = column.cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
        if np.count_nonzero(numbers < 0) == column.null_count() and numbers.max() < 2**62:
            present, places = distinct_with_places(numbers + 1)
            return as_text(pl.Series(column.name, present - 1)).replace("-1", None), places.astype(np.int32)
    text = as_text(column)
    distinct = text.drop_nulls().unique()
    if 2 * len(distinct) > len(text):
        return text, np.arange(len(text), dtype=np.int32)
    places = text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(len(distinct)).to_numpy()
    return distinct.extend_constant(None, 1), places


def bytes_as_text(column: pl.Series) -> pl.Series:
    """In hexadecimal, and 16 bytes as a UUID."""
    return column.bin.encode("hex").str.replace(r"^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$", "$1-$2-$3-$4-$5")


def _strays_like(cells: pl.Series, is_unread: pl.Series) -> Strays:
    """New rows may have the words that recur in these, and somewhat more of the other cells that gave no value."""
    strays = cells.filter(is_unread).drop_nulls()
    if strays.is_empty():
        return _NO_STRAYS
    counts = strays.str.to_lowercase().alias("word").value_counts()
    commonest = counts.filter(pl.col("count") > 1).sort("count", "word", descending=[True, False]).head(_MOST_WORDS)
    others = (len(strays) - int(commonest["count"].sum())) / cells.count()
    return Strays(words=tuple(commonest["word"]), most=_NO_STRAYS.most + 1.5 * others)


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

    def _without_strays(self, name: str, text: pl.Series, values: pl.Series, kind: str, allowed: Strays) -> np.ndarray:
        """A few words among the values count as missing."""
        strays = values.is_null() & text.is_not_null()
        if strays.any():
            unknown = strays & ~text.str.to_lowercase().is_in(allowed.words)
            if unknown.sum() > allowed.most * text.count():
                cause = f"is not {kind} ({unknown.sum():,} of the {text.count():,} filled cells are not)"
                remedy = f"Correct or empty them, or train with --type '{name}=category' or --ignore '{name}'."
                raise self.refuse(name, unknown, cause, remedy)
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
            # A program that writes 2.500 for two and a half doesn't write 7 for seven.
            if any_match(column, r"\.\d\d0$") and any_match(column, r"^-?[1-9]\d*$"):
                return None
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
        if any_match(self.table.values(name), "[.,]"):
            text = self.text(name)
            if (differ := (numbers(text, ".") != numbers(text, ",")).fill_null(False)).any():
                cause = "may have a decimal comma or a thousands separator"
                raise self.refuse(name, differ, cause, "Pass --decimal , or --decimal .")
        return "."

    def numbers(self, name: str, known: DecimalMark | None = None, allowed: Strays = _UNTRAINED) -> np.ndarray:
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
        return self._finite(name, self._without_strays(name, text, values, "a number", allowed))

    def number_strays(self, name: str) -> Strays:
        """What a run will allow. The words are noted, without yet deciding on the column's decimal mark."""
        if self.table.plain_numbers(name) is not None or self.table.values(name).dtype != pl.String:
            return _NO_STRAYS
        text = self.text(name)
        values = numbers(text, ".")
        if values.null_count() > text.null_count():
            values = values.fill_null(numbers(text, ","))
        self._without_strays(name, text, values, "a number", _UNTRAINED)
        return _strays_like(text, values.is_null())

    def date_strays(self, name: str) -> Strays:
        """What a run will allow."""
        cells = self.dates(name).cells
        return _strays_like(cells, ~cells.str.contains(r"\d")) if cells.dtype == pl.String else _NO_STRAYS

    def booleans(self, name: str) -> np.ndarray:
        if (plain := self.table.plain_numbers(name)) is not None:  # a number that training never saw is kept
            return self._finite(name, plain)
        text = self.text(name)
        values = truth_values(text)
        if values.null_count() > text.null_count():
            raise self._refuse_type(name, values.is_null() & text.is_not_null(), "true or false")
        return values.to_numpy()

    def dates(self, name: str) -> DateColumn:
        if name not in self.table.dates:
            column = self.table.values(name)
            self.table.dates[name] = DateColumn(column if column.dtype in (pl.Date, pl.Datetime) else self.text(name))
        return self.table.dates[name]

    def days(
        self, name: str, known: DateOrder | None = None, allowed: Strays = _UNTRAINED, *, zone: str = UTC
    ) -> np.ndarray:
        """Days since 1970 on the wall clock of `zone`, with NaN where missing. The `known` order applies if it fits."""
        column = self.dates(name)
        try:
            values = column.days(known, zone)
        except DateError as error:
            raise self.refuse(name, error.rows, error.cause, error.remedy.format(name=name)) from None
        if values.null_count() > column.cells.null_count():
            # With a digit it is a date gone wrong, and no stray word.
            wrong = values.is_null() & as_text(column.cells).str.contains(r"\d").fill_null(False)
            if wrong.any():
                raise self._refuse_type(name, wrong, "a date")
        return self._without_strays(name, column.cells, values, "a date", allowed)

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

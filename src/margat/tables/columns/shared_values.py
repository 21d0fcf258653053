"""Makes a table of the distinct values of link columns that name no table, such as a question's entities."""

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import locate
from margat.tables.columns.links import link_cells
from margat.tables.columns.numbers import without_missing, words_among_codes
from margat.tables.columns.parsing import as_text, distinct_texts
from margat.tables.columns.spellings import as_whole_numbers
from margat.tables.formats.lines import ROW
from margat.tables.table import Table

_UUID = r"(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_FEWEST_TWINS = 3  # one pair such as 007 and 7 may well be two ids


def _cells(table: Table, column: str) -> pl.Series:
    """Whole numbers are quicker to compare as they are."""
    return table.values(column) if table.values(column).dtype.is_integer() else link_cells(table, column)


def id_words(columns: list[tuple[Table, str]]) -> list[str]:
    """The words such as NA that are ids in these columns, whether or not a row has them yet."""
    if all(table.values(column).dtype.is_integer() for table, column in columns):
        return []
    return words_among_codes(pl.concat([as_text(_cells(*each).unique()) for each in columns]))


def _ids(texts: pl.Series, words: list[str]) -> pl.Series:
    """With null for a word that means "missing"."""
    ids = without_missing(texts)
    return texts.zip_with(texts.is_in(words).fill_null(False), ids) if words else ids


def _check_zeros(place: str, spellings: pl.Series) -> None:
    """A program that takes 007 for a number writes 7 or 7.0, and only its owner knows that it was 007."""
    padded = spellings.filter(spellings.str.contains(r"^0\d+$"))
    if padded.is_empty():
        return
    width = padded.str.len_bytes().to_numpy().min()
    bare = spellings.filter(as_whole_numbers(spellings).str.contains(rf"^[1-9]\d{{0,{width - 2}}}$")).sort()
    twins = bare.filter(as_whole_numbers(bare).str.zfill(width).is_in(padded.implode()))
    if twins.str.contains(r"\D").any() or len(twins) >= max(_FEWEST_TWINS, len(bare) / 2):
        raise MargatError(
            f"{place} has {len(twins):,} ids both with their leading zeros and without, as in {twins[0]!r} and "
            f"{as_whole_numbers(twins)[0].zfill(width)!r}. Export the ids as text, or write them alike."
        )


def _check_case(place: str, values: pl.Series, notes: list[str]) -> None:
    alike = values.filter(values.str.to_lowercase().is_duplicated())
    if alike.is_empty():
        return
    first, second = alike.filter(alike.str.to_lowercase() == alike.str.to_lowercase()[0])[:2]
    problem = f"{place} has {len(alike):,} values that differ from another only in case, as {first[:40]!r} and "
    if alike.str.contains(_UUID).all():
        raise MargatError(f"{problem}{second!r} do, and those are one UUID. Write all in lower case.")
    notes.append(f"{problem}{second[:40]!r} do. They are different values.")


def shared_values(
    name: str, columns: list[tuple[Table, str]], words: list[str], notes: list[str]
) -> tuple[Table, list[np.ndarray]]:
    """The table, and each cell's row in it. An empty cell has -1, as has a word like NA that is not among `words`."""
    distinct = [distinct_texts(_cells(table, column)) for table, column in columns]
    ids = [_ids(texts, words) for texts, _ in distinct]
    spellings = pl.concat(ids).drop_nulls().unique()
    values = as_whole_numbers(spellings).unique().sort()
    values = values.filter(values.str.normalize("NFC").is_first_distinct())
    place = f"{columns[0][0].name}: column {columns[0][1]!r}"
    _check_zeros(place, spellings)
    _check_case(place, values, notes)
    if kept := [word for word in words if word in values]:
        notes.append(f"{place} has {kept[0]!r} among codes like it, so it is an id. If it means none, empty the cells.")
    frame = pl.DataFrame({"id": values}).with_row_index(ROW, 1)
    rows = [
        locate(values, as_whole_numbers(each)).fill_null(-1).to_numpy()[places]
        for each, (_, places) in zip(ids, distinct, strict=True)
    ]
    return Table(name, frame.lazy(), frame=frame), rows


def joined_values(name: str, columns: list[tuple[Table, str]]) -> tuple[Table, list[np.ndarray]]:
    """The same for keys of several columns. Their parts have one spelling already, and 3,0 is not the number 3."""
    cells = [table.cells(column) for table, column in columns]
    values = pl.concat(cells).drop_nulls().unique().sort()
    frame = pl.DataFrame({"id": values}).with_row_index(ROW, 1)
    rows = [each.cast(pl.Enum(values)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy() for each in cells]
    return Table(name, frame.lazy(), frame=frame), rows

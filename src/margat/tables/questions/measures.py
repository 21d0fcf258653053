"""What a question measures on each row, and the codes by which windows count distinct values."""

import numpy as np
import polars as pl
from sqlglot import exp

from margat.tables.columns import dates
from margat.tables.columns.inference import infer_format
from margat.tables.columns.parsing import as_text
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.questions import sql
from margat.tables.questions.subject import column_place, refusal
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.schema import Asked, Question

MOST_DISTINCT = 3  # columns of one table
_FEWEST_VALUES = 10  # a column with fewer is better split by value


def followed(draft: Draft, table: str, path: list[str]) -> np.ndarray:
    """For each row of a table, the row that these links lead to, or -1."""
    rows = np.arange(draft.tables[table].frame.height)
    for name in path:
        column = find(list(draft.links[table]), name) or name
        rows, table = np.r_[draft.links[table][column], -1][rows], draft.roles[table].links[column]
    return rows


class _Cells:
    """The `sql.Columns` of a question. It keeps each column's format, so that a run reads new rows alike."""

    def __init__(self, draft: Draft, question: Asked) -> None:
        self.draft, self.table, self.formats = draft, question.table, dict(question.formats)

    def _place(self, column: exp.Column) -> tuple[list[str], str, str]:
        if (place := column_place(self.draft, self.table, column)) is None:
            raise sql.QuestionError(f"names {column.sql()}, which these tables lack")
        if place[2] in self.draft.roles[place[1]].known_at:
            raise sql.QuestionError(
                f"names {column.sql()}, which is known only later. Give such cells a dated table of their own"
            )
        return place

    def _format(self, column: exp.Column) -> ColumnFormat:
        _, table, name = self._place(column)
        if (key := f"{table}.{name}") not in self.formats:
            parser, chosen = self.draft.parser(table), self.draft.types[table].get(name)
            form = infer_format(parser, name, None if chosen == "ignore" else chosen)
            if form.type not in ("number", "boolean", "date") and parser.table.values(name).dtype.is_numeric():
                form = ColumnFormat(type="number")
            self.formats[key] = form
        return self.formats[key]

    def type_of(self, column: exp.Column) -> sql.Type:
        kind = self._format(column).type
        return kind if kind in ("number", "boolean", "date") else "text"

    def cells(self, column: exp.Column, wanted: sql.Type) -> pl.Series:
        (path, table, name), form = self._place(column), self._format(column)
        parser = self.draft.parser(table)
        if wanted == "text":
            cells = as_text(parser.table.values(name))
        elif wanted == "date":
            cells = pl.Series(parser.days(name, form.date_order), nan_to_null=True)
        elif wanted == "boolean" or form.type == "boolean":
            cells = pl.Series(parser.booleans(name), nan_to_null=True).cast(
                pl.Boolean if wanted == "boolean" else pl.Float64
            )
        elif form.type == "date" or (form.type != "number" and parser.table.plain_numbers(name) is None):
            raise sql.QuestionError(f"needs numbers in {column.sql()}, which holds none")
        else:
            cells = pl.Series(parser.numbers(name, form.decimal), nan_to_null=True).cast(pl.Float64)
        return cells.extend_constant(None, 1).gather(followed(self.draft, self.table, path)) if path else cells

    def days(self, text: str) -> float:
        if (days := dates.iso_days(pl.Series([text]))) is None:
            raise sql.QuestionError(f"compares a date with {text!r}. Write that as 2024-01-31")
        return days[0]


def _codes(cells: pl.Series) -> np.ndarray:
    """A number for each cell that is the same where the cells are, and NaN for an empty one."""
    return (cells.hash() // 2**11).cast(pl.Float64).set(cells.is_null(), None).to_numpy()


def measured(draft: Draft, question: Question) -> tuple[np.ndarray, dict[str, ColumnFormat]]:
    """The value that each row adds to the aggregate, or NaN if it adds none; and the formats of the columns."""
    parsed, columns = sql.parse(question.predict), _Cells(draft, question)
    rows = pl.DataFrame({"row": pl.int_range(draft.tables[question.table].frame.height, eager=True)})
    try:
        value = pl.lit(1.0)
        if parsed.value is not None:
            counts = parsed.aggregate in ("count", "distinct")
            value = sql.value_of(parsed.value, sql.type_of(parsed.value, columns) if counts else "number", columns)
        if parsed.condition is not None:
            value = pl.when(sql.value_of(parsed.condition, "boolean", columns)).then(value)
    except sql.QuestionError as error:
        raise refusal(question.predict, error, f"count({question.table}.*) = 0") from None
    cells = rows.with_columns(value=value)["value"]
    if parsed.aggregate == "distinct":
        return _codes(cells + 0.0 if cells.dtype.is_float() else cells), columns.formats  # -0.0 is 0.0
    values = (
        np.where(cells.is_null(), np.nan, 1.0) if parsed.aggregate == "count" else cells.cast(pl.Float64).to_numpy()
    )
    return values, columns.formats


def passing(draft: Draft, question: Asked, predict: str) -> tuple[np.ndarray, dict[str, ColumnFormat]]:
    """Flags the rows that pass the filter of a list; and the formats of its columns."""
    parsed, columns = sql.parse_list(predict), _Cells(draft, question)
    assert parsed.value is not None
    try:
        test = pl.lit(True) if parsed.condition is None else sql.value_of(parsed.condition, "boolean", columns)
    except sql.QuestionError as error:
        raise refusal(predict, error, f"list({parsed.value.sql()})") from None
    rows = draft.tables[question.table].frame.select(ROW).with_columns(passes=test.fill_null(False))
    return rows["passes"].to_numpy(), columns.formats


def distinct_columns(draft: Draft, question: Question, early: dict[str, np.ndarray]) -> dict[str, list[str]]:
    """By table, its most varied links and categories, such as the products and the invoices."""
    chosen = {}
    for name, roles in draft.roles.items():
        if not roles.is_given or not roles.links:
            continue
        links = [column for column, target in roles.links.items() if target != question.entities]
        categories = [column for column, form in roles.features.items() if form.type == "category"]
        counts = {
            column: draft.tables[name].values(column).filter(early[name]).n_unique() for column in links + categories
        }
        varied = [column for column, count in counts.items() if _FEWEST_VALUES <= count < 0.9 * early[name].sum()]
        chosen[name] = sorted(varied, key=lambda column: -counts[column])[:MOST_DISTINCT]
    return {name: columns for name, columns in chosen.items() if columns}


def measures_of(draft: Draft, question: Question, values: np.ndarray) -> dict[str, np.ndarray]:
    """By table, `[rows, 1 + MOST_DISTINCT]`: the question's own `values`, and the codes of its `distinct` columns."""
    measures = {}
    for name in {question.table, *question.distinct}:
        table = draft.tables[name]
        measures[name] = np.full((table.frame.height, 1 + MOST_DISTINCT), np.nan)
        for place, column in enumerate(question.distinct.get(name, ()), 1):
            measures[name][:, place] = _codes(
                as_text(table.values(table.column(column, "which the model was trained on")))
            )
    measures[question.table][:, 0] = values
    return measures

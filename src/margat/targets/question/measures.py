"""What a question measures on each row, and the codes by which windows count distinct values."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from margat.tables.columns.parsing import as_text
from margat.tables.columns.types import ColumnFormat
from margat.tables.schemas.asking import Asked, Question
from margat.tables.schemas.draft import Draft
from margat.targets.question import sql
from margat.targets.question.evaluation import Evaluator
from margat.targets.question.refusals import Refusal, refusal
from margat.targets.question.subject import counts_of, followed

MOST_DISTINCT = 3  # columns of one table
_FEWEST_VALUES = 10  # a column with fewer is better split by value
_LARGEST = 1e30  # so that sums of such values still fit a float of 32 bits
_IDLE_ZEROS = r"\.0+$| 00:00:00$|(\.\d*[1-9])0+$"


def _codes(cells: pl.Series) -> np.ndarray:
    """A number for each cell that is the same where the cells are, and NaN for an empty one."""
    return (cells.hash() // 2**11).cast(pl.Float64).set(cells.is_null(), None).to_numpy()


class Measure:
    """A question's aggregate over the rows of its table."""

    def __init__(self, draft: Draft, question: Question) -> None:
        self.question, self.parsed = question, sql.parse(question.predict)
        self._table, self._evaluator = draft.tables[question.table], Evaluator(draft, question)
        self.formats = self._evaluator.formats
        self.entities = followed(draft, question.table, question.path)
        try:
            values = self._row_values().set(~pl.Series(self._evaluator.passing(self.parsed.condition)), None)
        except sql.QuestionError as error:
            raise self._refusal(error) from None
        self._outliers = (
            (values.abs() >= _LARGEST).fill_null(False).to_numpy()
        )  # with NaN, which Polars takes for the greatest
        self._given_values = values
        self.values = np.where(self._outliers, np.nan, values.to_numpy())  # NaN for a row that adds nothing

    def _refusal(self, problem: object, *examples: str) -> Refusal:
        return refusal(self.question.predict, problem, *examples, *counts_of(self.question.table))

    def _row_values(self) -> pl.Series:
        value, evaluator = self.parsed.value, self._evaluator
        if value is None:
            return pl.Series(np.ones(len(self.entities)))
        if self.parsed.aggregate == "count":
            return pl.Series(np.ones(len(self.entities))).set(evaluator.of_rows(value, "text").is_null(), None)
        if self.parsed.aggregate == "distinct":  # 2.50 must have the code of 2.5, whatever type new rows give it
            text = evaluator.of_rows(value, "text")
            text = text if evaluator.type_of(value).is_type("text") else text.str.replace(_IDLE_ZEROS, "$1")
            return pl.Series(_codes(text), nan_to_null=True)
        if not (kind := evaluator.type_of(value)).is_type("null", *kind.NUMERIC_TYPES):
            raise sql.QuestionError(f"needs numbers in {sql.shown(value)}, whose type is {sql.shown(kind)}")
        return evaluator.of_rows(value, "double")

    def _check_learnable(self, rows: np.ndarray) -> None:
        if not len(outliers := rows[self._outliers[rows]]):
            return
        assert self.parsed.value is not None
        row, value = int(outliers.min()), self.parsed.value.sql("duckdb")
        problem = (
            f"has {sql.shown(self.parsed.value)}, which is {self._given_values[row]:g} in row {self._table.row(row)} "
            f"of {self._table.name}. Only numbers under {_LARGEST:g} can be learned: filter out the others."
        )
        condition = "" if self.question.condition is None else f"({self.question.condition}) and "
        comparison = "" if self.question.comparison is None else " {} {:.15g}".format(*self.question.comparison)
        where = f"{condition}abs({value}) < {_LARGEST:g}"
        raise self._refusal(problem, f"{self.question.aggregate}({value}) filter (where {where}){comparison}")

    @cached_property
    def _aggregate(self) -> Callable[[np.ndarray], pl.DataFrame]:
        return self._evaluator.of_entities(self.parsed, self.entities)

    def _labels_of(self, totals: np.ndarray) -> np.ndarray:
        if self.parsed.comparison is None:
            return totals.copy()
        sign, number = self.parsed.comparison
        return np.where(np.isnan(totals), np.nan, sql.COMPARISONS[sign](totals, number))

    def answers(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of `count` entities, the aggregate of its rows among these, and its label. NaN is no answer."""
        if self.parsed.aggregate == "count":
            totals = np.bincount(self.entities[rows], ~np.isnan(self.values[rows]), count).astype(float)
            return totals, self._labels_of(totals)
        self._check_learnable(rows)
        try:
            found = self._aggregate(rows)
        except sql.QuestionError as error:
            raise self._refusal(error) from None
        totals = np.full(count, 0.0 if self.question.adds_up else np.nan)
        labels, entities = self._labels_of(totals), found["entity"].to_numpy()
        totals[entities], labels[entities] = found["total"].to_numpy(), found["label"].to_numpy()
        return totals, labels


def passing(draft: Draft, question: Asked, predict: str) -> tuple[np.ndarray, dict[str, ColumnFormat]]:
    """Flags the rows that pass the filter of a list; and the formats of its columns."""
    parsed, evaluator = sql.parse_list(predict), Evaluator(draft, question)
    assert parsed.value is not None
    try:
        return evaluator.passing(parsed.condition), evaluator.formats
    except sql.QuestionError as error:
        raise refusal(predict, error, f"list({parsed.value.sql('duckdb')})") from None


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

"""What a question's aggregates measure on each row, and the codes by which windows count distinct values."""

import numpy as np
import polars as pl
from sqlglot import exp

from margat.tables.columns.parsing import as_text
from margat.tables.expressions import evaluation
from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.sql import replaced, shown, text_of
from margat.tables.names import find
from margat.tables.schemas.asking import Aggregate, Question
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.keys import is_named_like_an_id
from margat.targets.question.rows import LinkedCells
from margat.targets.question.sql import Call
from margat.targets.question.subject import column_place

MOST_DISTINCT = 3  # columns of one table
MOST_CLASSES = 32  # the trees' time grows with their number
_FEWEST_VALUES = 10  # a column with fewer is better split by value
LARGEST = 1e30  # so that sums of such values still fit a float of 32 bits


def _codes(cells: pl.Series) -> np.ndarray:
    """A number for each cell that is the same where the cells are, and NaN for an empty one."""
    return (cells.hash() // 2**11).cast(pl.Float64).set(cells.is_null(), None).to_numpy()


def commonest(values: pl.Series, most: int, fewest_rows: int = 1) -> list[str]:
    counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
    return counts.filter(pl.col("count") >= fewest_rows)["value"].head(most).to_list()


def _holds_ids(cells: LinkedCells, value: exp.Expr) -> bool:
    """Whether it is a column whose numbers only name things."""
    draft, column = cells.draft, value.unnest()
    if not isinstance(column, exp.Column) or (place := column_place(draft, cells.table, column)) is None:
        return False
    _, table, name = place
    if chosen := draft.types[table].get(name):
        return chosen in ("category", "text")
    return bool(find([draft.roles[table].id or "", *draft.roles[table].links], name)) or is_named_like_an_id(name)


def typed(aggregate: Aggregate, call: Call, cells: LinkedCells) -> Aggregate:
    """At training: with the type of its result."""
    if call.value is None or call.function in ("count", "distinct"):
        return aggregate
    kind = cells.type_of(call.value)
    is_code = _holds_ids(cells, call.value) or (call.function == "mode" and kind.is_type(*kind.INTEGER_TYPES))
    if aggregate.picks and (evaluation.is_text(kind) or is_code):
        return aggregate.model_copy(update={"type": "text"})
    if evaluation.is_number(kind) or kind.is_type("boolean"):
        return aggregate
    if call.function in ("sum", "avg"):
        raise ExpressionError(f"needs numbers in {shown(call.value)}, whose type is {shown(kind)}")
    return aggregate.model_copy(update={"type": "other"})


class Measure:
    """One aggregate's value for each row of its table. It is empty for a row that adds nothing."""

    def __init__(self, aggregate: Aggregate, call: Call, cells: LinkedCells) -> None:
        self.call, self._table = call, cells.draft.tables[cells.table]
        self.values = self._row_values(aggregate, cells).set(~pl.Series(cells.passing(call.condition)), None)
        self._outliers = np.zeros(len(self.values), bool)
        if aggregate.type == "number":  # with NaN, which Polars takes for the greatest
            self._outliers = (self.values.abs() >= LARGEST).fill_null(False).to_numpy()

    def _row_values(self, aggregate: Aggregate, cells: LinkedCells) -> pl.Series:
        value, ones = self.call.value, pl.Series(np.ones(self._table.frame.height))
        if value is None:
            return ones
        if aggregate.function == "count" or aggregate.type == "other":
            return ones.set(cells.of_rows(value, "text").is_null(), None)
        if aggregate.function == "distinct":
            return pl.Series(_codes(cells.texts(value)), nan_to_null=True)
        return cells.texts(value) if aggregate.type == "text" else cells.of_rows(value, "double")

    def check_learnable(self, rows: np.ndarray) -> None:
        if not len(outliers := rows[self._outliers[rows]]):
            return
        call, row = self.call, int(outliers.min())
        assert call.value is not None
        value, condition = text_of(call.value), "" if call.condition is None else f"({text_of(call.condition)}) and "
        raise ExpressionError(
            f"has {shown(call.value)}, which is {self.values[row]:g} in row {self._table.row(row)} "
            f"of {self._table.name}. Only numbers under {LARGEST:g} can be learned: filter out the others.",
            replaced(call.node, f"{call.function}({value}) filter (where {condition}abs({value}) < {LARGEST:g})"),
        )

    def numbers(self, aggregate: Aggregate) -> np.ndarray:
        """With NaN for an empty one. Text has its place among the `common` values, or else the place after them."""
        if aggregate.type != "text":
            return np.where(self._outliers, np.nan, self.values.to_numpy())
        places = {value: place for place, value in enumerate(aggregate.common)}
        numbers = self.values.replace_strict(places, default=len(places), return_dtype=pl.Float64)
        return numbers.set(self.values.is_null(), None).to_numpy()


def with_common_values(question: Question, measures: list[Measure], early: dict[str, np.ndarray]) -> list[Aggregate]:
    """`early` flags each table's rows that training sees."""
    return [
        aggregate.model_copy(update={"common": commonest(measure.values.filter(early[aggregate.table]), MOST_CLASSES)})
        if aggregate.type == "text"
        else aggregate
        for aggregate, measure in zip(question.aggregates, measures, strict=True)
    ]


def distinct_columns(draft: Draft, question: Question, early: dict[str, np.ndarray]) -> dict[str, list[str]]:
    """By table, its most varied links and categories, such as the products and the invoices."""
    chosen = {}
    for name, roles in draft.roles.items():
        if not roles.is_given or not roles.links:
            continue
        links = [column for column, target in roles.links.items() if target != question.entities]
        categories = [column for column, form in roles.features.items() if form.type == "category"]
        columns = [column for column in links + categories if column not in question.key]
        counts = {column: draft.tables[name].values(column).filter(early[name]).n_unique() for column in columns}
        varied = [column for column, count in counts.items() if _FEWEST_VALUES <= count < 0.9 * early[name].sum()]
        chosen[name] = sorted(varied, key=lambda column: -counts[column])[:MOST_DISTINCT]
    return {name: columns for name, columns in chosen.items() if columns}


def measures_of(draft: Draft, question: Question, measures: list[Measure]) -> dict[str, np.ndarray]:
    """By table, a row for each of its own: the `measures`, and then the codes of its `distinct` columns."""
    by_table, width = {}, len(measures) + max(map(len, question.distinct.values()), default=0)
    for name in {*question.aggregated, *question.distinct}:
        table = draft.tables[name]
        by_table[name] = np.full((table.frame.height, width), np.nan)
        for place, column in enumerate(question.distinct.get(name, ()), len(measures)):
            cells = table.values(table.column(column, "which the model was trained on"))
            by_table[name][:, place] = _codes(as_text(cells))
    for place, (aggregate, measure) in enumerate(zip(question.aggregates, measures, strict=True)):
        by_table[aggregate.table][:, place] = measure.numbers(aggregate)
    return by_table

"""A question's answers: its expression, over the rows of each time's window."""

from contextlib import AbstractContextManager

import numpy as np
import polars as pl
from sqlglot import exp

from margat.tables.expressions import evaluation
from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.sql import is_aggregate, shown
from margat.tables.schemas.asking import Question
from margat.targets.question import sql
from margat.targets.question.aggregation import Aggregation, Asking
from margat.targets.question.measures import MOST_CLASSES, Measure, commonest, typed
from margat.targets.question.periods import no_time
from margat.targets.question.refusals import counts_of, refusing
from margat.targets.question.rows import EntityRows, LinkedCells, QuestionTables

OTHER = "(other)"  # the class of all the values that are too rare to be learned
_FEWEST_OF_A_CLASS = 10  # training examples. Their windows overlap, so these may be two or three events.


def _refusing(question: Question) -> AbstractContextManager[None]:
    return refusing(question.predict, *counts_of(question.aggregated[0]))


class Labels(Aggregation):
    cells_type = LinkedCells

    def __init__(self, tables: QuestionTables, question: Question) -> None:
        super().__init__(tables, sql.parse(question.predict), question.aggregates)
        self.question = question
        for table in question.aggregated:
            if len(tables.at[table]) and not np.isfinite(tables.at[table]).any():
                raise no_time(table)
        with _refusing(question):
            self.measures = [
                Measure(aggregate, call, self.cells(aggregate.table))
                for aggregate, call in zip(self.aggregates, self.parsed.calls, strict=True)
            ]

    @classmethod
    def with_types(cls, tables: QuestionTables, question: Question) -> "Labels":
        """At training. Its `question` has the types of the aggregates, and the kind of answer."""
        with _refusing(question):
            pairs = zip(question.aggregates, sql.parse(question.predict).calls, strict=True)
            aggregates = [typed(aggregate, call, LinkedCells(tables, aggregate.table)) for aggregate, call in pairs]
            labels = cls(tables, question.model_copy(update={"aggregates": aggregates}))
            found = {"answer": labels._kind_of_answer(), "has_formula": labels._has_formula()}
        labels.question = labels.question.model_copy(update=found)
        return labels

    def _kind_of_answer(self) -> str:
        whole = picked = self.parsed.whole
        while isinstance(picked, exp.Coalesce):
            picked = picked.this.unnest()
        kind = self.type_of(whole)
        if kind.is_type("boolean"):
            return "truth"
        is_id = is_aggregate(picked) and self.aggregates[self.parsed.place_of(picked)].type == "text"
        if evaluation.is_text(kind) or is_id:
            return "class"
        if not evaluation.is_number(kind):
            raise ExpressionError(f"has the type {shown(kind)}, and an answer must be a number, text, or true or false")
        return "amount" if sql.adds_up(whole) else "number"

    def _has_formula(self) -> bool:
        quantity = self.parsed.quantity
        if is_aggregate(quantity) or self.parsed.columns or any(each.type != "number" for each in self.aggregates):
            return False
        return evaluation.is_number(self.type_of(quantity))

    @property
    def sources(self) -> list[EntityRows]:
        return list(dict.fromkeys(map(self.tables.rows, self.aggregates)))

    def rows_at(self, rows: EntityRows, time: float) -> np.ndarray:
        return rows.between(self.question.opens(time), self.question.closes(time))

    def known_at(self, time: float) -> float:
        """When all the rows of this time's window were known."""
        just_before_end = self.question.closes(time) - 1e-6 * self.question.window
        return max(rows.known[self.rows_at(rows, time)].max(initial=just_before_end) for rows in self.sources)

    def of(self, askings: list[Asking]) -> pl.Series:
        """For each entity of each asking in turn. It is empty where there is no answer."""
        whole, answer = self.parsed.whole, self.question.answer
        with _refusing(self.question):
            for aggregate, measure in zip(self.aggregates, self.measures, strict=True):
                for asking in askings:
                    measure.check_learnable(self.rows_at(self.tables.rows(aggregate), asking.time))
            if answer == "truth":
                return self.values(whole, "boolean", askings)
            if answer == "class":
                text = evaluation.plainly_spelled(self.values(whole, "text", askings), self.type_of(whole))
                return text.str.strip_chars().replace("", None)
            numbers = self.values(whole, "double", askings)
            return numbers.set(~numbers.is_finite().fill_null(True), None)


def common_classes(trained: pl.Series) -> list[str]:
    """Of the labels that train. It is empty if every value may be a class."""
    common = commonest(trained, MOST_CLASSES, _FEWEST_OF_A_CLASS)
    return [] if len(common) == trained.drop_nulls().n_unique() else common[: MOST_CLASSES - 1] or [OTHER]


def as_classes(labels: pl.Series, classes: list[str]) -> pl.Series:
    return labels.set(~labels.is_in(classes).fill_null(True), OTHER) if classes else labels

"""The steps that a question adds to the matching of tables."""

import numpy as np

from margat.tables.questions import asking, measures
from margat.tables.questions.cutoff import drop_later_rows
from margat.tables.questions.refusals import refusal
from margat.tables.questions.subject import counts_of, find_subject, paths_from
from margat.tables.schemas.dating import date_tables
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.matched import Ask
from margat.tables.schemas.schema import TELLS_THE_FUTURE, Question
from margat.tables.schemas.stale import late_starts, leave_out_stale_tables


class Questioning:
    def __init__(self, draft: Draft) -> None:
        """Before ids and links are matched, since `--for-each` may make a link."""
        self.draft = draft
        self.values = np.empty(0)
        saved = draft.known and draft.known.question
        self.question: Question = saved or find_subject(draft)
        asking.add_empty_examples(draft)
        if not saved:
            drop_later_rows(draft, self._clocks(), self.question.entities)

    def _clocks(self) -> list[str]:
        """The tables that may set the clock."""
        if self.question.clock:
            return [self.question.clock]
        return [end for _, end in paths_from(self.draft, self.question.table)]

    def date_and_ask(self, now: Ask | None) -> np.ndarray:
        """Date the tables, and make the examples. The result is when each one's label is known."""
        draft, question = self.draft, self.question
        date_tables(draft, self._clocks(), question.entities)
        leave_out_stale_tables(draft, question.table, question.within)
        measure = measures.Measure(draft, question)
        self.values = measure.values
        question = question.model_copy(update={"formats": measure.formats, "clock": next(iter(draft.moments), "")})
        self.question, label_times = asking.ask(draft, question, measure, now)
        return label_times

    def measures(self, early: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Once the columns have their formats."""
        if self.draft.known is None:
            for (table, column), reason in self.draft.reasons.items():
                if reason == TELLS_THE_FUTURE and f"{table}.{column}" in self.question.formats:
                    problem = f"names {column}, which lies after its row's time. Give those events a table of their own"
                    raise refusal(self.question.predict, problem, *counts_of(self.question.table))
            distinct = measures.distinct_columns(self.draft, self.question, early)
            starts = late_starts(self.draft, self.question.start + self.question.window)
            self.question = self.question.model_copy(update={"distinct": distinct, "late_starts": starts})
        return measures.measures_of(self.draft, self.question, self.values)

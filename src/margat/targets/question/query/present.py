"""The time as of which a query asks, and the starts of the windows that end there."""

import numpy as np

from margat.inputs.query import terms
from margat.inputs.query.clock import ALWAYS, DAY
from margat.inputs.query.dated_tables import DatedTables
from margat.inputs.query.steps import Step, column, seen_as
from margat.inputs.query.tables import Row
from margat.inputs.query.terms import Term, aggregate, call, coalesce, double, greatest, over, term, when
from margat.inputs.query.trained import Trained
from margat.tables.columns.dates import as_iso
from margat.tables.schemas import clock
from margat.tables.schemas.asking import Question
from margat.tables.schemas.spans import Span
from margat.targets.question.periods import STRAYS


class QuestionTables(DatedTables):
    def __init__(self, trained: Trained, question: Question, as_of: str | None) -> None:
        super().__init__(trained, question.clock)
        self.question = question
        self.time = None if as_of is None else self._moment(as_of)  # on the run's clock
        self.asked, self._now = self._just_after_last_row() if self.time is None else self._named_time(self.time)

    def _moment(self, text: str) -> float:
        stored, form = self.clock_time, self.schema.tables[self.clock_table].time_format
        assert form is not None
        times, place = np.array([self.question.start]), f"the time of {self.clock_table}"
        is_number, zone = form.type == "number", self.clock.zone
        moments = clock.Moments(
            place, times, times, stored.kind, stored.unit, is_number, zone=zone, spelled=form.spelled
        )
        return clock.moment_of(text, moments, "--as-of")

    def _named_time(self, time: float) -> tuple[Step, Term]:
        asked = self.statement.step("asked at", None)
        given = double(time) if self.day is None else self.dialect.seconds(term(as_iso(np.array([time / self.day]))[0]))
        return asked, asked.put("now_at", given)

    def _last_row(self, table: str) -> Step:
        """When it became known. A few rows that lie more than a window after all others are taken for wrong dates."""
        row, window = self.rows(table, f"{table} by period"), self.length(self.question.window)
        periods, known = row.step, row.times.known
        periods.where(known > ALWAYS if row.times.may_lack else terms.TRUE)
        periods.group_by(call("FLOOR", known / window), "period number")
        first, last = (periods.add(aggregate(each, known), f"{each} known") for each in ("MIN", "MAX"))
        count = periods.add(double(aggregate("COUNT")), "row count")
        so_far, every = (over(aggregate("SUM", count), [], order) for order in ([last], []))
        is_before_a_gap = coalesce(over(call("LEAD", first), [], [last]) - last > window, True)
        may_be_last = periods.add(terms.all_of(is_before_a_gap, every - so_far <= every * STRAYS), "may be last")
        step = self.statement.step(f"last of {table}", periods)
        step.put("last_known", aggregate("MIN", last, may_be_last))
        return step

    def _at_a_boundary(self, asked: Step, last: Term, time: Term) -> Term:
        """The calendar's next, if no more rows are due before it."""
        months, dialect = self.question.step.months, self.dialect
        count = call("FLOOR", double(dialect.months_since_1970(time)) / months) * months
        begun = asked.add(dialect.months_later(double(0), count), "period begun")
        following = asked.add(dialect.months_later(begun, months), "next period")
        return when(last >= terms.least(begun + self.question.last_day * DAY, following - DAY), following, begun)

    def _just_after_last_row(self) -> tuple[Step, Term]:
        question, (first, *others) = self.question, map(self._last_row, self.question.aggregated)
        asked = self.statement.step("asked at", first)
        last = greatest(*(column("last_known", each) for each in (first.name, *map(asked.join, others))))
        time = double(call("FLOOR", last + 1e-5) + 1)
        if self.day is None:
            time = double(call("FLOOR", last / question.grain + 1e-5) + 1) * question.grain
        time = self._at_a_boundary(asked, last, time) if question.step.months else time
        return asked, asked.add(coalesce(time, self.length(question.closes(question.times[-1]))), "now at")

    # Terms of any step

    def of_now(self, step: Step, value: Term, hint: str) -> Term:
        """A value that is made of `present`, and so is worked out once."""
        return seen_as(self.asked.add(value, hint), step.join(self.asked))

    @property
    def present(self) -> Term:
        return self._now.copy()

    def now(self, step: Step) -> Term:
        return self.of_now(step, self.present, "")

    def span_before(self, step: Step, span: Span, name: str) -> Term:
        start = (
            self.dialect.months_later(self.present, -span.months)
            if span.months
            else self.present - self.length(span.length)
        )
        return self.of_now(step, start, f"start of {name}")

    def window_start(self, step: Step, window: float) -> Term:
        span = Span(window, self.question.months_in(window))
        return self.span_before(step, span, self.question.length_text(window))

    # When an example first reaches a row

    def first_asked(self, step: Step) -> Term:
        return self.now(step)

    def first_reached(self, row: Row) -> Term:
        """The examples link to the entities, and so reach all that those link to."""
        reached = [self.question.entities]
        for name in reached:  # which grows as it is walked
            roles = self.schema.tables[name]
            reached += [each for each in roles.links.values() if each not in reached and not roles.time]
        first = super().first_reached(row)
        return terms.least(first, self.now(row.step)) if row.table in reached else first

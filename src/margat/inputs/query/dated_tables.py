"""The same for examples that see only what came before them: when each row, and each late cell, became known."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from margat.features.storage import StoredTime
from margat.inputs.query import readings, terms
from margat.inputs.query.clock import ALWAYS, DAY, HOUR, NO_TIMES, Times, just_after
from margat.inputs.query.steps import Step, circle, column, seen_as
from margat.inputs.query.tables import Row, Tables, Value
from margat.inputs.query.terms import TRUE, Term, aggregate, all_of, call, coalesce, flag, greatest, is_filled, when
from margat.inputs.query.trained import Trained
from margat.tables.columns.calendars import UTC
from margat.tables.names import find
from margat.tables.schemas.spans import is_duration, span_of

_FARTHEST_ZONE = 14 * HOUR


class Late(NamedTuple):
    """Of the cells that one entry of `known_at` dates."""

    times: Times
    is_in_time: Term  # whether they were known with their row after all


@dataclass(frozen=True, eq=False)
class LateRow(Row):
    """Those cells, as a table of their own. It has their row's links."""

    @property
    def home(self) -> str:
        return self.roles.late_of or ""

    def shown(self, name: str, value: Term) -> Term:
        return value

    def given_link(self, name: str) -> Term:
        if name in self.tables.schema.tables[self.home].links:
            return super().given_link(name)
        return Row(self.tables, self.home, self.step, self.alias).key()

    def linked(self, name: str) -> Row:
        refers_to = self.tables.schema.tables[self.home].refers_to.get(name)
        return self.tables.named(self.step, self.roles.links[name], self.link(name), refers_to, name)


class DatedTables(Tables):
    def __init__(self, trained: Trained, clock_table: str) -> None:
        """The times of `clock_table` are those that all others are converted to."""
        super().__init__(trained)
        self.clock_table = clock_table
        self.day = self.schema.ticks_per_day
        self.tick = 1.0 if self.day is None else DAY / self.day  # a unit of the run's clock, in the query's
        self._times: dict[str, Times | None] = {}
        self._first_uses: dict[tuple, Step | None] = {}
        self._values: dict[str, Step] = {}

    def length(self, amount: float) -> float:
        """From the run's clock. Seconds are whole to the microsecond."""
        return float(amount if self.day is None else round(amount * self.tick, 6))

    @cached_property
    def clock_time(self) -> StoredTime:
        return self.stored_time(*self.time_source(self.clock_table)[1:])

    # When rows were known

    def moments(self, table: str, name: str, *, whole_days: bool = False) -> Times:
        """Of a column, in the table's own step and on the examples' clock."""
        stored, clock, (wall, written) = self.stored_time(table, name), self.clock_time, self.seconds(table, name)
        known, has_days = wall, stored.unit is not None and (whole_days or stored.whole_days)
        if has_days:
            known = self.clock.end_of_day(wall, written, stored, in_utc_too=stored.in_utc or stored.kind == "unix")
        if stored.unit is not None and clock.unit is not None:
            known = known if stored.unit == clock.unit else just_after(known)
            if (stored.kind in ("day", "local")) != (clock.kind in ("day", "local")) and self.clock.zone == UTC:
                known = known + _FARTHEST_ZONE
        return Times(wall, self.step(table).add(known, f"{name} known"), in_order=not has_days or stored.kind == "day")

    def _kept(self, table: str, times: Times, hint: str = "") -> Times:
        step = self.step(table)
        at, known = step.add(times.at, f"{hint} happened at"), step.add(times.known, f"{hint} known at")
        return times._replace(at=at, known=known)

    def _own_times(self, table: str) -> Times:
        link, source, name = self.time_source(table)
        times = self.moments(source, name, whole_days=self.schema.tables[table].whole_days)
        if link is None:
            return times
        row = self.linked_from_step(table, link)
        return self._kept(table, times._replace(at=row.taken(times.at, name), known=row.taken(times.known, name)))

    def _leads_to_a_time(self, table: str) -> bool:
        reached = [table]
        for name in reached:  # which grows as it is walked
            reached += [each for each in self.schema.tables[name].links.values() if each not in reached]
        return any(self.schema.tables[name].time for name in reached)

    def _linked_times(self, table: str) -> Times:
        """A row with no time of its own is as late as the rows that it links to."""
        roles = self.schema.tables[table]
        links = [link for link, target in roles.links.items() if self._leads_to_a_time(target)]
        if not links:
            return NO_TIMES
        if late := find(list(roles.known_at), *links):
            raise terms.NotInSqlError(f"the time of {table}, whose link {late} is known later", "Give it a `time`.")
        others = [self.linked_from_step(table, link).times for link in links]
        at = self.step(table).add(greatest(ALWAYS, *(each.at for each in others)), "happened at")
        known = greatest(ALWAYS, *(each.known for each in others))
        if len(others) > 1 and table in self.schema.node_tables:  # it would tell each row of one moment of the other
            ties = [flag(all_of(each.known >= at, each.known > ALWAYS)) for each in others]
            known = when(terms.total_of(ties) > 1, just_after(known), known)
        return self._kept(table, Times(at, known, may_lack=True, in_order=len(others) == 1 and others[0].in_order))

    def times(self, table: str) -> Times:
        roles = self.schema.tables[table]
        if roles.late_of:
            return self.late(roles.late_of, roles.time or "").times
        if table not in self._times:
            self._times[table] = None
            self._times[table] = self._own_times(table) if roles.time else self._linked_times(table)
        if (times := self._times[table]) is None:
            raise circle()
        return times

    # Late cells

    def after(self, known: Term, wait: float) -> Term:
        return just_after(known + wait if self.day is None else self.clock.after(known, self.length(wait)))

    def when_known(self, table: str, when: str) -> Times:
        """`when` is a column or a duration."""
        if not is_duration(when):
            return self.moments(table, self.trained.spelled(table, when))
        own, wait = self.times(table), span_of(when, self.day, "known_at").length
        return own._replace(at=own.at + self.length(wait), known=self.after(own.known, wait))

    def late(self, table: str, when: str) -> Late:
        own, times = self.times(table), self.when_known(table, when)
        # An example is asked before its own moment is known. Any other row is seen only after it.
        is_in_time = times.known < own.at if table == self.schema.main else times.known <= own.known
        late = Times(times.at, greatest(times.known, own.known), in_order=times.in_order and is_duration(when))
        return Late(self._kept(table, late, when), self.step(table).add(coalesce(is_in_time, False), f"{when} in time"))

    def _late_columns(self, table: str) -> dict[str, str]:
        roles = self.schema.tables[table]
        labels = [*roles.label, "label"] if table == self.schema.main else []
        return {
            self.trained.spelled(table, name): when for name, when in roles.known_at.items() if not find(labels, name)
        }

    def is_in_time(self, row: Row, name: str) -> Term:
        when = self._late_columns(row.home).get(name) if row.roles.known_at else None
        return TRUE if when is None else seen_as(self.late(row.home, when).is_in_time, row.alias)

    def _is_filled(self, row: Row, name: str) -> Term:
        if name in row.roles.keys:
            return is_filled(row.given_link(name))
        reading = readings.number if row.stored(name).type == "number" else readings.code
        return is_filled(row.taken(reading(self.cell(row.table, name), row.stored(name)), name))

    def rows(self, table: str, hint: str) -> Row:
        roles = self.schema.tables[table]
        if roles.late_of is None:
            return super().rows(table, hint)
        whole, late = super().rows(roles.late_of, hint), self.late(roles.late_of, roles.time or "")
        columns = [name for name, when in self._late_columns(roles.late_of).items() if when == roles.time]
        row = LateRow(self, table, whole.step, whole.alias)
        row.step.where(all_of(~seen_as(late.is_in_time, row.alias), is_filled(row.times.at)))
        row.step.where(terms.any_of(*(self._is_filled(whole, name) for name in columns)))
        return row

    # First uses

    def _uses(self, table: str, *, as_given: bool) -> Iterator[tuple[str, str]]:
        return (each for each in self.users(table) if not (as_given and self.schema.tables[each[0]].late_of))

    def first_uses(
        self, table: str, field: Literal["at", "known"], *, as_given: bool = False, followed: tuple = ()
    ) -> Step | None:
        """With a `used_key` and its `first_use`: the time of the first dated row that leads to it by links.

        It is None where no row can. `as_given`, late links count from their row's time.
        """
        if (identity := (table, field, as_given, followed)) in self._first_uses:
            return self._first_uses[identity]
        parts = []
        for user, link in (each for each in self._uses(table, as_given=as_given) if each not in followed):
            row = self.rows(user, f"{table} used by {user}")
            time = getattr(row.times, field)
            if row.times.may_lack:
                further = self.first_uses(user, field, as_given=as_given, followed=(*followed, (user, link)))
                if further is None and row.times.are_lacking:
                    continue
                time = coalesce(call("NULLIF", time, ALWAYS), None if further is None else _first_use(row, further))
            key = row.given_link(link) if as_given else row.link(link)
            is_indirect = link in self.schema.tables[row.home].refers_to
            row.step.put("used_key", row.linked(link).key() if is_indirect else key)
            row.step.put("used_at", terms.double(time))
            parts.append(row.step)
        first = None
        if parts:
            uses = self.statement.union(f"{table} uses", parts)
            first = self.statement.step(f"{table} first uses", uses)
            first.where(is_filled(column("used_key", uses.name)))
            first.group_by(column("used_key", uses.name), "used_key")
            first.put("first_use", aggregate("MIN", column("used_at", uses.name)))
        return self._first_uses.setdefault(identity, first)

    def _first_values(self, table: str) -> Step:
        parts = []
        for user, link in self.users(table):
            row = self.rows(user, f"{table} in {user}")
            times = row.times
            if user in self.schema.edge_tables:
                end = row.linked(next(each for each in row.roles.links if each != link))
                row.step.where(end.exists)
                times = NO_TIMES if isinstance(end, Value) else end.times
            row.step.put("value_key", row.link(link))
            row.step.put("happened_at", terms.double(times.at))
            row.step.put("known_at", terms.double(times.known))
            parts.append(row.step)
        uses = self.statement.union(f"{table} occurrences", parts)
        first = self.statement.step(f"{table} first occurrences", uses)
        key, at, known = (first.add(column(name, uses.name), name) for name in ("value_key", "happened_at", "known_at"))
        first.add(terms.over(call("ROW_NUMBER"), [key], [known, at]), "use_number")
        return first

    def times_of_value(self, value: Value) -> Times:
        """It is as early as the first row that has it."""
        if value.table not in self._values:
            self._values[value.table] = self._first_values(value.table)
        alias = value.step.join(
            self._values[value.table],
            lambda alias: all_of(column("value_key", alias).eq(value.value), column("use_number", alias).eq(1)),
        )
        return Times(column("happened_at", alias), column("known_at", alias), may_lack=True)

    # Dates that lie in a row's future

    @cached_property
    def _first_example(self) -> Step:
        row = self.rows(self.schema.main, "first example")
        row.step.put("first_asked", aggregate("MIN", row.times.at))
        return row.step

    def first_asked(self, step: Step) -> Term:
        """The time of the earliest example."""
        return column("first_asked", step.join(self._first_example))

    def first_reached(self, row: Row) -> Term:
        """When an example first reaches a row that has no time. It is empty if none can."""
        uses = self.first_uses(row.table, "at")
        first = None if uses is None else _first_use(row, uses)
        return coalesce(first, self.first_asked(row.step) if row.roles.links else terms.double(None))

    def date(self, row: Row, name: str) -> Term:
        """One of which the schema doesn't say when it is known is empty if it lies after its row's time."""
        roles, seconds = row.roles, row.seconds(name)
        if self.day is None or roles.late_of or find([roles.time or "", *roles.known_ahead, *roles.known_at], name):
            return seconds
        limit = row.times.at if row.table == self.schema.main else row.times.known
        if row.times.may_lack:
            limit = coalesce(call("NULLIF", limit, ALWAYS), self.first_reached(row), -ALWAYS)
        at = self.clock.at_the_latest(*self.seconds(row.table, name), self.stored_time(row.table, name))
        return when(row.taken(at, name) <= limit, seconds)

    def label_known(self, row: Row) -> Term:
        """Of a row of the table to predict. It is empty if its label is never known."""
        main, roles = self.schema.main, row.roles
        labels = [*roles.label, *roles.label_sources, "label"]
        times = [self.when_known(main, when).known for name, when in roles.known_at.items() if find(labels, name)]
        if self.schema.label_delay is not None:
            times.append(self.after(self.times(main).known, self.schema.label_delay))
        known = when(all_of(*map(is_filled, times)), greatest(self.times(main).known, *times))
        return row.taken(known, "label known at")


def _first_use(row: Row, uses: Step) -> Term:
    return column("first_use", row.step.join(uses, lambda alias: column("used_key", alias).eq(row.key())))

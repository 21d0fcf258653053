"""Puts inputs together as one SELECT, way by way, as `evaluation` works them out."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from sqlglot import exp

from margat.database.ids import naming_columns
from margat.database.index import Way
from margat.features.cells import Cell
from margat.inputs.input import STATISTICS, Input
from margat.inputs.query import readings, terms
from margat.inputs.query.cells import cell_of, is_labelled
from margat.inputs.query.clock import ALWAYS, Times
from margat.inputs.query.dated_tables import DatedTables
from margat.inputs.query.groups import Groups, ManyRows, OneRow, Place, PooledLabels, Reached, totals_of
from margat.inputs.query.links import cells_of, reached_by, refers_to
from margat.inputs.query.running import EarlierRows, Moments
from margat.inputs.query.steps import identifier
from margat.inputs.query.tables import Row, Tables, Value
from margat.inputs.query.terms import TRUE, NotInSqlError, Term, all_of, any_of, cast, coalesce, double, is_filled, when
from margat.inputs.rows import Filter
from margat.inputs.schema_links import Link, link_of

_ACROSS = {"mean": "AVG", "least": "MIN", "greatest": "MAX"}


class Query:
    """For examples that see every row."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self.schema = tables, tables.schema
        self._groups: dict[tuple, Any] = {}

    # The examples

    def _place(self, row: Row, example: Row) -> Place:
        return Place(row, example.times, lambda cell: cell_of(example, cell))

    def _new_examples(self, hint: str) -> Place:
        example = self.tables.rows(self.schema.main, hint)
        return self._place(example, example)

    @cached_property
    def examples(self) -> Place:
        return self._new_examples("all inputs")

    def keys(self) -> dict[str, Term]:
        """The columns that tell each row."""
        row, roles = self.examples.row, self.schema.tables[self.schema.main]
        if roles.graph_id:
            raise NotInSqlError("the inputs of a collection of graphs")
        names = [name for name in naming_columns(roles) if name in roles.links or name in roles.columns]
        own = {name: row.read(name, readings.as_it_is) for name in names if name != "id"}
        return own if roles.id is None else {"id": cast(row.key(), "text"), **own}

    def as_of(self) -> Term | None:
        return None

    # Who sees what

    def sees(self, owner: Times, link: Link, times: Times) -> Term:
        """Whether a row sees one that a link leads to, as an example does by its first link."""
        return TRUE

    def _reached(self, link: Link, filter: Filter, hint: str) -> Reached:
        return reached_by(self.tables, link, hint, in_time=False)

    # Groups

    def _named(self, place: Place, link: Link) -> tuple[Row, Term]:
        """The row that a link column names, and whether that counts as a link."""
        other = place.row.linked(link.to_other or "")
        return other, all_of(other.exists, other.key().neq(place.row.key()) if link.step.merged else TRUE)

    def _first_named(self, examples: Place, link: Link) -> tuple[Row, Term]:
        other, exists = self._named(examples, link)
        # A shared value is one of the row's own cells.
        return other, exists if isinstance(other, Value) else all_of(exists, self.sees(examples.now, link, other.times))

    def _first_rows(self, link: Link, filter: Filter, hint: str) -> Reached:
        """Of a first link that may lead to many."""
        return self._reached(link, filter, hint)

    def _of_first_link(self, link: Link, filter: Filter) -> Groups:
        if link.is_to_one:
            other, is_seen = self._first_named(self.examples, link)
            return OneRow(place=self.examples, other=other, is_seen=is_seen, cell=cells_of(other))
        reached = self._first_rows(link, filter, f"{'labels' if filter else link.table} by {link.to_owner}")
        totals = totals_of(reached, self.examples.row.step, self.examples.row.key(refers_to(self.tables, link)))
        return ManyRows(place=self.examples, reached=reached, totals=totals)

    def _of_second_link(self, first: Link, place: Place, link: Link, filter: Filter) -> Groups:
        if link.is_to_one:
            other, exists = self._named(place, link)
            return OneRow(place=place, other=other, is_seen=exists, cell=cells_of(other))
        reached = self._reached(link, filter, f"{link.step} of {first.to_other or first.table}")
        totals = totals_of(reached, place.row.step, place.row.key(refers_to(self.tables, link)))
        return ManyRows(place=place, reached=reached, totals=totals)

    def _neighbours(self, first: Link) -> Place:
        near = self.groups((first.step,), "")
        if isinstance(near, OneRow):
            return self.examples._replace(row=near.other)
        assert isinstance(near, ManyRows)
        return self._place_of(first, near.reached)

    def _place_of(self, first: Link, reached: Reached) -> Place:
        """Of the rows that a first link leads to. With no time, they need nothing of their example."""
        return self.examples._replace(row=reached.other)

    def _new_groups(self, way: Way, filter: Filter) -> Groups:
        first, *others = (link_of(self.schema, step) for step in way)
        if len(others) > 1:
            raise NotInSqlError("an input that lies three links away")
        if not others:
            return self._of_first_link(first, filter)
        return self._of_second_link(first, self._neighbours(first), others[0], filter)

    def _shared_filter(self, filter: Filter) -> Filter:
        """Ways share their rows unless the filter changes when those are known."""
        return ""

    def groups(self, way: Way, filter: Filter) -> Groups:
        if (key := (way, self._shared_filter(filter))) not in self._groups:
            self._groups[key] = self._new_groups(*key)
        return self._groups[key]

    def _across(self, first: Way, function: str, value: Term, hint: str) -> Term:
        """From a value for each neighbour."""
        near = self.groups(first, "")
        if isinstance(near, ManyRows):
            return near.total(function, near.column(value, hint))
        assert isinstance(near, OneRow)
        value = when(near.is_seen, value)
        return coalesce(value, 0) if function == "SUM" else value

    def _pooled(self, way: Way, far: Groups) -> Groups:
        def weighed(cell: Cell) -> Term:
            mean = coalesce(terms.ratio(far.reduced("sum", cell, float("inf")), far.counts()), 0)
            return self._across(way[:1], "SUM", mean, f"mean {cell}")

        return PooledLabels(place=self.examples, weighed=weighed)

    # Inputs

    def value(self, input: Input) -> Term:
        """In the examples' step."""
        if not input.way:
            assert input.column is not None
            return self.examples.own(input.column)
        groups = self.groups(input.way, input.filter)
        if input.filter in ("other folds", "earlier folds"):
            self._leave_out_labelled_rows()
            return input.sql(groups if len(input.way) == 1 else self._pooled(input.way, groups))
        if len(input.way) == 1:
            return input.sql(groups)
        function = _ACROSS[STATISTICS[input.statistic].across]
        return self._across(input.way[:1], function, input.sql(groups), f"{input.statistic} {input.column or ''}")

    def _leave_out_labelled_rows(self) -> None:
        """Each sees only the labels of other folds, and folds go by a checksum that not every engine has."""
        self.examples.row.step.where(~is_labelled(self.examples.row))

    def select(self, inputs: dict[str, Input], comments: dict[str, str], time_name: str) -> exp.Select:
        """`inputs` and their `comments` are by the names of their columns."""
        values = self.keys()
        if (time := self.as_of()) is not None:
            values[time_name] = time
        values |= {name: double(self.value(each)) for name, each in inputs.items()}
        step, results = self.examples.row.step, list[exp.Expr]()
        for name, value in values.items():
            found = step.add(value, name)
            results.append(found if found.name == name else exp.Alias(this=found, alias=identifier(name)))
            results[-1].comments = [comments[name]] if name in comments else None
        return self.tables.statement.select(step, results)


def _dating(tables: Tables, table: str) -> str:
    roles = tables.schema.tables[table]
    return "first use" if roles.values else "own" if roles.time else "linked"


def is_before(times: Times, limit: Term) -> Term:
    """A row that has no time is before any."""
    if times.are_lacking:
        return TRUE
    return any_of(times.known < limit, times.known.eq(ALWAYS)) if times.may_lack else times.known < limit


class DatedQuery(Query):
    """For examples that see only what was known strictly before their time."""

    tables: DatedTables

    def _place(self, row: Row, example: Row) -> Place:
        return super()._place(row, example)._replace(tick=self.tables.tick)

    def as_of(self) -> Term:
        now = self.examples.now.at
        return now if self.tables.day is None else self.tables.dialect.timestamp(now)

    def _sees_its_own_moment(self, link: Link) -> bool:
        """As `LinkIndex` has it."""
        owner, other = _dating(self.tables, link.owner), _dating(self.tables, link.other)
        is_example, is_column = link.owner == self.schema.main, link.to_owner is None or link.to_other is None
        if owner == "first use":
            return False
        if owner == "own" and not is_example:
            return True
        if other == "first use":
            return is_column or not self.schema.tables[link.table].time
        return other == "linked" and is_column and not (link.is_to_one and is_example)

    def sees(self, owner: Times, link: Link, times: Times) -> Term:
        if self._sees_its_own_moment(link) and not times.are_lacking:
            return times.known <= owner.known
        return is_before(times, owner.at)

    def _shared_filter(self, filter: Filter) -> Filter:
        return filter

    def _reached(self, link: Link, filter: Filter, hint: str) -> Reached:
        reached = reached_by(self.tables, link, hint, in_time=True)
        if filter != "known":
            return reached
        known = self.tables.label_known(reached.other)
        reached.step.where(all_of(is_labelled(reached.other), is_filled(known)))
        known = terms.greatest(known, reached.times.known)
        return reached._replace(times=Times(known, known, in_order=True))

    def _place_of(self, first: Link, reached: Reached) -> Place:
        example = self.tables.named(reached.step, first.owner, reached.key, refers_to(self.tables, first), "example")
        return self._place(reached.other, example)

    def _first_rows(self, link: Link, filter: Filter, hint: str) -> Reached:
        reached = self._reached(link, filter, hint)
        reached.step.where(self.sees(self._place_of(link, reached).now, link, reached.times))
        return reached

    def _with_known_label(self, groups: OneRow) -> OneRow:
        is_known = self.tables.label_known(groups.other) < groups.place.now.at
        return replace(groups, is_seen=all_of(groups.is_seen, is_known))

    def _of_first_link(self, link: Link, filter: Filter) -> Groups:
        groups = super()._of_first_link(link, filter)
        return self._with_known_label(groups) if filter == "known" and isinstance(groups, OneRow) else groups

    def _new_neighbours(self, first: Link, hint: str) -> Place:
        if not first.is_to_one:
            return self._place_of(first, self._first_rows(first, "", hint))
        examples = self._new_examples(hint)
        return examples._replace(row=examples.row.linked(first.to_other or ""))

    def _of_second_link(self, first: Link, place: Place, link: Link, filter: Filter) -> Groups:
        if link.is_to_one:
            other, exists = self._named(place, link)
            is_seen = all_of(exists, is_before(other.times, place.now.at))
            groups = OneRow(place=place, other=other, is_seen=is_seen, cell=cells_of(other))
            return self._with_known_label(groups) if filter == "known" else groups
        hint = f"{'labels' if filter else link.table} of {first.to_other or first.table}"
        asking = self._new_neighbours(first, f"{hint} asked")
        moments = Moments(self._reached(link, filter, hint), asking, asking.row.key(refers_to(self.tables, link)))
        return EarlierRows(place=place, moments=moments, owner_key=place.row.key(refers_to(self.tables, link)))

"""Puts a question's inputs together."""

from dataclasses import replace
from functools import partial

from margat.database.index import Step, Way
from margat.features.cells import Cell
from margat.inputs import Input
from margat.inputs.query import readings
from margat.inputs.query.cells import cell_of, of_date
from margat.inputs.query.clock import Times, latest
from margat.inputs.query.groups import Place, Reached, totals_of
from margat.inputs.query.links import reached_by, refers_to
from margat.inputs.query.query import DatedQuery, is_before
from margat.inputs.query.tables import Row, Value
from margat.inputs.query.terms import TRUE, Term, all_of, cast, is_filled, when
from margat.inputs.schema_links import Link, link_of
from margat.tables.names import find
from margat.targets.question import sql
from margat.targets.question.query.cells import Cells
from margat.targets.question.query.entities import entities_asked
from margat.targets.question.query.present import QuestionTables
from margat.targets.question.query.windows import Windows


class QuestionQuery(DatedQuery):
    """The examples' step has a row for each entity."""

    tables: QuestionTables

    def __init__(self, tables: QuestionTables) -> None:
        super().__init__(tables)
        self._routes: dict[Way, Windows] = {}

    def _new_examples(self, hint: str) -> Place:
        entity = entities_asked(self.tables, hint)
        now = self.tables.now(entity.step)
        return Place(
            entity, Times(now, now), lambda cell: of_date(self.tables.trained, cell, now, now), self.tables.tick
        )

    def keys(self) -> dict[str, Term]:
        return {"id": cast(self.examples.row.key(), "text")}

    def _named(self, place: Place, link: Link) -> tuple[Row, Term]:
        return (place.row, TRUE) if link.owner == self.schema.main else super()._named(place, link)

    # An entity's rows

    def _of_linked_row(self, row: Row, via: Step, cell: Cell) -> Term:
        link = link_of(self.schema, via)
        other = row.linked(link.to_other or "")
        is_seen = TRUE if isinstance(other, Value) else self.sees(row.times, link, other.times)
        return when(all_of(other.exists, is_seen), cell_of(other, cell))

    def _cell(self, row: Row, cell: Cell) -> Term:
        if cell.part == "code":
            link = find(list(row.roles.links), cell.column)
            return row.link(link) if link in row.roles.keys else row.read(cell.column, readings.code)
        return cell_of(row, cell) if cell.via is None else self._of_linked_row(row, cell.via, cell)

    def _route(self, way: Way) -> Windows:
        """Its rows lie one or two links from the entities, and each is as late as the row between."""
        near, *far = (link_of(self.schema, step) for step in way[1:])
        last = far[0] if far else near
        reached = reached_by(self.tables, last, f"{last.table} before now", in_time=True)
        row, key, times = reached.other, reached.key, reached.times
        if far:
            between = row.linked(last.to_owner or "")
            key, times = between.link(near.to_owner or ""), latest(times, between.times)
        row.step.is_streamed = True
        row.step.where(is_before(times, self.tables.now(row.step)))
        reached, entity = Reached(key, row, times, partial(self._cell, row)), self.examples.row
        question = self.tables.question

        def measure(place: int) -> Term:
            return Cells(self.tables, row).measure(question.aggregates[place], sql.parse(question.predict).calls[place])

        totals = totals_of(reached, entity.step, entity.key(refers_to(self.tables, near)))
        return Windows(
            place=self.examples,
            reached=reached,
            totals=totals,
            tables=self.tables,
            measures=measure,
            counted_by=self._counted_by,
        )

    def _windows(self, way: Way, place: int) -> Windows:
        if way not in self._routes:
            self._routes[way] = self._route(way)
        return replace(self._routes[way], place_of_aggregate=place)

    def _counted_by(self, place: int) -> Windows:
        aggregate, way = self.tables.question.aggregates[place], [Step(f"{self.schema.main}.entity", "forward")]
        table = aggregate.table
        for name in aggregate.path:
            links = self.schema.tables[table].links
            link = find(list(links), name) or name
            way.insert(1, Step(f"{table}.{link}", "back"))
            table = links[link]
        rows = self._windows(tuple(way), place)
        return rows if aggregate.value is None and aggregate.condition is None else rows.only(is_filled(rows.measure))

    def value(self, input: Input) -> Term:
        if len(input.way) < 2 or any(step.direction != "back" for step in input.way[1:]):
            return super().value(input)
        if input.filter == "question":
            return input.sql(self._counted_by(input.aggregate))
        rows = self._windows(input.way, input.aggregate)
        if rows.reached.other.table not in rows.question.late_starts:
            return input.sql(rows)
        return when(rows.constant(rows.history > 0, "has begun"), input.sql(rows))  # before which it says nothing

"""The inputs that a question offers: its entity's own cells, and that entity's rows in windows of time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from margat.database.index import LinkIndex
from margat.features.cells import Cell, Feature
from margat.features.recent_rows import RowsRead
from margat.inputs import Input
from margat.inputs.input import Offer, of_columns, of_rows
from margat.inputs.offers import MOST_SUMMARISED, DatedOffers, Path, has_times
from margat.inputs.rows import Filter
from margat.inputs.rules import RULES_OF_AMOUNT
from margat.inputs.statistics import aggregates, timing
from margat.tables.expressions.sql import is_aggregate
from margat.tables.schemas.asking import Aggregate, Question
from margat.targets.question import sql
from margat.targets.question.routes import Route, route_of, routes_of
from margat.targets.question.statistics import answers, formula, picks, rhythm, variety

_MOST_FLAGS = 6  # of one table, in windows
_OF_RULES = [Offer(name, windows) for windows in (1, 3, np.inf) for name in ("mean", "least", "greatest")]


@dataclass(frozen=True, kw_only=True)
class QuestionOffers(DatedOffers):
    question: Question

    most_links: ClassVar[int] = 3  # windows read what an entity's rows link to, and the rows that link to those

    def may_summarise(self, feature: Feature) -> bool:
        """In a window, a date's place in the year says only which period it is."""
        return feature.is_number or feature.kind != "date"

    def most_flags(self, table: str) -> int:
        return MOST_SUMMARISED if table == self.question.entities else _MOST_FLAGS

    def filter_for_labels(self, *, have_times: bool, in_order: bool) -> Filter:
        """The past answers are inputs already."""
        return ""

    def paths(self) -> list[Path]:
        """The windows cover the rows that link to the entities, so these lead only onward."""
        return [(first, second) for first, second in super().paths() if second.sides == (0,)]

    def rows_read(self, paths: list[Path]) -> RowsRead:
        first = self.question.aggregates[0]
        total = Cell(
            first.table, "", "measure" if first.type == "number" and first.function != "distinct" else "counted"
        )
        ways = [route.way for route in routes_of(self.links)]
        return replace(super().rows_read([]), near=ways, burst=self.question.burst, total=total)

    def of_link(self, link: LinkIndex) -> list[Input]:
        """An example has its one entity."""
        means = of_columns(aggregates.MEANS, (link.step,), self._of_ends(link))
        return means + of_rows(timing.OF_AN_ENTITY, (link.step,)) if has_times(link) else means

    @cached_property
    def _routes(self) -> list[Route]:
        """Those of the question's own rows come first."""
        return sorted(routes_of(self.links), key=lambda route: not any(map(route.holds, self.question.aggregates)))

    def _of_route(self, route: Route) -> list[Feature]:
        """The rows' own, and those of the rows that they link to."""
        features = list(self._of_ends(route.index))
        for link in self.links.indexes_from(route.index.other_type):
            if link.sides == (0,) and link.relation.roles[1] != route.path[0]:
                features += [each._replace(cell=replace(each.cell, via=link.step)) for each in self._of_ends(link)]
        return features

    # The question's own past

    def _counted(self, place: int, inputs: list[Input]) -> list[Input]:
        """The same inputs, over only the rows that one of the aggregates counts."""
        aggregate = self.question.aggregates[place]
        is_bare_count = aggregate.function == "count" and not aggregate.condition
        return [
            replace(
                each,
                filter="question",
                where=aggregate.condition or "",
                aggregate=place,
                subject="count" if is_bare_count and each.is_past_answer else "",
            )
            for each in inputs
        ]

    def _of_values(self, place: int) -> dict[str, Input]:
        """Of an aggregate that doesn't add up, under their names as rules."""
        aggregate, window = self.question.aggregates[place], self.question.window
        way, value = route_of(self.links, aggregate).way, aggregate.value or ""
        inputs = {}
        if aggregate.type == "number" and not aggregate.adds_up:
            inputs[f"the latest {value}"] = Input(
                way, Cell(aggregate.table, value, "measure"), "", picks.LATEST.statistic
            )
        for number, text in enumerate(aggregate.common):
            cell = Cell(aggregate.table, value, "picked", number)
            for offer in picks.OF_COMMON_VALUES:
                share = f"the share of rows {self._span_text(offer)} whose {value} is {text!r}"
                name = f"whether the latest {value} is {text!r}" if offer is picks.LATEST else share
                inputs[name] = Input(way, cell, "", offer.statistic, offer.windows * window)
        return dict(zip(inputs, self._counted(place, list(inputs.values())), strict=True))

    def _of_aggregate(self, place: int) -> list[Input]:
        question, aggregate = self.question, self.question.aggregates[place]
        offers, route = answers.offers(question, aggregate), route_of(self.links, aggregate)
        if any(route.holds(each) and each.condition == aggregate.condition for each in question.aggregates[:place]):
            offers = [offer for offer in offers if offer not in rhythm.IN_WINDOWS]  # an earlier one has those
        return self._counted(place, of_rows(offers, route.way, question.window)) + list(self._of_values(place).values())

    @cached_property
    def _of_formula(self) -> dict[str, Input]:
        if not self.question.has_formula:
            return {}
        way = route_of(self.links, self.question.aggregates[0]).way
        inputs = [
            replace(each, subject="formula") for each in of_rows(formula.RULES.values(), way, self.question.window)
        ]
        return dict(zip(formula.RULES, inputs, strict=True))

    @cached_property
    def _of_own_past(self) -> list[Input]:
        """They read no column but the question's."""
        question = self.question
        inputs = [each for place in range(len(question.aggregates)) for each in self._of_aggregate(place)]
        for route in self._routes:
            if not any(route.holds(each) and not each.condition for each in question.aggregates):
                inputs += of_rows(rhythm.IN_WINDOWS, route.way, question.window)
        return inputs + list(self._of_formula.values())

    def core(self) -> list[Input]:
        return self._of_own_past if self.starting_rules() else []

    def in_windows(self) -> list[Input]:
        question, window, inputs = self.question, self.question.window, list(self._of_own_past)
        for route in self._routes:
            inputs += of_rows(variety.IN_WINDOWS, route.way, window)
            for column in question.distinct.get(route.table, ()):
                code = Feature(Cell(route.table, column, "code"), 0, is_number=False)
                inputs += of_columns(variety.OF_CODES, route.way, [code], window)
            features = self._of_route(route)
            inputs += of_columns(aggregates.IN_WINDOWS, route.way, features, window)
            by_flag = of_columns(answers.BY_FLAG, route.way, [each for each in features if not each.is_number], window)
            for place, aggregate in enumerate(question.aggregates):
                if route.holds(aggregate) and aggregate.function == "sum":
                    inputs += [replace(each, aggregate=place) for each in by_flag]
        return inputs

    # The plain rules

    def _span_text(self, offer: Offer) -> str:
        window = offer.windows * self.question.window
        return "so far" if np.isinf(window) else f"in the last {self.question.length_text(window)}"

    def _rules_of_aggregate(self, place: int) -> dict[str, Input]:
        question, aggregate = self.question, self.question.aggregates[place]
        names = [name for name in answers.RULES if name in RULES_OF_AMOUNT or not question.is_number]
        inputs = of_rows(map(answers.RULES.__getitem__, names), route_of(self.links, aggregate).way, question.window)
        of_which = f", for the {aggregate.words}" if len(question.aggregates) > 1 or question.has_formula else ""
        pairs = zip(names, self._counted(place, inputs), strict=True)
        return {name + of_which: each for name, each in pairs if each in self._of_own_past} | self._of_values(place)

    def _rules_of_own_past(self) -> dict[str, Input]:
        """Where the answer is a number, they are only those in its unit."""
        question, rules = self.question, dict(self._of_formula)
        is_one_aggregate = len(question.aggregates) == 1 and is_aggregate(sql.parse(question.predict).whole)
        if is_one_aggregate or not question.is_number:
            for place in range(len(question.aggregates)):
                rules |= self._rules_of_aggregate(place)
        return rules

    def starting_rules(self) -> dict[str, Input]:
        """A rule gives one number, so a model of many classes begins from none."""
        return {} if self.question.answer == "class" else self._rules_of_own_past()

    def _cells_for_rules(self, aggregate: Aggregate) -> dict[str, Cell]:
        question, route, cells = self.question, route_of(self.links, aggregate), dict[str, Cell]()
        if question.is_number:
            is_in_its_unit = self.starting_rules() and not question.has_formula and not aggregate.adds_up
            return {aggregate.value or "": Cell(route.table, "", "measure")} if is_in_its_unit else {}
        if aggregate.value and aggregate.function not in ("count", "distinct") and aggregate.type != "other":
            cells[aggregate.value] = Cell(route.table, "", "measure")
        if aggregate.condition:
            cells[f"share of rows where {aggregate.condition}"] = Cell(route.table, "", "counted")
        for cell in (feature.cell for feature in self._of_route(route)):
            role = "" if cell.via is None else f" of its {self.links.index(cell.via).relation.roles[1]}"
            cells[f"{cell.table}.{cell}{role}"] = cell
        return cells

    def rules(self) -> dict[str, Input]:
        """The plain rules that a model must beat. Those on a column are of the `summarised` features."""
        rules, window = self._rules_of_own_past(), self.question.window
        for place, aggregate in enumerate(self.question.aggregates):
            way = route_of(self.links, aggregate).way
            for name, cell in self._cells_for_rules(aggregate).items():
                own = place if cell.part in ("measure", "counted") else 0
                rules[f"the latest {name}"] = Input(way, cell, "", "latest", aggregate=own)
                for offer in () if aggregate.type == "text" and cell.part == "measure" else _OF_RULES:
                    each = Input(way, cell, "", offer.statistic, offer.windows * window, aggregate=own)
                    rules[f"the {offer.statistic} {name} {self._span_text(offer)}"] = each
        return rules

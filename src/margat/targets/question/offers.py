"""The inputs that a question offers: its entity's own cells, and that entity's rows in windows of time."""

from collections.abc import Iterable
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
from margat.tables.schemas.asking import Question
from margat.targets.question.routes import Route, routes_of
from margat.targets.question.statistics import answers, rhythm, variety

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
        question = self.question
        total = Cell(question.table, "", "counted" if question.aggregate == "distinct" else "measure")
        ways = [route.way for route in routes_of(self.links)]
        return replace(super().rows_read([]), near=ways, burst=question.burst, total=total)

    def of_link(self, link: LinkIndex) -> list[Input]:
        """An example has its one entity."""
        means = of_columns(aggregates.MEANS, (link.step,), self._of_ends(link))
        return means + of_rows(timing.OF_AN_ENTITY, (link.step,)) if has_times(link) else means

    @cached_property
    def _routes(self) -> list[Route]:
        """That of the question's own rows comes first."""
        own = self.question.table, self.question.path
        return sorted(routes_of(self.links), key=lambda route: (route.table, route.path) != own)

    def _of_route(self, route: Route) -> list[Feature]:
        """The rows' own, and those of the rows that they link to."""
        features = list(self._of_ends(route.index))
        for link in self.links.indexes_from(route.index.other_type):
            if link.sides == (0,) and link.relation.roles[1] != route.path[0]:
                features += [each._replace(cell=replace(each.cell, via=link.step)) for each in self._of_ends(link)]
        return features

    def _of_counted_rows(self, offers: Iterable[Offer]) -> list[Input]:
        question, inputs = self.question, []
        is_bare_count = question.aggregate == "count" and not question.condition
        for each in of_rows(offers, self._routes[0].way, question.window):
            subject = "count" if is_bare_count and each.is_past_answer else ""
            inputs.append(replace(each, filter="question", where=question.condition or "", subject=subject))
        return inputs

    def core(self) -> list[Input]:
        """They read no column but the question's."""
        inputs = self._of_counted_rows(answers.offers(self.question))
        for route in self._routes if self.question.condition else self._routes[1:]:
            inputs += of_rows(rhythm.IN_WINDOWS, route.way, self.question.window)
        return inputs

    def in_windows(self) -> list[Input]:
        question, window, inputs = self.question, self.question.window, self.core()
        for route in self._routes:
            inputs += of_rows(variety.IN_WINDOWS, route.way, window)
            for column in question.distinct.get(route.table, ()):
                code = Feature(Cell(route.table, column, "code"), 0, is_number=False)
                inputs += of_columns(variety.OF_CODES, route.way, [code], window)
            features = self._of_route(route)
            inputs += of_columns(aggregates.IN_WINDOWS, route.way, features, window)
            if route is self._routes[0] and question.aggregate == "sum":
                flags = [feature for feature in features if not feature.is_number]
                inputs += of_columns(answers.BY_FLAG, route.way, flags, window)
        return inputs

    def starting_rules(self) -> dict[str, Input]:
        return dict(zip(answers.RULES, self._of_counted_rows(answers.RULES.values()), strict=True))

    def rules(self) -> dict[str, Input]:
        """The plain rules that a model must beat. Where the answer is a number, they are only those in its unit.

        Those on a column are of the `summarised` features.
        """
        question, route, cells = self.question, self._routes[0], dict[str, Cell]()
        any_unit = question.comparison is not None
        rules = {name: each for name, each in self.starting_rules().items() if any_unit or name in RULES_OF_AMOUNT}
        if question.value and (not question.adds_up or (any_unit and question.aggregate == "sum")):
            cells[question.value] = Cell(route.table, "", "measure")
        if any_unit and question.condition:
            cells[f"share of rows where {question.condition}"] = Cell(route.table, "", "counted")
        for cell in (feature.cell for feature in self._of_route(route)) if any_unit else ():
            role = "" if cell.via is None else f" of its {self.links.index(cell.via).relation.roles[1]}"
            cells[f"{cell.table}.{cell}{role}"] = cell
        for name, cell in cells.items():
            rules[f"the latest {name}"] = Input(route.way, cell, "", "latest")
            for offer in _OF_RULES:
                window = offer.windows * question.window
                span = "so far" if np.isinf(window) else f"in the last {question.length_text(window)}"
                rules[f"the {offer.statistic} {name} {span}"] = Input(route.way, cell, "", offer.statistic, window)
        return rules

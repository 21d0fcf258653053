"""Lists the inputs that a schema offers: for each way through its links, the statistics that suit that kind of way."""

from dataclasses import dataclass, field, replace

import numpy as np

from margat.database.index import LinkIndex, Way
from margat.database.links import Links
from margat.database.routes import Route, routes_of
from margat.features.cells import Cell, Feature
from margat.features.recent_rows import RowsRead
from margat.inputs.input import Input, Offer, of_columns, of_rows
from margat.inputs.rows import Filter
from margat.inputs.statistics import aggregates, answers, counts, labels, rhythm, timing
from margat.tables.schemas.schema import Question

Path = tuple[LinkIndex, LinkIndex]  # a first and a second link

_OF_RULES = [Offer(name, windows) for windows in (1, 3, np.inf) for name in ("mean", "least", "greatest")]


@dataclass(frozen=True)
class Offers:
    """It reads only the names and kinds of the `links`, and none of their rows."""

    links: Links
    question: Question | None
    own: list[Feature] = field(default_factory=list)  # of an example's row
    summarised: dict[str, list[Feature]] = field(default_factory=dict)  # by table, from those of nodes in their order
    label_filter: Filter = ""  # empty to read no labels
    label_width: int = 0

    def inputs(self, paths: list[Path]) -> list[Input]:
        """With these second links. An example's own cells come first."""
        near = [each for link in self.links.indexes_from(0) for each in self.of_link(link)]
        far = [each for path in paths for each in self.of_path(path)]
        return [*self.of_own_row(), *self._in_windows(), *near, *far]

    def of_own_row(self) -> list[Input]:
        return [Input(column=feature.cell) for feature in self.own]

    def paths(self) -> list[Path]:
        followed = [link for link in self.links.indexes if not link.against_the_flow]
        # A question's windows cover the rows that link to its entities.
        seconds = [link for link in followed if self.question is None or link.sides == (0,)]
        firsts = [link for link in followed if link.owner_type == 0]
        return [(first, second) for first in firsts for second in seconds if second.owner_type == first.other_type]

    def rows_read(self, paths: list[Path]) -> RowsRead:
        """The same columns and links, for the network that reads single rows."""
        columns = {table: [feature.cell for feature in features] for table, features in self.summarised.items()}
        return RowsRead([(first.step, second.step) for first, second in paths], columns, bool(self.label_filter))

    def _of_ends(self, link: LinkIndex) -> list[Feature]:
        return list(self.summarised.values())[link.other_type]

    def _of_edges(self, link: LinkIndex) -> list[Feature]:
        return [] if link.is_link_column else self.summarised.get(link.relation.table, [])

    def _of_labels(self, offers: list[Offer], way: Way, link: LinkIndex) -> list[Input]:
        if not self.label_filter or link.other_type != 0:
            return []
        cells = [Cell("", "", "label", place) for place in range(self.label_width)]
        listed = [(offer, cell) for offer in offers for cell in cells]
        if self.label_filter != "earlier folds":  # where their number would be the date in disguise
            listed += [(offer, Cell("", "", "labelled")) for offer in labels.OF_KNOWN]
        return [Input(way, cell, self.label_filter, offer.statistic) for offer, cell in listed]

    def of_link(self, link: LinkIndex) -> list[Input]:
        way, is_dated = (link.step,), link.relation.times is not None or link.tables[link.other_type].dating == "own"
        if self.question is not None:  # an example has its one entity
            means = of_columns(aggregates.MEANS, way, self._of_ends(link))
            return means + of_rows(timing.OF_AN_ENTITY, way) if is_dated else means
        inputs = of_rows(counts.OF_ONE_LINK, way) + of_columns(aggregates.OF_ONE_LINK, way, self._of_edges(link))
        if is_dated:
            inputs += of_rows(timing.OF_ONE_LINK, way)
        if is_dated and link.tables[0].dating == "own":
            inputs += of_rows(timing.SINCE_ONE_LINK, way)
        if link.against_the_flow:  # a node knows the rows that it sent, and nothing of their other ends
            return inputs
        of_ends = aggregates.OF_PEERS if link.other_type == 0 else aggregates.OF_ONE_LINK
        return inputs + of_columns(of_ends, way, self._of_ends(link)) + self._of_labels(labels.OF_LINKS, way, link)

    def of_path(self, path: Path) -> list[Input]:
        way, link = tuple(each.step for each in path), path[1]
        features = self._of_edges(link) + self._of_ends(link)
        if not self.links.timed:
            inputs = of_rows(counts.OF_TWO_LINKS, way) + of_columns(aggregates.MEANS, way, features)
            return inputs + self._of_labels(labels.OF_LINKS, way, link)
        inputs = of_rows(counts.OF_EARLIER_ROWS + timing.OF_EARLIER_ROWS, way)
        inputs += of_columns(aggregates.OF_EARLIER_ROWS, way, features)
        if link.other_type == 0:
            inputs += of_columns(aggregates.OF_EARLIER_PEERS, way, self._of_ends(link))
        return inputs + self._of_labels(labels.OF_EARLIER_ROWS, way, link)

    # For a question

    def _routes(self) -> tuple[Question, list[Route]]:
        """That of the question's own rows comes first."""
        question = self.question
        assert question is not None
        own = question.table, question.path
        return question, sorted(routes_of(self.links), key=lambda route: (route.table, route.path) != own)

    def _of_route(self, route: Route) -> list[Feature]:
        """The rows' own, and those of the rows that they link to."""
        features = list(self._of_ends(route.index))
        for link in self.links.indexes_from(route.index.other_type):
            if link.sides == (0,) and link.relation.roles[1] != route.path[0]:
                features += [each._replace(cell=replace(each.cell, via=link.step)) for each in self._of_ends(link)]
        return features

    def core(self) -> list[Input]:
        """The few inputs that read no column but the question's. The rules and the linear model need no more."""
        question, routes = self._routes()
        inputs = of_rows(answers.offers(question), routes[0].way, question, "question")
        for route in routes if question.condition else routes[1:]:
            inputs += of_rows(rhythm.IN_WINDOWS, route.way, question)
        return inputs

    def _in_windows(self) -> list[Input]:
        if self.question is None:
            return []
        (question, routes), inputs = self._routes(), self.core()
        for route in routes:
            inputs += of_rows(counts.IN_WINDOWS, route.way, question)
            for column in question.distinct.get(route.table, ()):
                code = Feature(Cell(route.table, column, "code"), 0, is_number=False)
                inputs += of_columns(counts.OF_CODES, route.way, [code], question)
            features = self._of_route(route)
            inputs += of_columns(aggregates.IN_WINDOWS, route.way, features, question)
            if route is routes[0] and question.aggregate == "sum":
                flags = [feature for feature in features if not feature.is_number]
                inputs += of_columns(answers.BY_FLAG, route.way, flags, question)
        return inputs

    def starting_rules(self) -> dict[str, Input]:
        """By their names, those of the `core` that a model may begin from."""
        question, routes = self._routes()
        return dict(
            zip(answers.RULES, of_rows(answers.RULES.values(), routes[0].way, question, "question"), strict=True)
        )

    def rules(self) -> dict[str, Input]:
        """The plain rules that a model must beat. Where the answer is a number, they are only those in its unit.

        Those on a column are of the `summarised` features.
        """
        (question, (route, *_)), cells = self._routes(), dict[str, Cell]()
        ranks = question.comparison is not None
        rules = {name: each for name, each in self.starting_rules().items() if ranks or name in answers.RULES_OF_AMOUNT}
        if question.value and (not question.adds_up or (ranks and question.aggregate == "sum")):
            cells[question.value] = Cell(route.table, "", "measure")
        if ranks and question.condition:
            cells[f"share of rows where {question.condition}"] = Cell(route.table, "", "counted")
        for cell in (feature.cell for feature in self._of_route(route)) if ranks else ():
            role = "" if cell.via is None else f" of its {self.links.index(cell.via).relation.roles[1]}"
            cells[f"{cell.table}.{cell}{role}"] = cell
        for name, cell in cells.items():
            rules[f"the latest {name}"] = Input(route.way, cell, "", "latest")
            for offer in _OF_RULES:
                window = offer.window(question)
                span = "so far" if np.isinf(window) else f"in the last {question.length_text(window)}"
                rules[f"the {offer.statistic} {name} {span}"] = Input(route.way, cell, "", offer.statistic, window)
        return rules

"""Lists the inputs that a schema offers: for each way through its links, the statistics that suit that kind of way."""

from dataclasses import dataclass, field
from typing import ClassVar

from margat.database.index import LinkIndex, Way
from margat.database.links import Links
from margat.features.cells import Cell, Feature
from margat.features.recent_rows import RowsRead
from margat.inputs.input import Input, Offer, of_columns, of_rows
from margat.inputs.rows import Filter
from margat.inputs.statistics import aggregates, counts, doubts, labels, timing

Path = tuple[LinkIndex, LinkIndex]  # a first and a second link
MOST_SUMMARISED = 32  # numbers of one table, and as many flags. It limits the trees' width, and so their time.


def has_times(link: LinkIndex) -> bool:
    return link.relation.times is not None or link.tables[link.other_type].dating == "own"


@dataclass(frozen=True, kw_only=True)
class Offers:
    """For examples that see every row. It reads only the names and kinds of the `links`, and none of their rows."""

    links: Links
    own: list[Feature] = field(default_factory=list)  # of an example's row
    summarised: dict[str, list[Feature]] = field(default_factory=dict)  # by table, from those of nodes in their order
    label_filter: Filter = ""  # empty to read no labels
    label_width: int = 0
    doubted: dict[str, int] = field(default_factory=dict)  # how many clues each link has that was found noisy

    most_links: ClassVar[int] = 2  # in one way

    # Which columns and labels may be chosen

    def may_summarise(self, feature: Feature) -> bool:
        return True

    def most_flags(self, table: str) -> int:
        return MOST_SUMMARISED

    def filter_for_labels(self, *, have_times: bool, in_order: bool) -> Filter:
        """The labels may `have_times` at which they are known. `in_order`, a row may see only those of earlier rows."""
        return "earlier folds" if in_order else "other folds"

    # The lists

    def inputs(self, paths: list[Path]) -> list[Input]:
        """With these second links. An example's own cells come first."""
        near = [each for link in self.links.indexes_from(0) for each in self.of_link(link)]
        far = [each for path in paths for each in self.of_path(path)]
        return [*self.of_own_row(), *self.in_windows(), *near, *far]

    def of_own_row(self) -> list[Input]:
        return [Input(column=feature.cell) for feature in self.own]

    def in_windows(self) -> list[Input]:
        return []

    def core(self) -> list[Input]:
        """The few inputs that a linear model should read, if there are such."""
        return []

    def starting_rules(self) -> dict[str, Input]:
        """By their names, those of the `core` that a model may begin from."""
        return {}

    def paths(self) -> list[Path]:
        followed = [link for link in self.links.indexes if not link.against_the_flow]
        firsts = [link for link in followed if link.owner_type == 0]
        return [(first, second) for first in firsts for second in followed if second.owner_type == first.other_type]

    def rows_read(self, paths: list[Path]) -> RowsRead:
        """The same columns and links, for the network that reads single rows."""
        return RowsRead(
            near=[(link.step,) for link in self.links.indexes_from(0) if not link.against_the_flow],
            far=[(first.step, second.step) for first, second in paths],
            columns={table: [feature.cell for feature in features] for table, features in self.summarised.items()},
            labels=bool(self.label_filter),
        )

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
        way = (link.step,)
        inputs = of_rows(counts.OF_ONE_LINK, way) + of_columns(aggregates.OF_ONE_LINK, way, self._of_edges(link))
        if link.is_to_one and link.relation.name in self.doubted:
            inputs += doubts.of_link(way, self.doubted[link.relation.name])
        if has_times(link):
            inputs += of_rows(timing.OF_ONE_LINK, way)
        if has_times(link) and link.tables[0].dating == "own":
            inputs += of_rows(timing.SINCE_ONE_LINK, way)
        if link.against_the_flow:  # a node knows the rows that it sent, and nothing of their other ends
            return inputs
        of_ends = aggregates.OF_PEERS if link.other_type == 0 else aggregates.OF_ONE_LINK
        return inputs + of_columns(of_ends, way, self._of_ends(link)) + self._of_labels(labels.OF_LINKS, way, link)

    def of_path(self, path: Path) -> list[Input]:
        way, link = tuple(each.step for each in path), path[1]
        inputs = of_rows(counts.OF_TWO_LINKS, way)
        inputs += of_columns(aggregates.MEANS, way, self._of_edges(link) + self._of_ends(link))
        return inputs + self._of_labels(labels.OF_LINKS, way, link)


class DatedOffers(Offers):
    """For examples that see only what came before them."""

    def filter_for_labels(self, *, have_times: bool, in_order: bool) -> Filter:
        return "known" if have_times else ""

    def of_path(self, path: Path) -> list[Input]:
        way, link = tuple(each.step for each in path), path[1]
        inputs = of_rows(counts.OF_EARLIER_ROWS + timing.OF_EARLIER_ROWS, way)
        inputs += of_columns(aggregates.OF_EARLIER_ROWS, way, self._of_edges(link) + self._of_ends(link))
        if link.other_type == 0:
            inputs += of_columns(aggregates.OF_EARLIER_PEERS, way, self._of_ends(link))
        return inputs + self._of_labels(labels.OF_EARLIER_ROWS, way, link)

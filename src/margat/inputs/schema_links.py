"""A step of a way in the words of a schema: which table holds the link, and in which columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from margat.database.index import Step
from margat.database.links import OTHER_LINKS
from margat.errors import MargatError
from margat.tables.schemas.schema import Schema


@dataclass(frozen=True)
class Link:
    """It leads from a row of the table `owner` to rows of the table `other`."""

    step: Step
    table: str  # each of whose rows is one link
    owner: str
    other: str
    # The columns of `table` that name each end. An end with none is that row itself.
    to_owner: str | None
    to_other: str | None
    edge_type: int | None = None  # its place among the table's `edge_types`, or the place after them

    @property
    def is_to_one(self) -> bool:
        return self.to_owner is None


def _forward(schema: Schema) -> Iterator[Link]:
    edge_tables = schema.edge_tables
    for name, roles in schema.tables.items():
        if name not in edge_tables:
            for column, target in roles.links.items():
                yield Link(Step(f"{name}.{column}", "forward"), name, name, target, None, column)
            continue
        (first, owner), (second, other) = roles.links.items()
        link = Link(Step(name, "forward"), name, owner, other, first, second)
        if roles.edge_type is None:
            yield link
            continue
        rest = "any other" if "other" in roles.edge_types else "other"
        for place, value in enumerate([*roles.edge_types, rest]):
            yield replace(link, step=Step(f"{name} ({value})", "forward"), edge_type=place)


def link_of(schema: Schema, step: Step) -> Link:
    for link in _forward(schema):
        if link.step.link == step.link or step.merged:  # a plain graph has only one
            if step.direction != "back":
                return replace(link, step=step)
            return Link(step, link.table, link.other, link.owner, link.to_other, link.to_owner, link.edge_type)
    raise MargatError(OTHER_LINKS)

"""The orders in which a question's tables are kept, so that some entities' rows can be read without the others."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from margat.tables.names import find
from margat.tables.questions.subject import find_subject
from margat.tables.schemas.keys import match_ids
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.matching import draft_of_schema
from margat.tables.schemas.schema import Schema


class Order(NamedTuple):
    """A table's rows by the entity that these links lead to; or, with none, by their own id."""

    table: str
    path: tuple[str, ...]


class Layout(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    entities: str
    ids: dict[str, str | None]  # by table, as are the links
    links: dict[str, dict[str, str]]

    @property
    def of_entities(self) -> list[Order]:
        """Those that hold an entity's own rows, the nearest first."""
        near = [
            Order(table, (link,))
            for table, links in self.links.items()
            for link, to in links.items()
            if to == self.entities
        ]
        far = [
            Order(table, (link, *order.path))
            for order in near
            for table, links in self.links.items()
            for link, to in links.items()
            if to == order.table != self.entities
        ]
        return [Order(self.entities, ())] * (self.entities in self.ids) + near + far

    @property
    def orders(self) -> list[Order]:
        """With those by which a row that others link to is found. Every table is in at least one."""
        linked_to = {to for links in self.links.values() for to in links.values()}
        others = [
            Order(table, ())
            for table in self.ids
            if table in linked_to or all(each.table != table for each in self.of_entities)
        ]
        return list(dict.fromkeys(self.of_entities + others))


def plain_layout(given: GivenTables) -> Layout:
    """For tables that are only ever read whole."""
    return Layout(entities="", ids=dict.fromkeys(given.tables), links={name: {} for name in given.tables})


def layout_of(given: GivenTables, known: Schema | None) -> Layout | None:
    """None unless the tables are for a question that is no list, and each key is one column."""
    if (known.question if known is not None else given.draft) is None:
        return None
    draft = draft_of_schema(given, known)
    if known is None and (not draft.options.is_question or draft.options.is_about_links):
        return None
    question = known.question if known is not None and known.question is not None else find_subject(draft)
    draft.tables = {name: table.holding(table.frame.head(1)) for name, table in draft.tables.items()}
    match_ids(draft)
    links = {
        name: {find(draft.tables[name].columns, link) or "": to for link, to in roles.links.items()}
        for name, roles in draft.roles.items()
    }
    if any(roles.keys or roles.refers_to or "" in links[name] for name, roles in draft.roles.items()):
        return None
    linked_to = {to for own in links.values() for to in own.values()} | {question.entities}
    return Layout(
        entities=question.entities,
        ids={name: roles.id if name in linked_to else None for name, roles in draft.roles.items()},
        links=links,
    )

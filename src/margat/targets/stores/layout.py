"""The orders in which a question's tables are kept, so that some entities' rows can be read without the others."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from margat.tables.guessing.keys import guess_ids
from margat.tables.guessing.outline import outline
from margat.tables.names import find
from margat.tables.schemas.asking import Question
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.keys import match_ids
from margat.tables.schemas.loading import draft_for
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.schema import Schema
from margat.targets.choice import is_about_links, makes_labels
from margat.targets.question.subject import find_subject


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


def _by_first_part(draft: Draft, question: Question) -> str:
    """Entities that are the values of several columns are kept by the first of those. The result is its table."""
    first, entities = question.key[0], question.entities
    owners = {name: roles for name, roles in draft.roles.items() if entities in roles.links.values()}
    table = next((roles.links[first] for roles in owners.values() if first in roles.links), f"{first} (values)")
    for name, roles in owners.items():
        others = {link: to for link, to in roles.links.items() if to != entities}
        keys = {key: parts for key, parts in roles.keys.items() if key in others or key == roles.id}
        draft.update(name, links=others | {first: table}, keys=keys)
    return table


def _layout(draft: Draft, question: Question) -> Layout | None:
    """Of a draft whose ids are matched. None unless each key, but for the entities', is one column."""
    entities = _by_first_part(draft, question) if len(question.key) > 1 else question.entities
    links = {
        name: {find(draft.tables[name].columns, link) or "": to for link, to in roles.links.items()}
        for name, roles in draft.roles.items()
    }
    if any(roles.keys or roles.refers_to or "" in links[name] for name, roles in draft.roles.items()):
        return None
    linked_to = {to for own in links.values() for to in own.values()} | {entities}
    ids = {name: roles.id if name in linked_to else None for name, roles in draft.roles.items()}
    return Layout(entities=entities, ids=ids, links=links)


def _keep_first_rows(draft: Draft) -> None:
    draft.tables = {name: table.holding(table.frame.head(1)) for name, table in draft.tables.items()}


def guess_layout(given: GivenTables) -> Layout | None:
    """None unless the tables are for a question that is no list."""
    if given.draft is None:
        return None
    draft = outline(given)
    if not makes_labels(draft.options) or is_about_links(draft.options):
        return None
    question = find_subject(draft)
    _keep_first_rows(draft)
    guess_ids(draft)
    return _layout(draft, question)


def layout_for(schema: Schema, given: GivenTables) -> Layout | None:
    """None unless the schema has a question."""
    if schema.question is None:
        return None
    draft = draft_for(schema, given)
    _keep_first_rows(draft)
    match_ids(draft)
    return _layout(draft, schema.question)

"""The rows that lead to a question's entities by one or two links, and the part of them that each example sees."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from margat._arrays import distinct_with_places
from margat.database import Database, Examples
from margat.database.index import LinkIndex
from margat.database.links import Links
from margat.database.rows import Relation


@dataclass(frozen=True)
class Route:
    """One table's rows, by entity."""

    name: str
    path: list[str]  # the link columns that lead from the table to the entities
    index: LinkIndex

    @property
    def table(self) -> str:
        return self.index.tables[self.index.other_type].name


def _through(links: Links, near: LinkIndex, far: LinkIndex) -> LinkIndex:
    """The rows of `far`, by the entities of the rows of `near` that they link to. Each is as late as both."""
    entity_of = np.full(links.starts[-1], -1, np.int32)
    entity_of[near.relation.ends[0]] = near.relation.ends[1]
    relation = far.relation.only(entity_of[far.relation.ends[1]] >= 0)
    rows, between = relation.ends
    joined: Relation = replace(
        relation,
        types=(far.other_type, near.owner_type),
        ends=np.stack([rows, entity_of[between]]),
        times=links.times and links.times[between],
    )
    return replace(far, relation=joined)


def _incoming(links: Links, node_type: int) -> list[LinkIndex]:
    return [index for index in links.indexes_from(node_type) if index.sides == (1,) and index.other_type != 0]


def routes_of(database: Database) -> list[Route]:
    links, routes = database.links, list[Route]()
    for near in _incoming(links, links.indexes_from(0)[0].other_type):
        routes.append(Route(near.relation.table, [near.relation.roles[1]], near))
        for far in _incoming(links, near.other_type) if near.other_type != near.owner_type else ():
            routes.append(
                Route(far.relation.table, [far.relation.roles[1], near.relation.roles[1]], _through(links, near, far))
            )
    names = [route.name for route in routes]
    return [
        route if names.count(route.name) == 1 else replace(route, name=f"{route.name} by {'.'.join(route.path)}")
        for route in routes
    ]


def entities_of(database: Database, examples: Examples) -> np.ndarray:
    """The node that each of a question's examples asks about."""
    return database.links.indexes_from(0)[0].all_rows(examples.rows).others


@dataclass(frozen=True)
class History:
    """The rows of one route for some examples' entities, side by side. Windows are ranges of them."""

    route: Route
    now: np.ndarray
    keys: np.ndarray  # each example's entity
    has_entity: np.ndarray  # which an explanation may have taken away
    nodes: np.ndarray  # the rows
    times: np.ndarray
    pointer: np.ndarray  # where each distinct entity's begin
    places: np.ndarray  # of each example's entity among those
    kept_before: np.ndarray | None = None  # if only some rows are left: how many of them precede each of all

    @classmethod
    def of(cls, database: Database, route: Route, examples: Examples) -> "History":
        assert examples.time is not None
        own = database.links.indexes_from(0)[0].all_rows(examples.rows)
        has_entity, keys = np.diff(own.pointer) > 0, np.full(len(examples), route.index.keys.start)
        keys[has_entity] = own.others
        entities, places = distinct_with_places(keys)
        found = route.index.all_rows(entities)
        return cls(
            route, examples.time, keys, has_entity, found.others, route.index.times(found).at, found.pointer, places
        )

    def only(self, kept: np.ndarray) -> "History":
        return replace(self, nodes=self.nodes[kept], times=self.times[kept], kept_before=np.r_[0, np.cumsum(kept)])

    def _among_kept(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.kept_before is None else self.kept_before[positions]

    @property
    def bounds(self) -> np.ndarray:
        """Of each distinct entity's rows."""
        return self._among_kept(self.pointer)

    def before(self, age: float) -> np.ndarray:
        """For each example, the place that follows the rows which were known this long before its time."""
        first = self.pointer[self.places]
        if np.isinf(age):
            return self._among_kept(first)
        return self._among_kept(first + self.has_entity * self.route.index.count_before(self.keys, self.now - age))

    @cached_property
    def stops(self) -> np.ndarray:
        return self.before(0)

    def starts(self, lengths: list[float]) -> np.ndarray:
        """`[examples, windows]`"""
        return np.stack([self.before(length) for length in lengths], 1)

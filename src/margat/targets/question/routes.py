"""The tables whose rows lead to a question's entities by one or two links."""

from dataclasses import dataclass, replace

from margat.database.index import LinkIndex, Way
from margat.database.links import Links
from margat.tables.names import key
from margat.tables.schemas.asking import Aggregate


@dataclass(frozen=True)
class Route:
    """One table's rows, by entity."""

    name: str
    path: list[str]  # the link columns that lead from the table to the entities
    way: Way  # from an example to its entity, and on to the rows
    index: LinkIndex

    @property
    def table(self) -> str:
        return self.index.other_table

    def holds(self, aggregate: Aggregate) -> bool:
        """Whether its rows are those of this aggregate, however the tables spell their columns."""
        return self.table == aggregate.table and list(map(key, self.path)) == list(map(key, aggregate.path))


def _incoming(links: Links, node_type: int) -> list[LinkIndex]:
    return [index for index in links.indexes_from(node_type) if index.sides == (1,) and index.other_type != 0]


def routes_of(links: Links) -> list[Route]:
    entity, routes = links.indexes_from(0)[0], list[Route]()
    for near in _incoming(links, entity.other_type):
        path, way = [near.relation.roles[1]], (entity.step, near.step)
        routes.append(Route(near.relation.table, path, way, near))
        for far in _incoming(links, near.other_type) if near.other_type != near.owner_type else ():
            longer = [far.relation.roles[1], *path]
            routes.append(Route(far.relation.table, longer, (*way, far.step), links.through(near, far)))
    names = [route.name for route in routes]
    return [
        route if names.count(route.name) == 1 else replace(route, name=f"{route.name} by {'.'.join(route.path)}")
        for route in routes
    ]


def route_of(links: Links, aggregate: Aggregate) -> Route:
    return next(route for route in routes_of(links) if route.holds(aggregate))

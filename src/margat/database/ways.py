"""The indexes that a way through the links follows."""

from margat.database.database import Database
from margat.database.index import LinkIndex, Way


def read_for(database: Database, way: Way) -> Database:
    """The database as this way sees it."""
    return database.merged if way and way[0].merged else database


def follow(database: Database, way: Way) -> tuple[LinkIndex, ...]:
    """At most two indexes. A route of three steps has one from the entities straight to its rows."""
    links = read_for(database, way).links
    indexes = tuple(map(links.index, way))
    return indexes if len(indexes) < 3 else (indexes[0], links.through(*indexes[1:]))

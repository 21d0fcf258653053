"""Applies each table's `where`, before any id is matched. A row that links to one that is left out goes with it."""

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.calendars import UTC
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.expressions.errors import ExpressionError
from margat.tables.names import USUAL_NAMES, find
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.keys import joined_key, key_part
from margat.tables.schemas.roles import expand
from margat.tables.schemas.schema import TableSchema
from margat.tables.table import Table


def zone_of(table: Table) -> str:
    """That of its first column of times that names one."""
    return next(filter(None, (getattr(kind, "time_zone", None) for kind in table.frame.dtypes)), UTC)


def passing(parser: Parser, roles: TableSchema, types: dict[str, str]) -> tuple[np.ndarray, dict[str, ColumnFormat]]:
    """Flags the rows for which a table's `where` is true; and the table's `formats`."""
    from margat.tables.expressions import own_cells  # which loads a parser of SQL

    cells = own_cells.OwnCells(parser, types, roles.formats, zone_of(parser.table))
    try:
        tree = own_cells.parse(roles.where or "")
        if late := find(list(roles.known_at), *own_cells.names_in(tree)):
            raise ExpressionError(f"names {late}, which is known only later, and so would choose rows by their future")
        return cells.passing(tree), cells.formats
    except ExpressionError as error:
        cause = str(error).rstrip(". ")
        raise MargatError(f"{parser.table.name}: its `where`, {(roles.where or '')[:200]!r}, {cause}.") from None


def _key_cells(table: Table, key: str | None) -> pl.Series | None:
    """None unless all the key's parts are the table's own columns."""
    parts = [find(table.columns, part) or "" for part in expand([key or ""], table.columns)]
    return joined_key([key_part(table, part) for part in parts]) if all(parts) else None


def _links_to_lost_rows(draft: Draft, name: str, link: str, kept: np.ndarray) -> np.ndarray:
    """`kept` flags the rows of the link's target. An id may also be that of a row which stays."""
    roles = draft.roles[name]
    target = draft.tables[roles.links[link]]
    key = roles.refers_to.get(link) or draft.roles[roles.links[link]].id or find(target.columns, *USUAL_NAMES["id"])
    ids, cells = _key_cells(target, key or link), _key_cells(draft.tables[name], link)
    if ids is None or cells is None:
        return np.zeros(draft.tables[name].frame.height, bool)
    is_lost = cells.is_in(ids.filter(~kept).implode()) & ~cells.is_in(ids.filter(kept).implode())
    return is_lost.fill_null(False).to_numpy()


def filter_rows(draft: Draft) -> None:
    kept: dict[str, np.ndarray] = {}
    for name in [name for name, roles in draft.roles.items() if roles.where is not None]:
        kept[name], formats = passing(draft.parser(name), draft.roles[name], draft.types[name])
        draft.update(name, formats=formats)
    waiting = [name for name, flags in kept.items() if not flags.all()]
    while waiting:
        target = waiting.pop()
        for name, roles in draft.roles.items():
            for link in (link for link, to in roles.links.items() if to == target != name):
                lost = _links_to_lost_rows(draft, name, link, kept[target]) & kept.get(name, True)
                if lost.any():
                    kept[name] = ~lost & kept.get(name, True)
                    waiting.append(name)
                    draft.notes.append(
                        f"{lost.sum():,} rows of {name} are left out, since their {link} is a row of {target} that is."
                    )
    for name, flags in kept.items():
        table = draft.tables[name]
        draft.tables[name] = draft.whole[name] = table.holding(table.frame.filter(flags))

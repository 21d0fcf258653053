"""Matches ids and links. A key of several columns becomes one more column, named for its parts, such as `a,b`."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.dates import as_iso, looks_like_dates
from margat.tables.columns.ids import check_distinct, hint_about_zeros, id_text, locate
from margat.tables.columns.links import link_cells, note_empty_links, rows_named
from margat.tables.columns.parsing import Parser
from margat.tables.columns.shared_values import id_words, shared_values
from margat.tables.columns.spellings import one_spelling
from margat.tables.names import USUAL_NAMES, find
from margat.tables.schemas.dating import date_columns
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.schema import TableSchema
from margat.tables.table import ROW, Table

_ID_NAME = re.compile(r"(?i:(^|[\s_.-])id($|[\s_.-]))|[a-z](Id|ID)$")


def key_part(table: Table, column: str) -> pl.Series:
    """In a spelling that doesn't depend on the file's format."""
    text = one_spelling(link_cells(table, column))
    if table.values(column).dtype in (pl.Date, pl.Datetime):
        return as_iso(Parser(table).days(column))
    sample = text.drop_nulls().head(100)
    is_iso = looks_like_dates(sample) and sample.str.contains(r"^\d{4}-\d\d-\d\d($|[ T]\d\d:)").all()
    return as_iso(Parser(table).days(column)) if is_iso else text


def joined_key(parts: list[pl.Series]) -> pl.Series:
    """Empty if any part is. A comma within a part is marked, so that two keys are equal only if all their parts are."""
    marked = {str(place): part.str.replace_all(r"([\\,])", r"\$1") for place, part in enumerate(parts)}
    return pl.DataFrame(marked).select(pl.concat_str(pl.all(), separator=",")).to_series()


def _parts(draft: Draft, table: str, key: str) -> list[str]:
    """The names in a key; just the key, if the table has a column of that very name."""
    if find(draft.tables[table].columns, key):
        return [key]
    return draft.roles[table].keys.get(key) or [part.strip() for part in key.split(",")]


def _part(draft: Draft, table: str, part: str) -> tuple[str, pl.Series]:
    """Its name and its cells. It may be `link.column`: a column of the row that another link names."""
    link, _, column = part.partition(".")
    link = find(list(draft.links.get(table, ())), link) or ""
    if find(draft.tables[table].columns, part) or not link or not column:
        name = draft.column(table, part, "key")
        if _ID_NAME.search(name) and name not in draft.types[table]:
            draft.reasons[table, name] = "it is a part of a key"
        return name, key_part(draft.tables[table], name)
    target = draft.roles[table].links[link]
    column = draft.column(target, column, "key")
    # An empty link is -1, and so reads the null that is added at the end.
    cells = key_part(draft.tables[target], column).extend_constant(None, 1)
    return f"{link}.{column}", cells.gather(draft.links[table][link])


def _key_column(draft: Draft, table: str, key: str, role: str) -> str:
    """The column that holds a key, which is made if the key has several parts."""
    if len(parts := _parts(draft, table, key)) == 1:
        return draft.column(table, key, role)
    names, cells = zip(*(_part(draft, table, part) for part in parts), strict=True)
    key = key if draft.known else ",".join(names)
    draft.tables[table] = draft.tables[table].with_columns({key: joined_key(list(cells))})
    draft.update(table, keys=draft.roles[table].keys | {key: list(names)})
    return key


def _usual_id(draft: Draft, table: str, links_to_it: list[str]) -> str | None:
    """The columns that a link of several parts names, if the table has them too; or else one with a usual name."""
    columns = draft.tables[table].columns
    alike = (key for key in links_to_it if "," in key and all(find(columns, part.strip()) for part in key.split(",")))
    return next(alike, None) or find(columns, *USUAL_NAMES["id"])


def match_ids(draft: Draft) -> None:
    for name in draft.tables:
        links_to_it = [key for table in draft.roles.values() for key, to in table.links.items() if to == name]
        key = draft.roles[name].id
        if key is None and (links_to_it or (name == draft.main and draft.known is None)):
            key = _usual_id(draft, name, links_to_it)
        if key is None and links_to_it:
            raise MargatError(
                f"{draft.tables[name].name}: other tables link to {name!r}, so it needs an `id`. Name that column."
            )
        if key is not None:
            draft.update(name, id=(column := _key_column(draft, name, key, "id")))
            draft.ids[name] = id_text(draft.tables[name], column)
            check_distinct(draft.tables[name], column, draft.ids[name])


def _may_grow(draft: Draft, target: str) -> bool:
    """A table that only describes things, such as planes, and of whose rows none needs a time."""
    roles = draft.roles[target]
    if draft.known is not None:
        return roles.grows
    is_plain = target != draft.main and not (roles.links or roles.time or roles.known_at or roles.keys)
    is_asked_about = draft.roles[draft.main].asked and find([target, roles.id or ""], draft.options.for_each or "")
    return draft.options.drop_unknown_edges and is_plain and not is_asked_about and not date_columns(draft, target)


def _add_unknown_rows(draft: Draft, name: str, column: str, target: str) -> None:
    """The rows that name one unknown id still have it in common."""
    cells = one_spelling(draft.parser(name).text(column).drop_nulls().unique()).unique().sort()
    new, table = cells.filter(locate(draft.ids[target], cells).is_null()), draft.tables[target]
    draft.update(target, grows=True)
    if not len(new) or (len(new) == len(cells) and not draft.known):  # none at all is known: the wrong column
        return
    if hint_about_zeros(draft.ids[target], new):  # they are known ids, respelled, and the link refuses them
        return
    id_column = draft.roles[target].id or ""
    draft.ids[target] = pl.concat([draft.ids[target], new.alias("value")])
    numbers = pl.DataFrame({ROW: np.arange(len(new), dtype=np.uint32) + 1 + table.frame[ROW].to_numpy().max(initial=0)})
    frame = pl.concat([table.frame, numbers], how="diagonal_relaxed")
    draft.tables[target] = replace(table, frame=frame).with_columns({id_column: draft.ids[target]})
    draft.notes.append(
        f"{draft.tables[name].name}: {len(new):,} ids in column {column!r}, such as {new[0][:60]!r}, are not in "
        f"{target}. "
        "Each is linked to as a row with no columns."
    )


def _match_link(draft: Draft, name: str, column: str, target: str, refers_to: str | None) -> None:
    if refers_to is None and _may_grow(draft, target):
        _add_unknown_rows(draft, name, column, target)
    id_column = _key_column(draft, target, refers_to, "key") if refers_to else draft.roles[target].id or ""
    ids = link_cells(draft.tables[target], id_column) if refers_to else draft.ids[target]
    if refers_to and ids.drop_nulls().is_duplicated().any():
        raise MargatError(
            f"{draft.tables[target].name}: column {id_column!r} repeats a value, so {name}.{column} can't refer to it."
        )
    ours, theirs = draft.roles[name].keys.get(column, [column]), draft.roles[target].keys.get(id_column, [id_column])
    if len(ours) != len(theirs) and draft.known is None:
        raise MargatError(
            f"{draft.tables[name].name}: the link {column!r} has {len(ours)} columns, and the id of {target}, "
            f"{id_column!r}, has {len(theirs)}. Name as many, in the same order."
        )
    table, drop = draft.tables[name], draft.options.drop_unknown_edges
    draft.links[name][column] = rows_named(table, column, draft.tables[target], ids, drop=drop, notes=draft.notes)


def _add_shared_values(draft: Draft, target: str, users: list[tuple[str, str]]) -> None:
    """`users` are the tables and the columns that link to the values."""
    columns = [(draft.tables[name], column) for name, column in users]
    words = draft.known.tables[target].id_words if draft.known else id_words(columns)
    table, rows = shared_values(target, columns, words, draft.notes)
    draft.tables[target], draft.ids[target], draft.types[target] = table, table.values("id"), {}
    draft.roles[target] = TableSchema(id="id", values=True, id_words=words)
    for (name, column), each in zip(users, rows, strict=True):
        draft.links[name][column] = each


def match_links(draft: Draft) -> None:
    """A link to no table makes a table of its values."""
    given = list(draft.tables)
    for name in given:
        links = draft.roles[name].links
        columns: dict[str, str] = {}  # by key as it was written: the column that holds it
        draft.links[name] = {}
        # Simple links come first, since a key of several parts may follow one.
        for key in sorted(links, key=lambda key: "," in key):
            column = _key_column(draft, name, key, "link")
            columns[key] = column
            draft.update(name, links=draft.roles[name].links | {column: links[key]})
            if links[key] in given:
                _match_link(draft, name, column, links[key], draft.roles[name].refers_to.get(key))
        refers_to = {columns[key]: each for key, each in draft.roles[name].refers_to.items() if key in columns}
        draft.update(name, links={columns[key]: target for key, target in links.items()}, refers_to=refers_to)
    shared: dict[str, list[tuple[str, str]]] = {}
    for name in given:
        for column, target in draft.roles[name].links.items():
            if target not in given:
                shared.setdefault(target, []).append((name, column))
    for target, users in shared.items():
        _add_shared_values(draft, target, users)
    for name in given:
        for column, rows in draft.links[name].items():
            note_empty_links(draft.tables[name], column, rows, draft.notes)

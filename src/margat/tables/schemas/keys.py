"""Matches ids and links. A key of several columns becomes one more column, named for its parts, such as `a,b`."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.dates import as_iso, looks_like_dates
from margat.tables.columns.ids import check_distinct, hint_about_zeros, id_text, locate
from margat.tables.columns.links import link_cells, note_empty_links, rows_named
from margat.tables.columns.parsing import Parser
from margat.tables.columns.shared_values import joined_values, shared_values
from margat.tables.columns.spellings import one_spelling
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.edge_lists import match_edge_list
from margat.tables.schemas.schema import TableSchema
from margat.tables.table import Table

_ID_NAME = re.compile(r"(?i:(^|[\s_.-])id($|[\s_.-]))|[a-z](Id|ID)$")


def is_named_like_an_id(column: str) -> bool:
    return _ID_NAME.search(column) is not None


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


def key_parts(keys: pl.Series, count: int) -> list[pl.Series]:
    """The parts that `joined_key` joined. Keys of fewer than two parts are as they were given."""
    if count < 2:
        return [keys]
    parts = keys.str.extract_all(r"(?:\\.|[^,\\])+")
    return [parts.list.get(place, null_on_oob=True).str.replace_all(r"\\(.)", "$1") for place in range(count)]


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
        if is_named_like_an_id(name) and name not in draft.types[table]:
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
    key = key if key in draft.roles[table].keys else ",".join(names)
    draft.tables[table] = draft.tables[table].with_columns({key: joined_key(list(cells))})
    draft.update(table, keys=draft.roles[table].keys | {key: list(names)})
    return key


def match_ids(draft: Draft) -> None:
    for name in draft.tables:
        if (key := draft.roles[name].id) is None:
            continue
        draft.update(name, id=(column := _key_column(draft, name, key, "id")))
        table, graph_id = draft.all_rows(name), draft.roles[name].graph_id
        keys = draft.ids[name] = id_text(table, column)
        links_name_graphs = any(roles.graph_id and name in roles.links.values() for roles in draft.roles.values())
        if links_name_graphs and keys.n_unique() < len(keys):  # each graph numbers its own nodes
            keys = draft.graph_keys = id_text(table, column, graph_id)
        check_distinct(table, column, keys)


def distinct_ids(draft: Draft, name: str, column: str) -> pl.Series:
    """That a link column names."""
    return one_spelling(draft.parser(name).text(column).drop_nulls().unique()).unique().sort()


def _add_unknown_rows(draft: Draft, name: str, column: str, target: str) -> None:
    """The rows that name one unknown id still have it in common."""
    cells = distinct_ids(draft, name, column)
    new, table = cells.filter(locate(draft.ids[target], cells).is_null()), draft.tables[target]
    if not len(new):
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
    if refers_to is None and draft.roles[target].grows:
        _add_unknown_rows(draft, name, column, target)
    id_column = _key_column(draft, target, refers_to, "key") if refers_to else draft.roles[target].id or ""
    ids = link_cells(draft.tables[target], id_column) if refers_to else draft.ids[target]
    if refers_to and ids.drop_nulls().is_duplicated().any():
        raise MargatError(
            f"{draft.tables[target].name}: column {id_column!r} repeats a value, so {name}.{column} can't refer to it."
        )
    ours, theirs = draft.roles[name].keys.get(column, [column]), draft.roles[target].keys.get(id_column, [id_column])
    if len(ours) != len(theirs):
        raise MargatError(
            f"{draft.tables[name].name}: the link {column!r} has {len(ours)} columns, and the id of {target}, "
            f"{id_column!r}, has {len(theirs)}. Name as many, in the same order."
        )
    table, drop = draft.tables[name], draft.options.drop_unknown_edges
    draft.links[name][column] = rows_named(table, column, draft.tables[target], ids, drop=drop, notes=draft.notes)


def _match_links_of(draft: Draft, name: str) -> None:
    links = draft.roles[name].links
    columns: dict[str, str] = {}  # by key as it was written: the column that holds it
    draft.links[name] = {}
    # Simple links come first, since a key of several parts may follow one.
    for key in sorted(links, key=lambda key: "," in key):
        column = _key_column(draft, name, key, "link")
        columns[key] = column
        draft.update(name, links=draft.roles[name].links | {column: links[key]})
        if links[key] in draft.tables:
            _match_link(draft, name, column, links[key], draft.roles[name].refers_to.get(key))
    refers_to = {columns[key]: each for key, each in draft.roles[name].refers_to.items() if key in columns}
    draft.update(name, links={columns[key]: target for key, target in links.items()}, refers_to=refers_to)


def match_links(draft: Draft) -> None:
    """Those that lead to a table."""
    for name in list(draft.tables):
        if draft.roles[name].edge_list:
            match_edge_list(draft, name)
        else:
            _match_links_of(draft, name)


def links_to_values(draft: Draft) -> dict[str, list[tuple[str, str]]]:
    """By the name that is no table's: the tables and the columns that link to it."""
    shared: dict[str, list[tuple[str, str]]] = {}
    for name in draft.tables:
        for column, target in draft.roles[name].links.items():
            if target not in draft.tables:
                shared.setdefault(target, []).append((name, column))
    return shared


def add_tables_of_values(draft: Draft, words: Mapping[str, list[str]]) -> None:
    """A link to no table makes a table of its values. `words` has the `id_words` of each."""
    for target, users in links_to_values(draft).items():
        columns = [(draft.tables[name], column) for name, column in users]
        are_joined = all(column in draft.roles[name].keys for name, column in users)
        table, rows = (
            joined_values(target, columns) if are_joined else shared_values(target, columns, words[target], draft.notes)
        )
        draft.tables[target], draft.ids[target], draft.types[target] = table, table.values("id"), {}
        draft.roles[target] = TableSchema(id="id", values=True, id_words=words[target])
        for (name, column), each in zip(users, rows, strict=True):
            draft.links[name][column] = each
    for name, links in draft.links.items():
        for column, named_rows in links.items():
            note_empty_links(draft.tables[name], column, named_rows, draft.notes)

"""Finds what a question is about: its entities, the tables whose rows it aggregates, and the links between them."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from margat.errors import MargatError, choices
from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.sql import name_text, replaced, text_of
from margat.tables.names import find
from margat.tables.schemas.asking import Aggregate, Question
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.options import QUESTION_OPTIONS, Options
from margat.tables.schemas.roles import expand
from margat.targets.question import sql
from margat.targets.question.refusals import counts_of, refusing, refusing_where

FARTHEST = 2  # links


class Entities(NamedTuple):
    table: str
    through: tuple[str, str] | None = None  # a table, and the one of its link columns that leads to them


def _user_tables(draft: Draft) -> list[str]:
    return [name for name, roles in draft.roles.items() if roles.is_given]


def paths_from(draft: Draft, table: str) -> list[tuple[list[str], str]]:
    """Each list of link columns that can be followed from a table, the shortest first, and the table at its end."""
    paths: list[tuple[list[str], str]] = [([], table)]
    for path, end in paths:  # which grows as it is walked
        if len(path) < FARTHEST and end in draft.roles:
            paths += [([*path, column], target) for column, target in draft.roles[end].links.items()]
    return paths


def table_at(draft: Draft, table: str, path: list[str]) -> str:
    for name in path:
        table = draft.roles[table].links[find(list(draft.roles[table].links), name) or name]
    return table


def followed(draft: Draft, table: str, path: list[str]) -> np.ndarray:
    """For each row of a table, the row that these links lead to, or -1."""
    if not path:
        return np.arange(draft.tables[table].frame.height)
    column = find(list(draft.links[table]), path[0]) or path[0]
    rows = draft.links[table][column].astype(np.int64)
    return np.r_[followed(draft, draft.roles[table].links[column], path[1:]), -1][rows] if path[1:] else rows


def _key_in(draft: Draft, table: str, key: str) -> str | None:
    """A column or a link, or several columns joined by commas, as the table spells them."""
    names = [*draft.roles[table].links, *draft.tables[table].columns]
    parts = [find(names, part) or "" for part in expand([key], names)]
    return ",".join(parts) if all(parts) else None


def key_of(draft: Draft, table: str, path: list[str]) -> list[str]:
    """The columns whose values these links lead to. It is empty if they lead to one of the user's tables."""
    if table_at(draft, table, path) in draft.tables:
        return []
    return expand(path[-1:], draft.tables[table_at(draft, table, path[:-1])].columns)


def find_entities(draft: Draft, for_each: str) -> Entities:
    """A column that is no link becomes one, to its own values."""
    tables = _user_tables(draft)
    shared = [target for name in tables for target in draft.roles[name].links.values()]
    if table := find([*tables, *shared], for_each):
        return Entities(table)
    prefix, _, column = for_each.partition(".")
    among, column = ([table], column) if (table := find(tables, prefix)) and column else (tables, for_each)
    owners = [(name, found) for name in among if (found := _key_in(draft, name, column))]
    if not owners:
        names = dict.fromkeys([*tables, *(each for name in tables for each in draft.tables[name].columns)])
        lacking = next((part for part in expand([column], list(names)) if not find(list(names), part)), None)
        if lacking is None:
            raise MargatError(f"No one table has all of {for_each!r} (--for-each). Name columns of the same table.")
        raise MargatError(f"No table or column is named {lacking!r} (--for-each). {choices(lacking, names)}")
    if keyed := [name for name, found in owners if find([draft.roles[name].id or ""], found) and name in shared]:
        return Entities(keyed[0])
    links = {name: find(list(draft.roles[name].links), found) for name, found in owners}
    target = next((draft.roles[name].links[link] for name, link in links.items() if link), f"{owners[0][1]} (values)")
    for name, found in owners:
        if links[name] is None:
            draft.update(name, links=draft.roles[name].links | {found: target})
    name, found = owners[0]
    return Entities(target, (name, links[name] or found) if len(owners) == 1 else None)


def paths_to(draft: Draft, table: str, entities: Entities) -> list[list[str]]:
    """The shortest."""
    paths = []
    for path, end in paths_from(draft, table):
        if path and end == entities.table:
            owner = table_at(draft, table, path[:-1])
            if entities.through is None or entities.through[0] != owner or entities.through[1] == path[-1]:
                paths.append(path)
    return [path for path in paths if len(path) == len(paths[0])]


def column_place(draft: Draft, table: str, column: exp.Column) -> tuple[list[str], str, str] | None:
    """The links from `table` to the table that has a column, that table, and the column as it spells it."""
    for path, end in paths_from(draft, table):
        is_named = not column.table or find([end, *path[-1:]], column.table)
        if is_named and end in _user_tables(draft) and (found := find(draft.tables[end].columns, column.name)):
            return path, end, found
    return None


def linked_tables(draft: Draft, entities: Entities) -> list[str]:
    if linked := [name for name in _user_tables(draft) if paths_to(draft, name, entities)]:
        return linked
    raise MargatError(
        f"No table links to {entities.table}, so there are no rows to ask about. Link one in a schema, or name the "
        "column of the entities with --for-each."
    )


def _tables_with_columns(draft: Draft, call: sql.Call, entities: Entities) -> list[str]:
    linked = linked_tables(draft, entities)
    if call.star_table and not find(linked, call.star_table):
        problem = f"counts {call.star_table!r}, which is no table that links to {entities.table}."
        raise ExpressionError(f"{problem} {choices(call.star_table, linked)}")
    fitting = [name for name in linked if not call.star_table or find([name], call.star_table)]
    for column in call.columns:
        if not any(column_place(draft, name, column) for name in fitting):
            names = dict.fromkeys(each for name in fitting for each in draft.tables[name].columns)
            mended = [replaced(column, name_text(each)) for each in difflib.get_close_matches(column.name, names, 1)]
            problem = f"names {column.sql()}, and there is no such column. {choices(column.name, names)}"
            raise ExpressionError(problem, *mended)
        fitting = [name for name in fitting if column_place(draft, name, column)]
    return fitting


def aggregated_table(draft: Draft, call: sql.Call, entities: Entities, usual: Sequence[str] = ()) -> str:
    """Where several could be meant, it is one of the `usual`."""
    fitting = _tables_with_columns(draft, call, entities)
    if entities.through is not None:
        owners = {name: table_at(draft, name, paths_to(draft, name, entities)[0][:-1]) for name in fitting}
        fitting = [name for name in fitting if owners[name] == entities.through[0]] or fitting
    # A table that has a column itself comes before one that only links to it.
    owning = [
        name
        for name in fitting
        if any(place[1] == name for column in call.columns if (place := column_place(draft, name, column)))
    ]
    fitting = [name for name in owning or fitting if name in usual] or owning or fitting
    nearest = [] if owning else [name for name in fitting if len(paths_to(draft, name, entities)[0]) == 1]
    if len(fitting := nearest or fitting) > 1:
        part, name = (
            (call.columns[0], text_of(call.columns[0].this)) if call.columns else (call.node.find(exp.Star), "*")
        )
        mended = [replaced(part, f"{name_text(table)}.{name}") for table in fitting if part is not None]
        problem = f"has {text_of(call.node)[:80]}, which may be about any of the tables {', '.join(fitting)}. Name one"
        raise ExpressionError(problem, *mended)
    return fitting[0]


def only_path(draft: Draft, table: str, entities: str, paths: list[list[str]]) -> list[str]:
    path, *others = paths
    if others:
        link = f"{table_at(draft, table, path[:-1])}.{path[-1]}"
        raise MargatError(
            f"{table} leads to {entities} by both {'.'.join(path)} and {'.'.join(others[0])}. Name the column "
            f"to follow, as in --for-each {link}."
        )
    return path


def _aggregate(draft: Draft, call: sql.Call, entities: Entities, usual: Sequence[str] = ()) -> Aggregate:
    table = aggregated_table(draft, call, entities, usual)
    return Aggregate(
        function=call.function,
        table=table,
        path=only_path(draft, table, entities.table, paths_to(draft, table, entities)),
        value=None if call.value is None else text_of(call.value),
        condition=None if call.condition is None else text_of(call.condition),
    )


def where_aggregates(draft: Draft, entities: Entities, asked_about: Sequence[str]) -> list[Aggregate]:
    """One that could be about several tables is about the one that is `asked_about`."""
    if (where := draft.options.where) is None:
        return []
    with refusing_where(where):
        return [_aggregate(draft, call, entities, asked_about) for call in sql.parse_where(where).calls]


def name_time(draft: Draft, tables: Sequence[str]) -> None:
    """`--time` dates the nearest table to each that has such a column. If none has, the first must say so."""
    if not (time := draft.options.time):
        return
    near = ([end for _, end in paths_from(draft, table) if end in draft.tables] for table in tables)
    owners = [[name for name in names if find(draft.tables[name].columns, time)][:1] for names in near]
    for name in [name for names in owners for name in names] or tables[:1]:
        draft.update(name, time=time)


def _check_complete(options: Options) -> None:
    for name in ("for_each", "predict", "within"):
        if not getattr(options, name):
            raise MargatError(
                f"A question needs --{name.replace('_', '-')} too, as in: --for-each customer --predict "
                '"count(*) = 0" --within 60d'
            )


def find_subject(draft: Draft) -> Question:
    """What the names alone tell. The times are filled in once the tables are dated."""
    options = draft.options
    _check_complete(options)
    assert options.for_each and options.predict and options.within
    has_labels = any(roles.label or roles.split or roles.split_by for roles in draft.roles.values())
    if has_labels or options.label or options.label_delay or draft.given.labels or draft.given.features is not None:
        raise MargatError(
            "A question makes its own labels, split and features. Leave out any label, split or --features."
        )
    entities = find_entities(draft, options.for_each)
    with refusing(options.predict, *counts_of(linked_tables(draft, entities)[0])):
        aggregates = [_aggregate(draft, call, entities) for call in sql.parse(options.predict).calls]
    tables = [each.table for each in aggregates]
    name_time(draft, tables)
    return Question(
        **{name: getattr(options, name) for name in QUESTION_OPTIONS},
        entities=entities.table,
        key=key_of(draft, tables[0], aggregates[0].path),
        aggregates=aggregates,
        where_aggregates=where_aggregates(draft, entities, tables),
    )

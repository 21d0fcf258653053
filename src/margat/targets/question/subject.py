"""Finds what a question is about: its entities, the table whose rows it aggregates, and the links between the two."""

from typing import NamedTuple

import numpy as np
from sqlglot import exp

from margat.errors import MargatError, choices
from margat.tables.names import find
from margat.tables.schemas.asking import Question
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.options import Options
from margat.targets.question import sql
from margat.targets.question.refusals import refusal

_FARTHEST = 2  # links


class Entities(NamedTuple):
    table: str
    through: tuple[str, str] | None = None  # the table and the link column that must lead to them


def counts_of(table: str) -> list[str]:
    """The simplest questions about a table, to suggest."""
    rows = exp.to_identifier(table).sql("duckdb")
    return ["count(*) = 0", f"count({rows}.*) = 0", f"count({rows}.*)"]


def _user_tables(draft: Draft) -> list[str]:
    return [name for name, roles in draft.roles.items() if roles.is_given]


def paths_from(draft: Draft, table: str) -> list[tuple[list[str], str]]:
    """Each list of link columns that can be followed from a table, the shortest first, and the table at its end."""
    paths: list[tuple[list[str], str]] = [([], table)]
    for path, end in paths:  # which grows as it is walked
        if len(path) < _FARTHEST and end in draft.roles:
            paths += [([*path, column], target) for column, target in draft.roles[end].links.items()]
    return paths


def followed(draft: Draft, table: str, path: list[str]) -> np.ndarray:
    """For each row of a table, the row that these links lead to, or -1."""
    rows = np.arange(draft.tables[table].frame.height)
    for name in path:
        column = find(list(draft.links[table]), name) or name
        rows, table = np.r_[draft.links[table][column], -1][rows], draft.roles[table].links[column]
    return rows


def find_entities(draft: Draft, for_each: str) -> Entities:
    """A column that is no link becomes one, to its own values."""
    tables = _user_tables(draft)
    shared = [target for name in tables for target in draft.roles[name].links.values()]
    if table := find([*tables, *shared], for_each):
        return Entities(table)
    prefix, _, column = for_each.partition(".")
    among, column = ([table], column) if (table := find(tables, prefix)) and column else (tables, for_each)
    owners = [
        (name, found)
        for name in among
        if (found := find([*draft.roles[name].links, *draft.tables[name].columns], column))
    ]
    if not owners:
        names = dict.fromkeys([*tables, *(each for name in tables for each in draft.tables[name].columns)])
        raise MargatError(f"No table or column is named {for_each!r} (--for-each). {choices(for_each, names)}")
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
        before_last = table if len(path) < 2 else draft.roles[table].links[path[0]]
        if path and end == entities.table and entities.through in (None, (before_last, path[-1])):
            paths.append(path)
    return [path for path in paths if len(path) == len(paths[0])]


def column_place(draft: Draft, table: str, column: exp.Column) -> tuple[list[str], str, str] | None:
    """The links from `table` to the table that has a column, that table, and the column as it spells it."""
    for path, end in paths_from(draft, table):
        is_named = not column.table or find([end], column.table)
        if is_named and end in _user_tables(draft) and (found := find(draft.tables[end].columns, column.name)):
            return path, end, found
    return None


def aggregated_table(draft: Draft, predict: str, parsed: sql.Parsed, entities: Entities) -> str:
    linked = [name for name in _user_tables(draft) if paths_to(draft, name, entities)]
    if not linked:
        raise MargatError(
            f"No table links to {entities.table}, so there are no rows to ask about. Link one in a schema, or name the "
            "column of the entities with --for-each."
        )
    examples = counts_of(linked[0])
    if parsed.star_table and not find(linked, parsed.star_table):
        problem = f"counts {parsed.star_table!r}, which is no table that links to {entities.table}."
        raise refusal(predict, f"{problem} {choices(parsed.star_table, linked)}", *examples)
    fitting = [name for name in linked if not parsed.star_table or find([name], parsed.star_table)]
    for column in parsed.columns:
        if not any(column_place(draft, name, column) for name in fitting):
            names = dict.fromkeys(each for name in fitting for each in draft.tables[name].columns)
            raise refusal(
                predict, f"names {column.sql()}, and there is no such column. {choices(column.name, names)}", *examples
            )
        fitting = [name for name in fitting if column_place(draft, name, column)]
    # A table that has a column itself comes before one that only links to it.
    owning = [
        name
        for name in fitting
        if any(place[1] == name for column in parsed.columns if (place := column_place(draft, name, column)))
    ]
    nearest = [name for name in fitting if len(paths_to(draft, name, entities)[0]) == 1]
    if len(fitting := owning or nearest or fitting) > 1:
        raise refusal(predict, f"may be about any of the tables {', '.join(fitting)}. Name one", *examples)
    return fitting[0]


def only_path(draft: Draft, table: str, entities: str, paths: list[list[str]]) -> list[str]:
    path, *others = paths
    if others:
        raise MargatError(
            f"{table} leads to {entities} by both {'.'.join(path)} and {'.'.join(others[0])}. Name the column "
            f"to follow, as in --for-each {table if len(path) == 1 else draft.roles[table].links[path[0]]}.{path[-1]}."
        )
    return path


def name_time(draft: Draft, table: str) -> None:
    """`--time` dates the nearest table that has such a column."""
    if time := draft.options.time:
        near = [end for _, end in paths_from(draft, table) if end in draft.tables]
        draft.update(next((name for name in near if find(draft.tables[name].columns, time)), table), time=time)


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
    try:
        parsed = sql.parse(options.predict)
    except sql.QuestionError as error:
        raise refusal(options.predict, error, "count(*) = 0", "count(*)") from None
    entities = find_entities(draft, options.for_each)
    table = aggregated_table(draft, options.predict, parsed, entities)
    path = only_path(draft, table, entities.table, paths_to(draft, table, entities))
    name_time(draft, table)
    return Question(
        **{name: getattr(options, name) for name in ("for_each", "predict", "within", "active_within")},
        entities=entities.table,
        table=table,
        path=path,
        aggregate=parsed.aggregate,
        condition=None if parsed.condition is None else parsed.condition.sql("duckdb"),
        value=None if parsed.value is None else parsed.value.sql("duckdb"),
        comparison=parsed.comparison,
    )

"""Finds the links to predict: the table whose rows they are, and the columns that lead to their two ends."""

from sqlglot import exp

from margat.errors import MargatError
from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.sql import text_of
from margat.tables.names import find
from margat.tables.schemas.asking import LinkQuestion
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.options import QUESTION_OPTIONS
from margat.targets.question import sql, subject
from margat.targets.question.refusals import refusing

_EXAMPLE = '--for-each customer --predict "list(product)"'
_Way = tuple[str, list[str]]  # a table, and some link columns that lead on from it


def _of_edge_table(draft: Draft) -> tuple[str, list[str], list[str]]:
    tables = [name for name, roles in draft.roles.items() if len(roles.links) == 2]
    if draft.options.table in tables:
        tables = [draft.options.table]
    if len(tables) != 1:
        found = f"{' and '.join(tables)} each have" if tables else "no table has"
        raise MargatError(
            f"--predict-links needs one table with two links, and {found} two. Give one --edges FILE, choose with "
            f"--table, or name the ends, as in {_EXAMPLE}."
        )
    source, target = draft.roles[tables[0]].links
    return tables[0], [source], [target]


def _path_to_listed(draft: Draft, table: str, call: sql.Call) -> list[str]:
    """A listed column that is no link and no id becomes a link, to its own values."""
    place = subject.column_place(draft, table, call.columns[0])
    assert place is not None
    path, owner, column = place
    if link := find(list(draft.roles[owner].links), column):
        return [*path, link]
    if path and find([draft.roles[owner].id or "id"], column):
        return path
    draft.update(owner, links=draft.roles[owner].links | {column: f"{column} (values)"})
    return [*path, column]


def _of_list(draft: Draft, call: sql.Call, entities: subject.Entities) -> tuple[str, list[str], list[str]]:
    table = subject.aggregated_table(draft, call, entities)
    to_target = _path_to_listed(draft, table, call)
    if not (paths := [path for path in subject.paths_to(draft, table, entities) if path != to_target]):
        raise ExpressionError(f"lists the very column of --for-each. List another: {_EXAMPLE}")
    return table, subject.only_path(draft, table, entities.table, paths), to_target


def _ways_to_columns(draft: Draft, table: str, columns: list[exp.Column]) -> list[_Way]:
    return [(table, place[0]) for each in columns if (place := subject.column_place(draft, table, each))]


def _ways_that_choose_sources(draft: Draft, question: LinkQuestion) -> list[_Way]:
    """Those that `--where` and `--active-within` follow."""
    source, ways = question.tables[0], list[_Way]()
    if question.active_within is not None:
        ways += [
            (name, [link]) for name, roles in draft.roles.items() for link, to in roles.links.items() if to == source
        ]
    if question.where is not None:
        where = sql.parse_where(question.where)
        ways += _ways_to_columns(draft, source, where.columns) + [
            (question.table, [part]) for part in question.key if part in draft.roles[question.table].links
        ]
        for call, aggregate in zip(where.calls, question.where_aggregates, strict=True):
            ways += [(aggregate.table, aggregate.path), *_ways_to_columns(draft, aggregate.table, call.columns)]
    return ways


def _ways_to_time(draft: Draft, table: str) -> list[_Way]:
    link = find(list(draft.roles[table].links), (draft.roles[table].time or "").partition(".")[0])
    dated = [path for path, end in subject.paths_from(draft, table) if end in draft.roles and draft.roles[end].time]
    return [(table, path) for path in dated[:1] + ([[link]] if link else [])]


def _keep_tables_in_reach(draft: Draft, named: list[_Way]) -> None:
    """Only the `named` ways are followed. Any other link of the two ends' tables is one more category."""
    named = named + [way for table in dict(named) if table in draft.roles for way in _ways_to_time(draft, table)]
    followed = {
        (subject.table_at(draft, table, path[:step]), path[step]) for table, path in named for step in range(len(path))
    }
    needed = {*dict(named), *(draft.roles[table].links[column] for table, column in followed)}
    if unused := [name for name in draft.roles if name not in needed]:
        draft.notes.append(
            f"Links are predicted from their own rows and their two ends, so not from {', '.join(unused)}."
        )
    for name, roles in list(draft.roles.items()):
        if name in unused:
            del draft.roles[name], draft.tables[name]
            continue
        draft.update(name, links={column: to for column, to in roles.links.items() if (name, column) in followed})
        for column in (column for column in roles.links if (name, column) not in followed):
            if found := find(draft.tables[name].columns, column):
                draft.types[name].setdefault(found, "category")


def _check_options(draft: Draft) -> None:
    options = draft.options
    if options.predict_links and (options.predict or options.for_each):
        raise MargatError("--predict-links and --predict both say what to predict. Give one or the other.")
    for name in ("label", "split", "split_by", "label_delay", "edge_type", "link"):
        if getattr(options, name) or (name == "label" and draft.given.labels):
            raise MargatError(
                f"Links are their own labels, and margat splits them. Leave out --{name.replace('_', '-')}."
            )
    for name in ("after", "every", "where", "active_within"):
        if getattr(options, name) and not options.within:
            raise MargatError(f"--{name.replace('_', '-')} needs a window. Give --within too.")
    if options.predict and not options.for_each:
        raise MargatError(f"A list needs --for-each too, as in: {_EXAMPLE}")


def find_links(draft: Draft) -> LinkQuestion:
    """What the names alone tell. The times are filled in once the tables are dated."""
    _check_options(draft)
    options, condition, filtered = draft.options, None, []
    if options.predict is None:
        table, *paths = _of_edge_table(draft)
    else:
        with refusing(options.predict):
            call = sql.parse_list(options.predict)
            table, *paths = _of_list(draft, call, subject.find_entities(draft, options.for_each or ""))
        condition = None if call.condition is None else text_of(call.condition)
        filtered = _ways_to_columns(draft, table, call.columns)
    source, target = (subject.table_at(draft, table, path) for path in paths)
    if table in (source, target):
        raise MargatError(
            f"The rows of {table} would be both the links and their ends. Give the links a table of their own."
        )
    sources = subject.Entities(source, (subject.table_at(draft, table, paths[0][:-1]), paths[0][-1]))
    question = LinkQuestion(
        **{name: getattr(options, name) for name in QUESTION_OPTIONS},
        table=table,
        tables=(source, target),
        paths=(paths[0], paths[1]),
        key=subject.key_of(draft, table, paths[0]),
        where_aggregates=subject.where_aggregates(draft, sources, [table]),
        condition=condition,
        directed=bool(options.directed or options.predict or draft.roles[table].directed or source != target),
    )
    subject.name_time(draft, [table])
    ends = [(table, path) for path in paths]
    _keep_tables_in_reach(draft, ends + filtered + _ways_that_choose_sources(draft, question))
    return question

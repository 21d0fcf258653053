"""Finds the links to predict: the table whose rows they are, and the columns that lead to their two ends."""

from margat.errors import MargatError
from margat.tables.names import find
from margat.tables.schemas.asking import LinkQuestion
from margat.tables.schemas.draft import Draft
from margat.targets.question import sql, subject
from margat.targets.question.refusals import refusal

_EXAMPLE = '--for-each customer --predict "list(product)"'


def _table_at(draft: Draft, table: str, path: list[str]) -> str:
    for column in path:
        table = draft.roles[table].links[column]
    return table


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


def _path_to_listed(draft: Draft, table: str, parsed: sql.Parsed) -> list[str]:
    """A listed column that is no link and no id becomes a link, to its own values."""
    place = subject.column_place(draft, table, parsed.columns[0])
    assert place is not None
    path, owner, column = place
    if link := find(list(draft.roles[owner].links), column):
        return [*path, link]
    if path and find([draft.roles[owner].id or "id"], column):
        return path
    draft.update(owner, links=draft.roles[owner].links | {column: f"{column} (values)"})
    return [*path, column]


def _of_list(draft: Draft, predict: str, parsed: sql.Parsed) -> tuple[str, list[str], list[str]]:
    if not draft.options.for_each:
        raise MargatError(f"A list needs --for-each too, as in: {_EXAMPLE}")
    entities = subject.find_entities(draft, draft.options.for_each)
    table = subject.aggregated_table(draft, predict, parsed, entities)
    to_target = _path_to_listed(draft, table, parsed)
    if not (paths := [path for path in subject.paths_to(draft, table, entities) if path != to_target]):
        raise MargatError(f"The question {predict!r} lists the very column of --for-each. List another: {_EXAMPLE}")
    return table, subject.only_path(draft, table, entities.table, paths), to_target


def _keep_tables_in_reach(draft: Draft, question: LinkQuestion, named: list[list[str]]) -> None:
    """Only the `named` paths are followed. Any other link of the two ends' tables is one more category."""
    time = draft.roles[question.table].time or ""
    if link := find(list(draft.roles[question.table].links), time.partition(".")[0]):
        named = [*named, [link]]
    followed = {
        (_table_at(draft, question.table, path[:step]), path[step]) for path in named for step in range(len(path))
    }
    needed = {question.table, *(draft.roles[table].links[column] for table, column in followed)}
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
    if options.active_within and not options.within:
        raise MargatError("--active-within needs a window. Give --within too.")


def find_links(draft: Draft) -> LinkQuestion:
    """What the names alone tell. The times are filled in once the tables are dated."""
    _check_options(draft)
    options, condition, filtered = draft.options, None, []
    if options.predict is None:
        table, *paths = _of_edge_table(draft)
    else:
        try:
            parsed = sql.parse_list(options.predict)
        except sql.QuestionError as error:
            raise refusal(options.predict, error) from None
        table, *paths = _of_list(draft, options.predict, parsed)
        condition = None if parsed.condition is None else parsed.condition.sql("duckdb")
        filtered = [place[0] for each in parsed.columns if (place := subject.column_place(draft, table, each))]
    source, target = (_table_at(draft, table, path) for path in paths)
    if table in (source, target):
        raise MargatError(
            f"The rows of {table} would be both the links and their ends. Give the links a table of their own."
        )
    question = LinkQuestion(
        **{name: getattr(options, name) for name in ("for_each", "predict", "within", "active_within")},
        table=table,
        tables=(source, target),
        paths=(paths[0], paths[1]),
        condition=condition,
        directed=bool(options.directed or options.predict or draft.roles[table].directed or source != target),
    )
    subject.name_time(draft, table)
    dated = [path for path, end in subject.paths_from(draft, table) if end in draft.roles and draft.roles[end].time]
    _keep_tables_in_reach(draft, question, [*paths, *filtered, *dated[:1]])
    return question

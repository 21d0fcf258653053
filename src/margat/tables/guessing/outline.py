"""The first draft: the roles that the user gave, with every name among them checked."""

from dataclasses import replace

from margat.errors import MargatError, choices
from margat.tables.schemas.draft import Draft, TypeChoice, columns_named, new_draft, type_choices
from margat.tables.schemas.edge_lists import name_ends
from margat.tables.schemas.label_expression import work_out_label
from margat.tables.schemas.loading import check_has_rows, tables_named
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.roles import expand
from margat.tables.schemas.row_filters import filter_rows
from margat.tables.schemas.schema import TableSchema
from margat.tables.schemas.schema_file import SchemaFile


def _check_named(choice: TypeChoice) -> None:
    columns = [column for table in choice.among for column in table.columns]
    ignored = expand(choice.options.ignore, columns)
    for name in (*choice.options.types, *ignored):
        if not columns_named(name, choice.among):
            option = "--ignore" if name in ignored or choice.options.types[name] == "ignore" else "--type"
            names = " nor ".join(table.name for table in choice.among)
            raise MargatError(f"Neither {names} has a column {name!r} ({option}). {choices(name, columns)}")


def _of_schema_file(given: GivenTables, written: SchemaFile) -> Draft:
    roles = {name: entry.roles() for name, entry in written.tables.items()}
    return new_draft(given, given.options.over(written.options()), roles, tables_named(list(roles), given.tables))


def _of_edge_list(given: GivenTables) -> Draft:
    options, roles = given.options, {"nodes": TableSchema(), "edges": TableSchema(edge_list=True)}
    if options.graph_id:
        options = replace(options, graph_id=given.tables["nodes"].column(options.graph_id, "--graph-id"))
    draft = new_draft(given, options, roles, tables_named(list(roles), given.tables))
    name_ends(draft, "edges")
    return draft


def outline(given: GivenTables) -> Draft:
    """Tables that nothing describes are nodes, and a list of their edges."""
    draft = _of_edge_list(given) if given.draft is None else _of_schema_file(given, given.draft)
    check_has_rows(draft)
    filter_rows(draft)
    for name, table in draft.tables.items():
        if (where := draft.roles[name].where) and table.frame.is_empty() and not table.is_partial:
            raise MargatError(f"{table.name}: no row is left by its `where`, {where[:200]!r}. Check the condition.")
    work_out_label(draft)
    for choice in type_choices(given, draft.options, draft.tables):
        _check_named(choice)
    if draft.options.time is False:
        draft.update(draft.main, undated=True)
    return draft

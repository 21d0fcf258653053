"""A label that is worked out from a row's cells. It becomes one more column, whose name is the expression."""

from contextlib import suppress

from margat.errors import MargatError
from margat.tables.columns.parsing import Parser
from margat.tables.expressions.errors import ExpressionError
from margat.tables.names import find
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.options import is_like_sql
from margat.tables.schemas.row_filters import zone_of
from margat.tables.schemas.schema import MAKES_THE_LABEL
from margat.tables.table import Table


def _table_with_labels(draft: Draft) -> Table:
    return draft.labels or draft.all_rows(draft.main)


def _expression(draft: Draft) -> str | None:
    labels, columns = draft.options.label or draft.roles[draft.main].label, _table_with_labels(draft).columns
    if len(labels) != 1 or not is_like_sql(labels[0]):
        return None
    are_columns = find(columns, labels[0]) or all(find(columns, part.strip()) for part in labels[0].split(","))
    return None if are_columns else labels[0]


def _add_column(draft: Draft, text: str) -> str:
    """The result is the type that it has, unless the user chooses another."""
    from margat.tables.expressions import own_cells  # which loads a parser of SQL

    main, table, tree = draft.main, _table_with_labels(draft), own_cells.parse(text)
    cells = own_cells.OwnCells(
        Parser(table, draft.options.decimal), draft.types[main], draft.roles[main].formats, zone_of(table)
    )
    labels, kind = cells.as_labels(tree)
    sources = [find(table.columns, name) or name for name in own_cells.names_in(tree)]
    if not any(table.values(name).count() for name in sources):
        raise ExpressionError("names no column that has a value")
    draft.update(main, formats=cells.formats, label_sources=sources)
    table = table.with_columns({text: labels})
    if draft.labels is not None:
        draft.labels = table
    elif draft.every_row is not None:
        draft.every_row = table
    else:
        draft.tables[main] = table
    return kind


def work_out_label(draft: Draft) -> None:
    """At training. The columns that it names are then no inputs, but for the time and those that the user keeps."""
    if (text := _expression(draft)) is None:
        return
    main, table = draft.main, _table_with_labels(draft)
    try:
        kind = _add_column(draft, text)
    except ExpressionError as error:
        cause = str(error).rstrip(". ")
        raise MargatError(f"{table.name}: the label {text[:200]!r} is no column, and as SQL it {cause}.") from None
    roles, entry_types = draft.roles[main], draft.given.draft.main.types if draft.given.draft else {}
    draft.types[main][text] = (entry_types | draft.options.types).get(text, kind)
    kept = [roles.time or "", *roles.keep, *draft.options.keep]
    hidden = [name for name in roles.label_sources if not find(kept, name)]
    draft.update(main, links={link: target for link, target in roles.links.items() if not find(hidden, link)})
    draft.types[main] |= dict.fromkeys(hidden, "ignore")
    draft.reasons |= {(main, name): MAKES_THE_LABEL for name in hidden}


def work_out_label_if_any(draft: Draft) -> None:
    """Rows that are only to be predicted may lack its columns."""
    if (text := _expression(draft)) is not None:
        with suppress(ExpressionError):
            _add_column(draft, text)

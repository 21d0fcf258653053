"""Guesses the ids, the tables that may lack some of theirs, and the words that are ids."""

from margat.errors import MargatError
from margat.tables.columns.ids import locate
from margat.tables.columns.links import rows_named
from margat.tables.columns.shared_values import id_words
from margat.tables.guessing.dates import date_columns
from margat.tables.names import USUAL_NAMES, find
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.keys import add_tables_of_values, distinct_ids, links_to_values, match_ids, match_links
from margat.tables.schemas.spans import is_duration


def _usual_id(draft: Draft, table: str, links_to_it: list[str]) -> str | None:
    """The columns that a link of several parts names, if the table has them too; or else one with a usual name."""
    columns = draft.tables[table].columns
    alike = (key for key in links_to_it if "," in key and all(find(columns, part.strip()) for part in key.split(",")))
    return next(alike, None) or find(columns, *USUAL_NAMES["id"])


def guess_ids(draft: Draft) -> None:
    for name, table in draft.tables.items():
        links_to_it = [key for roles in draft.roles.values() for key, to in roles.links.items() if to == name]
        if draft.roles[name].id is None and (links_to_it or name == draft.main):
            draft.update(name, id=_usual_id(draft, name, links_to_it))
        if draft.roles[name].id is None and links_to_it:
            raise MargatError(f"{table.name}: other tables link to {name!r}, so it needs an `id`. Name that column.")
    match_ids(draft)


def _may_grow(draft: Draft, target: str, asked_about: str) -> bool:
    """A table that only describes things, such as planes, and of whose rows none needs a time."""
    roles = draft.roles[target]
    if target == draft.main or roles.links or roles.time or roles.known_at or roles.keys:
        return False
    return not (asked_about and find([target, roles.id or ""], asked_about)) and not date_columns(draft, target)


def _guess_growth(draft: Draft, asked_about: str) -> None:
    """A link that names no known id at all is the wrong column, and is refused as such."""
    for name, table in draft.tables.items():
        roles = draft.roles[name]
        for link, target in roles.links.items():
            if target not in draft.tables or link in roles.refers_to or not _may_grow(draft, target, asked_about):
                continue
            column, ids = find(table.columns, link), draft.ids[target]
            if column and not locate(ids, distinct_ids(draft, name, column)).count():
                rows_named(table, column, draft.tables[target], ids, drop=False, notes=[])
            draft.update(target, grows=True)


def refuse_late_cells(draft: Draft) -> None:
    """Where examples have no time."""
    for name, roles in draft.roles.items():
        if roles.known_at:
            raise MargatError(f"{name} has `known_at`, which needs a `time` on the table to predict. Give it one.")


def _name_late_columns(draft: Draft) -> None:
    """Check those under `known_at` and `known_ahead`."""
    for name, roles in draft.roles.items():
        known_at = {}
        for column, when in roles.known_at.items():
            when = when if is_duration(when) else draft.column(name, when, "`known_at`")
            known_at[find(roles.label, column) or draft.column(name, column, "`known_at`")] = when
        ahead = [draft.column(name, column, "`known_ahead`") for column in roles.known_ahead]
        draft.update(name, known_at=known_at, known_ahead=ahead)


def guess_keys(draft: Draft, asked_about: str = "") -> None:
    """`asked_about` names a table, or its id, to which no row may be added."""
    _name_late_columns(draft)
    guess_ids(draft)
    if draft.options.drop_unknown_edges:
        _guess_growth(draft, asked_about)
    match_links(draft)
    words = {
        target: id_words([(draft.tables[name], column) for name, column in users])
        for target, users in links_to_values(draft).items()
    }
    add_tables_of_values(draft, words)

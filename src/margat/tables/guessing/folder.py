"""Finds the ids, the links and the clear times of tables that came with no schema.

A link needs its values to be the other table's ids. Whole numbers may be so by chance, and need a telling name too.
"""

import itertools
from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError, choices
from margat.tables.columns.parsing import Parser
from margat.tables.formats.lines import ROW
from margat.tables.guessing.dates import date_columns
from margat.tables.names import find, key
from margat.tables.schemas.clock import TYPE_SAMPLE
from margat.tables.schemas.draft import new_draft
from margat.tables.schemas.keys import is_named_like_an_id, joined_key, key_part
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema_file import SchemaFile, TableEntry
from margat.tables.table import Table

_MOST_ROWS = 1_000_000  # of a table, on which its links are found
_MATCHED_IF_NAMED, _MATCHED = 0.5, 0.9  # the share of a link's different values that must be ids of its table
_FEWEST_SHARED = 100  # different values, from which a column that names no table links its rows, and is no category
_MOST_PARTS, _MOST_CANDIDATES = 3, 8  # of a key, and the columns among which it is looked for


def _singular(name: str) -> str:
    name = key(name)
    return name.removesuffix("ies") + "y" if name.endswith("ies") else name.removesuffix("s")


def _may_be_key(table: Table, column: str) -> bool:
    """A link with empty cells may have been written as floats."""
    values = table.values(column)
    if values.dtype.is_nested() or values.dtype == pl.Boolean or not values.count():
        return False
    if values.dtype.is_integer() or (numbers := table.plain_numbers(column)) is None:
        return True
    whole = np.abs(numbers[~np.isnan(numbers)])
    return bool((whole == np.floor(whole)).all() and (values.dtype == pl.String or whole.max(initial=0) < 2**53))


def _cells(table: Table, columns: list[str]) -> pl.Series:
    is_filled = pl.all_horizontal(Parser(table).text(each).is_not_null().alias(each) for each in columns)
    return joined_key([key_part(table, each) for each in columns]).filter(pl.select(is_filled).to_series())


def _is_unique(table: Table, columns: list[str]) -> bool:
    return all(_may_be_key(table, each) for each in columns) and _cells(table, columns).n_unique() == table.frame.height


class _Guess:
    def __init__(self, given: GivenTables) -> None:
        self.given, self.notes = given, list[str]()
        self.tables = {
            name: table.holding(table.lazy.head(_MOST_ROWS)) if table.is_partial else table
            for name, table in given.tables.items()
        }
        assert given.draft is not None
        self.entries = {name: TableEntry(file=entry.file) for name, entry in given.draft.tables.items()}
        self.has_unknown_ids = False
        self._ids: dict[str, pl.Series] = {}

    # Ids

    def _names_of_id(self, name: str) -> list[str]:
        return ["id", f"{_singular(name)}id", f"{name}id", f"id{_singular(name)}", _singular(name)]

    def find_id(self, name: str) -> None:
        """One that is named for its table; or a first column that no other table has a better claim to."""
        table, others = self.tables[name], [other for other in self.tables if other != name]
        first = table.columns[0]
        is_anothers = any(find([first], *self._names_of_id(other)[1:]) for other in others)
        is_shared = any(find(self.tables[other].columns, first) for other in others)
        candidates = [find(table.columns, each) for each in self._names_of_id(name)]
        candidates += [first] if not is_anothers and (is_named_like_an_id(first) or is_shared) else []
        if found := next((each for each in candidates if each and _is_unique(table, [each])), None):
            self.entries[name].id = [found]

    def _share_matched(self, cells: pl.Series, target: str, columns: list[str]) -> float:
        if (place := f"{target}.{columns}") not in self._ids:
            table = self.given.tables[target]
            whole = table.holding(table.lazy.select(pl.selectors.by_name(ROW, *columns))) if table.is_partial else table
            self._ids[place] = _cells(whole, columns)
        return int(cells.is_in(self._ids[place].implode()).sum()) / max(1, len(cells))

    # Links

    def _names_table(self, column: str, target: str, id_column: str) -> bool:
        endings = [*self._names_of_id(target)[1:], *([] if key(id_column) == "id" else [id_column])]
        return key(column).endswith(tuple(map(key, endings)))

    def _link(self, name: str, link: str, target: str, share: float) -> None:
        self.entries[name].links = self.entries[name].links | {link: target}
        self.has_unknown_ids |= share < 1

    def _find_link(self, name: str, column: str) -> None:
        table, ids = self.tables[name], {target: each.id for target, each in self.entries.items() if each.id}
        named = [target for target in ids if self._names_table(column, target, ids[target][0])]
        sample = Parser(table).text(column).drop_nulls().head(TYPE_SAMPLE)
        are_numbers = 2 * sample.cast(pl.Float64, strict=False).count() > len(sample)
        if are_numbers and not named and not is_named_like_an_id(column):
            return
        cells = _cells(table, [column]).unique()
        shares = {target: self._share_matched(cells, target, ids[target]) for target in named or ids}
        targets = [target for target, share in shares.items() if share >= (_MATCHED_IF_NAMED if named else _MATCHED)]
        if len(targets) == 1 and (named or not are_numbers):
            self._link(name, column, targets[0], shares[targets[0]])
        elif targets and (named or len(cells) >= _FEWEST_SHARED):
            self.notes.append(
                f"Column {column!r} of {name} may hold the ids of {' or '.join(targets)}. If so, add it to the "
                "table's `links` in a schema."
            )
        elif _FEWEST_SHARED <= len(cells) < table.values(column).count() and self._names_things(name, column):
            self._link(name, column, f"{column} (values)", 1)

    def _names_things(self, name: str, column: str) -> bool:
        """By its name; or as the code beside an owner, in a table that has nothing else, as of accounts' addresses."""
        table = self.tables[name]
        if is_named_like_an_id(column):
            return True
        if len(table.columns) != 2 or table.plain_numbers(column) is not None or column in self._dates(name):
            return False
        return not Parser(table).text(column).str.contains(" ", literal=True).any()

    def find_links(self, name: str) -> None:
        table = self.tables[name]
        for column in table.columns:
            if [column] != self.entries[name].id and _may_be_key(table, column):
                self._find_link(name, column)

    def _joined_id(self, name: str, other: str) -> list[str] | None:
        """The fewest columns that tell a table's rows apart, among those that another table has too."""
        table = self.tables[name]
        shared = [each for each in table.columns if find(self.tables[other].columns, each)][:_MOST_CANDIDATES]
        keys = (list(parts) for size in range(2, _MOST_PARTS + 1) for parts in itertools.combinations(shared, size))
        return next((parts for parts in keys if _is_unique(table, parts)), None)

    def find_joined_links(self, target: str) -> None:
        """To a table with no id of one column."""
        for name, table in self.tables.items():
            if name == target or name in self.entries[target].links.values():
                continue
            if (parts := self.entries[target].id or self._joined_id(target, name)) is None:
                continue
            own = [find(table.columns, part) or "" for part in parts]
            if all(each and _may_be_key(table, each) for each in own):
                share = self._share_matched(_cells(table, own).unique(), target, parts)
                if share >= _MATCHED:
                    self.entries[target].id = parts
                    self._link(name, ",".join(own), target, share)

    # Times

    def _dates(self, name: str) -> list[str]:
        given = replace(self.given, draft=None)
        return date_columns(
            new_draft(given, given.options, {name: self.entries[name].roles()}, {name: self.tables[name]}), name
        )

    def find_times(self, names: list[str]) -> None:
        """Only those that a table's dates alone would leave open. `guess_times` finds the others."""
        dates = {name: self._dates(name) for name in names if self.entries[name].links}
        times = {}
        for name, columns in dates.items():
            filled = [each for each in columns if not Parser(self.tables[name]).text(each).has_nulls()]
            if len(filled) == 1:
                times[name] = filled[0]
                self.entries[name].time = filled[0] if len(columns) > 1 else None
        for name in (name for name, columns in dates.items() if not columns):
            dated = [(link, times[to]) for link, to in self.entries[name].links.items() if to in times]
            if (
                len(dated) == 1
                and "," not in dated[0][0]
                and not Parser(self.tables[name]).text(dated[0][0]).has_nulls()
            ):
                self.entries[name].time = ".".join(dated[0])

    def joined_to(self, main: str) -> list[str]:
        """That table, and then all that links lead to or from, through any shared values."""
        reached = [main]
        for name in reached:  # which grows as it is walked
            onward = self.entries[name].links.values() if name in self.entries else ()
            back = [other for other, entry in self.entries.items() if name in entry.links.values()]
            reached += [each for each in dict.fromkeys([*onward, *back]) if each not in reached]
        return [name for name in reached if name in self.entries]


def _main_table(tables: dict[str, Table], options: Options, folder: str) -> str | None:
    """The one that the options point to, if they do."""
    if options.table is not None:
        if (found := find(list(tables), options.table)) is None:
            raise MargatError(f"{folder}: has no table {options.table!r} (--table). {choices(options.table, tables)}")
        return found
    if options.for_each is not None:
        first = options.for_each.partition(",")[0]
        having = (name for name, table in tables.items() if find(table.columns, first))
        return find(list(tables), first, first.partition(".")[0]) or next(having, None)
    names = options.label_columns or ["label"]
    owners = [name for name, table in tables.items() if find(table.columns, *names)]
    if len(owners) > 1:
        raise MargatError(f"{folder}: {' and '.join(owners)} could each hold the label. Choose one with --table.")
    if options.label and not owners:
        columns = [column for table in tables.values() for column in table.columns]
        raise MargatError(f"{folder}: no table has a column {names[0]!r} (--label). {choices(names[0], columns)}")
    return owners[0] if owners else None


def with_guessed_schema(given: GivenTables, folder: str) -> GivenTables:
    """With only the tables that are joined to the one to predict, which comes first."""
    guess, main = _Guess(given), _main_table(given.tables, given.options, folder)
    for name in given.tables:
        guess.find_id(name)
    for name in given.tables:
        guess.find_links(name)
    for name in sorted(given.tables, key=lambda name: (name != main, guess.tables[name].frame.height)):
        if guess.entries[name].id is None:
            guess.find_joined_links(name)
    targets = [target for entry in guess.entries.values() for target in entry.links.values()]
    main = main or max(given.tables, key=targets.count)
    names = guess.joined_to(main)
    guess.find_times(names[1:])  # whether the table to predict has a time decides what each of its rows sees
    if left := [name for name in given.tables if name not in names]:
        guess.notes.append(f"No link was found between {', '.join(left[:10])} and {main}. To use them, write a schema.")
    draft = SchemaFile(tables={name: guess.entries[name] for name in names}, drop_unknown_edges=guess.has_unknown_ids)
    return replace(
        given,
        draft=draft,
        tables={name: given.tables[name] for name in names},
        files={name: given.files[name] for name in names if name in given.files},
        notes=[*given.notes, *guess.notes],
    )

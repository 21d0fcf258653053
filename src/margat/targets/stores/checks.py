"""Refuses new rows that a store has already, or with which it could no longer be read."""

from dataclasses import replace

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables.columns.parsing import Parser
from margat.tables.guessing.dates import date_columns
from margat.tables.guessing.outline import outline
from margat.tables.names import USUAL_NAMES, find
from margat.tables.schemas.dating import moments_of
from margat.tables.table import Table
from margat.targets.matching import infer
from margat.targets.stores import repeats
from margat.targets.stores.hashes import key_text
from margat.targets.stores.table_store import TableStore


class Checks:
    """Made before the store takes any new row, so that `before` holds none."""

    def __init__(self, store: TableStore) -> None:
        self.store = store
        self.before = TableStore(store.path, store.manifest.model_copy(deep=True))
        self.sample = outline(store.given(store.options))
        self.sample.stamps_are_dates = True  # only a question's tables are kept like this

    def check_batch(self, name: str, rows: Table) -> None:
        """Before it is written."""
        if not rows.frame.is_empty():
            self._check_ids(name, rows)
            self._check_repeats(name, rows)
            self._check_cells(name, rows)

    def _id_column(self, name: str) -> str | None:
        """The one that the schema names, or else one that is named like an id and has no repeats."""
        table, named = self.sample.tables[name], self.store.layout.ids[name] or self.sample.roles[name].id
        if named:
            return find(table.columns, named)
        columns = [
            each for each in self.sample.free_columns(name) if not find([each], self.sample.options.for_each or "")
        ]
        column = find(columns, *USUAL_NAMES["id"], f"{name.removesuffix('s')}_id")
        return column if column and table.values(column).is_unique().all() else None

    def _check_ids(self, name: str, rows: Table) -> None:
        if (column := self._id_column(name)) is None:
            return
        ids = key_text(rows.values(column))
        if self.store.layout.ids[name]:
            taken = key_text(self.store.with_ids(name, ids.drop_nulls())[column])
        else:
            taken = repeats.stored_ids(column, rows.values(column), self.store.every_row(name))
        if (bad := ids.is_null() | ids.is_duplicated() | ids.is_in(taken.implode())).any():
            raise Parser(rows).refuse(column, bad, "is no new id", "Add only new rows.")

    def _check_repeats(self, name: str, rows: Table) -> None:
        """New rows may equal each other, as two lines of one invoice do."""
        if (repeated := repeats.are_stored(rows.frame, self.before.every_row(name))).any():
            raise MargatError(
                f"{rows.name}: the store has {repeated.sum():,} of these {len(repeated):,} rows already (first: row "
                f"{rows.row(repeated.arg_true()[0])}). Leave those out. If they really happened twice, convert all "
                "the tables again."
            )

    def _check_cells(self, name: str, rows: Table) -> None:
        """Dates and numbers that are kept as text are read beside some stored ones, as they will be later."""
        sample, roles, stored = self.sample, self.sample.roles[name], self.sample.tables[name]
        together = replace(rows, frame=pl.concat([rows.frame, stored.frame]))
        draft = replace(sample, tables={name: together})
        time = None if roles.undated else find(stored.columns, roles.time or sample.options.time or "")
        if time and (empty := np.isnan(moments_of(draft, name, time).at[: len(rows.frame)])).any():
            raise Parser(rows).refuse(time, empty, "is not a time", "Give every row its time, or remove the row.")
        dates = date_columns(sample, name)
        for column in sample.free_columns(name):
            if column == time or stored.values(column).dtype != pl.String:
                continue
            if column in dates:
                moments_of(draft, name, column)
            elif sample.types[name].get(column, "number") == "number" and _holds_fractions(stored, column):
                draft.parser(name).numbers(column)

    def check_links(self, name: str, rows: Table) -> None:
        """Once all new rows are written, since they may link to each other."""
        if self.sample.options.drop_unknown_edges:
            return
        layout, parser = self.store.layout, Parser(rows)
        for column, target in layout.links[name].items():
            if target in layout.ids:
                keys = key_text(parser.text(column))
                known = key_text(self.store.with_ids(target, keys.drop_nulls().unique())[layout.ids[target] or ""])
                if (bad := ~keys.is_in(known.implode()).fill_null(True)).any():
                    raise parser.refuse(column, bad, f"is no id of {target}", "Add its row too.")

    def check_whole(self) -> None:
        """A layout with no entities knows no keys. Such a store is only ever read whole, so it is read now."""
        if self.store.layout.entities:
            return
        # Its first rows may be too few to answer the question, and that must not keep the next ones out.
        if (fault := _fault(self.store)) is not None and _fault(self.before) is None:
            raise MargatError(f"With the new rows, the store could not be read. {fault}")


def _holds_fractions(table: Table, column: str) -> bool:
    """Whole numbers may be codes, and a new code may have letters."""
    cells = Parser(table).text(column).drop_nulls()
    return cells.str.contains(r"^[+-]?[\d.,]+$").all() and cells.str.contains("[.,]").any()


def _fault(store: TableStore) -> MargatError | None:
    try:
        infer(store.given(store.options))
    except MargatError as error:
        return error
    return None

"""Loads the rows of some entities, with all that those rows link to. No entity's answer depends on another's rows."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from margat._progress import step
from margat.tables import limits
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.lines import ROW
from margat.tables.names import find
from margat.tables.schemas import clock
from margat.tables.schemas.keys import key_parts
from margat.tables.schemas.loading import tables_named
from margat.tables.schemas.matched import Ask, GivenTables
from margat.tables.schemas.schema import Schema
from margat.targets.stores import writing
from margat.targets.stores.hashes import HASHES, hashes_of, key_text
from margat.targets.stores.layout import Layout, guess_layout, layout_for
from margat.targets.stores.table_store import HASH, TableStore, damaged

# In rows. Training needs up to about a kilobyte for each, and prediction half of that.
_TRAINING_ROWS, _SLICE_ROWS = 3_000_000, 2_500_000
_MOST_LATEST = 100_000


class Part(NamedTuple):
    """The entities whose hashes lie in a range, and if there are `keys`, only those."""

    low: int = 0
    high: int = HASHES
    keys: tuple[str, ...] | None = None

    def holds(self, ids: pl.Series) -> np.ndarray:
        hashes = hashes_of(key_text(ids))
        return (hashes >= self.low) & (hashes < self.high)

    @property
    def condition(self) -> pl.Expr:
        if self.keys is not None:
            return pl.col(HASH).is_in(pl.Series(hashes_of(pl.Series(self.keys, dtype=pl.String))).implode())
        return pl.col(HASH).is_between(self.low, self.high - 1)


class Slices:
    def __init__(self, store: TableStore, scratch: object = None) -> None:
        self.store, self._scratch, self._latest = store, scratch, dict[tuple[str, str], pl.DataFrame]()
        self.rows = _own_rows(store.layout, {name: table.rows for name, table in store.manifest.tables.items()})
        self.count = max(1, math.ceil(self.rows / _SLICE_ROWS))

    def _part(self, ask: Ask | None) -> Part:
        if ask is None or ask.with_labels:
            return Part(high=int(HASHES * _TRAINING_ROWS / self.rows)) if self.rows > limits.ROWS_AT_ONCE else Part()
        if ask.ids is not None:
            return Part(keys=tuple(key_text(pl.Series(ask.ids, dtype=pl.String).str.strip_chars())))
        if ask.slice is None or self.count == 1:
            return Part()
        return Part(HASHES * ask.slice // self.count, HASHES * (ask.slice + 1) // self.count)

    def _with_linked_rows(self, frames: dict[str, pl.DataFrame]) -> None:
        layout, new = self.store.layout, dict(frames)
        while new:
            name, rows = new.popitem()
            for column, target in ((column, to) for column, to in layout.links[name].items() if to in frames):
                keys, present = (
                    key_text(rows[column].drop_nulls().unique()),
                    key_text(frames[target][layout.ids[target] or ""]),
                )
                if len(keys := keys.filter(~keys.is_in(present.implode()))) and len(
                    found := self.store.with_ids(target, keys)
                ):
                    frames[target] = pl.concat([frames[target], found])
                    new[target] = pl.concat([new.get(target, found.clear()), found])

    def _frames(self, part: Part) -> dict[str, pl.DataFrame]:
        store = self.store
        if part == Part():
            limits.check_rows(str(store.path), sum(table.rows for table in store.manifest.tables.values()))
            return {name: store.every_row(name).collect() for name in store.layout.ids}
        frames = {name: store.every_row(name).head(0).collect() for name in store.layout.ids}
        for order in store.layout.of_entities:
            rows = store.scan(order).filter(part.condition).drop(HASH).collect()
            frames[order.table] = (
                pl.concat([frames[order.table], rows]).unique(ROW) if len(frames[order.table]) else rows
            )
        self._with_linked_rows(frames)
        # So that an error can name an id, and a table that nothing leads to still has its columns.
        return {
            name: rows if len(rows) or store.layout.links[name] else store.every_row(name).head(1).collect()
            for name, rows in frames.items()
        }

    def _suits(self, wanted: Layout | None) -> bool:
        """For anything but a question about the store's own entities, the tables are loaded whole."""
        if wanted is None or self.store.has_misplaced_keys:
            return False
        ours = self.store.layout
        return wanted.entities == ours.entities and set(wanted.of_entities) <= set(ours.of_entities)

    def count_for(self, given: GivenTables, schema: Schema) -> int:
        return self.count if self._suits(layout_for(schema, given)) else 1

    def for_schema(self, given: GivenTables, schema: Schema, ask: Ask | None) -> GivenTables:
        if ask is not None and ask.ids is not None and schema.question is not None:
            first_parts = key_parts(pl.Series(ask.ids, dtype=pl.String), len(schema.question.key))[0]
            ask = replace(ask, ids=first_parts.fill_null("").to_list())
        return self._loaded(given, self._part(ask) if self._suits(layout_for(schema, given)) else Part())

    def for_training(self, given: GivenTables) -> GivenTables:
        part = self._part(None) if self._suits(guess_layout(given)) else Part()
        given = self._loaded(given, part)
        if part == Part():
            return given
        note = (
            f"The tables have {self.rows:,} rows, so training reads those of {part.high / HASHES:.1%} of the "
            "entities. `predict` reads all."
        )
        return replace(given, notes=[*given.notes, note])

    def _loaded(self, given: GivenTables, part: Part) -> GivenTables:
        if part == given.part:
            return given
        try:
            with step("Reading a slice of the rows"):
                frames = self._frames(part)
        except (pl.exceptions.PolarsError, OSError) as error:
            raise damaged(self.store.path, error) from None
        tables = {
            name: replace(table.holding(frames[name].sort(ROW)), is_partial=False) if name in frames else table
            for name, table in given.tables.items()
        }
        notes = [note for note in given.notes if not note.startswith("The tables have")]
        return replace(given, tables=tables, part=part, notes=notes)

    def latest(self, name: str, column: str, form: ColumnFormat, parser: Parser) -> Parser:
        """For the last thousandth of all a table's times, from which every slice tells the same "now"."""
        stored = list(self.store.manifest.tables)
        name = find(stored, name) or stored[0]  # a lone table may have been stored under another name
        if (name, column) not in self._latest:
            cells = self.store.every_row(name).select(pl.selectors.by_name(ROW, column))
            count, kept = min(_MOST_LATEST, 1 + self.store.manifest.tables[name].rows // 1000), cells.head(0).collect()
            if kept[column].dtype != pl.String:
                kept = cells.top_k(count, by=pl.selectors.by_name(column)).collect(engine="streaming")
            for rows in cells.collect_batches(chunk_size=_SLICE_ROWS) if kept[column].dtype == pl.String else ():
                kept = pl.concat([kept, rows])
                times = clock.read_moments(Parser(replace(parser.table, frame=kept), parser.decimal), column, form).at
                kept = kept[np.argsort(-times)[:count]]
            self._latest[name, column] = kept
        return Parser(replace(parser.table, frame=self._latest[name, column]), parser.decimal)


def _own_rows(layout: Layout, counts: dict[str, int]) -> int:
    return sum(counts[order.table] for order in layout.of_entities)


def in_slices(given: GivenTables, layout: Layout | None) -> GivenTables:
    """Tables that are too large to load are sorted into a temporary store."""
    if layout is None:
        return given
    given = replace(given, tables=tables_named(list(layout.ids), given.tables))
    counts = {name: table.lines.rows for name, table in given.tables.items()}
    if _own_rows(layout, counts) <= limits.ROWS_AT_ONCE:
        return given
    scratch = tempfile.TemporaryDirectory(prefix="margat-")
    return replace(given, slices=Slices(writing.fill(Path(scratch.name), given, layout), scratch))

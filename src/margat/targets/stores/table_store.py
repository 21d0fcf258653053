"""A question's tables on disk, as Parquet files that are sorted by a hash of their keys.

Files never change. New rows are new files, and replacing `store.json` is the one step that adds them.
"""

import json
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from margat import _files
from margat._progress import step
from margat.errors import MargatError
from margat.tables.formats.lines import ROW, Lines
from margat.tables.formats.writing import write_parquet
from margat.tables.schemas.matched import GivenTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema_file import SchemaFile
from margat.tables.table import Table
from margat.targets.stores.hashes import HASHES, hashes_of, key_text
from margat.targets.stores.layout import Layout, Order

FORMAT_VERSION = 4
MANIFEST, HASH = "store.json", "\0hash"
_BATCH, _GROUP = 4_000_000, 32_768  # rows of a file, and of the least part of it that can be read
_MOST_ROWS = 2**32 - 2
_EXPONENT = r"^-?\d([.,]\d+[eE]|[eE]\+)"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _File(_Strict):
    name: str = Field(pattern=r"^[0-9a-f]{16}\.parquet$")
    order: Order
    size: int
    checksum: int | None = None  # a CRC-32. The first stores had none, and get it with their next rows.


class _Table(BaseModel):
    rows: int = 0
    last_row: int = 0  # its number
    separator: str | None = None
    has_header: bool = True


class Manifest(_Strict):
    format_version: int = FORMAT_VERSION
    layout: Layout
    draft: dict[str, Any] | None  # the schema and the options that the tables were given with
    options: dict[str, Any]
    tables: dict[str, _Table]
    files: list[_File] = []


def damaged(path: Path, error: Exception) -> MargatError:
    return MargatError(f"{path}: the store is damaged ({str(error).splitlines()[0]}). Convert the tables again.")


def read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads((path / MANIFEST).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise MargatError(f"{path}: a newer margat wrote this store. Upgrade margat.")
        if fields.pop("checksum") != zlib.crc32(json.dumps(fields).encode()):
            raise ValueError(f"{MANIFEST} fails its checksum")
        return Manifest.model_validate(fields)
    except MargatError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None


def batches(table: Table) -> Iterator[pl.DataFrame]:
    """At least one, even if it is empty."""
    try:
        if not table.is_partial:
            yield from table.frame.iter_slices(_BATCH) if len(table.frame) else [table.frame]
            return
        yield from table.lazy.collect_batches(chunk_size=_BATCH)
    except pl.exceptions.PolarsError as error:
        raise MargatError(
            f"{table.name}: can't be read ({str(error).splitlines()[0][:200]}). Check the file."
        ) from None


class TableStore:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest, self.layout = path, manifest, manifest.layout

    @classmethod
    def begun(cls, path: Path, given: GivenTables, layout: Layout) -> "TableStore":
        """With no rows, and nothing written."""
        places: Any = {"database": True, "tables": {"__all__": {"file"}}}
        draft = given.draft.model_dump(mode="json", exclude=places, exclude_unset=True) if given.draft else None
        tables = {
            name: _Table(separator=given.tables[name].separator, has_header=given.tables[name].has_header)
            for name in layout.ids
        }
        return cls(
            path,
            Manifest(layout=layout, draft=draft, options=replace(given.options, as_of=None).given(), tables=tables),
        )

    @classmethod
    def open(cls, path: Path) -> "TableStore":
        """Every file is streamed once for its checksum, which is far quicker than reading its rows."""
        manifest = read_manifest(path)
        try:
            with step(f"Verifying {path}"):
                for each in manifest.files:
                    if (path / each.name).stat().st_size != each.size:
                        raise ValueError(f"{each.name} has the wrong size")
                    if each.checksum not in (None, _files.checksum(path / each.name)):
                        raise ValueError(f"{each.name} fails its checksum")
        except (OSError, ValueError) as error:
            raise damaged(path, error) from None
        return cls(path, manifest)

    @cached_property
    def has_misplaced_keys(self) -> bool:
        """Stores with no checksums sorted a key like 1e+05 by its letters, so its hash no longer finds it."""
        if all(each.checksum is not None for each in self.manifest.files):
            return False
        for name, links in self.layout.links.items():
            keys = pl.selectors.by_name(list(filter(None, [self.layout.ids[name], *links]))) & pl.selectors.string()
            found = self.every_row(name).select(keys.as_expr().str.contains(_EXPONENT).any()).collect()
            if any(column.any() for column in found):
                return True
        return False

    def commit(self) -> None:
        for each in self.manifest.files:
            if each.checksum is None:
                each.checksum = _files.checksum(self.path / each.name)
        fields = self.manifest.model_dump(mode="json")
        _files.write(self.path / MANIFEST, json.dumps(fields | {"checksum": zlib.crc32(json.dumps(fields).encode())}))

    def scan(self, order: Order) -> pl.LazyFrame:
        """With the column `HASH`. A filter on that reads only the parts of the files that can pass."""
        return pl.scan_parquet(
            [self.path / each.name for each in self.manifest.files if each.order == order],
            glob=False,
            hive_partitioning=False,
        )

    def every_row(self, name: str) -> pl.LazyFrame:
        return self.scan(next(order for order in self.layout.orders if order.table == name)).drop(HASH)

    def with_ids(self, name: str, keys: pl.Series) -> pl.DataFrame:
        """The rows of a table whose ids have these `key_text`."""
        rows = (
            self.scan(Order(name, ()))
            .filter(pl.col(HASH).is_in(pl.Series(hashes_of(keys)).implode()))
            .collect()
            .drop(HASH)
        )
        return rows.filter(key_text(rows[self.layout.ids[name] or ""]).is_in(keys.implode()))

    def table(self, name: str) -> Table:
        """With only its first rows loaded."""
        about = self.manifest.tables[name]
        table = Table(
            f"{self.path} ({name})",
            self.every_row(name).sort(ROW),
            about.has_header,
            about.separator,
            lines=Lines(rows=about.rows),
        )
        return replace(table.holding(self.every_row(name).head(1000)), is_partial=True)

    @property
    def options(self) -> Options:
        """That its tables were given with. A trained run brings its own, so one store serves any question."""
        return Options(**self.manifest.options)

    def given(self, options: Options) -> GivenTables:
        draft = None if self.manifest.draft is None else SchemaFile.model_validate(self.manifest.draft)
        return GivenTables({name: self.table(name) for name in self.layout.ids}, options, draft=draft)

    def _hashes(self, rows: pl.DataFrame, order: Order) -> np.ndarray:
        """A row that leads to no entity may lie anywhere."""
        column = order.path[0] if order.path else self.layout.ids[order.table]
        keys = key_text(rows[column]) if column else pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        if len(order.path) == 2:
            between = self.layout.links[order.table][order.path[0]]
            parents = self.with_ids(between, keys.drop_nulls().unique())
            ids, entities = (key_text(parents[each or ""]) for each in (self.layout.ids[between], order.path[1]))
            keys = keys.replace_strict(
                ids.filter(ids.is_first_distinct()),
                entities.filter(ids.is_first_distinct()),
                default=None,
                return_dtype=pl.String,
            )
        anywhere = (rows[ROW].to_numpy().astype(np.uint64) * 2654435761 % HASHES).astype(np.uint32)
        return np.where(keys.is_null().to_numpy(), anywhere, hashes_of(keys))

    def _write(self, rows: pl.DataFrame, order: Order) -> None:
        hashes, path = self._hashes(rows, order), self.path / f"{uuid.uuid4().hex[:16]}.parquet"
        with _files.atomic(path) as draft:
            write_parquet(
                rows.with_columns(pl.Series(HASH, hashes)).sort(HASH), draft, compression="lz4", row_group_size=_GROUP
            )
        file = _File(name=path.name, order=order, size=path.stat().st_size, checksum=_files.checksum(path))
        self.manifest.files.append(file)

    def add(self, tables: dict[str, Iterator[pl.DataFrame]]) -> None:
        """Rows that lie two links from their entity come after those that they link to.

        Nothing counts until `commit`.
        """
        is_far = {order.table for order in self.layout.orders if len(order.path) == 2}
        for name in sorted(tables, key=lambda name: name in is_far):
            about = self.manifest.tables[name]
            first = about.last_row
            with step(f"Sorting {name}") as progress:
                for rows in tables[name]:
                    if first + int(rows[ROW].to_numpy().max(initial=0)) > _MOST_ROWS:
                        raise MargatError(f"{name}: a store holds at most {_MOST_ROWS:,} rows of one table.")
                    rows = rows.with_columns(pl.col(ROW) + first)
                    for order in (order for order in self.layout.orders if order.table == name):
                        self._write(rows, order)
                    about.rows, about.last_row = (
                        about.rows + len(rows),
                        int(rows[ROW].to_numpy().max(initial=about.last_row)),
                    )
                    progress.text = f"Sorting {name}: {about.rows:,} rows"

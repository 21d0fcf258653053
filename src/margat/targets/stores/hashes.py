"""The number by which a key is sorted on disk. It must never change, so it is not Polars' own hash."""

from typing import Any

import numpy as np
import polars as pl

from margat._jit import jit
from margat.tables.columns.ids import plain_spelling
from margat.tables.columns.parsing import as_text
from margat.tables.formats.frames import plain_cells

HASHES = 2**32


def key_text(cells: pl.Series) -> pl.Series:
    return as_text(cells) if cells.dtype.is_integer() else plain_spelling(as_text(plain_cells(cells)))


def hashes_of(keys: pl.Series) -> np.ndarray:
    """Of each `key_text`."""
    keys = keys.fill_null("").str.replace(r"^'([=+@-])", "$1")  # as saved stores have it
    letters = np.frombuffer(keys.str.join("").cast(pl.Binary).item(), np.uint8)
    return _hashed(letters, keys.str.len_bytes().cast(pl.Int64).to_numpy().cumsum())


@jit
def _hashed(letters: Any, ends: Any) -> Any:
    """FNV-1a, and then a last mixing, since ids often differ only at their end."""
    hashes, start = np.empty(len(ends), np.uint32), 0
    for key, end in enumerate(ends):
        state = np.uint64(0xCBF29CE484222325)
        for place in range(start, end):
            state = (state ^ np.uint64(letters[place])) * np.uint64(0x100000001B3)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        hashes[key], start = state >> np.uint64(32), end
    return hashes

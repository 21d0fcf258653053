"""Answers a question for tables that exceed the memory, a slice of the entities at a time."""

import io
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from margat import _workers
from margat._progress import step
from margat.database import Database
from margat.database.ids import key_columns
from margat.errors import MargatError, MargatWarning
from margat.tables.formats.lines import ROW
from margat.tables.schemas.matched import Ask, NoEntitiesError

# From the entities of one slice to their database and their outputs.
Answer = Callable[[Ask], tuple[Database, np.ndarray]]


def _of_slice(answer: Answer, entities: str, ask: Ask) -> list[np.ndarray]:
    """Its entities' ids and what to order them by, as the bytes of a frame; and their outputs."""
    with warnings.catch_warnings(action="ignore" if ask.slice else None, category=MargatWarning):
        try:
            database, outputs = answer(ask)
        except NoEntitiesError:
            return []
    tables, keys = database.tables, key_columns(database)
    assert tables is not None
    rows = tables.tables[entities].frame[ROW].gather(tables.links[tables.schema.main]["entity"])
    order = keys["id"] if tables.schema.tables[entities].values else rows
    return [np.frombuffer(keys.with_columns(order=order).write_ipc(None).getvalue(), np.uint8), outputs]


def by_slice(answer: Answer, entities: str, ask: Ask, count: int) -> tuple[pl.DataFrame, np.ndarray]:
    """The entities' keys and outputs, in the order that one pass over all of them would give."""
    frames: list[pl.DataFrame] = []
    outputs: list[np.ndarray] = []
    asks = [replace(ask, slice=number) for number in range(count)]
    with step("Predicting", count) as progress:
        for arrays in _workers.in_turns(asks, partial(_of_slice, answer, entities)):
            frames += [pl.read_ipc(io.BytesIO(each.tobytes())) for each in arrays[:1]]
            outputs += arrays[1:]
            progress.done += 1
    if not frames:
        raise MargatError(f"No entity of {entities} can be asked about at that time. Check the tables and the time.")
    keys = pl.concat(frames)
    order = keys["order"].arg_sort().to_numpy()
    return keys.drop("order")[order], np.concatenate(outputs)[order]

"""Answers a question for tables that exceed the memory, a slice of the entities at a time."""

import io
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from margat._progress import step
from margat._ranks import Ranks
from margat.database.ids import key_columns
from margat.errors import MargatError, MargatWarning
from margat.reading.dataset import Dataset
from margat.tables.formats.lines import ROW
from margat.tables.schemas.matched import Ask, NoEntitiesError

if TYPE_CHECKING:
    from margat.run.run import Run


def _of_slice(run: "Run", dataset: Dataset, ask: Ask) -> list[np.ndarray]:
    """Its entities' ids and rows in their table, as the bytes of a frame; and their outputs."""
    with warnings.catch_warnings(action="ignore" if ask.slice else None, category=MargatWarning):
        try:
            encoded = run.read(dataset, ask=ask).encoded
        except NoEntitiesError:
            return []
    tables, keys = encoded.database.tables, key_columns(encoded.database)
    assert tables is not None and run.question is not None
    rows = tables.tables[run.question.entities].frame[ROW].gather(tables.links[tables.schema.main]["entity"])
    return [np.frombuffer(keys.with_columns(row=rows).write_ipc(None).getvalue(), np.uint8), run.outputs(encoded)]


def by_slice(run: "Run", dataset: Dataset, ask: Ask, count: int, ranks: Ranks) -> tuple[pl.DataFrame, np.ndarray]:
    assert run.schema is not None and run.question is not None
    frames: list[pl.DataFrame] = []
    outputs: list[np.ndarray] = []
    with step("Predicting", count) as progress:
        for arrays in ranks.in_turns(range(count), lambda number: _of_slice(run, dataset, replace(ask, slice=number))):
            frames += [pl.read_ipc(io.BytesIO(each.tobytes())) for each in arrays[:1]]
            outputs += arrays[1:]
            progress.done += 1
    if not frames:
        raise MargatError(
            f"No entity of {run.question.entities} can be asked about at that time. Check the tables and the time."
        )
    keys = pl.concat(frames)
    order = keys["id" if run.schema.tables[run.question.entities].values else "row"].arg_sort().to_numpy()
    return keys.drop("row")[order], np.concatenate(outputs)[order]

"""Lets training that an earlier release began go on, with the data as that release read it."""

from dataclasses import replace
from typing import Any

import numpy as np

from margat.config import Request, Settings
from margat.database import Database, Examples
from margat.database.from_tables import database_of
from margat.features.encoder import Encoder
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.matching import match
from margat.tables.split_names import NO_PART


def format_of(identity: dict[str, Any]) -> int:
    """The format whose way of reading some saved work began with."""
    return int(identity["data"].get("format", 2 if "trees" in identity["settings"] else 1))


def _with_every_date(tables: MatchedTables) -> MatchedTables:
    """Format 2 read further dates as known with their rows, and guessed no time for a table with no links."""
    draft = tables.given.draft
    if draft is None or not tables.schema.timed:
        return tables
    entries = {}
    for name, entry in draft.tables.items():
        time = entry.time or (None if entry.links else False)
        entries[name] = entry.model_copy(update={"known_ahead": tables.given.tables[name].columns, "time": time})
    return match(replace(tables.given, draft=draft.model_copy(update={"tables": entries})))


def _split_with_no_gaps(times: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    moments, counts = np.unique(times[labelled], return_counts=True)
    shares = np.cumsum(counts) / counts.sum()
    last_train = min(int(np.abs(shares - 0.8).argmin()), len(moments) - 3)
    last_val = int(np.clip(np.abs(shares - 0.8 - 0.1).argmin(), last_train + 1, len(moments) - 2))
    return np.where(labelled, np.searchsorted(moments[[last_train, last_val]], times), NO_PART).astype(np.int8)


def as_it_trained(
    database: Database, examples: Examples, request: Request, identity: dict[str, Any]
) -> tuple[Database, Examples, Request]:
    """`identity` is what the checkpoint, the run or the log kept of its data and its settings."""
    request, tables = replace(request, read_as=format_of(identity)), database.tables
    base = {name: value for name, value in identity["settings"].items() if name in Settings.model_fields}
    request = replace(request, base=base)  # since the presets were others
    if request.read_as == 1:  # whose encoder saw every row
        if tables is not None:
            rows = {name: np.ones(table.frame.height, bool) for name, table in tables.tables.items()}
            database = Encoder.fit_rows(tables, rows, None).encoded(database)
        return database, examples, request
    if tables is None or examples.time is None or not (database.timed or examples.drawn == "time"):
        return database, examples, request
    if examples.drawn == "time":
        examples = replace(examples, part=_split_with_no_gaps(examples.time, examples.has_label))
    database = database_of(_with_every_date(tables))
    return Encoder.fit(database, examples).encoded(database), examples, request

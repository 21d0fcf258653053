"""What the user must settle before training. Rows that are only scored are read by their run's schema instead."""

import numpy as np

from margat.database.database import Database
from margat.database.examples import Examples
from margat.database.past import in_order_of_time
from margat.errors import MargatError
from margat.tables.schemas.splits import follows_time
from margat.tables.split_names import NO_PART


def doubts_of(database: Database, examples: Examples) -> list[str]:
    """Each says what is open, and how to settle it."""
    doubts, tables = [], database.tables
    if tables is not None and tables.labels is not None and tables.labels.unsure:
        doubts.append(tables.labels.unsure)
    if tables is not None and tables.time_doubt and (examples.drawn or not tables.time_doubt.of_split):
        doubts.append(tables.time_doubt.message)
    if database.timed and examples.time is not None:
        parts = np.where(examples.has_label, in_order_of_time(database, examples).part, NO_PART)
        if not follows_time(parts, examples.time):
            doubts.append(
                "The split doesn't follow time, so rows would be scored by a model that learned from later ones. "
                "Ignore the split column to have the latest rows test, or pass --time false for a snapshot."
            )
    return doubts


def check_settled(database: Database, examples: Examples) -> None:
    if doubts := doubts_of(database, examples):
        raise MargatError(" ".join(doubts))

"""Keeps the values of inputs, so that training works each out once for its members, their scores and their refit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import numpy as np

from margat.database import Database, Examples
from margat.inputs.input import Input

_MOST_VALUES = 1 << 24  # of one database, at 5 bytes each. A larger one works them out anew, a chunk at a time.


class KeptValues:
    """Of one database, whose examples are each asked at their row's own time."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._values: dict[Input, np.ndarray] = {}
        self._is_known: dict[Input, np.ndarray] = {}

    def has_room_for(self, inputs: list[Input]) -> bool:
        return self._rows * len(self._values.keys() | inputs) <= _MOST_VALUES

    def of(
        self, inputs: list[Input], examples: Examples, work_out: Callable[[list[Input], Examples], np.ndarray]
    ) -> np.ndarray:
        """`[examples, inputs]`. `work_out` is asked only for what is missing."""
        missing, lacks_any = list[Input](), np.zeros(len(examples), bool)
        for each in dict.fromkeys(inputs):
            if each not in self._values:
                self._values[each], self._is_known[each] = np.empty(self._rows, np.float32), np.zeros(self._rows, bool)
            lacks = ~self._is_known[each][examples.rows]
            if lacks.any():
                missing.append(each)
                lacks_any |= lacks
        if missing:
            rows = examples.rows[lacks_any]
            for each, values in zip(missing, work_out(missing, examples[lacks_any]).T, strict=True):
                self._values[each][rows] = values
                self._is_known[each][rows] = not each.reads_labels  # the next caller may show other labels
        columns = np.empty((len(inputs), len(examples)), np.float32)
        for each, column in zip(inputs, columns, strict=True):
            column[:] = self._values[each][examples.rows]
        return columns.T


_kept = ContextVar[WeakKeyDictionary[Database, KeptValues] | None]("kept", default=None)


@contextmanager
def keeping_values() -> Iterator[None]:
    """Where there are several workers, all must ask for the same values inside it."""
    token = _kept.set(WeakKeyDictionary())
    try:
        yield
    finally:
        _kept.reset(token)


def kept_values(database: Database, inputs: list[Input]) -> KeptValues | None:
    """None unless values are being kept, and these would fit."""
    if (by_database := _kept.get()) is None:
        return None
    kept = by_database.setdefault(database, KeptValues(database.num_nodes))
    return kept if kept.has_room_for(inputs) else None

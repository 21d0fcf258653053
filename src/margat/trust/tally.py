"""Counts the rows that have a pair of nodes and were known before some time, by the rule of a `LinkIndex`."""

from typing import Any

import numpy as np

from margat._jit import jit
from margat.database.index import visible_end
from margat.graph.sorting import first_from


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One number for each pair of nodes."""
    return first.astype(np.int64) << 32 | second


class Tally:
    def __init__(self, first: np.ndarray, second: np.ndarray, known: np.ndarray) -> None:
        codes = pair_codes(first, second)
        order = np.lexsort((known, codes)) if np.isfinite(known).any() else np.argsort(codes)
        codes, self._known = codes[order], known[order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        self._codes, self._pointer = codes[starts], np.r_[starts, len(codes)]

    def before(self, first: np.ndarray, second: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pair and time: how many rows, and when the last of them became known, or NaN."""
        return _before(self._codes, self._pointer, self._known, pair_codes(first, second), times)


@jit
def _before(codes: Any, pointer: Any, known: Any, wanted: Any, times: Any) -> Any:
    counts, latest = np.zeros(len(wanted), np.int64), np.full(len(wanted), np.nan)
    for query in range(len(wanted)):
        pair = first_from(codes, 0, len(codes), wanted[query])
        if pair < len(codes) and codes[pair] == wanted[query]:
            stop = visible_end(pointer, known, pair, times[query])
            counts[query] = stop - pointer[pair]
            if counts[query]:
                latest[query] = known[stop - 1]
    return counts, latest

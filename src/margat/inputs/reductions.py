"""Statistics over groups of rows, each in one pass. A NaN is a missing value, and is left out."""

from typing import Any

import numpy as np

from margat._jit import jit

RUNNING = ("mean", "latest", "recent mean", "long mean", "sum", "least", "greatest")
_RECENT, _LONG = 0.7, 0.95  # what is left of a row's weight after each later row
DECAYS = {"recent mean": _RECENT, "long mean": _LONG}


@jit
def segment_statistics(pointer: Any, rows: Any, values: Any) -> Any:
    """`[4, groups, columns]`: the sum, mean, least and greatest of `values[rows[pointer[g]:pointer[g + 1]]]`."""
    result = np.empty((4, len(pointer) - 1, values.shape[1]), values.dtype)
    for group in range(len(pointer) - 1):
        for column in range(values.shape[1]):
            total, count, least, most = 0.0, 0, np.inf, -np.inf
            for place in range(pointer[group], pointer[group + 1]):
                value = values[rows[place], column]
                if not np.isnan(value):
                    total, count, least, most = total + value, count + 1, min(least, value), max(most, value)
            result[0, group, column] = total
            result[1, group, column] = total / count  # NaN for no rows
            result[2, group, column] = least if count else np.nan
            result[3, group, column] = most if count else np.nan
    return result


def running_statistics(
    pointer: np.ndarray, times: np.ndarray, values: np.ndarray, groups: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """`[RUNNING, queries, columns]`: for each query, of the first `counts` rows of its group."""
    running = np.empty((len(RUNNING), len(groups), values.shape[1]), np.float32)
    _run(pointer, times, values, groups, counts, np.lexsort((counts, groups)), running)
    return running


@jit
def _add_simultaneous(values: Any, state: Any) -> None:
    """Rows of one moment count as one batch, so that their order changes nothing."""
    for column in range(values.shape[1]):
        total, count = 0.0, 0
        for value in values[:, column]:
            if not np.isnan(value):
                total, count = total + value, count + 1
                state[column, 3], state[column, 4] = min(state[column, 3], value), max(state[column, 4], value)
        if count:
            state[column, 0] += total
            state[column, 1] += count
            state[column, 2] = total / count
            for place, decay in ((5, _RECENT), (7, _LONG)):
                left = decay**count
                state[column, place] = left * state[column, place] + (1 - left) * total / count
                state[column, place + 1] = left * state[column, place + 1] + (1 - left)


@jit
def _run(pointer: Any, times: Any, values: Any, groups: Any, counts: Any, order: Any, running: Any) -> None:
    # Per column: sum, count, last, least, greatest, and two decayed sums, each followed by its weight.
    state = np.empty((values.shape[1], 9))
    group, row = -1, 0
    for query in order:
        if groups[query] != group:
            group = groups[query]
            row = pointer[group]
            for column in range(values.shape[1]):
                for place in range(state.shape[1]):
                    state[column, place] = 0
                state[column, 2], state[column, 3], state[column, 4] = np.nan, np.inf, -np.inf
        count = counts[query]
        while row < pointer[group] + count:
            stop = row + 1
            while stop < pointer[group] + count and times[stop] == times[row]:
                stop += 1
            _add_simultaneous(values[row:stop], state)
            row = stop
        for column in range(values.shape[1]):
            total, seen, last, least, most, recent, recent_weight, long, long_weight = state[column]
            running[0, query, column] = total / seen
            running[1, query, column] = last
            running[2, query, column] = recent / recent_weight
            running[3, query, column] = long / long_weight
            running[4, query, column] = total
            running[5, query, column] = least if seen else np.nan
            running[6, query, column] = most if seen else np.nan

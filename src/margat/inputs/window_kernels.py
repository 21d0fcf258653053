"""Statistics over ranges of a key's rows, which lie in order of time. A NaN is left out.

Each example reads its own ranges and writes its own results, so threads share out the examples.
"""

from typing import Any

import numpy as np

from margat._jit import jit
from margat._threads import in_threads

RHYTHM = ("since the last", "since the first", "mean gap", "spread of gaps", "last gap")


def reduce_windows(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """`[4, examples, windows, columns]`: sum, count, least and greatest. Each window holds the one before."""
    out = np.empty((4, *starts.shape, values.shape[1]), values.dtype)
    in_threads(_reduce, len(stops), values, starts, stops, out)
    return out


@jit
def _reduce(first: int, last: int, values: Any, starts: Any, stops: Any, out: Any) -> None:
    width = values.shape[1]
    total, count, least, most = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    for example in range(first, last):
        for column in range(width):
            total[column], count[column], least[column], most[column] = 0, 0, np.inf, -np.inf
        stop = stops[example]
        for window in range(starts.shape[1]):
            for row in range(starts[example, window], stop):
                for column in range(width):
                    value = values[row, column]
                    present = not np.isnan(value)
                    total[column] += value if present else 0
                    count[column] += present
                    least[column] = value if value < least[column] else least[column]
                    most[column] = value if value > most[column] else most[column]
            stop = min(stop, starts[example, window])
            for column in range(width):
                out[0, example, window, column], out[1, example, window, column] = total[column], count[column]
                out[2, example, window, column] = least[column] if count[column] else np.nan
                out[3, example, window, column] = most[column] if count[column] else np.nan


def next_equal(codes: np.ndarray, pointer: np.ndarray) -> np.ndarray:
    """For each row, the place of its key's next row with the same code. It is past all rows for none, and 0 for NaN."""
    out = np.empty(len(codes), np.int64)
    in_threads(_next_equal, len(pointer) - 1, np.ascontiguousarray(codes), pointer, out)
    return out


@jit
def _next_equal(first: int, last: int, codes: Any, pointer: Any, out: Any) -> None:
    for key in range(first, last):
        start, stop = pointer[key], pointer[key + 1]
        size = 4
        while size < 2 * (stop - start):
            size *= 2
        latest = np.full(size, -1)  # a hash table of rows
        for row in range(stop - 1, start - 1, -1):
            if np.isnan(codes[row]):
                out[row] = 0
                continue
            slot = np.int64(codes[row]) & (size - 1)
            while latest[slot] >= 0 and codes[latest[slot]] != codes[row]:
                slot = (slot + 1) & (size - 1)
            out[row], latest[slot] = len(codes) if latest[slot] < 0 else latest[slot], row


def count_distinct(following: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """`[examples, windows]`. A row counts if the next with its code, from `next_equal`, lies beyond the window."""
    out = np.empty(starts.shape, np.float32)
    in_threads(_count_distinct, len(stops), following, starts, stops, out)
    return out


@jit
def _count_distinct(first: int, last: int, following: Any, starts: Any, stops: Any, out: Any) -> None:
    for example in range(first, last):
        count, stop = 0, stops[example]
        for window in range(starts.shape[1]):
            for row in range(starts[example, window], stop):
                count += following[row] >= stops[example]
            stop = min(stop, starts[example, window])
            out[example, window] = count


def rhythm(
    times: np.ndarray,
    amounts: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    now: np.ndarray,
    burst: float,
    fades: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`[examples, RHYTHM]`, and `[2, examples, fades]`: the bursts and the amounts, each worth 1/e after a fade.

    The rows of one stretch of the length `burst`, as the lines of a day's orders are, count as one event.
    """
    gaps, faded = np.empty((len(stops), len(RHYTHM)), np.float32), np.zeros((2, len(stops), len(fades)))
    in_threads(_rhythm, len(stops), times, np.floor(times / burst), amounts, starts, stops, now, fades, gaps, faded)
    return gaps, faded


@jit
def _rhythm(
    first: int,
    last: int,
    times: Any,
    bursts: Any,
    amounts: Any,
    starts: Any,
    stops: Any,
    now: Any,
    fades: Any,
    gaps: Any,
    faded: Any,
) -> None:
    for example in range(first, last):
        events, newest, previous, squares, last_gap = 0, np.nan, np.nan, 0.0, np.nan
        row = stops[example] - 1
        while row >= starts[example]:
            burst, age, amount = bursts[row], now[example] - times[row], 0.0
            while row >= starts[example] and bursts[row] == burst:
                amount += amounts[row]
                row -= 1
            if np.isinf(age):  # a row with no time
                continue
            for place, fade in enumerate(fades):
                left = np.exp(-age / fade)
                faded[0, example, place] += left
                faded[1, example, place] += left * amount
            if events:
                squares += (age - previous) ** 2
                last_gap = age - previous if events == 1 else last_gap
            else:
                newest = age
            events, previous = events + 1, age
        mean = (previous - newest) / (events - 1) if events > 1 else np.nan
        spread = np.sqrt(max(0.0, squares / (events - 1) - mean * mean)) if events > 2 else np.nan
        gaps[example, 0], gaps[example, 1], gaps[example, 2] = newest, previous, mean
        gaps[example, 3], gaps[example, 4] = spread, last_gap

"""The past times at which a question is asked."""

import math

import numpy as np

from margat.targets.question.refusals import Change, Refusal

_FEWEST_TIMES, _MOST_TIMES = 8, 40
_MOST_TIMES_IF_RARE = 400
MOST_EXAMPLES = 240_000  # so that the trees' sample holds all that train
_STRAYS = 0.001  # of the rows. So few, far from all others, are taken for wrong dates.
_WINDOWS_NEEDED = 3.25  # one each to train, validate and test, after some history


def without_strays(times: np.ndarray, window: float) -> np.ndarray:
    """The sorted times, less a few at either end that lie more than a window from all the others."""
    times = np.sort(times[np.isfinite(times)])
    spare, gaps = int(_STRAYS * len(times)), np.flatnonzero(np.diff(times) > window) + 1
    return times[gaps[gaps <= spare].max(initial=0) : gaps[gaps >= len(times) - spare].min(initial=len(times))]


def grain_of(times: np.ndarray, window: float, day: float | None) -> float:
    """The round length that every time of asking is a multiple of. `day` is a day's length on this clock."""
    if day is None:
        return 1.0 if window >= 1 and (times % 1 == 0).all() else window / 4
    return next((length for length in (day, day / 24, day / 1440) if window >= length), window / 4)


def end_of_data(times: np.ndarray, grain: float, as_of: float | None = None) -> float:
    """The last day, or whatever the grain is, may be only partly there. So no window reaches into it.

    It counts as whole if `as_of` is in the very next. `times` must then be only those before `as_of`.
    """
    last = math.floor(times[-1] / grain + 1e-9)
    is_whole = as_of is not None and math.floor(as_of / grain + 1e-9) == last + 1
    return (last + is_whole) * grain


def _length(amount: float, day: float | None) -> str:
    if day is None:
        return f"{amount:.3g}"
    return next(
        (f"{int(amount / day * parts)}{unit}" for unit, parts in (("d", 1), ("h", 24)) if amount / day * parts >= 1),
        f"{amount / day * 1440:.2g}min",
    )


def longest_window(start: float, end: float) -> float:
    return (end - start) / _WINDOWS_NEEDED


def windows_to_try(span: float, day: float | None, *shares: float) -> list[Change]:
    """These shares of the longest that the span allows."""
    return [Change("within", _length(share * longest_window(0, span), day)) for share in shares]


def check_window(within: str, table: str, window: float, span: float, day: float | None) -> None:
    if window > longest_window(0, span):
        raise Refusal(
            f"--within {within} is too long: the rows of {table} span {_length(span, day)}, and training, "
            "validation and the test each need a window. Give a shorter one, or more rows.",
            *windows_to_try(span, day, 0.99, 0.5),
        )


def past_times(start: float, end: float, window: float, grain: float, entities: int) -> np.ndarray:
    """Evenly spaced, with the last window ending at `end`. Windows overlap fourfold, unless that makes too many."""
    last = end - window
    first = start + min(window, (last - 2 * window - start) / 4)
    most = int(np.clip(MOST_EXAMPLES / max(1, entities), _FEWEST_TIMES, _MOST_TIMES))
    least = (last - first) / (most - 1)
    # A step that divides the window, or that the window divides, leaves no part waiting longer than it must.
    grains = round(window / grain)
    steps = [window / parts for parts in (6, 5, 4, 3, 2, 1) if grains % parts == 0 and window / parts >= least]
    step = steps[0] if steps else window * math.ceil(least / window)
    if step == window and window / 4 >= max(least, grain):  # a window such as 7 or 29 days has no even parts
        step = math.ceil(window / 4 / grain) * grain
    return _going_back(last, first, step, window, grain)


def _going_back(last: float, first: float, step: float, window: float, grain: float) -> np.ndarray:
    if round(window / grain) < 7 and round(step / grain) % 7 == 0:  # or all would fall on one day of the week
        step += grain
    return last - step * np.arange(int((last - first) / step + 1e-9) + 1)[::-1]


def denser_times(times: list[float], window: float, grain: float, examples: int) -> list[float]:
    """For a rare answer: over the same span, with the windows side by side, or as nearly as the limits allow."""
    most = min(_MOST_TIMES_IF_RARE, MOST_EXAMPLES * len(times) // examples)
    if not 1 < len(times) < most:
        return times
    step = window * math.ceil((times[-1] - times[0]) / (most - 1) / window)
    return _going_back(times[-1], times[0], step, window, grain).tolist()

"""The past times at which a question is asked."""

import math
from typing import TypeVar

import numpy as np

from margat.errors import MargatError
from margat.tables.columns.stamps import TICKS
from margat.tables.schemas.asking import Asked
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.spans import Span
from margat.targets.question.refusals import Change, Refusal

_FEWEST_TIMES, USUAL_TIMES = 8, 40
_MOST_SIDE_BY_SIDE = 1000  # times, where the usual number would leave gaps between the windows
_MOST_CHOSEN = 20_000  # times, of the user's own step
MOST_EXAMPLES = 240_000  # so that the trees' sample holds all that train
STRAYS = 0.001  # of the rows. So few, far from all others, are taken for wrong dates.
_WINDOWS_NEEDED = 3.25  # one each to train, validate and test, after some history


SomeAsked = TypeVar("SomeAsked", bound=Asked)


def no_time(table: str) -> MargatError:
    return MargatError(f"The rows of {table} have no time, and so no future to ask about. Name it with --time.")


def on_clock(draft: Draft, asked: SomeAsked, table: str) -> SomeAsked:
    """At training, once the tables are dated. `table` has the rows that are asked about."""
    if draft.clock is None:
        raise no_time(table)
    clock = {"clock": next(iter(draft.moments)), "day": TICKS.get(draft.clock.unit or ""), "zone": draft.zone}
    asked = asked.model_copy(update=clock | {"zoned": draft.clock.kind in ("zoned", "unix")})
    if asked.within is not None and not asked.span.length:
        raise MargatError("--within is 0, so there is nothing to learn from. Give it more time.")
    if asked.every is not None and not asked.step.length:
        raise MargatError("--every is 0. Give the step between two times, such as 1d or 1mo.")
    return asked.model_copy(update={"window": asked.span.length})


def without_strays(times: np.ndarray, window: float) -> np.ndarray:
    """The sorted times, less a few at either end that lie more than a window from all the others."""
    times = times[np.isfinite(times)]
    times.sort()
    spare = int(STRAYS * len(times))
    early, late = (np.flatnonzero(np.abs(np.diff(end[: spare + 1])) > window) + 1 for end in (times, times[::-1]))
    return times[early.max(initial=0) : len(times) - late.max(initial=0)]


def _grain_of(times: np.ndarray, window: float, day: float | None) -> float:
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


def last_time(asked: Asked, end: float) -> float:
    """The latest at which it may be asked, if its window must close by `end`."""
    return float(asked.step.boundary(asked.gap.later(asked.span.later(end, -1), -1)))


def _parts_fit(asked: Asked, end: float) -> bool:
    """Whether the user's step, or the calendar's, leaves a time each for training, validation and the test."""
    time, step = last_time(asked, end), asked.step
    for _ in ("validation", "training"):
        latest = asked.gap.later(asked.span.later(time, -1), -1)
        steps = math.ceil((time - latest) / step.length - 1e-9)
        time = float(step.boundary(latest) if step.months else step.later(time, -steps))
    return time > asked.start


def has_room_to_train(asked: Asked, end: float) -> bool:
    """On the rows before this time. By the calendar, the last month of those may be too short to count."""
    end -= asked.step.length if asked.step.months else 0
    return asked.horizon <= longest_window(asked.start, end) and (not asked.step.length or _parts_fit(asked, end))


def _check_lengths(asked: Asked, table: str, end: float) -> None:
    span, day = end - asked.start, asked.day
    too_long = asked.horizon > longest_window(0, span)
    if too_long or (asked.step.length and not _parts_fit(asked, end)):
        given = {"within": asked.within, "after": asked.after, "every": None if too_long else asked.every}
        options = " with ".join(f"--{name} {value}" for name, value in given.items() if value)
        shorter = [Change("every", asked.within or "")] if given["every"] else []
        shorter += [Change("within", "1mo")] if asked.span.months > 1 else []
        raise Refusal(
            f"{options} is too long: the rows of {table} span {_length(span, day)}, and training, "
            "validation and the test each need a window. Give a shorter one, or more rows.",
            *shorter,
            *windows_to_try(span, day, 0.99, 0.5),
            Change("after", "0"),
        )
    if asked.step.length and span / asked.step.length > _MOST_CHOSEN:
        raise Refusal(
            f"--every {asked.every} gives {span / asked.step.length:,.0f} times, and the limit is {_MOST_CHOSEN:,}.",
            Change("every", _length(span / _MOST_SIDE_BY_SIDE, day)),
        )


def fitted_to_rows(asked: SomeAsked, table: str, times: np.ndarray, as_of: float | None) -> tuple[SomeAsked, float]:
    """With its start and its grain; and the end of the data. `times` are the rows', `without_strays`."""
    grain = _grain_of(times, min(asked.window, asked.step.length or np.inf), asked.day)
    asked, end = asked.model_copy(update={"grain": grain, "start": times[0]}), end_of_data(times, grain, as_of)
    _check_lengths(asked, table, end)
    return asked, end


def are_monthly(asked: Asked, times: np.ndarray) -> bool:
    """Whether the window is about a month in days, though the rows keep to a few days of the calendar's months."""
    if asked.day is None or asked.span.months or not 28 <= asked.window / asked.day <= 31:
        return False
    times = times[:: 1 + len(times) // 100_000]
    days = (times - Span.of_months(1, asked.day).boundary(times)) // asked.day
    return bool(np.sort(np.bincount(days.astype(int).clip(0)))[-3:].sum() > 0.8 * len(times))


def _usual_step(asked: Asked, span: float, most: int, most_side_by_side: int) -> float:
    """Windows overlap up to sixfold, unless that makes too many. Short ones lie side by side, if that doesn't."""
    window, grain = asked.window, asked.grain
    least = span / (most - 1)
    if least > window:
        least = max(window, span / (most_side_by_side - 1))
    # A step that divides the window, or that the window divides, leaves no part waiting longer than it must.
    grains = round(window / grain)
    steps = [window / parts for parts in (6, 5, 4, 3, 2, 1) if grains % parts == 0 and window / parts >= least]
    step = steps[0] if steps else window * math.ceil(least / window)
    if step == window and window / 4 >= max(least, grain):  # a window such as 7 or 29 days has no even parts
        step = math.ceil(window / 4 / grain) * grain
    is_one_weekday = grains < 7 and round(step / grain) % 7 == 0
    return step + grain * is_one_weekday


def past_times(asked: Asked, end: float, entities: int = 1, most_times: int = _MOST_SIDE_BY_SIDE) -> list[float]:
    """Evenly spaced, with the last window closing at `end`, or at the calendar's last boundary before it."""
    last, step = last_time(asked, end), asked.step
    if step.length:
        times = step.later(last, -np.arange(int((last - asked.start) / step.length) + 2)[::-1])
        return times[times > asked.start].tolist()
    first = asked.start + min(asked.window, (last - 2 * asked.horizon - asked.start) / 4)
    most = int(np.clip(MOST_EXAMPLES / entities, _FEWEST_TIMES, most_times))
    length = _usual_step(asked, last - first, min(most, USUAL_TIMES), most)
    return (last - length * np.arange(int((last - first) / length + 1e-9) + 1)[::-1]).tolist()


def step_taken(asked: Asked) -> Span:
    """Between its past times."""
    return asked.step if asked.step.length else Span(asked.times[-1] - asked.times[-2])

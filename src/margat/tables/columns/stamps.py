"""Unix time stamps. Their size shows their unit."""

import numpy as np

TICKS = {"days": 1, "s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}  # in a day
_UNITS = ("s", "ms", "us", "ns")
_STAMP_DAYS = (1_157, 115_740)  # the years 1973 to 2286, within which a stamp shows its unit
_RECENT_DAYS = (3_652, 47_482)  # the years 1980 to 2099
_SMALLEST = _STAMP_DAYS[0] * TICKS["s"]


def _are_within(numbers: np.ndarray, days: tuple[int, int], unit: str) -> np.ndarray:
    return (days[0] * TICKS[unit] <= numbers) & (numbers < days[1] * TICKS[unit])


def stamp_unit(numbers: np.ndarray) -> str | None:
    """The unit in which these numbers are Unix time stamps, if any."""
    present = numbers[~np.isnan(numbers)]
    if not len(present) or present.max() < _SMALLEST:
        return None
    middle = np.quantile(present, 0.5, method="lower")
    return next((unit for unit in _UNITS if _are_within(middle, _STAMP_DAYS, unit)), None)


def _plain_unit(numbers: np.ndarray) -> str | None:
    """That of most of the large numbers, if those are recent times. A counter passes through all sizes on its way."""
    large = numbers[numbers >= _SMALLEST]
    if (unit := stamp_unit(large)) is None or not np.ptp(large):
        return None
    are_early = _are_within(large, (_STAMP_DAYS[0], _RECENT_DAYS[0]), unit)
    return None if are_early.any() else unit


def in_one_unit(numbers: np.ndarray) -> np.ndarray:
    """Stamps in seconds beside milliseconds, all in the commoner unit. Any other numbers stay as they are."""
    if (unit := _plain_unit(numbers)) is None:
        return numbers
    for other in _UNITS:
        if other != unit and (rows := _are_within(numbers, _RECENT_DAYS, other)).any():
            numbers = np.where(rows, numbers / (TICKS[other] / TICKS["s"]) * (TICKS[unit] / TICKS["s"]), numbers)
    return numbers


def small_among_stamps(numbers: np.ndarray) -> np.ndarray:
    """Flags the likes of 45123 or 20240131 among stamps, which are days in another spelling."""
    return (numbers > 0) & (numbers < _SMALLEST) & (_plain_unit(numbers) is not None)

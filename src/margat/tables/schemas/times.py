"""When each row came to be, and splits that follow time."""

import re

import numpy as np

from margat.errors import MargatError
from margat.tables.columns.inference import infer_format
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.split_names import SPLITS

_DAYS = {"s": 1 / 86_400, "min": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0}
_UNITS = {"second": "s", "sec": "s", "minute": "min", "hour": "h", "hr": "h", "day": "d", "week": "w"}
_TRAINING, _VALIDATION = 0.8, 0.1  # shares of the labelled rows


def time_format(parser: Parser, name: str, chosen: str | None) -> ColumnFormat:
    """A date, or a number that counts up."""
    if chosen is None or not chosen.startswith(("date", "number")):
        values = parser.table.values(name)
        sample = values.drop_nulls().head(1000)
        counts = values.dtype.is_numeric() or (
            not values.dtype.is_temporal() and 2 * sample.cast(str).cast(float, strict=False).count() > len(sample)
        )
        chosen = "number" if counts else "date"
    return infer_format(Parser(parser.table, parser.decimal), name, chosen)


def read_times(parser: Parser, name: str, form: ColumnFormat, *, required: bool) -> np.ndarray:
    """Days for a date. A row without a time is taken to have always been there, unless times are `required`."""
    quiet = Parser(parser.table, parser.decimal)  # a stray word is an error here, and no note
    times = quiet.numbers(name, form.decimal) if form.type == "number" else quiet.days(name, form.date_order)
    unread = np.isnan(times)
    if unread.any():
        bad = unread if required else unread & parser.text(name).is_not_null().to_numpy()
        if bad.any():
            raise parser.refuse(name, bad, "is not a time", "Give every row its time, or remove the row.")
    return np.where(unread, -np.inf, times)


def duration(given: str | float, form: ColumnFormat) -> float:
    """`--label-delay`, in the units of a time column of this format."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([a-z]*)", str(given).strip().lower())
    unit = match and _UNITS.get(match[2].removesuffix("s"), match[2])
    if match is None or (unit and unit not in _DAYS):
        raise MargatError(f"--label-delay is {given!r}. Write it as 30d, 2w, 12h, 5min or 0.")
    if unit and form.type == "number" and float(match[1]):
        raise MargatError(f"--label-delay is {given!r}, but the times are plain numbers. Give a number in their unit.")
    return float(match[1]) * _DAYS.get(unit or "d", 1.0)


def split_in_time(times: np.ndarray, labelled: np.ndarray, place: str) -> dict[str, np.ndarray]:
    """The earliest labelled rows train, the next validate and the latest test. Rows of one time stay together."""
    moments, counts = np.unique(times[labelled], return_counts=True)
    if len(moments) < 3:
        raise MargatError(
            f"{place} has {len(moments)} different times among the labelled rows. A split by time needs 3."
        )
    shares = np.cumsum(counts) / counts.sum()
    last_train = min(int(np.abs(shares - _TRAINING).argmin()), len(moments) - 3)
    last_val = int(np.clip(np.abs(shares - _TRAINING - _VALIDATION).argmin(), last_train + 1, len(moments) - 2))
    parts = np.searchsorted(moments[[last_train, last_val]], times)
    return {f"{name}_mask": labelled & (parts == part) for part, name in enumerate(SPLITS)}

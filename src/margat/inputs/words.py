"""Numbers, durations and cells, as a person would say them."""

import re
from typing import Any, NamedTuple

import numpy as np

_LONGEST = 40
_UNITS = (("day", 1), ("hour", 24), ("minute", 1440), ("second", 86_400))


def shown(value: Any, longest: int = _LONGEST) -> str:
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return "missing"
        if abs(float(value)) >= 100:
            return f"{value:,.0f}" if abs(float(value)) < 1e15 else f"{value:.3g}"
        return np.format_float_positional(round(float(value), 8) + 0.0, 3, fractional=False, trim="-")
    text = str(value).removesuffix(" 00:00:00")
    return text if len(text) <= longest else text[: longest - 1] + "…"


def rounded(cell: str | None, digits: int = 3) -> str | None:
    """A cell as it was written, unless it is a number with a long tail of digits, or with a tail of zeros."""
    if not cell or not re.fullmatch(r"-?\d+\.(\d{4,}|0+)", cell):
        return cell
    return shown(float(cell)) if digits == 3 else f"{float(cell):.{digits}g}"


def share(value: float) -> str:
    return f"{value:.1%}" if 0 < value < 0.01 else f"{value:.0%}"


def count_text(count: float) -> str:
    return shown(float(round(count, 0 if count >= 10 else 1)))


def counted(count: float, plural: str) -> str:
    """Of the user's names, only a plain final s can be taken off."""
    singular, changes = re.subn(r"(?<=[a-z][^sui])(?<![shxi]e)s\b", "", plural, count=1)
    if count_text(count) != "1":
        return f"{count_text(count)} {plural}"
    return f"1 {singular}" if changes else f"1 of {plural}"


def duration(length: float, day: float | None, clock: str) -> str:
    """`day` is a day's length on a clock that has any. If not, the column that is the `clock` serves as the unit."""
    if day is None:
        return counted(abs(length), f"units of {clock}")
    days = abs(length) / day
    unit, parts = next((each for each in _UNITS if days * each[1] >= 1.5), _UNITS[-1] if days else _UNITS[0])
    count = round(days * parts)
    return f"{count:,} {unit}{'s' * (count != 1)}"


class Sentence(NamedTuple):
    fact: str
    aside: str = ""  # what is usual

    def __str__(self) -> str:
        return f"{self.fact} ({self.aside})" if self.aside else self.fact


def with_usual(fact: str, value: str, usual: str) -> Sentence:
    return Sentence(fact, "as usual" if value == usual else f"usually {usual}")

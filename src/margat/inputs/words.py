"""Numbers, durations and cells, as a person would say them."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

_LONGEST = 40
_UNITS = (("day", 1), ("hour", 24), ("minute", 1440), ("second", 86_400))


def figure(value: float, column: str = "") -> str:
    """Three digits, or all before the point. In a `column` of years it has no comma."""
    if math.isnan(value):
        return "missing"
    size = abs(value)
    if 1e7 <= size < 1e15:  # of which 32 bits hold only the first digits
        return f"{float(f'{value:.6g}'):,.0f}"
    if size >= 99.95:
        return format(value, ".3g" if size >= 1e15 else ".0f" if size < 1e4 and "year" in column.lower() else ",.0f")
    if size >= 0.001:
        return f"{value:.3g}"
    return np.format_float_positional(round(value, 8) + 0.0, 3, fractional=False, trim="-")


def shown(value: Any, longest: int = _LONGEST) -> str:
    if isinstance(value, float | np.floating):
        return figure(float(value))
    text = str(value).removesuffix(" 00:00:00")
    return text if len(text) <= longest else text[: longest - 1] + "…"


def rounded(cell: str, digits: int = 3) -> str:
    """A cell as it was written, unless it is a number with a long tail of digits, or with a tail of zeros."""
    if not re.fullmatch(r"-?\d+\.(\d{4,}|0+)", cell):
        return cell
    if digits == 3:
        return figure(float(cell))
    before_the_point = len(cell.lstrip("-").partition(".")[0])
    return np.format_float_positional(float(cell), max(digits, before_the_point), fractional=False, trim="-")


def share(value: float) -> str:
    """It is never rounded to none or to all."""
    if 0 < value < 0.001 or 0.999 < value < 1:
        return "under 0.1%" if value < 0.5 else "over 99.9%"
    return f"{value:.1%}" if 0 < value < 0.01 or 0.99 < value < 1 else f"{value:.0%}"


def chance_text(chance: float) -> str:
    """No prediction is certain."""
    return share(min(max(chance, 1e-9), 1 - 1e-9))


def differs_clearly(value: float, usual: float) -> bool:
    """Whether the odds of one share are at least twice those of the other."""
    ours, theirs = value * (1 - usual), usual * (1 - value)
    return max(ours, theirs) >= 2 * min(ours, theirs) and value != usual


def count_text(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{round(count, 1):g}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def duration(length: float, day: float | None, clock: str) -> str:
    """`day` is a day's length on a clock that has any. If not, the column that is the `clock` serves as the unit."""
    if day is None:
        count = count_text(abs(length))
        return f"{count} unit{'s' * (count != '1')} of {clock}"
    days = abs(length) / day
    unit, parts = next((each for each in _UNITS if days * each[1] >= 1.5), _UNITS[-1])
    if days in (0, 1):  # as between two dates with no time of day
        unit, parts = _UNITS[0]
    whole = round(days * parts)
    return f"{whole:,} {unit}{'s' * (whole != 1)}"


def side(length: float) -> str:
    """Of an age, which is negative for what comes later."""
    return "before" if length >= 0 else "after"


class Sentence(NamedTuple):
    fact: str
    aside: str = ""  # what is usual
    gist: Hashable = None  # which other sentences share, if they say the same in other words

    def __str__(self) -> str:
        return f"{self.fact} ({self.aside})" if self.aside else self.fact


def about_own(column: str, sentence: Sentence | None) -> Sentence | None:
    """That a row's own cell is high, or higher than some other rows', is one reason."""
    return sentence and sentence._replace(gist=("own", column))


def with_usual(fact: str, value: str, usual: str) -> Sentence | None:
    """What is as usual is no reason."""
    return None if value == usual else Sentence(fact, f"usually {usual}")

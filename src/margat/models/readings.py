"""What the summaries of an example's surroundings add to its prediction, one topic at a time."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from margat.features.meanings import Meaning
from margat.features.readable import Columns

_VAGUE = ("fading",)  # these speak for a topic only if nothing else can


class Reading(NamedTuple):
    """One input, and what all those that say the same thing add by not being the usual."""

    meaning: Meaning
    value: float
    usual: float
    effect: float

    @property
    def clarity(self) -> tuple[bool, bool, bool]:
        statistic = self.meaning.statistic
        return (
            bool(statistic),
            not np.isnan(self.value) and not np.isclose(self.value, self.usual, 0.02),
            statistic not in _VAGUE,
        )


def readings_of(
    columns: Columns, typical: np.ndarray, used: np.ndarray, effects: Callable[[list[np.ndarray]], np.ndarray]
) -> list[Reading]:
    """Of one example's `columns`. `effects` says what each of some sets of them adds."""
    values, groups = columns.values[0], defaultdict[tuple[str, ...], list[int]](list)
    for place, meaning in enumerate(columns.meanings):
        if meaning.way:
            groups[meaning.group].append(place)
    used = used[values[used] != typical[used]]
    members = [np.array(places) for places in groups.values() if not set(places).isdisjoint(used.tolist())]
    measured, alone, readings = effects([*members, *used[:, None]]), np.zeros(len(values)), []
    alone[used] = measured[len(members) :]
    for places, effect in zip(members, measured.tolist(), strict=False):
        choices = {
            place: Reading(columns.meanings[place], float(values[place]), float(typical[place]), effect)
            for place in places
        }
        readings.append(choices[max(places, key=lambda place: (choices[place].clarity, alone[place] * effect))])
    return readings


def with_typical(values: np.ndarray, typical: np.ndarray, sets: list[np.ndarray]) -> np.ndarray:
    """One example's `values`, and then a copy for each set of columns, in which those are typical."""
    rows = np.repeat(values, 1 + len(sets), 0)
    for row, places in zip(rows[1:], sets, strict=True):
        row[places] = typical[places]
    return rows


def merged(readings: list[Reading]) -> list[Reading]:
    """Of several predictors. A topic's effect is the sum of theirs."""
    groups = defaultdict[tuple[str, ...], list[Reading]](list)
    for reading in readings:
        groups[reading.meaning.group].append(reading)
    totals = [sum(each.effect for each in group) for group in groups.values()]
    return [
        max(group, key=lambda each: (each.clarity, each.effect * total))._replace(effect=total)
        for group, total in zip(groups.values(), totals, strict=True)
    ]

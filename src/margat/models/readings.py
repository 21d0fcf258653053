"""What the summaries of an example's surroundings add to its prediction, one topic at a time."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from margat.inputs.input import STATISTICS, Input


class Reading(NamedTuple):
    """One input, and what all those that say the same thing add by not being the usual."""

    input: Input
    topic: str
    value: float
    usual: float
    effect: float

    @property
    def group(self) -> tuple:
        return self.input.way, self.topic

    @property
    def clarity(self) -> tuple[bool, bool, bool]:
        """A fading count is vague, and speaks for its topic only if nothing else can."""
        statistic = STATISTICS[self.input.statistic]
        is_unusual = not np.isnan(self.value) and not np.isclose(self.value, self.usual, 0.02)
        return statistic.sentence is not None, is_unusual, not (statistic.fades and statistic.sentence)


def readings_of(
    every: list[Reading], used: np.ndarray, effects: Callable[[list[np.ndarray]], np.ndarray]
) -> list[Reading]:
    """One for each group with an input at a `used` place. `effects` says what each of some sets of inputs adds."""
    groups = defaultdict[tuple, list[int]](list)
    for place, reading in enumerate(every):
        if reading.input.way:
            groups[reading.group].append(place)
    members = [np.array(places) for places in groups.values() if not set(places).isdisjoint(used.tolist())]
    measured, alone, readings = effects([*members, *used[:, None]]), np.zeros(len(every)), []
    alone[used] = measured[len(members) :]
    for places, effect in zip(members, measured.tolist(), strict=False):
        speaker = max(places, key=lambda place: (every[place].clarity, alone[place] * effect))
        readings.append(every[speaker]._replace(effect=effect))
    return readings


def merged(readings: list[Reading]) -> list[Reading]:
    """Of several predictors. A topic's effect is the sum of theirs."""
    groups = defaultdict[tuple, list[Reading]](list)
    for reading in readings:
        groups[reading.group].append(reading)
    totals = [sum(each.effect for each in group) for group in groups.values()]
    return [
        max(group, key=lambda each: (each.clarity, each.effect * total))._replace(effect=total)
        for group, total in zip(groups.values(), totals, strict=True)
    ]

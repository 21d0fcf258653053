"""Which summaries of linked rows are one reason, and which of them may speak for it.

A model spreads its weight over inputs that move together, and may well give one of them the wrong sign to correct
another. So they are one reason, and its sentence is of the input that best accounts for their joint effect.
"""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from margat.analysis.peers import Peers
from margat.database import Database
from margat.database.index import LinkIndex
from margat.database.ways import follow
from margat.inputs import Input

# Rank correlations, and ranks from 0 to 1. They were chosen by reading the reasons for a shop's customers.
_TOGETHER, _MOVES_WITH = 0.7, 0.5
_UNUSUAL, _LEAST_DEVIATION = 0.1, 0.15
_LEAST_CREDIT = 1 / 3  # of the effect, that the speaker must account for
_LEAST_WEIGHT, _OF_SILENCE, _OF_FAR = 0.5, 3.0, 0.3


def _leads_back(links: tuple[LinkIndex, ...]) -> bool:
    """To the example itself, as the way to its orders and on to their customer does."""
    if len(links) != 2 or links[0].relation is not links[1].relation:
        return False
    return links[1].is_to_one and not links[0].is_to_one


def _key(input: Input, database: Database) -> Hashable:
    """None for a cell of the example's own row, even one that it reaches by going out along a link and back."""
    if not input.way:
        return None
    links = follow(database, input.way)
    if _leads_back(links) and input.column is not None and not input.reads_labels:
        return None
    if input.column is None or input.column.part != "label":
        return input.way, input.topic
    # The labels along one table of links say the same, whichever way it is followed and however often.
    return input.way[0] if links[0].other_type else frozenset(step.link for step in input.way)


def _is_far(input: Input, database: Database) -> bool:
    """Whether it is of the rows of other rows to predict, and so takes a long sentence."""
    return len(input.way) > 1 and follow(database, input.way)[0].other_type == 0


class InputList:
    """The inputs that a run uses, and then the others that may speak for them."""

    def __init__(self, used: list[Input], offered: list[Input], database: Database) -> None:
        of_offered = {each: _key(each, database) for each in offered}
        keys, speakers = {each: of_offered[each] for each in used}, set[Input]()
        used_keys = set(keys.values()) - {None}
        for each, key in of_offered.items():
            if key in used_keys and (speaker := each.speaker(database)) is not None:
                keys.setdefault(speaker, key)
                speakers.add(speaker)
        in_order = dict.fromkeys(key for key in of_offered.values() if key in used_keys)
        numbers = {key: number for number, key in enumerate(in_order)}
        self.inputs, self.count = list(keys), len(numbers)
        # The number of each one's own topic, the nearest first; -1 for a cell of the example's own row.
        self.homes = np.array([numbers.get(key, -1) for key in keys.values()], np.int64)
        self.speaks = np.array([each in speakers for each in self.inputs], bool)
        self.is_far = np.array([_is_far(each, database) for each in self.inputs], bool)
        self.is_silence = np.array([each.statistic == "since last" for each in self.inputs], bool)


class Topics:
    """Among some peers."""

    def __init__(self, listed: InputList, peers: Peers) -> None:
        self.listed, self.peers = listed, peers

    @cached_property
    def numbers(self) -> np.ndarray:
        """Of each input's topic. It joins the first topic that has one with which it moves."""
        homes, together = self.listed.homes, np.abs(self.peers.correlations[0]) >= _TOGETHER
        numbers = homes.copy()
        for topic in range(self.listed.count):
            stays = (homes == topic) & (numbers == topic)
            numbers[(numbers == homes) & (homes > topic) & together[stays].any(0)] = topic
        return numbers

    def speakers(self, values: np.ndarray, contributions: np.ndarray) -> "Speakers":
        return Speakers(self, *self.peers.deviations(values), contributions)


class Speakers:
    """For some examples. An input's credit is what it and those that move with it would lose, if it were usual."""

    def __init__(self, topics: Topics, read: np.ndarray, told: np.ndarray, contributions: np.ndarray) -> None:
        self._topics, self._told, self._correlations = topics, told, topics.peers.correlations[1]
        deviations = np.where(read == 0, np.inf, np.sign(read) * np.maximum(np.abs(read), _LEAST_DEVIATION))
        self._contributions, self._slopes = contributions, contributions / deviations

    def ranked(self, topic: int, examples: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """`[examples, speakers]`: the places of the inputs that may speak, the best first, and then -1."""
        listed, members = self._topics.listed, self._topics.numbers == topic
        speakers = np.flatnonzero(listed.speaks & (members | (listed.homes == topic)))
        correlations, slopes = self._correlations[speakers], self._slopes[examples]
        told = self._told[np.ix_(examples, speakers)]
        credit = told * (slopes[:, members] @ correlations[:, members].T) / effects[:, None]
        # With all that moves with it in other topics too, it must still point the same way.
        overall = told * (slopes @ np.where(members | (np.abs(correlations) >= _MOVES_WITH), correlations, 0).T)
        may_speak = (credit >= _LEAST_CREDIT) & (overall * effects[:, None] > 0) & (np.abs(told) >= _UNUSUAL)
        # Ranks can't tell the large from the huge, so what the model draws from the speaker's own topic counts too.
        is_kin = listed.homes[members, None] == listed.homes[speakers]
        weight = (self._contributions[np.ix_(examples, members)] @ is_kin / effects[:, None]).clip(0, 1) + _LEAST_WEIGHT
        # A long silence empties every window, and so accounts for them all.
        weight = np.where(listed.is_silence[speakers] & (told > 0), _OF_SILENCE, weight)
        merit = np.where(may_speak, credit * weight * np.where(listed.is_far[speakers], _OF_FAR, 1), 0)
        order = np.argsort(-merit, 1, kind="stable")
        return np.where(np.take_along_axis(merit, order, 1) > 0, speakers[order], -1)

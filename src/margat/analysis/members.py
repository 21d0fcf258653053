"""What the contributions of any member of a blend need: the inputs that it reads, and the terms of a linear one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from margat.inputs import Input
from margat.models.input_predictor import InputPredictor
from margat.models.predictor import Predictor


class InputsRead(NamedTuple):
    offered: list[Input]
    used: np.ndarray  # the places of those that the outputs depend on
    typical: np.ndarray  # each one's median in training


def inputs_read(member: Predictor) -> InputsRead:
    if isinstance(member, InputPredictor):
        return InputsRead(member.inputs, member.used, member.typical)
    from margat.models.history import HistoryNetwork  # which loads PyTorch

    if not isinstance(member, HistoryNetwork):
        return InputsRead([], np.arange(0), np.empty(0))
    reader = member.reader
    parts = [each.places for each in (reader.own, reader.summarised, reader.start) if each is not None]
    return InputsRead(reader.inputs, np.unique(np.concatenate(parts)), reader.typical)


def of_terms(
    function: Callable[[np.ndarray], np.ndarray],
    places: np.ndarray,
    x: np.ndarray,
    usual: np.ndarray,
    direction: np.ndarray,
) -> np.ndarray:
    """`[examples, columns]`, for a `function` that is a sum of a term for each of the columns at these `places`."""
    result, varied = np.zeros(x.shape), np.tile(usual, (len(x), 1))
    start = function(usual[None])
    for place in np.unique(places):
        varied[:, place] = x[:, place]
        result[:, place] = ((function(varied) - start) * direction).reshape(len(x), -1).sum(1)
        varied[:, place] = usual[place]
    return result

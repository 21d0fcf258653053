"""The times at which a question was asked, and how its best plain rule did. A run keeps them."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat.database import Examples
from margat.inputs.rules import Rule, are_true_or_false
from margat.tasks.uncertainty import Comparison


def class_to_follow(train: Examples) -> str:
    """The one whose share is shown for each period: true, or else the commonest."""
    if train.classes is None or are_true_or_false(train):
        return "true"
    return train.classes[np.bincount(train.labels).argmax()]


def followed_values(examples: Examples, name: str) -> np.ndarray:
    """Whether each has the class of this name; or its label, if that is a number."""
    if examples.classes is None:
        return examples.labels
    return np.array([each == name for each in examples.classes])[examples.labels]


class Stretch(NamedTuple):
    """One period of a backtest."""

    time: str  # at which it begins
    parts: np.ndarray | None = None  # of the examples, unless those are made anew as of that time


class Period(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    time: str
    part: str | None  # None between two parts, where only the refit learns
    entities: int
    rate: float  # the share of one class, or the mean


class Periods(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    sentence: str
    kept: str | None = None  # how many entities its `where` keeps, in a sentence
    periods: list[Period]
    rate_of: str = "true"  # the class
    rule: Rule  # the best on the training examples
    rule_scores: dict[str, dict[str, float | None]]  # by split
    comparison: Comparison | None = None  # of a model with the rule, on the last of those

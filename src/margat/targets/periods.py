"""The times at which a question was asked, and how its best plain rule did. A run keeps them."""

from pydantic import BaseModel, ConfigDict

from margat.inputs.rules import Rule
from margat.tasks.uncertainty import Comparison


class Period(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    time: str
    part: str | None  # None between two parts, where only the refit learns
    entities: int
    rate: float  # the share that is true, or the mean


class Periods(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    sentence: str
    periods: list[Period]
    rule: Rule  # the best on the training examples
    rule_scores: dict[str, dict[str, float | None]]  # by split
    comparison: Comparison | None = None  # of a model with the rule, on the last of those

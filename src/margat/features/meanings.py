"""What an input says, so that a reason can put it in words and cite its rows. No prediction reads this."""

from typing import Any, Literal, NamedTuple

import numpy as np

from margat.database.index import LinkIndex
from margat.features.encoder import Feature

Statistic = Literal[
    "",  # it has no words of its own, and another input of its topic speaks for it
    "count", "active", "different", "busiest", "fading",
    "since last", "since first", "gap", "span",
    "mean", "least", "greatest", "sum", "latest", "above mean",
    "quantity", "quantity per window", "labels",
]  # fmt: skip
_TOPICS = {"active": "count", "fading": "count", "busiest": "count", "span": "gap", "quantity per window": "quantity"}


class Meaning(NamedTuple):
    statistic: Statistic = ""
    topic: str = ""  # inputs of one way and one topic say the same thing
    way: tuple[LinkIndex, ...] = ()  # the links from the example to the rows that it is made from
    window: float = np.inf  # how far back those reach
    counts: bool = False  # whether they are only those that pass a question's filter
    unit: float = 1.0  # of a duration, on the clock
    table: str = ""  # that has the column
    column: str = ""
    feature: Feature | None = None
    labels: Any = None  # the `LabelSummaries` that says which labels an example reads

    @classmethod
    def of(cls, statistic: Statistic, **others: Any) -> "Meaning":
        return cls(statistic, _TOPICS.get(statistic, statistic), **others)

    @classmethod
    def of_column(cls, table: str, column: str, **others: Any) -> "Meaning":
        return cls(topic=f"{table}.{column}", table=table, column=column, **others)

    @property
    def group(self) -> tuple[str, ...]:
        return (*(f"{link.name} {link.sides} {link.other_type}" for link in self.way), self.topic)

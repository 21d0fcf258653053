"""Entities with far more rows than any other. One alone would carry a score, which would then say little of the rest.

It may stand for many people, as the id of a shop's guests does, or be one large customer. Either way it is predicted,
and the model learns from it, since it couldn't otherwise predict so large a total. It is in no score.
"""

import re

import numpy as np
import polars as pl

from margat.tables.schemas.asking import Question
from margat.tables.schemas.draft import Draft

_PLACEHOLDER = re.compile(r"\D*0+|-\d+|\D*9{3,}|\W*|.*(guest|unknown|anon|walk.?in|default|none|null|n/a).*", re.I)
# Times as many rows as the next entity. In `retail`, the largest customer has 1.35 times those of the next.
_GIANT, _GIANT_PLACEHOLDER = 10, 3
_MOST_GIANTS = 5
_FEWEST_OTHERS = 20  # entities. Among a handful, one that is large is simply part of the question.


def _giants(ids: pl.Series, counts: np.ndarray) -> list[int]:
    """The largest few, down to the last that towers over the next."""
    if np.count_nonzero(counts) < _MOST_GIANTS + _FEWEST_OTHERS:
        return []
    largest, giants = np.argsort(-counts, kind="stable")[: _MOST_GIANTS + 1].tolist(), []
    for place, entity in enumerate(largest[:-1], 1):
        factor = _GIANT_PLACEHOLDER if _PLACEHOLDER.fullmatch(ids[entity]) else _GIANT
        if counts[entity] >= factor * counts[largest[place]]:
            giants = largest[:place]
    return giants


def without_giants(draft: Draft, question: Question, examples: pl.DataFrame, owners: np.ndarray) -> pl.DataFrame:
    """Of `examples` that have labels. `owners` has the entity of each row before the question's last time."""
    ids, last = draft.ids[question.entities], question.times[-1]
    counts = np.bincount(owners, minlength=len(ids))
    trains_until = min(float(np.median(question.times)), last - 2 * question.horizon)  # whatever the split is
    for entity in _giants(ids, counts):
        examples = examples.filter((pl.col("entity") != entity) | (pl.col("time") <= trains_until))
        many = ", and seems to stand for many" if _PLACEHOLDER.fullmatch(ids[entity]) else ""
        draft.notes.append(
            f"The id {ids[entity][:60]!r} has {counts[entity] / counts.sum():.0%} of the rows of "
            f"{question.aggregated[0]}{many}. It would carry the scores, so they leave it out. It is still predicted."
        )
    return examples

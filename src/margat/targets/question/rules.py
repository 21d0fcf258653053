"""The plain rules that a question's model must beat, and what is said of its periods."""

import numpy as np

from margat._progress import step
from margat.database import Database, Examples
from margat.features.cells import features_by_table
from margat.inputs import compute
from margat.inputs.rules import best_rule
from margat.tables.schemas.asking import Question
from margat.tables.split_names import SPLITS, TRAIN
from margat.targets.periods import Period, Periods, class_to_follow, followed_values
from margat.targets.question.offers import QuestionOffers
from margat.targets.question.words import kept_text, sentence_of

_MOST_ROWS = 50_000  # on which the best rule is chosen


def rule_values(question: Question, database: Database, examples: Examples) -> dict[str, np.ndarray]:
    """Each plain rule's value for each example. Some are of the numbers that the question names, as in its filter."""
    named = {
        table: [each for each in features if each.is_number and f"{table}.{each.cell.column}" in question.formats]
        for table, features in features_by_table(database).items()
    }
    rules = QuestionOffers(links=database.links, question=question, summarised=named).rules()
    if not rules:
        return {"the mean answer": np.full(len(examples), np.nan)}
    return dict(zip(rules, compute(list(rules.values()), database, examples).T, strict=True))


@step("Scoring the plain rules")
def periods_of(question: Question, database: Database, examples: Examples) -> Periods | None:
    """None unless the examples are of past times."""
    examples = examples[examples.has_label]
    if examples.time is None or not examples.flags(TRAIN).any():
        return None
    times, first, places, sizes = np.unique(examples.time, return_index=True, return_inverse=True, return_counts=True)
    rate_of = class_to_follow(examples[examples.flags(TRAIN)])
    rates = np.bincount(places, followed_values(examples, rate_of)) / sizes
    periods = [
        Period(time=question.time_text(time), part=[*SPLITS, None][part], entities=size, rate=rate)
        for time, part, size, rate in zip(times, examples.part[first], sizes, rates, strict=True)
    ]
    trained = np.flatnonzero(examples.flags(TRAIN))
    sample = examples[trained[:: 1 + len(trained) // _MOST_ROWS]]
    rule = best_rule(rule_values(question, database, sample), sample)
    held_out = {
        split: examples[flags] for split, flags in examples.by_split().items() if split != "train" and flags.any()
    }
    scores = {split: rule.scores(rule_values(question, database, each), each) for split, each in held_out.items()}
    kept = question.kept and kept_text(*question.kept, question.time_text(question.times[-1]))
    return Periods(
        sentence=sentence_of(question), kept=kept, periods=periods, rate_of=rate_of, rule=rule, rule_scores=scores
    )

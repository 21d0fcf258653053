"""The queue of unlabelled nodes for a person to look at, each with its reasons."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from margat.analysis.explain import Explainer, Reason
from margat.database import Examples
from margat.database.ids import key_columns
from margat.errors import MargatError
from margat.run.run import Prepared, Run

_WORK = 10_000_000  # for the whole queue; see `Explainer.explain`
_LEAST_WORK = 20_000  # for each node
_MOST_REASONS = 4


@dataclass(frozen=True)
class Queue:
    nodes: np.ndarray  # all that wait, the most pressing first
    scores: np.ndarray
    toward: int | None  # the class whose probability the score is; None where it is the uncertainty

    @classmethod
    def of(cls, run: Run, examples: Examples, predictions: np.ndarray, class_name: str | None = None) -> "Queue":
        toward, waiting = run.task.class_of_interest(class_name), np.flatnonzero(~examples.has_label)
        rows = predictions[waiting]
        scores = run.task.uncertainty(rows) if toward is None else rows[:, toward]
        order = np.argsort(-scores, kind="stable")
        return cls(waiting[order], scores[order], toward)


def in_words(reasons: list[Reason]) -> str:
    """What speaks for the score, and then the strongest thing against it."""
    supporting, opposing = ([each.text for each in reasons if sign * each.effect > 0] for sign in (1, -1))
    parts = ["; ".join(supporting[:_MOST_REASONS]), *(f"Against: {text}" for text in opposing[:1])]
    return ". ".join(filter(None, parts)) or "Nothing stands out"


def review(run: Run, prepared: Prepared, top: int, class_name: str | None) -> tuple[pl.DataFrame, Queue]:
    if type(top) is not int or top < 1:
        raise MargatError(f"top is {top!r}. Make it a whole number of at least 1.")
    task = run.task
    task.class_of_interest(class_name)  # before the work
    outputs = run.outputs(prepared.encoded)
    predictions = task.predictions(outputs)
    queue, explainer = Queue.of(run, prepared.examples, predictions, class_name), Explainer(run, prepared)
    nodes = queue.nodes[:top]
    explanations = explainer.explain(
        nodes, outputs[nodes], toward=queue.toward, work=max(_LEAST_WORK, _WORK // max(1, len(nodes)))
    )
    table = run.table(key_columns(prepared.database)[nodes], predictions[nodes]).drop(task.details(predictions[:0]))
    reasons = pl.Series("reasons", [in_words(explainer.reasons(each)) for each in explanations], pl.String)
    return table.insert_column(1, pl.Series("score", queue.scores[:top])).insert_column(2, reasons), queue

"""The queue of unlabelled nodes for a person to look at, each with its reasons."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from torch import Tensor

from margat._arrays import labelled
from margat.analysis.explain import Explainer, Reason
from margat.errors import MargatError
from margat.features.encoded import EncodedGraph
from margat.graph import Graph
from margat.run.run import Run

_WORK = 10_000_000  # for the whole queue; see `Explainer.explain`
_LEAST_WORK = 20_000  # for each node
_MOST_REASONS = 4


@dataclass(frozen=True)
class Queue:
    nodes: np.ndarray  # all that wait, the most pressing first
    scores: np.ndarray
    toward: int | None  # the class whose probability the score is; None where it is the uncertainty

    @classmethod
    def of(cls, run: Run, graph: Graph, predictions: np.ndarray, class_name: str | None = None) -> "Queue":
        toward, waiting = run.task.class_of_interest(class_name), np.flatnonzero(~labelled(graph.y))
        rows = predictions[waiting]
        scores = run.task.uncertainty(rows) if toward is None else rows[:, toward]
        order = np.argsort(-scores, kind="stable")
        return cls(waiting[order], scores[order], toward)


def in_words(reasons: list[Reason]) -> str:
    """What speaks for the score, and then the strongest thing against it."""
    supporting, opposing = ([each.text for each in reasons if sign * each.effect > 0] for sign in (1, -1))
    parts = ["; ".join(supporting[:_MOST_REASONS]), *(f"Against: {text}" for text in opposing[:1])]
    return ". ".join(filter(None, parts)) or "Nothing stands out"


def review(run: Run, encoded: EncodedGraph, top: int, class_name: str | None) -> tuple[pl.DataFrame, Queue]:
    if type(top) is not int or top < 1:
        raise MargatError(f"top is {top!r}. Make it a whole number of at least 1.")
    graph, task = encoded.graph, run.task
    task.class_of_interest(class_name)  # before the work
    outputs: Tensor = run.blend.predict(encoded)
    predictions = task.predictions(outputs)
    queue, explainer = Queue.of(run, graph, predictions, class_name), Explainer(run, encoded)
    nodes = queue.nodes[:top]
    explanations = explainer.explain(
        nodes, outputs[nodes], toward=queue.toward, work=max(_LEAST_WORK, _WORK // max(1, len(nodes)))
    )
    table = run.table(graph, predictions[nodes], nodes).drop(task.details(predictions[:0]))
    reasons = pl.Series("reasons", [in_words(explainer.reasons(each)) for each in explanations], pl.String)
    return table.insert_column(1, pl.Series("score", queue.scores[:top])).insert_column(2, reasons), queue

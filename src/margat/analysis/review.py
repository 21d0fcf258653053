"""The queue of unlabelled nodes for a person to look at, each with its reasons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from margat.analysis.explain import Explainer
from margat.analysis.wording import Reason
from margat.database.ids import find_nodes, key_columns
from margat.errors import MargatError
from margat.reading.dataset import Dataset
from margat.run.run import Prepared, Run
from margat.tables.schemas import clock
from margat.tables.schemas.options import time_text
from margat.tables.schemas.spans import is_duration
from margat.tasks import Numbers, Task

_MOST_REASONS = 4


@dataclass(frozen=True)
class Queue:
    nodes: np.ndarray  # all that wait, the most pressing first
    scores: np.ndarray
    toward: int | None  # the class whose probability the score is; None where it is the uncertainty

    @classmethod
    def of(cls, task: Task, waiting: np.ndarray, predictions: np.ndarray, class_name: str | None = None) -> "Queue":
        """`predictions` are those of the `waiting` nodes."""
        toward = task.class_of_interest(class_name)
        scores = task.uncertainty(predictions) if toward is None else predictions[:, toward]
        order = np.argsort(-scores, kind="stable")
        return cls(waiting[order], scores[order], toward)


def sides(task: Task, reasons: list[Reason]) -> list[tuple[str, list[Reason]]]:
    """Under their headings: what speaks for the score, and the strongest thing against it. A number goes up or down."""
    raising, lowering = ([each for each in reasons if sign * each.effect > 0] for sign in (1, -1))
    both = [("", raising), ("Against: ", lowering)]
    if isinstance(task, Numbers):
        both = [("Higher because: ", raising), ("Lower because: ", lowering)]
        both.sort(key=lambda side: -sum(abs(each.effect) for each in side[1]))
    return [(heading, own[:most]) for (heading, own), most in zip(both, (_MOST_REASONS, 1), strict=True) if own]


def in_words(task: Task, reasons: list[Reason]) -> str:
    parts = [heading + "; ".join(each.text for each in own) for heading, own in sides(task, reasons)]
    return ". ".join(parts) or "Nothing stands out"


def first_of_slices(
    run: Run, dataset: Dataset, top: int, class_name: str | None, as_of: Any = None
) -> list[str] | None:
    """Of tables that are read in slices, the entities that head the queue. Only those are then read together."""
    if dataset.slices == 1:
        return None
    keys, outputs, _ = run.answers(dataset, as_of=as_of)
    queue = Queue.of(run.task, np.arange(len(keys)), run.task.predictions(outputs), class_name)
    return keys["id"][queue.nodes[:top]].to_list()


def _moment(given: Any, moments: clock.Moments, option: str) -> float:
    """A duration counts back from the latest row."""
    text = time_text(given)
    if is_duration(text) and text.strip()[-1].isalpha():
        return float(moments.present.max()) - clock.duration(text, moments, option)
    return clock.moment_of(text, moments, option)


def waiting_rows(prepared: Prepared, ids: Any = None, since: Any = None, until: Any = None) -> np.ndarray:
    """Those with no label, among these `ids`, and with a time from `since` up to but not including `until`."""
    database, waits = prepared.database, ~prepared.examples.has_label
    if ids is not None:
        waits &= np.isin(np.arange(len(waits)), find_nodes(database, ids))
    if since is None and until is None:
        return np.flatnonzero(waits)
    prepared.target.check_can("range of times")
    if database.tables is None or (moments := database.tables.clock) is None:
        raise MargatError("--since and --until need tables whose rows have a time. Train with --time or --split-by.")
    first = -np.inf if since is None else _moment(since, moments, "--since")
    last = np.inf if until is None else _moment(until, moments, "--until")
    if first >= last:
        raise MargatError("--since is not before --until, so no row lies between them. Swap them.")
    return np.flatnonzero(waits & (moments.at >= first) & (moments.at < last))


def review(explainer: Explainer, waiting: np.ndarray, top: int, class_name: str | None) -> tuple[pl.DataFrame, Queue]:
    if type(top) is not int or top < 1:
        raise MargatError(f"top is {top!r}. Make it a whole number of at least 1.")
    run, prepared, task = explainer.run, explainer.prepared, explainer.task
    task.class_of_interest(class_name)  # before the work
    outputs = run.outputs(prepared.encoded, waiting if len(waiting) else np.arange(1))[: len(waiting)]
    queue = Queue.of(task, waiting, task.predictions(outputs), class_name)
    nodes = queue.nodes[:top]
    outputs = outputs[np.searchsorted(waiting, nodes)]
    predictions = task.predictions(outputs)
    reasons = [each.reasons for each in explainer.explain(nodes, outputs, queue.toward)]
    cited = [[row for _, own in sides(task, each) for reason in own for row in reason.rows] for each in reasons]
    table = run.table(key_columns(prepared.database)[nodes], predictions).drop(task.details(predictions[:0]))
    table = table.insert_column(1, pl.Series("score", queue.scores[:top]))
    table = table.insert_column(2, pl.Series("reasons", [in_words(task, each) for each in reasons], pl.String))
    rows = ["; ".join(explainer.wording.book.keys(list(dict.fromkeys(each)))) for each in cited]
    return table.with_columns(cited_rows=pl.Series(rows, dtype=pl.String)), queue

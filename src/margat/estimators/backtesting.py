"""`backtest`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from margat.database import Examples
from margat.errors import MargatError, warn
from margat.estimators.base import FilePath
from margat.estimators.estimator import NodeEstimator
from margat.reading.dataset import Dataset
from margat.reading.graph import Graph, dataset_of
from margat.run.run import Prepared, Run
from margat.tables.schemas.matched import Ask
from margat.tables.split_names import TEST
from margat.targets.matching import infer
from margat.targets.periods import Stretch
from margat.tasks import METRIC_NAMES

_USUAL_PERIODS = 4


def _fitted(estimator: NodeEstimator, dataset: Dataset, stretch: Stretch) -> tuple[Run, Prepared, Examples]:
    """A model that has learned only what was known when the period began; what it reads; and the period's examples."""
    estimator = type(estimator)(**estimator.get_params())
    if stretch.parts is not None:
        split = replace(dataset, examples=replace(dataset.examples, part=stretch.parts, drawn=None), has_new_split=True)
        prepared = estimator.fit(split)._run.read(split, scoring=True)
        return estimator._run, prepared, prepared.examples[stretch.parts == TEST]
    assert dataset.tables is not None
    given = dataset.tables.given
    past = Dataset.of_tables(infer(replace(given, options=replace(given.options, as_of=stretch.time))), dataset.seed)
    run = estimator.fit(past)._run
    with warnings.catch_warnings(action="ignore"):  # that the later rows differ from the earlier is what is measured
        prepared = run.read(dataset, ask=Ask(stretch.time, with_labels=True))
    return run, prepared, prepared.examples[prepared.examples.has_label]


def _levels(run: Run, examples: Examples, predictions: np.ndarray) -> dict[str, float]:
    """The true and the predicted mean, or share of the class that is followed."""
    if examples.classes is None:
        return {"mean": examples.labels.mean(), "predicted": predictions[:, 0].mean()}
    place = run.task.class_of_interest(None if run.periods is None else run.periods.rate_of)
    if place is None:
        return {}
    return {
        "rate": run.task.label_memberships(examples.labels)[:, place].mean(),
        "predicted": predictions[:, place].mean(),
    }


def _period(estimator: NodeEstimator, dataset: Dataset, stretch: Stretch) -> dict[str, Any]:
    run, prepared, examples = _fitted(estimator, dataset, stretch)
    row: dict[str, Any] = {"time": stretch.time, "entities": len(examples)}
    if not len(examples):
        return row
    predictions, metric = run.predict(prepared.encoded, examples.rows), run.settings.metric
    row |= _levels(run, examples, predictions)
    scores = run.task.scores(examples.labels, predictions)
    coverage = {name: scores[name] for name in ("coverage",) if name in scores}
    if run.periods is None:
        return row | {metric: scores[metric]} | coverage
    rule, database = run.periods.rule, prepared.database
    rule_scores = rule.scores(run.target.rule_values(database, examples), examples)
    for name, score in rule_scores.items():
        row |= {name: None if score is None else scores[name], f"rule_{name}": score}
    shared = metric if metric in rule_scores else next(iter(rule_scores))
    comparison = run.target.against_rule(rule, database, examples, predictions, run.task, shared)
    return row | coverage | {"rule": rule.name, "verdict": comparison and comparison.verdict}


def backtest(
    estimator: NodeEstimator, graph: Graph | Dataset, periods: int | None = None, *, plot: FilePath | None = None
) -> pl.DataFrame:
    """Walk forward over the last periods of a question or a dated label, training a copy of `estimator` before each.

    The result has a row per period, with the model's scores. For a question, those of the best plain rule stand
    beside them, with the verdict of a paired test. By default there are four periods, or as many as the rows allow.
    `plot` names a .png or .svg file to draw them in.
    """
    dataset = dataset_of(graph)
    if periods is not None and (type(periods) is not int or periods < 1):
        raise MargatError(f"periods is {periods!r}. Make it a whole number of at least 1.")
    stretches = dataset.target.stretches(dataset.examples, periods or _USUAL_PERIODS)
    if periods is not None and len(stretches) < periods:
        warn(f"The rows span enough time for only {len(stretches)} of the {periods} periods.")
    from margat.report.backtest import check_plot, write_plot

    if plot is not None:
        check_plot(Path(plot))
    table = pl.DataFrame([_period(estimator, dataset, each) for each in stretches])
    if plot is not None:
        write_plot(table, dataset.target.sentence or "", Path(plot))
    return table


def spreads(table: pl.DataFrame) -> dict[str, dict[str, float]]:
    """Each score's mean and standard deviation over the periods."""
    scores = [name for name in table.columns if name.removeprefix("rule_") in METRIC_NAMES and name != "coverage"]
    values = {name: table[name].drop_nulls().to_numpy() for name in scores}
    return {
        name: {"mean": float(np.mean(each)), "spread": float(np.std(each))}
        for name, each in values.items()
        if len(each)
    }

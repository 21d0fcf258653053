"""`backtest`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from margat.estimators.base import FilePath
from margat.estimators.estimator import NodeEstimator
from margat.reading.dataset import Dataset
from margat.reading.graph import Graph, dataset_of
from margat.tables.schemas.matched import Ask
from margat.targets.matching import infer
from margat.targets.periods import followed_values


def _period(estimator: NodeEstimator, dataset: Dataset, time: str) -> dict[str, Any]:
    assert dataset.tables is not None
    given = dataset.tables.given
    past = Dataset.of_tables(infer(replace(given, options=replace(given.options, as_of=time))), dataset.seed)
    run = type(estimator)(**estimator.get_params()).fit(past)._run
    with warnings.catch_warnings(action="ignore"):  # that the later rows differ from the earlier is what is measured
        encoded, examples = run.read(dataset, ask=Ask(time, with_labels=True))
    assert run.periods is not None
    examples = examples[examples.has_label]
    row: dict[str, Any] = {"time": time, "entities": len(examples)}
    if not len(examples):
        return row
    predictions, rule = run.predict(encoded, examples.rows), run.periods.rule
    followed = run.periods.rate_of
    if examples.classes is None:
        row |= {"mean": examples.labels.mean(), "predicted": predictions[:, 0].mean()}
    else:
        predicted = predictions[:, examples.classes.index(followed)].mean()
        row |= {"rate": followed_values(examples, followed).mean(), "predicted": predicted}
    scores = run.task.scores(examples.labels, predictions)
    for metric, score in rule.scores(run.target.rule_values(encoded.database, examples), examples).items():
        row |= {metric: None if score is None else scores[metric], f"rule_{metric}": score}
    if examples.classes is None:
        row["coverage"] = scores["coverage"]
    metric = "rmse" if examples.classes is None else next(iter(run.periods.rule_scores["val"]))
    comparison = run.target.against_rule(rule, encoded.database, examples, predictions, run.task, metric)
    return row | {"rule": rule.name, "verdict": comparison and comparison.verdict}


def backtest(
    estimator: NodeEstimator, graph: Graph | Dataset, periods: int | None = None, *, plot: FilePath | None = None
) -> pl.DataFrame:
    """Walk forward over a question's last windows, training a copy of `estimator` on what was known at each.

    The result has a row per period, with the model's scores beside those of the best plain rule, and the verdict
    of a paired test. By default there are four periods, or as many as the rows allow. `plot` names a .png or .svg file
    to draw them in.
    """
    dataset = dataset_of(graph)
    times = dataset.target.backtest_times(periods)
    from margat.report.backtest import check_plot, write_plot

    if plot is not None:
        check_plot(Path(plot))
    table = pl.DataFrame([_period(estimator, dataset, time) for time in times])
    if plot is not None:
        write_plot(table, dataset.target.sentence or "", Path(plot))
    return table


def spreads(table: pl.DataFrame) -> dict[str, dict[str, float]]:
    """Each score's mean and standard deviation over the periods."""
    scores = [name for rule in table.columns if rule.startswith("rule_") for name in (rule.removeprefix("rule_"), rule)]
    values = {name: table[name].drop_nulls().to_numpy() for name in scores}
    return {
        name: {"mean": float(np.mean(each)), "spread": float(np.std(each))}
        for name, each in values.items()
        if len(each)
    }

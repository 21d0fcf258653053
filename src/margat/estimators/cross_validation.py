"""`cross_validate`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from time import perf_counter

import numpy as np

from margat.database.doubts import check_settled
from margat.database.holdout import draw_folds, draw_split
from margat.errors import MargatError
from margat.estimators.estimator import NodeEstimator
from margat.reading.dataset import Dataset
from margat.reading.graph import Graph, dataset_of
from margat.tables.split_names import TRAIN, VAL


def _splits(dataset: Dataset, among: np.ndarray, folds: int, seed: int) -> Iterator[tuple[np.ndarray, ...]]:
    labels, time, graph_id = dataset.examples.labels, dataset.examples.time, dataset.database.graph_id
    if time is None or not (dataset.database.timed or dataset.examples.drawn == "time"):
        for test in draw_folds(labels, among, graph_id, folds, seed):
            yield *draw_split(labels, among & ~test, graph_id, seed, test=False)[:2], test
        return
    bounds = np.quantile(time[among], np.arange(1, folds + 2) / (folds + 1), method="inverted_cdf")
    for start, stop in pairwise(bounds):
        earlier = among & (time <= start)
        train = earlier & (time <= np.quantile(time[earlier], 0.9, method="lower"))
        if start == stop:
            raise MargatError(f"The labelled rows have too few different times for {folds} folds. Ask for fewer.")
        yield train, earlier & ~train, among & (start < time) & (time <= stop)


def cross_validate(estimator: NodeEstimator, graph: Graph, folds: int = 5) -> dict[str, np.ndarray]:
    """Train a copy of `estimator` for each fold of the labelled nodes, and score it on that fold.

    The result has an entry per fold in `fit_time`, `test_score` and `test_<metric>`. Test nodes that
    you chose yourself take no part. Where rows are split by time, each fold learns from earlier rows only.
    """
    dataset = dataset_of(graph)
    if dataset.database.question is not None:
        raise MargatError("The windows of a question overlap, so its folds must walk forward. Use margat.backtest.")
    check_settled(dataset.database, dataset.examples)  # the folds' own masks would pass for the user's
    dataset, seed = estimator._for_training(dataset), estimator._request.seed
    examples = dataset.examples
    among = examples.has_label if examples.drawn else examples.flags(TRAIN, VAL)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= among.sum():
        raise MargatError(f"folds is {folds!r}. Make it a whole number from 2 to the {among.sum():,} labelled nodes.")
    results = defaultdict(list)
    for train, val, test in _splits(dataset, among, folds, seed):
        fold = replace(dataset, examples=replace(examples.with_parts(train, val, test), drawn=None))
        start = perf_counter()
        run = type(estimator)(**estimator.get_params()).fit(fold)._run
        results["fit_time"].append(perf_counter() - start)
        results["test_score"].append(run.metrics["test"][estimator._score_metric])
        for metric in run.task.metrics:
            results[f"test_{metric}"].append(run.metrics["test"][metric])
    return {name: np.array(values, float) for name, values in results.items()}

"""`cross_validate`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from time import perf_counter

import numpy as np

from margat._arrays import labelled
from margat.database.doubts import check_settled
from margat.database.holdout import draw_folds, draw_split
from margat.errors import MargatError
from margat.estimators.estimator import NodeEstimator
from margat.reading.graph import Graph, check_graph


def _splits(graph: Graph, among: np.ndarray, folds: int, seed: int) -> Iterator[tuple[np.ndarray, ...]]:
    time = graph._examples().time
    if time is None or not graph._base.timed:
        for test in draw_folds(graph.y, among, graph.graph_id, folds, seed):
            yield *draw_split(graph.y, among & ~test, graph.graph_id, seed, test=False)[:2], test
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
    you chose yourself take no part. Where rows are predicted as of a time, each fold learns from earlier rows only.
    """
    check_graph(graph)
    if graph._base.question is not None:
        raise MargatError("The windows of a question overlap, so its folds must walk forward. Use margat.backtest.")
    check_settled(graph._base, graph._examples())  # the folds' own masks would pass for the user's
    graph, seed = estimator._for_training(graph), estimator._request.seed
    among = labelled(graph.y) & (graph.split_drawn | graph.train_mask | graph.val_mask)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= among.sum():
        raise MargatError(f"folds is {folds!r}. Make it a whole number from 2 to the {among.sum():,} labelled nodes.")
    results = defaultdict(list)
    for train, val, test in _splits(graph, among, folds, seed):
        fold, start = graph._with(train_mask=train, val_mask=val, test_mask=test), perf_counter()
        run = type(estimator)(**estimator.get_params()).fit(fold)._run
        results["fit_time"].append(perf_counter() - start)
        results["test_score"].append(run.metrics["test"][estimator._score_metric])
        for metric in run.task.metrics:
            results[f"test_{metric}"].append(run.metrics["test"][metric])
    return {name: np.array(values, float) for name, values in results.items()}

"""`cross_validate`."""

from collections import defaultdict
from dataclasses import replace
from time import perf_counter

import numpy as np

from margat.errors import MargatError
from margat.estimators.estimator import NodeEstimator
from margat.reading.graph import Graph, dataset_of
from margat.tables.split_names import TRAIN, VAL


def cross_validate(estimator: NodeEstimator, graph: Graph, folds: int = 5) -> dict[str, np.ndarray]:
    """Train a copy of `estimator` for each fold of the labelled nodes, and score it on that fold.

    The result has an entry per fold in `fit_time`, `test_score` and `test_<metric>`. Test nodes that
    you chose yourself take no part. Where rows are split by time, each fold learns from earlier rows only.
    """
    dataset = dataset_of(graph)
    dataset.target.check_can("cross_validate")
    dataset.check_settled()  # the folds' own masks would pass for the user's
    dataset, seed = estimator._for_training(dataset), estimator._request.seed
    examples = dataset.examples
    among = examples.has_label if examples.drawn else examples.flags(TRAIN, VAL)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= among.sum():
        raise MargatError(f"folds is {folds!r}. Make it a whole number from 2 to the {among.sum():,} labelled nodes.")
    results = defaultdict(list)
    for train, val, test in dataset.target.folds(dataset.database, examples, among, folds, seed):
        fold = replace(dataset, examples=replace(examples.with_parts(train, val, test), drawn=None))
        start = perf_counter()
        run = type(estimator)(**estimator.get_params()).fit(fold)._run
        results["fit_time"].append(perf_counter() - start)
        results["test_score"].append(run.metrics["test"][estimator._score_metric])
        for metric in run.task.metrics:
            results[f"test_{metric}"].append(run.metrics["test"][metric])
    return {name: np.array(values, float) for name, values in results.items()}

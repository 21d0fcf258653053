"""What an analyst would build instead: LightGBM on a node's columns and on aggregates of its neighbours."""

import lightgbm
import numpy as np
from scipy import sparse

import margat

_MOST_OWN, _MOST_AGGREGATED = 1000, 100  # columns, the best filled first


def _neighbours(graph: margat.Graph) -> sparse.csr_array:
    """Between the nodes to predict. Two that share a node of another table are neighbours too."""
    size, count = graph.x.shape[0], graph.num_nodes
    links = sparse.csr_array((np.ones(graph.num_edges), tuple(graph.edge_index)), shape=(size, size))
    links = links + links.T
    links = sparse.csr_array(links[:count, :count] + links[:count, count:] @ links[count:, :count])
    links = links - sparse.diags_array(links.diagonal())
    return sparse.csr_array(links > 0, dtype=np.float32)


def _extremes(groups: sparse.csr_array, values: np.ndarray) -> list[np.ndarray]:
    filled, results = np.flatnonzero(np.diff(groups.indptr)), []
    for reduce in (np.minimum, np.maximum):
        results.append(np.full((groups.shape[0], values.shape[1]), np.nan, np.float32))
        for column in range(values.shape[1]):
            results[-1][filled, column] = reduce.reduceat(values[groups.indices, column], groups.indptr[filled])
    return results


def _mean(groups: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / groups.sum(1).clip(1)) @ groups


def _label_shares(mean: sparse.csr_array, labels: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
    """At one and two hops, drawn toward the overall share. A node's own label is taken out of walks that return."""
    shown = np.c_[labels * known[:, None], known]
    first = mean @ shown
    second = mean @ first - mean.multiply(mean.T).sum(1)[:, None] * shown
    return [(each[:, :-1] + 0.05 * labels[known].mean(0)) / (each[:, -1:] + 0.05) for each in (first, second)]


def features(graph: margat.Graph, labels: np.ndarray) -> np.ndarray:
    x = sparse.csc_array(graph.x[: graph.num_nodes])
    x = x[:, np.argsort(-np.diff(x.indptr), kind="stable")[:_MOST_OWN]].toarray()
    links, aggregated = _neighbours(graph), x[:, :_MOST_AGGREGATED]
    mean = _mean(links)
    columns = [
        x,
        np.log1p(links.sum(1))[:, None],
        near := mean @ aggregated,
        mean @ near,
        *_extremes(links, aggregated),
    ]
    if graph.edge_attr is not None:
        for ends in graph.edge_index:
            edges = sparse.csr_array((np.ones(len(ends)), (ends, np.arange(len(ends)))), (len(x), len(ends)))
            columns += [edges.sum(1)[:, None], _mean(edges) @ graph.edge_attr, *_extremes(edges, graph.edge_attr)]
    return np.hstack([*columns, *_label_shares(mean, labels, graph.train_mask)], dtype=np.float32)


def predict(graph: margat.Graph, seed: int, threads: int) -> np.ndarray:
    """Probabilities, or numbers, for every node. It stops on the validation nodes."""
    is_number, y, train, val = graph.y.dtype.kind == "f", graph.y, graph.train_mask, graph.val_mask
    x = features(graph, np.nan_to_num(y)[:, None] if is_number else y[:, None] == np.arange(y.max() + 1))
    booster = lightgbm.LGBMRegressor if is_number else lightgbm.LGBMClassifier
    model = booster(
        n_estimators=2000, learning_rate=0.05, colsample_bytree=0.5, random_state=seed, n_jobs=threads, verbose=-1
    )
    model.fit(x[train], y[train], eval_set=[(x[val], y[val])], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    return model.predict(x) if is_number else model.predict_proba(x)

"""Ranks edges by how likely they are to be false, with no list of false ones to learn from.

Random decoys are mixed into the graph, and a small model learns to tell them from the given edges.
The given edges that it still takes for decoys are the suspects.
"""

import warnings
from collections.abc import Callable

import numpy as np
import polars as pl

from margat.analysis.edge_features import SHOWN, EdgeFeatures
from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.links import given_edges, link_columns
from margat.errors import warn
from margat.graph.ids import graph_column, node_names
from margat.graph.noise import add_decoys

_DECOY_SHARE = 0.15  # few, so that they change the graph little
_EXAMPLES = 30_000  # of each kind
_MOST_ROUNDS = 8
_CHUNK = 1 << 17
_FEWEST_DECOYS = 10


def _examples(analysis: GraphAnalysis, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The features of some given edges and of as many decoys, measured in the same graphs."""
    graph, given, decoys = analysis.graph, [], []
    count = int(np.clip(_DECOY_SHARE * graph.num_edges, 5, _EXAMPLES))
    proper = np.flatnonzero(graph.edge_index[0] != graph.edge_index[1])
    for _ in range(min(_MOST_ROUNDS, -(-_EXAMPLES // count))):
        noisy = add_decoys(graph, count, random)
        edges = EdgeFeatures(GraphAnalysis(analysis.run, analysis.encoded.with_graph(noisy)), analysis.topics)
        decoys.append(edges.of(slice(graph.num_edges, None))[1])
        given.append(edges.of(random.choice(proper, min(len(proper), 2 * count), replace=False))[1])
    return np.concatenate(given), np.concatenate(decoys)


def _judge(analysis: GraphAnalysis) -> Callable[[np.ndarray], np.ndarray]:
    """A function from features to suspicion."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    seed = analysis.seed
    given, decoys = _examples(analysis, np.random.default_rng([seed, 2_000_003]))
    if min(len(given), len(decoys)) < _FEWEST_DECOYS:
        warn(
            "The graph is too small or too dense to compare its edges with random ones, so each gets a suspicion "
            "of 0.5."
        )
        return lambda features: np.full(len(features), 0.5)
    x, y = (np.concatenate([given, decoys]).astype(np.float64), np.arange(len(given) + len(decoys)) >= len(given))
    judges = [LogisticRegression(max_iter=300)]
    if len(decoys) > 1000:  # enough to learn how the features interact
        judges.append(
            MLPClassifier(
                (32,), alpha=0.03, batch_size=512, learning_rate_init=0.005, max_iter=30, random_state=seed % 2**32
            )
        )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = [make_pipeline(StandardScaler(), judge).fit(x, y) for judge in judges]

    def log_ratio(features: np.ndarray) -> np.ndarray:
        """How much more typical of a decoy than of a given edge."""
        chances = np.array([judge.predict_proba(features.astype(np.float64))[:, 1] for judge in fitted])
        chances = chances.clip(1e-12, 1 - 1e-12)
        return np.log(chances / (1 - chances)).mean(0) + np.log(len(given) / len(decoys))

    # Hardly any true edge looks more random than the median decoy, while half of the false ones do.
    false_share = float(np.clip(2 * (log_ratio(given) > np.median(log_ratio(decoys))).mean(), 1 / len(given), 1))
    if false_share > 0.7:
        warn("Most edges look no different from random ones, so their suspicion says little about any one of them.")

    def suspicion(features: np.ndarray) -> np.ndarray:
        chance = false_share * np.exp(log_ratio(features))  # Bayes' rule
        return chance / (1 + chance**4) ** 0.25  # kept below 1, without ties

    return suspicion


def edge_scores(analysis: GraphAnalysis, chosen: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The suspicion and the `SHOWN` evidence of each edge, or of the `chosen` ones."""
    index = analysis.graph.edge_index if chosen is None else analysis.graph.edge_index[:, chosen]
    suspicion, shown = np.zeros(index.shape[1]), np.zeros((index.shape[1], len(SHOWN)), np.float32)
    if len(suspicion):
        judge, edges = _judge(analysis), EdgeFeatures(analysis, analysis.topics)
        for start in range(0, len(suspicion), _CHUNK):
            part = slice(start, start + _CHUNK)
            shown[part], features = edges.of(part if chosen is None else chosen[part])
            suspicion[part] = judge(features)
    suspicion[index[0] == index[1]] = 0  # a loop links nothing
    return suspicion, shown


def audit_edges(analysis: GraphAnalysis, chosen: np.ndarray | None = None) -> pl.DataFrame:
    """The most suspicious first. The last column, `edge`, is each one's place in `graph.edge_index`."""
    graph, given = analysis.graph, given_edges(analysis.graph)
    if given is not None:
        chosen = given if chosen is None else np.intersect1d(chosen, given)
    suspicion, shown = edge_scores(analysis, chosen)
    order = np.argsort(-suspicion, kind="stable")
    edges = order if chosen is None else chosen[order]
    ends = dict(zip(("source", "target"), graph.edge_index[:, edges], strict=True))
    labels = {"label": graph.y, "prediction": analysis.decided}
    columns = {
        **{end: node_names(graph, nodes) for end, nodes in ends.items()},
        "suspicion": suspicion[order],
        **{name: pl.Series(shown[order, column], nan_to_null=True) for column, name in enumerate(SHOWN)},
        **{f"{end}_{kind}": analysis.text(y, nodes) for kind, y in labels.items() for end, nodes in ends.items()},
        **graph_column(graph, ends["source"]),
        **link_columns(graph, edges),
        "edge": edges,
    }
    return pl.DataFrame(columns).with_columns(pl.col("shared_neighbours").cast(pl.Int32))

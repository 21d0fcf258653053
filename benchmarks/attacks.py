"""The default preset under false edges that were placed on purpose, beside the features-only model."""

import bisect
import sys
import warnings
from typing import Any

import numpy as np
import polars as pl
import torch
from attacked_data import RATES, attacked, is_false, nettack_targets
from harness import publish
from sklearn.metrics import roc_auc_score
from trials import finished, mean_text, once

import margat
from margat.analysis.audit import edge_scores
from margat.features.encoded import EncodedDatabase
from margat.reading.dataset import Dataset
from margat.reading.graph import ReadGraph
from margat.run.run import Run
from margat.trust.trust import DOUBTFUL

_VICTIMS, _LIKELY, _OF_EACH_SORT = 40, 150, 8
_GROWTH = 0.1  # the share of the honest edges that arrive along with the attack
CASES = {
    **{f"cora, {edges}": ("cora", edges) for edges in RATES},
    "polblogs, clean": ("polblogs", "clean"),
    "polblogs, meta25": ("polblogs", "meta25"),
    "cora, Nettack's targets, clean": ("cora", "clean"),
    "cora, Nettack's targets": ("cora", "nettack5"),
    "cora, aimed at unlabelled nodes": ("cora", "clean"),
    "cora, greedy search": ("cora", "clean"),
    "cora, before a tenth of its honest edges arrive": ("cora", "clean"),
    "cora, with those honest new edges": ("cora", "clean"),
    "cora, with those honest new edges, `screening=false`": ("cora", "clean"),
    "cora, greedy search among honest new edges": ("cora", "clean"),
}


def _with_edges(graph: margat.Graph, pairs: np.ndarray) -> margat.Graph:
    return ReadGraph(Dataset(graph.dataset.encoded.with_edges(pairs), graph.dataset.examples))


def _aimed_at_unlabelled(graph: margat.Graph, random: np.random.Generator) -> margat.Graph:
    """A quarter more edges, each between two test nodes of different classes. The attacker knows the labels."""
    pairs = random.choice(np.flatnonzero(graph.test_mask), (2, graph.num_edges))
    pairs = pairs[:, graph.y[pairs[0]] != graph.y[pairs[1]]][:, : graph.num_edges // 4]
    return _with_edges(graph, np.c_[graph.edge_index, pairs])


def _let_through(model: margat.NodeClassifier, graph: margat.Graph, node: int) -> np.ndarray:
    """The nodes that a new edge from this one could reach without being set aside."""
    database, known = graph.dataset.encoded, model._run.trust.known
    free = np.flatnonzero(~database.topology.linked(np.arange(graph.num_nodes), np.full(graph.num_nodes, node)))
    if (arrivals := model._run.trust.arrivals(database)) is None:
        return free
    victim, senders, receivers = np.full(len(free), node), arrivals.ends.ravel(), arrivals.ends[::-1].ravel()
    free = free[np.argsort(-known.support(np.stack([free, victim])))]
    votes = np.zeros(known.beliefs.shape)
    np.add.at(votes, receivers, known.votes(senders, receivers))
    outvotes = known.is_outvoted(victim, votes[node] + known.votes(free, victim))
    outvotes |= known.is_outvoted(free, votes[free] + known.votes(victim, free))

    def doubt(other: int) -> float:
        return arrivals.doubts_in(np.array([[node], [other]]))[0]

    # Among the edges that outvote an end, as among the others, the doubt rises as the support falls.
    groups = free[outvotes], free[~outvotes]
    return np.concatenate([each[: bisect.bisect(each, DOUBTFUL, key=doubt)] for each in groups])


def _candidates(
    graph: margat.Graph,
    node: int,
    allowed: np.ndarray,
    probabilities: np.ndarray,
    unlinked: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Up to 48 of the `allowed` nodes, of six sorts. `unlinked` has the probabilities in a graph with no edges."""
    label, edges = graph.y[node], graph.edge_index
    rival = next(each for each in np.argsort(-probabilities[node]) if each != label)
    surest = allowed[np.argsort(probabilities[allowed, label] - probabilities[allowed, rival])][:_LIKELY]
    neighbours = edges[:, (edges == node).any(0)]
    sorts = [
        surest,
        random.permutation(surest),
        surest[np.argsort(-(graph.x[surest] @ graph.x[[node]].T).toarray().ravel())],  # which the scorer trusts
        surest[np.isin(surest, edges[:, np.isin(edges, neighbours).any(0)])],  # as it does those that close a triangle
        allowed[np.argsort(probabilities[allowed, label])],
        allowed[np.argsort(unlinked[allowed, label] - unlinked[allowed, rival])],  # whose harm the trust may not see
    ]
    return np.unique(np.concatenate([each[:_OF_EACH_SORT] for each in sorts]))


def _margin(run: Run, encoded: EncodedDatabase, edges: np.ndarray, node: int, label: int) -> float:
    """Of the node's label over its rival, with these edges. This skips the checks that `predict` makes."""
    database = encoded.database.with_edges(edges)
    if (aside := run.trust.set_aside(database, has_training_rows=True)) is not None:
        database = database.without_edges(aside)
    (probabilities,) = run.predict(encoded.with_database(database), np.array([node]))
    return probabilities[label] - np.delete(probabilities, label).max()


def _greedy(model: margat.NodeClassifier, graph: margat.Graph, victims: np.ndarray, seed: int) -> np.ndarray:
    """Whether each victim is still right after as many new edges as it had, each the worst of some likely ones.

    The attacker asks the trained model itself, with its trust, and attacks each victim in a graph of its own.
    """
    random, probabilities, right = np.random.default_rng(seed), model.predict_proba(graph), []
    unlinked = model.predict_proba(_with_edges(graph, graph.edge_index[:, :0]))
    encoded = model._run.read(graph.dataset).encoded
    for node in victims:
        label, current, now = graph.y[node], graph, probabilities[node]
        for _ in range(graph.dataset.encoded.topology.in_degree[node]):
            if now.argmax() != label or not len(allowed := _let_through(model, current, node)):
                break
            tried = _candidates(current, node, allowed, probabilities, unlinked, random)
            options = [np.c_[current.edge_index, [node, other]] for other in tried]
            margins = [_margin(model._run, encoded, edges, node, label) for edges in options]
            current = _with_edges(graph, options[np.argmin(margins)])
            (now,) = model.predict_proba(current, [graph.ids[node]])
        right.append(now.argmax() == label)
    return np.array(right)


def measure(case: str, model: str, seed: int) -> dict[str, Any]:
    name, edges = CASES[case]
    graph, clean, random = attacked(name, edges), attacked(name, "clean"), np.random.default_rng(seed)
    if "unlabelled" in case:
        graph = _aimed_at_unlabelled(graph, random)
    seen = graph
    if "honest" in case:
        seen = _with_edges(graph, graph.edge_index[:, np.random.default_rng(seed).random(graph.num_edges) > _GROWTH])
    if "before" in case:
        graph = seen
    settings = {"screening": False} if "screening=false" in case else {}
    fitted, scored = margat.NodeClassifier(model, seed=seed, **settings).fit(seen), np.flatnonzero(graph.test_mask)
    if "Nettack" in case:
        scored = nettack_targets(name, graph)
    elif "greedy" in case:
        scored = random.choice(scored, _VICTIMS, replace=False)
    right, more = (fitted.predict(graph) == graph.y)[scored], {}
    if model == "cgat" and "greedy" in case:
        more, right = {"before": float(right.mean())}, _greedy(fitted, graph, scored, seed)
    elif model == "cgat" and seed == 0 and (false := is_false(graph, clean)).any():
        found = edge_scores(fitted._analysis(graph))
        more = {"audit": roc_auc_score(false, found.suspicion), "estimated": found.false_share, "false": false.mean()}
        more["clue"] = max(roc_auc_score(false, -clue) for clue in found.shown.T)
    aside = fitted._run.trust.aside
    return {"accuracy": float(right.mean()), "set aside": 0 if aside is None else len(aside.ends), **more}


def _publish(rows: pl.DataFrame) -> None:
    table = []
    for case in CASES:
        ours, alone = (rows.filter(case=case, model=model) for model in ("cgat", "mlp"))
        row = {"graph": case, "default": mean_text(ours["accuracy"]), "seeds": len(ours)}
        row |= {"features only": mean_text(alone["accuracy"]), "edges set aside": int(ours["set aside"].mean() or 0)}
        titles = {
            "false": "false edges",
            "estimated": "audit's estimate",
            "audit": "audit's ROC AUC",
            "clue": "best clue's",
        }
        table.append(row | {title: mean_text(ours[column]) for column, title in titles.items()})
    publish("attacks", table)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for case in CASES if sys.argv[1:] != ["publish"] else ():
        for seed in range(3 if "greedy" in case else 5):
            once("attacks", measure, case=case, model="cgat", seed=seed)
            # The features-only model reads no edge, so its score differs only where other nodes are scored.
            if case == "cora, clean" or "Nettack" in case or "greedy" in case or "unlabelled" in case:
                once("attacks", measure, case=case, model="mlp", seed=seed)
    _publish(finished("attacks"))

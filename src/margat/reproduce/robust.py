"""The experiments on the default preset: its accuracy, its resistance to noise, and its audits."""

from collections.abc import Iterator
from typing import Any

from margat.datasets.public import DATASETS
from margat.reproduce.experiment import Experiment, Point
from margat.reproduce.trials import Trial, test_score

_SMALL = ("cora", "citeseer")
_CITATIONS = (*_SMALL, "pubmed")
_TUNED = (*_CITATIONS, "ppi", "amazon-photo", "minesweeper", "chameleon-filtered")
_SEEDS = {"ppi": 1, "actor": 10, "minesweeper": 3, "chameleon-filtered": 10}  # where not 5
_BASELINE_SEEDS = 3
_TEST_NOISE = ("", "random:0.5", "random:1", "random:2", "lookalikes:1", "hubs:1")
_REWIRED = "rewired:1"
_FROM_TRAINING_LABELS = {  # alone, as published figures are
    "Without the closing steps": "",
    "And with 20 labels per class": "labels:20",
    "The same, and no features": "labels:20 featureless:1",
}
_MLPS: dict[str, dict[str, Any]] = {
    "one hidden layer": {"model": "mlp", "layers": 2, "readout": "attention", "activation": "relu"},
    "two hidden layers": {"model": "mlp", "layers": 2, "readout": "linear"},
}
_INGREDIENTS: dict[str, dict[str, Any]] = {
    "Default": {},
    "without L_g": {"structure_weight": 0.0},
    "without L_b": {"boundary_weight": 0.0},
    "without both constraints": {"structure_weight": 0.0, "boundary_weight": 0.0},
    "without edge evidence": {"evidence": False},
    "without decoys": {"decoys": 0.0},
    "without the own path": {"own_path": False},
    "without self-training": {"self_training": 0.0},
    "without weight averaging": {"averaging": 0.0},
    "without a minimum of epochs": {"min_epochs": 1},
    "without the closing steps": {"closing_steps": 0},
    "with top-4": {"top_k": 4},
}


def _trial(dataset: str, seed: int, request: dict[str, Any] | None = None, on: str = "") -> Trial:
    """Trained and tested on the same graph; a small clean one is tested under noise as well."""
    return Trial(dataset, "default", seed, request or {}, on, _TEST_NOISE if dataset in _SMALL and not on else (on,))


def _features_only(panel: str, dataset: str, seed: int, x: float | None = None) -> Iterator[Point]:
    for name, request in _MLPS.items():
        yield Point(panel, "Best MLP", x, _trial(dataset, seed, request), rival=name)


def _accuracy(dataset: str, seed: int) -> Iterator[Point]:
    if seed >= _SEEDS.get(dataset, 5):
        return
    yield Point("Test score", "Default", None, _trial(dataset, seed))
    yield Point("Calibration error", "Default", None, _trial(dataset, seed), "calibration_error")
    if dataset in (*_CITATIONS, "actor"):
        yield from _features_only("Test score", dataset, seed)
    if dataset == "minesweeper" and seed == 0:  # as published figures have it
        request = {"label_inputs": False, "trees": False}
        yield Point("Test score", "Without labels as inputs", None, _trial(dataset, seed, request))
    if dataset in _SMALL:
        yield Point("Test score", "Every edge random", None, _trial(dataset, seed, on=_REWIRED), test_score(_REWIRED))
    if dataset == "cora":
        for name, changes in _FROM_TRAINING_LABELS.items():
            trial = _trial(dataset, seed, {"closing_steps": 0}, changes)
            yield Point("Test score", name, None, trial, test_score(changes))


def _noise(dataset: str, seed: int) -> Iterator[Point]:
    """Each baseline gets two forms, and validation picks one for each amount of noise."""
    for panel, kind, ratios in (
        ("Random edges", "random", (0, 0.5, 1, 2)),
        ("Look-alikes", "lookalikes", (0, 1)),
        ("Spam hubs", "hubs", (0, 1)),
    ):
        for ratio in ratios:
            noise = f"{kind}:{ratio}" if ratio else ""
            yield Point(panel, "Default", ratio, _trial(dataset, seed, on=noise), test_score(noise))
            yield Point(panel, "Default, trained clean", ratio, _trial(dataset, seed), test_score(noise))
            if seed >= _BASELINE_SEEDS:
                continue
            for name, model in (("GAT", "gat"), ("GATv2", "gatv2")):
                for residual in (False, True):
                    request = {"model": model, "layers": 2, "residual": residual}
                    yield Point(
                        panel,
                        name,
                        ratio,
                        _trial(dataset, seed, request, noise),
                        test_score(noise),
                        f"residual={residual}",
                    )
            for threshold in (0.02, 0.06):
                pruned = f"{noise} pruned:{threshold}".strip()
                request = {"model": "gcn", "layers": 2, "residual": False}
                yield Point(
                    panel,
                    "GCN, pruned",
                    ratio,
                    _trial(dataset, seed, request, pruned),
                    test_score(pruned),
                    f"cosine {threshold}",
                )
            yield from _features_only(panel, dataset, seed, ratio)


def _ingredients(dataset: str, seed: int) -> Iterator[Point]:
    for name, request in _INGREDIENTS.items():
        for panel, noise in (("Clean", ""), ("Edges doubled at test time", "random:1")):
            yield Point(panel, name, None, _trial(dataset, seed, request), test_score(noise))


_SHARES = "Estimated share of false edges"
_AUDITS = {
    "random:1": {
        "Edges doubled: ROC AUC": {
            "Audit": "audit auc",
            "Cosine and shared neighbours": "heuristic auc",
            "Best single clue": "clue auc",
        },
        "Edges doubled: a plain GCN's accuracy": {"Given edges": "gcn noisy", "Cleaned edges": "gcn cleaned"},
        _SHARES: {"With 50%": "estimated share"},
    },
    "random:0.25": {_SHARES: {"With 20%": "estimated share"}},
    "random:0.05": {
        "5% false edges: precision in the top 100": {
            "Audit": "audit top",
            "Cosine and shared neighbours": "heuristic top",
            "Best single clue": "clue top",
        },
        _SHARES: {"With 4.8%": "estimated share"},
    },
    "flipped:0.1": {
        "10% of training labels flipped": {
            "ROC AUC": "label auc",
            "Precision among as many as were flipped": "label top",
        }
    },
    "": {
        "Fall in probability without two neighbours": {
            "Top by effect": "by effect",
            "Top by weight": "by weight",
            "Random": "at random",
        }
    },
}


def _audit(dataset: str, seed: int) -> Iterator[Point]:
    for changes, panels in _AUDITS.items():
        if changes or dataset in _SMALL:  # faithfulness predicts the whole graph 120 times
            trial = Trial(dataset, "default", seed, {}, changes, (), "audit")
            yield from (
                Point(panel, name, None, trial, measure)
                for panel, rows in panels.items()
                for name, measure in rows.items()
            )


def _sampling(dataset: str, seed: int) -> Iterator[Point]:
    yield Point("", "Full batch", None, _trial(dataset, seed, {"trees": False}))
    yield Point("", "Sampled", None, _trial(dataset, seed, {"trees": False, "batch_size": 1024}))


def _tuning(dataset: str, seed: int) -> Iterator[Point]:
    tuned = Trial(dataset, "default", seed, extra="tune:10")
    for panel, measure in (("Test score", "test"), ("Validation score", "val")):
        yield Point(panel, "Default", None, _trial(dataset, seed), measure)
        yield Point(panel, "Tuned", None, tuned, measure)
    yield Point("Trials", "Tuned", None, tuned, "trials")


ROBUST = {
    "accuracy": Experiment("The default preset on every data set", tuple(DATASETS), 10, _accuracy, y_name="%"),
    "noise": Experiment("Accuracy against false edges", _SMALL, 5, _noise, "False edges per real one"),
    "ingredients": Experiment("The default preset without each part", _SMALL, 5, _ingredients),
    "tuning": Experiment("The default preset after ten minutes of search", _TUNED, 1, _tuning, y_name=""),
    "audit": Experiment("Finding false edges and wrong labels", _CITATIONS, 1, _audit, y_name="%"),
    "sampling": Experiment("Sampled against full-batch training", ("pubmed", "amazon-photo"), 1, _sampling),
}

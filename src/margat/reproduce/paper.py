"""The experiments of Wang et al. 2019."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from margat.reproduce.experiment import MODEL_NAMES, Experiment, Point
from margat.reproduce.trials import Trial, test_score

CITATIONS = ("cora", "citeseer", "pubmed")
_RATIOS = (0.1, 0.2, 0.3, 0.4, 0.5)
_DEPTHS = (2, 4, 6, 8, 16)
_ABLATIONS: dict[str, dict[str, Any]] = {
    "C-GAT": {},
    "without L_g": {"structure_weight": 0.0},
    "without L_b": {"boundary_weight": 0.0},
    "without top-k": {"top_k": 0},
    "uniform negatives": {"negative_sampling": "uniform"},
}
# The paper's grid, without its two smallest learning rates, and then what it leaves open.
_GRID: dict[str, tuple[Any, ...]] = {
    "learning_rate": (0.005, 0.005, 0.001),
    "weight_decay": (0.0001, 0.0005, 0.001),
    "heads": (1, 2),
    "readout": ("attention", "linear"),
    "dropout": (0.2, 0.5),
    "input_dropout": (0.0, 0.3, 0.6),
    "attention_dropout": (0.0, 0.3),
}
_MARGIN_GRID = {
    **dict.fromkeys(("structure_weight", "boundary_weight"), (1.0, 1.0, 2.0, 5.0, 10.0)),
    **dict.fromkeys(("structure_margin", "boundary_margin"), (0.1, 0.2, 0.3, 0.5)),
}
_FIRST_ROUND = {"scaling": "rows", "activation": "elu"}  # whatever the presets have since become
_REGULARISED = {"input_dropout": 0.6, "weight_decay": 0.0005, "attention_dropout": 0.0}
_STRICT = {
    "scaling": "columns",
    "heads": 2,
    "input_dropout": 0.3,
    "weight_decay": 0.0001,
    "attention_dropout": 0.0,
    "structure_weight": 1.0,
    "boundary_weight": 5.0,
    "structure_margin": 0.5,
    "boundary_margin": 0.5,
}


class _Round(NamedTuple):
    """A second round: each model's first winner, as it is and with each of some changes."""

    folds: int
    winners: dict[str, int]  # candidate numbers
    changes: tuple[dict[str, Any], ...]


_SECOND_ROUNDS = {
    "cora": _Round(
        3,
        {"mlp": 2, "gcn": 7, "sage": 4, "gat": 8, "gatv2": 6, "cgat": 8},
        ({}, _REGULARISED | {"heads": 2}, _REGULARISED | {"heads": 4}),
    ),
    "pubmed": _Round(
        1,
        {"mlp": 2, "gcn": 4, "sage": 3, "gat": 4, "gatv2": 4, "cgat": 4},
        ({}, _STRICT, _STRICT | {"activation": "relu", "readout": "attention", "boundary_weight": 10.0}),
    ),
}


def _trial(dataset: str, seed: int, request: dict[str, Any], **options: Any) -> Trial:
    return Trial(dataset, f"paper-{dataset}", seed, request, **options)


def _affordable(dataset: str, seed: int, *, main: bool) -> bool:
    """A run on PPI takes a hundred times as long as one on Cora."""
    return dataset != "ppi" or seed < (3 if main else 1)


def _classification(dataset: str, seed: int) -> Iterator[Point]:
    for model, name in MODEL_NAMES.items():
        if _affordable(dataset, seed, main=model in ("gat", "cgat")):
            yield Point("", name, None, _trial(dataset, seed, {"model": model}))


def _ablation(dataset: str, seed: int) -> Iterator[Point]:
    for name, request in _ABLATIONS.items():
        if _affordable(dataset, seed, main=not request):
            yield Point("", name, None, _trial(dataset, seed, request))


def _ablation_under_noise(dataset: str, seed: int) -> Iterator[Point]:
    neither = {"without L_g and L_b": {"structure_weight": 0.0, "boundary_weight": 0.0}}
    for name, request in (_ABLATIONS | neither).items():
        clean = _trial(dataset, seed, request, test_on=("", "random:0.5", "random:1", "lookalikes:1"))
        for ratio in (0, 0.5, 1):
            yield Point("Random edges at test time", name, ratio, clean, test_score(f"random:{ratio}" if ratio else ""))
        yield Point("Look-alikes at test time", name, 1, clean, test_score("lookalikes:1"))
        noisy = _trial(dataset, seed, request, train_on="random:1", test_on=("random:1",))
        yield Point("Random edges in training too", name, 1, noisy, test_score("random:1"))


def _robustness(dataset: str, seed: int) -> Iterator[Point]:
    for model in ("gat", "cgat"):
        name, request = MODEL_NAMES[model], {"model": model}
        clean = _trial(dataset, seed, request, test_on=("", *(f"per-node:{ratio}" for ratio in _RATIOS)))
        for ratio in (0.0, *_RATIOS):
            yield Point(
                "Edges added at test time", name, ratio, clean, test_score(f"per-node:{ratio}" if ratio else "")
            )
            for panel, change in (("Edges dropped in training", "dropped"), ("Edges added in training", "per-node")):
                yield Point(
                    panel, name, ratio, _trial(dataset, seed, request, train_on=f"{change}:{ratio}") if ratio else clean
                )


def _deep(dataset: str, seed: int, layers: int, **request: Any) -> Trial:
    return _trial(dataset, seed, {"layers": layers, **request}, extra="curves")


def _depth(dataset: str, seed: int) -> Iterator[Point]:
    for layers in _DEPTHS:
        for model in ("gat", "cgat"):
            yield Point("", MODEL_NAMES[model], layers, _deep(dataset, seed, layers, model=model))


def _curves(dataset: str, seed: int) -> Iterator[Point]:
    panels = {"Training loss": "loss", "Training accuracy, %": "train_accuracy", "Validation accuracy, %": "val_score"}
    for layers in _DEPTHS:
        for panel, measure in panels.items():
            yield Point(panel, f"GAT, {layers} layers", None, _deep(dataset, seed, layers, model="gat"), measure)


def _top_k(dataset: str, seed: int) -> Iterator[Point]:
    for k in (1, 2, 4, 6, 8, 10, 20):
        for name, noise in (("clean", ""), ("10% more edges, at random", "random:0.1")):
            trial = _trial(dataset, seed, {"top_k": k}, train_on=noise, test_on=(noise,))
            yield Point("", name, k, trial, test_score(noise))


def _smoothing(dataset: str, seed: int) -> Iterator[Point]:
    requests: dict[str, dict[str, Any]] = {
        "GAT": {"model": "gat"},
        # Identity skips, as in theorem 3. With learned ones (`residual`), 16 layers blow up and learn nothing.
        "GAT with residuals": {"model": "gat", "shortcuts": True},
        "C-GAT": {},
    }
    for name, request in requests.items():
        yield Point("Cosine distance between nodes, trained", name, None, _deep(dataset, seed, 16, **request), "spread")
        untrained = _deep(dataset, seed, 16, **request, epochs=1, learning_rate=0.0)
        yield Point("Cosine distance between nodes, untrained", name, None, untrained, "spread")


def candidates(count: int, *, margins: bool) -> list[dict[str, Any]]:
    """Draws from the grid, in which each value of a setting occurs about equally often."""
    grid, random = _GRID | (_MARGIN_GRID if margins else {}), np.random.default_rng(0)
    columns = {name: random.permutation(np.arange(count) % len(values)) for name, values in grid.items()}
    return [{name: grid[name][column[row]] for name, column in columns.items()} for row in range(count)]


def _selection(dataset: str, seed: int) -> Iterator[Point]:
    """Every model meets the same candidates. The test set is not scored."""
    for model, name in MODEL_NAMES.items():
        drawn = candidates(4 if dataset == "pubmed" else 8, margins=model == "cgat")
        requests = [_FIRST_ROUND | request for request in drawn]
        for number, request in enumerate(requests if seed == 0 else [], 1):
            yield Point("One seed", name, number, _trial(dataset, seed, {"model": model, **request}, test_on=()), "val")
        if (second := _SECOND_ROUNDS.get(dataset)) is None or seed >= second.folds:
            continue
        for number, changes in enumerate(second.changes, 1):
            request = {"model": model, **requests[second.winners[model] - 1]}
            request |= {key: value for key, value in changes.items() if model == "cgat" or key not in _MARGIN_GRID}
            trial = _trial(dataset, seed, request, train_on=f"fold:{seed}", test_on=())
            yield Point("Cross-validated", name, number, trial, "val")


PAPER = {
    "classification": Experiment("Table 2: the models", (*CITATIONS, "ppi"), 10, _classification),
    "ablation": Experiment("Table 2: C-GAT without each part", (*CITATIONS, "ppi"), 10, _ablation),
    "ablation-noise": Experiment(
        "C-GAT without each part, under false edges", ("cora",), 5, _ablation_under_noise, "False edges per real one"
    ),
    "robustness": Experiment("Figures 2 and 4: edges added and dropped", ("cora",), 5, _robustness, "Ratio"),
    "depth": Experiment("Figures 2 and 4: deeper networks", ("cora", "citeseer"), 5, _depth, "Layers"),
    "curves": Experiment("Figure 3: deep GAT's training", ("citeseer",), 5, _curves, "Epoch", ""),
    "top-k": Experiment("Figure 2: the neighbours kept", ("cora",), 5, _top_k, "k"),
    "smoothing": Experiment("How alike the nodes become", ("cora",), 5, _smoothing, "Layer", ""),
    "selection": Experiment(
        "How the paper presets were chosen", CITATIONS, 3, _selection, "Candidate", "Validation accuracy, %"
    ),
}

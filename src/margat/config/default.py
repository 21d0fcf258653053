"""The default preset. It adapts to a few measurements of the graph and of its training labels.

docs/accuracy.md gives the reasons.
"""

from dataclasses import dataclass
from typing import Any

_PLENTY = 3000  # training nodes
_NARROW = 100  # features
_SKEWED = 10
_CROSSING = 0.15  # homophily


@dataclass(frozen=True)
class Profile:
    train_nodes: int
    features: int
    classes: int
    multi_label: bool
    imbalance: float  # the largest class's size over the smallest's
    homophily: float  # edges within a class, beyond chance: 1 if all are, 0 if no more than at random
    batch_size: int = 0  # 0 for whole graphs
    collection: bool = False  # of several graphs
    graphs: int = 1  # that have training nodes


def _metric(profile: Profile, *, skewed: bool) -> str:
    if profile.multi_label:
        return "micro_f1"
    if profile.classes == 2:
        return "pr_auc" if skewed else "roc_auc"
    return "macro_f1" if skewed else "accuracy"


def _network(profile: Profile, *, scarce: bool) -> dict[str, Any]:
    narrow, crossing = profile.features < _NARROW, profile.homophily < _CROSSING
    # With few labels for many features, a node's own weights get learned by heart. Smoothing alone is better.
    smooth = scarce and not crossing and not narrow
    many_answers = profile.multi_label and profile.train_nodes * profile.classes > 1_000_000
    layers = 3 if smooth or many_answers else (4 if crossing else 3) if narrow else 2
    return {
        "layers": 2 if profile.batch_size and not smooth else layers,  # each sampled layer costs ten times more
        "heads": 4 if many_answers else 2,
        "hidden": 128 if many_answers else 64 if profile.classes > 20 else 32,
        "scorer_hidden": 8,
        "readout": "attention" if smooth or many_answers else "linear",
        "activation": "elu" if smooth or narrow else "relu",
        "residual": not smooth,
        "shortcuts": not many_answers,
        "own_path": True,
        "evidence": True,
        # Held-out graphs have no labels to show, and on a sampled graph two more passes cost too much.
        "label_inputs": narrow and not (scarce or profile.collection or profile.batch_size),
    }


def _schedule(profile: Profile, *, scarce: bool, self_taught: bool) -> dict[str, Any]:
    steps = -(-profile.train_nodes // profile.batch_size) if profile.batch_size else min(profile.graphs, 20)
    return {
        "learning_rate": 0.005 if steps >= 8 else 0.01 if scarce else 0.02,
        "averaging": 0.97 if steps >= 8 else 0.9,
        "epochs": max(30, min(400, 2000 // steps)),
        # A few hundred validation labels often peak by chance, before the decoys have taught the scorer.
        "min_epochs": max(1, 100 // steps) if self_taught else 1,
        "patience": max(6, min(50, 200 // steps)),
    }


def default_preset(profile: Profile) -> dict[str, Any]:
    skewed = not profile.multi_label and profile.imbalance > _SKEWED
    scarce, load = profile.train_nodes < _PLENTY, profile.features / profile.train_nodes
    narrow, crossing = profile.features < _NARROW, profile.homophily < _CROSSING
    # Where edges cross classes as often as chance has it, "prefer your own class" is bad advice.
    trust = round(min(1.0, max(0.02, (profile.homophily - 0.1) / 0.2)), 2)
    weight = trust if scarce else round(0.3 * trust, 3)
    # With few features, or edges that cross classes, early guesses are poor, and training on them stalls.
    self_taught = scarce and not (narrow or crossing or skewed or profile.multi_label)
    return {
        **_network(profile, scarce=scarce),
        **_schedule(profile, scarce=scarce, self_taught=self_taught),
        "structure_weight": weight,
        "boundary_weight": weight,
        "structure_margin": 0.5,
        "decoys": 1.0 if trust > 0.5 else 0.0,
        "self_training": float(self_taught),
        "dropout": (0.3 if scarce else 0.0) if narrow else 0.7 if scarce and crossing else 0.5,
        "input_dropout": 0.0 if narrow else 0.75 if self_taught and load > 4 else 0.5 if load > 0.1 else 0.2,
        "weight_decay": float(f"{min(0.001 * load, 3 / profile.train_nodes, 0.002):.2g}"),
        "metric": _metric(profile, skewed=skewed),
        "class_weights": skewed,
        "calibrate": True,
    }

"""The default preset. It adapts to a few measurements of the graph and of its training labels."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Profile:
    train_nodes: int
    features: int
    classes: int
    multi_label: bool
    imbalance: float  # the largest class's size over the smallest's
    homophily: float  # edges within a class, beyond chance: 1 if all are, 0 if no more than at random
    bag_of_words: bool


def default_preset(profile: Profile) -> dict[str, Any]:
    skewed = not profile.multi_label and profile.imbalance > 10
    if profile.multi_label:
        metric = "micro_f1"
    elif profile.classes == 2:
        metric = "pr_auc" if skewed else "roc_auc"
    else:
        metric = "macro_f1" if skewed else "accuracy"
    return {
        "metric": metric,
        "class_weights": skewed,
        "layers": 3,
        "hidden": 32,
        "heads": 2,
        "scorer_hidden": 8,
        "readout": "attention",
        "structure_margin": 0.5,
        "weight_decay": 0.001,
        "own_path": True,
        "evidence": True,
        "decoys": 1.0,
        "self_training": 1.0,
        "averaging": 0.9,
        "calibrate": True,
        "learning_rate": 0.01,
        "epochs": 300,
        "patience": 40,
    }

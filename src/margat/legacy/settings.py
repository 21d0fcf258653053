"""The settings of an earlier release's work."""

from typing import Any

# Those that came after format 1, each with the value that does as the releases before it did.
_BEFORE_THEY_CAME = {
    "label_inputs": False,
    "relations": False,
    "trees": False,
    "tree_folds": False,
    "propagation": False,
    "screening": False,
    "history": None,
    "text_model": None,
    "label_tolerance": 0.5,
    "min_epochs": 1,
    "epoch_steps": None,
    "trial": 0,
    "closing_steps": 0,
    "min_gain": 0.0,
    "folds": 1,
    "minutes": 0.0,
    "max_neighbours": None,
}


def completed_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """So that what was saved doesn't depend on today's defaults."""
    return _BEFORE_THEY_CAME | saved

"""Checks and converts the labels and masks that a `Graph` is made of."""

from typing import Any

import numpy as np

from margat._arrays import as_numpy
from margat.errors import MargatError


def as_labels(y: Any) -> tuple[np.ndarray, list[str] | None]:
    """The labels, and the names of the classes if `y` is text.

    Classes are int64 and a row of several labels is int8, both with -1 for unlabelled. Numbers are
    float64, with NaN.
    """
    y, names = as_numpy(y), None
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.dtype.kind in "OUST" and y.ndim == 1:
        texts = ["" if value is None or value != value else str(value) for value in y]
        names = sorted(set(texts) - {""})
        number = {name: index for index, name in enumerate(names)}
        y = np.array([number.get(text, -1) for text in texts])
    if y.ndim not in (1, 2) or y.dtype.kind not in "biuf" or np.isinf(y).any():
        raise MargatError("y must hold class numbers from 0, one 0/1 column per label, or finite numbers.")
    whole = np.where(np.isnan(y), -1, y) if y.dtype.kind == "f" else y
    if y.ndim == 1:
        measured = (whole != np.round(whole)).any() or (whole < -1).any()
        return (y.astype(np.float64), None) if measured else (whole.astype(np.int64), names)
    if not np.isin(whole, (-1, 0, 1)).all():
        raise MargatError("A two-dimensional y must hold 0 or 1 for each label, and -1 in unlabelled rows.")
    return np.where((whole < 0).any(1, keepdims=True), -1, whole.astype(np.int8)).astype(np.int8), None


def check_not_one_hot(y: np.ndarray) -> None:
    """Among one-hot rows, a row of zeros may be a node with no label, or one whose label nobody knows."""
    if y.ndim == 2 and (y == 1).sum(1).max(initial=0) == 1 and (empty := int((y == 0).all(1).sum())):
        raise MargatError(
            f"y looks one-hot, and has {empty:,} rows of zeros. If those nodes are unlabelled, pass "
            "np.where(y.any(1), y.argmax(1), -1). If they truly have none of the labels, give a train_mask."
        )


def class_type(values: Any) -> str:
    """Whether these labels, or names of classes, are "boolean", "integer" or "text"."""
    return {"b": "boolean", "i": "integer", "u": "integer", "f": "integer"}.get(as_numpy(values).dtype.kind, "text")


def as_mask(mask: Any, name: str, nodes: int) -> np.ndarray:
    """A flag per node, from flags or from node numbers."""
    mask = as_numpy([] if mask is None else mask)
    mask = mask[:, 0] if mask.ndim == 2 and mask.shape[1] == 1 else mask
    if mask.shape == (nodes,) and (mask.dtype == bool or (nodes > 2 and np.isin(mask, (0, 1)).all())):
        return mask.astype(bool)
    if mask.size and (mask.ndim != 1 or mask.dtype.kind not in "iu" or mask.min() < 0 or mask.max() >= nodes):
        raise MargatError(f"{name} must hold one flag for each of the {nodes} nodes, or node numbers below {nodes}.")
    flags = np.zeros(nodes, bool)
    flags[mask.astype(np.int64)] = True
    return flags

"""Checks and converts the labels and masks that a `Graph` is made of."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from margat._arrays import as_numpy, too_varied_for_classes
from margat.database import Database, Examples
from margat.database.holdout import draw_split
from margat.errors import MargatError
from margat.tables.split_names import MASKS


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


def with_labels(examples: Examples, y: Any, classes: Sequence[str] | None) -> Examples:
    labels, names = as_labels(y)
    names = names if classes is None else [str(name) for name in classes]
    if len(labels) != len(examples):
        raise MargatError(f"y has {len(labels)} rows, but there are {len(examples)} nodes.")
    if names is not None:
        if labels.dtype.kind == "f":
            raise MargatError("With `classes`, y must hold class numbers from 0, and -1 for unlabelled.")
        needed = labels.shape[1] if labels.ndim == 2 else labels.max() + 1
        if len(names) < needed:
            raise MargatError(f"y has {needed} classes, but `classes` names only {len(names)}.")
    return replace(
        examples, labels=labels, classes=names, class_type=class_type(y if classes is None else list(classes))
    )


def _labels_to_balance(examples: Examples) -> np.ndarray:
    """Whole amounts pass for class numbers, and drawn as classes of one they would all train."""
    if examples.classes is None and examples.labels.ndim == 1:
        counts = np.unique(examples.labels[examples.has_label], return_counts=True)[1]
        if too_varied_for_classes(counts) and np.median(counts) < 10:
            return examples.labels.astype(np.float64)
    return examples.labels


def with_split(
    examples: Examples,
    graph_id: np.ndarray | None,
    seed: int,
    train_mask: Any = None,
    val_mask: Any = None,
    test_mask: Any = None,
) -> Examples:
    """With no mask, the split is drawn. With no `train_mask`, all other labelled rows train."""
    given = (train_mask, val_mask, test_mask)
    if all(mask is None for mask in given):
        drawn = draw_split(_labels_to_balance(examples), examples.has_label, graph_id, seed)
        return replace(examples.with_parts(*drawn), drawn="seed")
    train, val, test = (as_mask(mask, name, len(examples)) for name, mask in zip(MASKS, given, strict=True))
    if train_mask is None:
        train = examples.has_label & ~val & ~test
    if (shared := np.sum([train, val, test], 0) > 1).any():
        raise MargatError(f"Node {shared.argmax()} is in more than one split. Make the masks disjoint.")
    return replace(examples.with_parts(train, val, test), drawn=None)


def check_within_graphs(database: Database) -> None:
    if database.graph_id is not None and (np.diff(database.graph_id[database.edge_index], axis=0) != 0).any():
        raise MargatError("Some edges join nodes with different graph ids. Remove them, or give no graph id.")

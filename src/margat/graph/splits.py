"""Seeded training, validation and test splits."""

import numpy as np

SPLITS = ("train", "val", "test")
HELD_OUT = 0.1  # for validation, and again for testing


def labelled(y: np.ndarray) -> np.ndarray:
    return (y if y.ndim == 1 else y[:, 0]) >= 0


def within_classes(y: np.ndarray, classes: int) -> np.ndarray:
    """Flags the rows whose class is among the first `classes`."""
    return np.asarray((y.reshape(len(y), -1) < classes).all(1))


def draw_split(
    y: np.ndarray, among: np.ndarray, groups: np.ndarray | None, seed: int, *, test: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the nodes `among` by class, or by whole graphs if there are enough of them.

    A class of one goes to training and one of two to training and validation. Any larger class is in
    every split, which scikit-learn's splitters don't promise.
    """
    nodes = np.flatnonzero(among)
    units, strata = np.arange(len(nodes)), y[nodes]
    if groups is not None and len(np.unique(groups[nodes])) >= 2 + test:
        units = np.unique(groups[nodes], return_inverse=True)[1]
        strata = np.zeros(units.max() + 1, np.int64)
    elif y.ndim == 2:  # by each node's rarest label
        strata = np.where(strata > 0, strata.sum(0, np.int64), len(y) + 1).argmin(1)
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    parts = np.zeros(len(strata), np.int8)
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        share = max(1, round(HELD_OUT * len(members)))
        if len(members) > 1:
            parts[members[:share]] = 1
        if len(members) > 2 and test:
            parts[members[share : 2 * share]] = 2
    part = np.full(len(y), -1, np.int8)
    part[nodes] = parts[units]
    return part == 0, part == 1, part == 2

"""Seeded draws of the nodes to hold out."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from margat.errors import MargatError
from margat.tables.schemas.splits import held_out_share

_NUMBERS_PER_STRATUM = 100
_BLOCKS = 8  # of a stratum, which go to the two halves in turn


def _strata(y: np.ndarray) -> np.ndarray:
    """A group for each label, within which a draw keeps its shares."""
    if y.ndim == 2:  # by each node's rarest label
        return np.where(y > 0, y.sum(0, np.int64), len(y) + 1).argmin(1)
    if y.dtype.kind == "f":  # by rank
        groups = min(10, max(1, len(y) // _NUMBERS_PER_STRATUM))
        return np.searchsorted(np.sort(y), y) * groups // max(1, len(y))
    return y


def _units(y: np.ndarray, groups: np.ndarray | None, fewest_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """What gets drawn: whole graphs if there are enough, and else nodes. Each node's unit, and each unit's stratum."""
    if groups is not None and len(np.unique(groups)) >= fewest_groups:
        units = np.unique(groups, return_inverse=True)[1]
        return units, np.zeros(units.max() + 1, np.int64)
    return np.arange(len(y)), _strata(y)


def _shuffled_by_stratum(strata: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]


def draw_split(
    y: np.ndarray, among: np.ndarray, groups: np.ndarray | None, seed: int, *, test: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the nodes `among` by class, or by whole graphs if there are enough of them.

    A class of one goes to training and one of two to training and validation. Any larger class is in
    every split, which scikit-learn's splitters don't promise.
    """
    nodes = np.flatnonzero(among)
    units, strata = _units(y[nodes], None if groups is None else groups[nodes], 3 if test else 2)
    order = _shuffled_by_stratum(strata, seed)
    parts, held_out = np.zeros(len(strata), np.int8), held_out_share(y[nodes], len(nodes))
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        share = max(1, round(held_out * len(members)))
        if len(members) > 1:
            parts[members[:share]] = 1
        if len(members) > 2 and test:
            parts[members[share : 2 * share]] = 2
    part = np.full(len(y), -1, np.int8)
    part[nodes] = parts[units]
    return part == 0, part == 1, part == 2


def halves(y: np.ndarray) -> list[np.ndarray]:
    """Two masks, each with half of every class. Neighbouring rows stay together, as an entity's windows must."""
    strata, is_first = _strata(y), np.zeros(len(y), bool)
    order = np.argsort(strata, kind="stable")
    for number, members in enumerate(np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)):
        block = max(1, len(members) // _BLOCKS)
        is_first[members] = (np.arange(len(members)) // block + number) % 2 == 0
    return [is_first, ~is_first] if len(y) > 1 else []


def draw_folds(
    y: np.ndarray, among: np.ndarray, groups: np.ndarray | None, folds: int, seed: int
) -> Iterator[np.ndarray]:
    """Masks that share out the nodes `among`, each with its share of every class, or with whole graphs."""
    nodes = np.flatnonzero(among)
    units, strata = _units(y[nodes], None if groups is None else groups[nodes], folds)
    fold_of_unit = np.empty(len(strata), np.int64)
    fold_of_unit[_shuffled_by_stratum(strata, seed)] = np.arange(len(strata)) % folds
    fold_of_node = np.full(len(y), -1)
    fold_of_node[nodes] = fold_of_unit[units]
    return (fold_of_node == fold for fold in range(folds))


Fold = tuple[np.ndarray, np.ndarray, np.ndarray]  # the flags of training, validation and the test


def shuffled_folds(
    y: np.ndarray, among: np.ndarray, groups: np.ndarray | None, folds: int, seed: int
) -> Iterator[Fold]:
    for test in draw_folds(y, among, groups, folds, seed):
        train, val, _ = draw_split(y, among & ~test, groups, seed, test=False)
        yield train, val, test


def forward_folds(time: np.ndarray, among: np.ndarray, folds: int) -> Iterator[Fold]:
    """Each learns from earlier rows only."""
    bounds = np.quantile(time[among], np.arange(1, folds + 2) / (folds + 1), method="inverted_cdf")
    for start, stop in pairwise(bounds):
        if start == stop:
            raise MargatError(f"The labelled rows have too few different times for {folds} folds. Ask for fewer.")
        earlier = among & (time <= start)
        train = earlier & (time <= np.quantile(time[earlier], 0.9, method="lower"))
        yield train, earlier & ~train, among & (start < time) & (time <= stop)

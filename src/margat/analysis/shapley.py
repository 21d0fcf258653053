"""Exact Shapley values of a forest's columns, against one usual row."""

from math import factorial
from typing import Any

import numpy as np

from margat._jit import jit
from margat.models.forest import Forest


@jit
def _shapley_values(
    columns: Any, trees: Any, sets: Any, shares: Any, direction: Any, scratch: Any, result: Any
) -> None:
    """A row's values in a tree depend on its leaf alone, so each leaf's are worked out once."""
    features, thresholds, leaves, masks, starts = trees
    reached, known_for, values = scratch
    for tree in range(len(features)):
        for row in range(len(reached)):
            reached[row] = 0
        for level in range(features.shape[1]):
            column, threshold, bit = columns[features[tree, level]], thresholds[tree, level], np.int32(1 << level)
            for row in range(len(reached)):
                reached[row] |= bit * (column[row] > threshold)
        start = starts[tree]
        for row in range(len(reached)):
            leaf = reached[row]
            for player in range(features.shape[1]):
                if not masks[tree, player] & (leaf ^ start):
                    continue
                for output in range(leaves.shape[2]):
                    if known_for[leaf, player] != tree:
                        value = 0.0
                        for team in range(sets.shape[1]):
                            taken = sets[tree, team]
                            value += shares[player, team] * leaves[tree, leaf & taken | start & ~taken, output]
                        values[leaf, player, output] = value
                    result[features[tree, player], row] += values[leaf, player, output] * direction[row, output]
                known_for[leaf, player] = tree


def of_forest(forest: Forest, x: np.ndarray, usual: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """`[examples, columns]`, which add up to `direction` times the outputs of `x` less those of the `usual` row.

    A tree's players are the columns that it asks about. Each has a mask of its levels' bits in a leaf's number.
    """
    features, thresholds, leaves = (np.array(each) for each in (forest.features, forest.thresholds, forest.leaves))
    depth, result = features.shape[1], np.zeros(x.shape[::-1])
    bits, is_same = 1 << np.arange(depth), features[:, :, None] == features[:, None, :]
    masks = (is_same @ bits) * (is_same.argmax(2) == np.arange(depth))  # a column's first level plays for all of them
    in_team = (np.arange(1 << depth) & bits[:, None]) > 0  # [players, teams]
    by_size = [factorial(size) * factorial(depth - size - 1) / factorial(depth) for size in range(depth)]
    weights, sizes = np.array([*by_size, 0]), in_team.sum(0)
    shares = np.where(in_team, weights[sizes - 1], -weights[sizes])  # of each team's worth, in each player's value
    trees = features, thresholds, leaves, masks, (usual[features] > thresholds) @ bits
    shape = (1 << depth, depth)
    scratch = np.empty(len(x), np.int32), np.full(shape, -1), np.empty((*shape, leaves.shape[2]))
    columns, direction = np.ascontiguousarray(x.T, np.float32), np.ascontiguousarray(direction, np.float64)
    _shapley_values(columns, trees, masks @ in_team, shares, direction, scratch, result)
    return result.T

"""Boosted trees as plain arrays: fitted by CatBoost, and saved and run without it.

The trees are symmetric: all nodes of one level ask the same question. A leaf holds a value for every output.
"""

import json
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from margat._jit import jit
from margat._progress import step
from margat._threads import in_threads, thread_count
from margat.database.holdout import halves
from margat.models.tree_problem import TreeProblem

_DEPTH, _PATIENCE, _MOST_ROUNDS = 6, 40, 1000
_ROWS_PER_LEAF = 16
_MANY_ROWS = 10_000  # from which steps grow, since the noise in each is small
_FEWEST_HELD = 25  # fewer would choose the round by luck
_SORTED_ROWS = range(5000, 200_001)  # fewer sort in no time, and of more CatBoost draws a sample
_BLOCK = 256
_UNSEEN = -20.0  # the logit of a class that no training node has


class Grown(NamedTuple):
    forest: "Forest"
    luck: np.ndarray  # the outputs of a `Luck`, for the held-out rows
    gains: np.ndarray  # for each column, how much it changes the outputs


def _write_borders(x: np.ndarray, count: int, path: str) -> None:
    """Those that CatBoost would choose. It spends a third of a short fit on sorting, which NumPy does faster."""
    from catboost import Pool

    ordered = Pool(np.sort(x, 0))
    ordered.quantize(border_count=count)
    ordered.save_quantization_borders(path)


def _boosted(
    x: np.ndarray, held_x: np.ndarray, problem: TreeProblem, judges: list[np.ndarray], seed: int, rounds: int | None
) -> tuple[dict[str, Any], list[int], np.ndarray]:
    """CatBoost's own description of the trees, the number that suits each of the `judges` best, and the gains.

    A judge is some of the held-out rows. The last one ends the training, and the gains are of its trees.
    """
    from catboost import CatBoost, Pool

    # A split costs time for each leaf and output, however few the rows. Coarser trees then validate as well,
    # as they do when they only correct a rule.
    coarse = len(problem.outputs) > 3 and len(x) < _MANY_ROWS
    deepest = 4 if coarse or problem.starts else _DEPTH
    settings: dict[str, Any] = {
        "loss_function": problem.loss,
        "iterations": rounds or int(np.clip(2 * len(x), 100, _MOST_ROUNDS if judges else _MOST_ROUNDS // 5)),
        "learning_rate": 0.16 if coarse else 0.08 * np.clip(len(x) / _MANY_ROWS, 1, 4) ** 0.5,
        "depth": int(np.clip(np.log2(len(x) / _ROWS_PER_LEAF), 3, problem.depth or deepest)),
        "rsm": np.clip(2 / np.sqrt(x.shape[1]), 0.05, 0.4).item(),
        "border_count": 31 if coarse else 63,
        "leaf_estimation_iterations": 1,
        "boosting_type": "Plain",
        "bootstrap_type": "Bernoulli" if len(x) >= 100 else "No",
        **({"subsample": 0.7} if len(x) >= 100 else {}),
        "random_seed": seed % 2**31,
        "thread_count": thread_count(),
        "allow_writing_files": False,
        "logging_level": "Silent",
    }
    x = np.asfortranarray(x, np.float32)  # which CatBoost reads in place
    start, held_start = problem.starts or (None, None)
    rows = Pool(x, problem.targets, weight=problem.weights, baseline=start)
    held_out = []
    for judge in judges:
        places = np.flatnonzero(problem.held_rows)[judge]
        weights = None if problem.held_weights is None else problem.held_weights[judge]
        baseline = None if held_start is None else held_start[places]
        columns = np.asfortranarray(held_x[places])
        held_out.append(Pool(columns, problem.held_targets[judge], weight=weights, baseline=baseline))
    patience = _PATIENCE // 2 if coarse else _PATIENCE
    with tempfile.TemporaryDirectory() as folder:
        if len(x) in _SORTED_ROWS:
            settings["input_borders"] = str(Path(folder, "borders.tsv"))
            _write_borders(x, settings["border_count"], settings["input_borders"])
        model = CatBoost(settings)
        model.fit(rows, eval_set=held_out or None, early_stopping_rounds=patience, use_best_model=False)
        model.save_model(path := str(Path(folder, "trees.json")), format="json")
        trees = json.loads(Path(path).read_bytes())
    curves = [model.evals_result_[f"validation_{number}"] for number in range(len(judges))]
    best_rounds = [1 + int(np.argmin(losses)) for curve in curves for losses in curve.values()]
    splits = sum(len(tree["splits"] or []) for tree in trees["oblivious_trees"])
    if best_rounds and best_rounds[-1] <= splits:  # CatBoost can't keep more trees than the model has splits
        model.shrink(best_rounds[-1])
    return trees, best_rounds, np.nan_to_num(model.get_feature_importance(type="PredictionValuesChange"))


@dataclass(frozen=True)
class Forest:
    base: np.ndarray  # [outputs]
    features: np.ndarray  # [trees, depth]: the column that each level asks about
    thresholds: np.ndarray  # likewise. A value above it sets that level's bit of the leaf's number; a NaN doesn't.
    leaves: np.ndarray  # [trees, 2 ** depth, outputs]

    @classmethod
    def blank(cls, trees: int, base: np.ndarray) -> "Forest":
        levels = np.zeros((trees, _DEPTH), np.int32), np.full((trees, _DEPTH), np.inf, np.float32)
        return cls(base, *levels, np.zeros((trees, 2**_DEPTH, len(base)), np.float32))

    @classmethod
    def fit(
        cls, x: np.ndarray, held_x: np.ndarray, problem: TreeProblem, seed: int, rounds: int | None = None
    ) -> "Forest":
        return cls.grown(x, held_x, problem, seed, rounds).forest

    @classmethod
    @step("Fitting the trees")
    def grown(
        cls, x: np.ndarray, held_x: np.ndarray, problem: TreeProblem, seed: int, rounds: int | None = None
    ) -> Grown:
        """The held-out rows choose the number of rounds, unless that is given."""
        first, *others = problem.parts()
        forest, luck, gains = cls._of_part(x, held_x, first, seed, rounds and rounds // (1 + len(others)))
        forests = [forest]
        for part in others:  # each has as many trees as the first, so that a refit can tell their number from the sum
            unchecked = part._replace(held_rows=np.zeros(len(held_x), bool))
            more = cls._of_part(x, held_x, unchecked, seed, len(forest.features))
            forests.append(more.forest)
            gains = gains + more.gains
        mean = cls.mean_of(forests)
        total = cls(mean.base * len(forests), mean.features, mean.thresholds, mean.leaves * len(forests))
        return Grown(total, luck, gains)

    @classmethod
    def _of_part(cls, x: np.ndarray, held_x: np.ndarray, problem: TreeProblem, seed: int, rounds: int | None) -> Grown:
        luck = np.zeros((len(held_x), len(problem.constant)), np.float32)
        base = np.array(problem.constant, np.float64).clip(_UNSEEN, -_UNSEEN)
        if problem.starts is not None:  # the trees correct a rule, which takes the place of the constant
            base *= 0
        varies = any(len(np.unique(column)) > 1 for column in x.T)
        if not varies or not problem.outputs:
            return Grown(cls.blank(0, base), luck, np.zeros(x.shape[1]))
        held = np.flatnonzero(problem.held_rows)
        judges = [*halves(problem.held_targets), np.ones(len(held), bool)] if len(held) >= _FEWEST_HELD else []
        model, best_rounds, gains = _boosted(x, held_x, problem, judges, seed, rounds)
        base[problem.outputs] = model["scale_and_bias"][1]
        forest = cls.blank(len(model["oblivious_trees"]), base)
        for number, tree in enumerate(model["oblivious_trees"]):
            for level, split in enumerate(tree["splits"] or []):
                forest.features[number, level] = split["float_feature_index"]
                forest.thresholds[number, level] = split["border"]
            values = np.reshape(tree["leaf_values"], (-1, len(problem.outputs)))
            forest.leaves[number][: len(values), problem.outputs] = values
        if not judges:
            return Grown(forest, luck, gains)
        by_first, by_second, kept = map(forest.first, best_rounds)
        for half, other_choice in zip(judges, (by_second, by_first), strict=False):
            luck[held[half]] = kept.predict(held_x[held[half]]) - other_choice.predict(held_x[held[half]])
        return Grown(kept, luck, gains)

    def first(self, trees: int) -> "Forest":
        return Forest(self.base, self.features[:trees], self.thresholds[:trees], self.leaves[:trees])

    @classmethod
    def mean_of(cls, forests: list["Forest"]) -> "Forest":
        base, features, thresholds, leaves = zip(*(each.arrays().values() for each in forests), strict=True)
        return cls(np.mean(base, 0), np.vstack(features), np.vstack(thresholds), np.vstack(leaves) / len(forests))

    def arrays(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def check(self, width: int) -> None:
        """The walk trusts its indices, so a saved forest must be sound."""
        trees, depth = self.features.shape
        sound = (
            self.thresholds.shape == (trees, depth)
            and self.leaves.shape == (trees, 2**depth, len(self.base))
            and ((self.features >= 0) & (self.features < width)).all()
        )
        if not sound:
            raise ValueError("its trees are malformed")

    def predict(self, x: np.ndarray) -> np.ndarray:
        x, result = np.ascontiguousarray(x, np.float32), np.full((len(x), len(self.base)), self.base, np.float64)
        in_threads(_walk, len(x), x, self.features, self.thresholds, self.leaves, result, per_thread=10_000)
        return result.astype(np.float32)


@jit
def _walk(first: int, last: int, x: Any, features: Any, thresholds: Any, leaves: Any, result: Any) -> None:
    """A block of rows at a time, by column, so that one instruction asks many rows the same question."""
    reached, columns = np.empty(_BLOCK, np.int32), np.empty((x.shape[1], min(_BLOCK, last - first)), np.float32)
    for start in range(first, last, _BLOCK):
        stop = min(last, start + _BLOCK)
        block, totals = x[start:stop], result[start:stop]
        for feature in range(x.shape[1]):
            for row in range(len(totals)):
                columns[feature, row] = block[row, feature]
        for tree in range(len(features)):
            for row in range(len(totals)):
                reached[row] = 0
            for level in range(features.shape[1]):
                column, threshold, bit = columns[features[tree, level]], thresholds[tree, level], np.int32(1 << level)
                for row in range(len(totals)):
                    reached[row] |= bit * (column[row] > threshold)
            for output in range(totals.shape[1]):
                for row in range(len(totals)):
                    totals[row, output] += leaves[tree, reached[row], output]

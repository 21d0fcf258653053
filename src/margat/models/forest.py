"""Boosted trees as plain arrays: fitted by scikit-learn, and saved and run without it."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from margat._jit import jit
from margat.tasks.task import TreeProblem

_PATIENCE, _MOST_ROUNDS = 25, 1000
_FEW_LEAVES = 8
_UNSEEN = -20.0  # the logit of a class that no training node has


def _leaf_counts(rows: int) -> list[int]:
    """Small trees bear noise and large ones find interactions. Where the rows allow both, the two are averaged."""
    largest = int(np.clip(rows // 250, 6, 31))
    return [_FEW_LEAVES, largest] if largest >= 2 * _FEW_LEAVES else [largest]


def _booster(problem: TreeProblem, rows: int, width: int, leaves: int, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    booster = HistGradientBoostingClassifier if problem.classifies else HistGradientBoostingRegressor
    return booster(
        learning_rate=0.06,
        max_iter=_MOST_ROUNDS,
        max_leaf_nodes=leaves,
        min_samples_leaf=int(np.clip(rows // 50, 2, 20)),
        max_features=float(np.clip(3 / np.sqrt(width), 0.1, 0.5)),
        max_bins=127,
        l2_regularization=1.0,
        early_stopping=True,
        n_iter_no_change=_PATIENCE,
        random_state=seed % 2**32,
    )


@dataclass(frozen=True)
class Forest:
    base: np.ndarray  # [outputs]
    roots: np.ndarray  # [trees]
    outputs: np.ndarray  # [trees]: the output that each adds to
    # The rest has an entry per node of all the trees.
    feature: np.ndarray  # -1 at a leaf
    value: np.ndarray  # a leaf's, or the threshold up to which a row goes left
    children: np.ndarray  # [nodes, 3]: left, right, and the one for a missing value

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        problems: list[TreeProblem],
        held_x: np.ndarray,
        held: list[TreeProblem],
        outputs: int,
        seed: int,
    ) -> "Forest":
        """Each problem is boosted for as long as its `held` twin gains."""
        base, trees, sizes = np.zeros(outputs), [], _leaf_counts(len(x))
        for problem, check in zip(problems, held, strict=True):
            columns = np.array(problem.outputs)
            known = np.ones(len(check.targets), bool)
            if problem.classifies:
                present = np.unique(problem.targets)
                if len(columns) > 2:
                    base[np.delete(columns, present)] = _UNSEEN
                known, columns = np.isin(check.targets, present), columns[present]
                if len(present) == 1:
                    base[problem.outputs[-1]] = -_UNSEEN if present[0] else _UNSEEN
                    continue
                columns = columns[-1:] if len(present) == 2 else columns  # one logit serves two classes
            held_out = (held_x[known], check.targets[known]) if known.any() else (x, problem.targets)
            for leaves in sizes:
                booster = _booster(problem, len(x), x.shape[1], leaves, seed + leaves)
                booster.fit(x, problem.targets, X_val=held_out[0], y_val=held_out[1])
                base[columns] += booster._baseline_prediction.ravel() / len(sizes)
                for predictors in booster._predictors[: int(np.argmax(booster.validation_score_))]:
                    trees += [(column, predictor.nodes) for column, predictor in zip(columns, predictors, strict=True)]
        return cls._of(base, trees, 1 / len(sizes))

    @classmethod
    def _of(cls, base: np.ndarray, trees: list[tuple[int, np.ndarray]], weight: float) -> "Forest":
        roots = np.cumsum([0, *(len(nodes) for _, nodes in trees)])
        feature, value, children = (
            np.empty(roots[-1], np.int32),
            np.empty(roots[-1]),
            np.empty((roots[-1], 3), np.int32),
        )
        for root, (_, nodes) in zip(roots, trees, strict=False):
            places, is_leaf = slice(root, root + len(nodes)), nodes["is_leaf"].astype(bool)
            feature[places] = np.where(is_leaf, -1, nodes["feature_idx"])
            value[places] = np.where(is_leaf, weight * nodes["value"], nodes["num_threshold"])
            missing = np.where(nodes["missing_go_to_left"], nodes["left"], nodes["right"])
            children[places] = root + np.stack([nodes["left"], nodes["right"], missing], 1)
        return cls(base, roots[:-1], np.array([column for column, _ in trees], np.int64), feature, value, children)

    def arrays(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def check(self, width: int) -> None:
        """The walk trusts its indices, so a saved forest must be sound."""
        inner, nodes = np.flatnonzero(self.feature >= 0), len(self.feature)
        children = self.children[inner]
        sound = (
            self.children.shape == (nodes, 3)
            and self.value.shape == (nodes,)
            and self.roots.shape == self.outputs.shape
            and (self.feature < width).all()
            and ((inner[:, None] < children) & (children < nodes)).all()
            and ((self.roots >= 0) & (self.roots < nodes)).all()
            and ((self.outputs >= 0) & (self.outputs < len(self.base))).all()
        )
        if not sound:
            raise ValueError("its trees are malformed")

    def predict(self, x: np.ndarray) -> np.ndarray:
        return _walk(np.ascontiguousarray(x, np.float32), *self.arrays().values()).astype(np.float32)


@jit
def _walk(x: Any, base: Any, roots: Any, outputs: Any, feature: Any, value: Any, children: Any) -> Any:
    result = np.empty((len(x), len(base)))
    for row in range(len(x)):
        result[row] = base
        for tree in range(len(roots)):
            node = roots[tree]
            while feature[node] >= 0:
                cell = x[row, feature[node]]
                node = children[node, 2 if np.isnan(cell) else int(cell > value[node])]
            result[row, outputs[tree]] += value[node]
    return result

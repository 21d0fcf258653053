"""Scores pairs with a blend of boosted trees and the network."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from margat._arrays import under
from margat.config import Settings
from margat.errors import warn
from margat.links.inputs import Inputs
from margat.links.sampling import Sample, loss_of
from margat.models.forest import Forest
from margat.models.tree_problem import TreeProblem

if TYPE_CHECKING:
    from margat.links.network import LinkNetwork

_MOST_ROUNDS = 400
_BEYOND_CHANCE = 4.0  # in the summed loss, in which an undirected link counts twice


def _constant(sample: Sample) -> float:
    """The best logit for all pairs alike."""
    from scipy.optimize import minimize_scalar

    return float(minimize_scalar(lambda logit: loss_of(logit, sample), bounds=(-30, 10), options={"xatol": 0.01}).x)


def _gain(logits: np.ndarray, sample: Sample) -> float:
    """In the summed loss, over a constant. Each gets its best level, since links may have grown rarer or commoner."""
    ranked = sample._replace(offsets=sample.offsets + logits)
    plain, ours = (loss_of(np.array(_constant(each)), each) for each in (sample, ranked))
    return (plain - ours) * sample.weights.sum()


def _fit_trees(train: Sample, val: Sample | None, start: float, seed: int, rounds: int) -> Forest:
    held = val or train.only(np.zeros(len(train.labels), bool))
    problem = TreeProblem(
        loss="Logloss",
        targets=train.labels.astype(np.int64),
        outputs=[0],
        constant=np.zeros(1),
        held_rows=np.ones(len(held.labels), bool),
        held_targets=held.labels.astype(np.int64),
        weights=train.weights,
        held_weights=held.weights,
        starts=(train.offsets + start, held.offsets + start),
        depth=6,
    )
    forest = Forest.fit(train.inputs.x, held.inputs.x, problem, seed, rounds)
    return replace(forest, base=forest.base + start)


@dataclass(frozen=True, eq=False)
class Ranker:
    trees: Forest | None
    network: "LinkNetwork | None"
    share: float  # the network's, of the logit
    usual: np.ndarray  # each input's median among random pairs

    @classmethod
    def fit(
        cls, train: Sample, val: Sample, topics: np.ndarray, settings: Settings, seed: int, device: str
    ) -> "Ranker":
        start, trees, network = _constant(train), None, None
        if settings.has_trees:
            trees = _fit_trees(train, val, start, seed, _MOST_ROUNDS)
        if settings.model != "trees":
            from margat.links.network import LinkNetwork

            network = LinkNetwork.fit(train, val, topics, settings, start, seed, device)
        share = float(trees is None)
        if trees is not None and network is not None:
            ours, theirs = network.predict(val.inputs, topics), trees.predict(val.inputs.x)[:, 0]
            share = min(np.arange(11) / 10, key=lambda share: loss_of(share * ours + (1 - share) * theirs, val))
        random = train.inputs.x[train.is_random] if train.is_random.any() else train.inputs.x
        usual = np.sort(random[:: 1 + len(random) // 10_000], 0)  # in which NaN comes last
        ranker = cls(trees if share < 1 else None, network if share > 0 else None, float(share), usual[len(usual) // 2])
        if _gain(ranker.logits(val.inputs, topics), val) > _BEYOND_CHANCE:
            return ranker
        # All that it has learned is its training links by heart.
        warn("Nothing tells the held-out links from other pairs, so every pair gets the same score.")
        return replace(ranker, trees=Forest.blank(0, np.array([start])), network=None, share=0.0)

    def refitted(self, train: Sample, topics: np.ndarray, settings: Settings, seed: int, device: str) -> "Ranker":
        """On more links, for as long as validation once chose."""
        start, trees, network = _constant(train), self.trees, self.network
        if trees is not None and len(trees.features):
            trees = _fit_trees(train, None, start, seed, len(trees.features))
        if network is not None:
            network = network.fit(
                train, None, topics, settings.model_copy(update={"epochs": network.epochs}), start, seed, device
            )
        return replace(self, trees=trees, network=network)

    def logits(self, inputs: Inputs, topics: np.ndarray) -> np.ndarray:
        total = np.zeros(len(inputs.x))
        if self.trees is not None:
            total += (1 - self.share) * self.trees.predict(inputs.x)[:, 0]
        if self.network is not None:
            total += self.share * self.network.predict(inputs, topics)
        return total

    def state(self) -> dict[str, np.ndarray]:
        state = {"share": np.array(self.share), "usual": self.usual}
        if self.trees is not None:
            state |= {f"trees.{name}": each for name, each in self.trees.arrays().items()}
        if self.network is not None:
            state |= {f"network.{name}": each for name, each in self.network.state().items()}
        return state

    @classmethod
    def restored(cls, state: dict[str, np.ndarray], settings: Settings, columns: int, device: str) -> "Ranker":
        trees = network = None
        if saved := under("trees.", state):
            trees = Forest(**saved)
            trees.check(len(state["usual"]))
        if saved := under("network.", state):
            from margat.links.network import LinkNetwork

            network = LinkNetwork.restored(saved, settings, columns, device)
        return cls(trees, network, float(state["share"]), state["usual"])

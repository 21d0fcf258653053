"""Trains the network for links, and runs it."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from margat import _borrowed
from margat._arrays import distinct_with_places, under
from margat._progress import step
from margat.config import Settings
from margat.graph.adjacency import Adjacency
from margat.links.inputs import Inputs
from margat.links.sampling import Sample, loss_of
from margat.nn.pairs import PairNetwork
from margat.nn.state import load_arrays, state_arrays
from margat.training.adam import Adam
from margat.training.loop import seed_torch

_BATCH, _STEPS, _CHUNK = 512, 100, 16_384  # pairs in a step, steps in an epoch, and pairs that are scored at a time
_AVERAGING = 0.98


def _fit_scales(x: np.ndarray) -> np.ndarray:
    """For each input: the size from which it is squashed, then its mean and deviation, and what stands for NaN."""
    x = x[:: 1 + len(x) // 20_000]
    sizes = np.array(
        [np.quantile(each, 0.1) if len(each := np.abs(column[np.abs(column) > 0])) else 1 for column in x.T]
    )
    sizes = np.maximum(sizes, np.nan_to_num(np.abs(x)).max(0) * np.where((x < 0).any(0), 1, 1e-6))
    squashed = np.ma.masked_invalid(np.arcsinh(x / sizes))
    means, deviations = squashed.mean(0).filled(0), squashed.std(0).filled(0)
    deviations = np.where(deviations > 1e-4, deviations, np.inf)
    # An empty input is mostly an age or a distance with no end, so it lies beyond all others.
    return np.stack([sizes, means, deviations, (squashed.max(0).filled(0) - means) / deviations + 0.5]).astype(
        np.float32
    )


@dataclass(eq=False)
class LinkNetwork:
    module: PairNetwork
    scales: Tensor
    epochs: int = 0

    def _scaled(self, x: np.ndarray) -> Tensor:
        sizes, means, deviations, empty = self.scales
        ratios = torch.from_numpy(x).to(sizes.device) / sizes
        squashed = ratios.sign() * (ratios.abs() + (ratios.square() + 1).sqrt()).log()  # far quicker than `asinh`
        scaled = ((squashed - means) / deviations).clamp(-8, 8)
        return torch.where(scaled.isnan(), empty, scaled)

    def _embedded(self, topics: np.ndarray, views: np.ndarray) -> Tensor:
        present, device = views[:, 1:] >= 0, self.scales.device
        nodes, places = distinct_with_places(np.r_[views[:, 0], views[:, 1:][present]])
        adjacency = Adjacency.from_arrays(np.r_[0, present.sum(1).cumsum()], places[len(views) :], len(nodes))
        x, own = torch.from_numpy(topics[nodes]).to(device), torch.from_numpy(places[: len(views)]).to(device)
        return self.module.embed(x, own.long(), adjacency.to(device))

    def _of_batch(self, x: Tensor, topics: np.ndarray, views: np.ndarray) -> Tensor:
        """`views` has those of the sources, and then those of the targets."""
        if not topics.shape[1]:
            return self.module(x, None, None)
        sources, targets = self._embedded(topics, views).split(len(x))
        return self.module(x, sources[:, 0], targets[:, 1])

    @torch.no_grad()
    def predict(self, inputs: Inputs, topics: np.ndarray) -> np.ndarray:
        self.module.eval()
        embedded, logits = None, []
        if topics.shape[1]:
            starts = range(0, len(inputs.views), _CHUNK)
            embedded = torch.cat([self._embedded(topics, inputs.views[start : start + _CHUNK]) for start in starts])
        for start in range(0, len(inputs.x), _CHUNK):
            ends = [
                None if embedded is None else embedded[inputs.ends[side, start : start + _CHUNK], side]
                for side in (0, 1)
            ]
            logits.append(self.module(self._scaled(inputs.x[start : start + _CHUNK]), *ends))
        return torch.cat(logits).cpu().numpy()

    @classmethod
    def fit(
        cls,
        train: Sample,
        val: Sample | None,
        topics: np.ndarray,
        settings: Settings,
        start: float,
        seed: int,
        device: str,
    ) -> "LinkNetwork":
        """From the logit `start`. Without `val`, it trains for all its epochs."""
        seed_torch(torch.device("cpu"), seed)
        seed_torch(torch.device(device), seed)
        module = PairNetwork(settings, topics.shape[1], train.inputs.x.shape[1]).to(device)
        module.out.bias.data.fill_(start)
        live = cls(module, torch.from_numpy(_fit_scales(train.inputs.x)).to(device))
        average = cls(copy.deepcopy(module), live.scales)
        optimiser = Adam(module.parameters(), settings.learning_rate, settings.weight_decay, decoupled=True)
        x = torch.cat(
            [live._scaled(part) for part in np.split(train.inputs.x, range(_CHUNK, len(train.labels), _CHUNK))]
        )
        random = np.random.default_rng(seed)
        best = copy.deepcopy(average)
        least = np.inf  # its loss
        labels, offsets, weights = (torch.tensor(each, dtype=torch.float32, device=device) for each in train[1:4])
        averaged, learned = ([each.data for each in network.module.parameters()] for network in (average, live))
        with step("Training the network", settings.epochs) as progress:
            while average.epochs < settings.epochs and average.epochs - best.epochs < settings.patience:
                for number, batch in enumerate(random.integers(len(x), size=(_STEPS, _BATCH)), average.epochs * _STEPS):
                    logits = live._of_batch(x[batch], topics, train.inputs.views[train.inputs.ends[:, batch].ravel()])
                    optimiser.zero_grad()
                    functional.binary_cross_entropy_with_logits(
                        logits + offsets[batch], labels[batch], weights[batch]
                    ).backward()
                    optimiser.step()
                    _borrowed.lerp_all(averaged, learned, 1 - min(_AVERAGING, number / (number + 8)))
                progress.done = average.epochs = average.epochs + 1
                loss = -average.epochs if val is None else loss_of(average.predict(val.inputs, topics), val)
                if loss < least - 1e-4 * abs(loss):
                    best, least = copy.deepcopy(average), loss
        return best

    def state(self) -> dict[str, np.ndarray]:
        weights = {f"module.{name}": each for name, each in state_arrays(self.module).items()}
        return {"scales": self.scales.cpu().numpy()} | weights

    @classmethod
    def restored(cls, state: dict[str, np.ndarray], settings: Settings, columns: int, device: str) -> "LinkNetwork":
        module = PairNetwork(settings, columns, state["scales"].shape[1])
        load_arrays(module, under("module.", state))
        return cls(module.to(device), torch.tensor(state["scales"], device=device))

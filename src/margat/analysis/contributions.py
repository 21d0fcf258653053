"""What each input adds to a blend's prediction by not being the usual, for many examples at once.

The trees' contributions are exact Shapley values against one usual example, and a linear member's are its terms. Both
are on the scale of the outputs, and a `direction` for each example turns them into the prediction's own units.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy import sparse

from margat.analysis.members import of_terms
from margat.analysis.peers import Peers
from margat.analysis.shapley import of_forest
from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.features.label_inputs import FOLDS
from margat.models.blend import Blend
from margat.models.input_predictor import InputPredictor
from margat.models.linear import main_output
from margat.models.trees import BoostedTrees
from margat.tasks import Task

_STEPS = 12  # of Gauss's rule, along the way from the usual outputs
_CHUNK = 8192  # rows of all the inputs that were on offer


class Contributions(NamedTuple):
    of_readers: np.ndarray  # [examples, inputs], of the members that read only inputs
    of_networks: np.ndarray  # likewise
    of_features: sparse.csr_array  # [examples, the features of their own rows], of the networks


def directions(task: Task, usual: np.ndarray, outputs: np.ndarray, toward: np.ndarray) -> np.ndarray:
    """`[examples, outputs]`: the prediction's mean slopes on the way from the `usual` outputs to each example's.

    Changes of the outputs that add up to that way therefore add up to the change of the prediction.
    """
    points, weights = np.polynomial.legendre.leggauss(_STEPS)
    way = outputs.astype(np.float64) - usual
    total = np.zeros(way.shape)
    for point, weight in zip(points, weights, strict=True):
        total += weight / 2 * task.slopes(usual + (point + 1) / 2 * way, toward)
    return total


def _of_reader(reader: InputPredictor, x: np.ndarray, usual: np.ndarray, direction: np.ndarray) -> np.ndarray:
    if not isinstance(reader, BoostedTrees):
        return of_terms(reader.outputs, reader.used, x, usual, direction)
    result = of_forest(reader.forest, x, usual, direction)
    if (start := reader.start) is not None:
        result += of_terms(start.predict, start.places, x, usual, direction[:, main_output(reader.task)])
    return result


def _of_networks() -> ModuleType:
    from margat.analysis import network_contributions  # which loads PyTorch

    return network_contributions


class Attribution:
    """Of one blend's predictions, against what is usual among some peers."""

    def __init__(self, blend: Blend, encoded: EncodedDatabase, peers: Peers, is_linked: np.ndarray) -> None:
        """`is_linked` flags those of the peers' inputs that are no cells of an example's own row."""
        self.blend, self.encoded, self.peers, self._is_linked = blend, encoded, peers, is_linked
        self._readers = [(weight, each) for weight, each in blend.predictors if isinstance(each, InputPredictor)]
        self._others = [(weight, each) for weight, each in blend.predictors if not isinstance(each, InputPredictor)]
        self._places = {each: place for place, each in enumerate(peers.inputs)}

    @property
    def reads_single_links(self) -> bool:
        """Whether any member reads linked rows one by one, and not only their summaries."""
        return any(each is not None for each in self._of_linked_rows)

    @cached_property
    def usual_outputs(self) -> np.ndarray:
        """Of an example whose every input is usual. A member that reads more than inputs gives its mean."""
        peers, total = self.peers, np.array(self.blend.offsets or 0.0)
        for weight, each in self._readers:
            total = total + weight * each.outputs(each.widened(peers.inputs, peers.usual[None]))[0]
        for (weight, _), outputs in zip(self._others, self._of_peers, strict=True):
            total = total + weight * outputs.mean(0)
        return total

    @cached_property
    def _of_peers(self) -> list[np.ndarray]:
        return [other.predict(self.peers.encoded, self.peers.examples) for _, other in self._others]

    @cached_property
    def _of_linked_rows(self) -> list[np.ndarray | None]:
        pairs = zip(self._others, self._of_peers, strict=True)
        return [_of_networks().of_linked_rows(other, self.peers, outputs) for (_, other), outputs in pairs]

    @cached_property
    def _slopes_of_links(self) -> np.ndarray:
        """`[inputs, outputs]`. What a network reads in linked rows is put down to the summaries that go with it."""
        inputs, total = self.peers.inputs, np.zeros((len(self.peers.inputs), len(self.usual_outputs)))
        for (weight, other), outputs in zip(self._others, self._of_linked_rows, strict=True):
            if outputs is not None:
                may_read = np.array([other.reads_labels or not each.reads_labels for each in inputs], bool)
                total += weight * self.peers.slopes(outputs, may_read)
        return total * self._is_linked[:, None]

    def _by_reader(self, examples: Examples) -> Iterator[tuple[float, InputPredictor, np.ndarray]]:
        """With the places of the examples that it answers. Trees on folds answer a labelled row without its fold."""
        for weight, reader in self._readers:
            folds, versions = np.full(len(examples), FOLDS), {FOLDS: reader}
            if isinstance(reader, BoostedTrees) and reader.by_fold:
                folds = self.encoded.known_labels.folds(self.encoded.database)[examples.rows]
                versions |= {fold: replace(reader, forest=forest) for fold, forest in enumerate(reader.by_fold)}
            for fold in np.unique(folds).tolist():
                places = np.flatnonzero(folds == fold)
                for start in range(0, len(places), _CHUNK):
                    yield weight, versions[fold], places[start : start + _CHUNK]

    def of(self, examples: Examples, values: np.ndarray, direction: np.ndarray, width: int) -> Contributions:
        """`values` are those of the peers' inputs, and `width` is the number of the examples' own features."""
        inputs, of_readers = self.peers.inputs, np.zeros(values.shape)
        for weight, reader, rows in self._by_reader(examples):
            x, usual = reader.widened(inputs, values[rows]), reader.widened(inputs, self.peers.usual[None])[0]
            places = np.array([self._places[each] for each in reader.used_inputs], np.int64)
            of_readers[np.ix_(rows, places)] += _of_reader(reader, x, usual, weight * direction[rows])[:, reader.used]
        of_networks, of_features = np.zeros(values.shape), sparse.csr_array((len(examples), width))
        for weight, other in self._others:
            given = other, self.encoded, examples, self.peers, weight * direction
            of_networks += _of_networks().of_inputs(*given, values)
            of_features += _of_networks().of_features(*given, width)
        if self.reads_single_links:
            of_networks += self.peers.deviations(values)[0] * (direction @ self._slopes_of_links.T)
        return Contributions(of_readers, of_networks, of_features)

    def of_readers(self, examples: Examples, values: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """`direction` times the outputs of the members that read only inputs, for any `values`."""
        total = np.zeros(len(values))
        for weight, reader, rows in self._by_reader(examples):
            outputs = reader.outputs(reader.widened(self.peers.inputs, values[rows]))
            total[rows] += weight * (outputs * direction[rows]).sum(1)
        return total

"""Runs a model on a part of a graph, with the results that the whole would give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from margat.database.parts import Part, surroundings, trimmed
from margat.features.encoded import EncodedDatabase
from margat.features.label_inputs import LabelInputs
from margat.run.run import Run
from margat.targets.choice import target_of
from margat.trust.clues import REACH


@dataclass(frozen=True)
class LocalModel:
    run: Run
    encoded: EncodedDatabase

    @cached_property
    def hops(self) -> int | None:
        """How far away a node's links can still matter. None if any can, as where features come from the structure."""
        run = self.run
        if run.settings.propagation or not self.encoded.database.x.shape[1]:
            return None
        layers = [int(member.changes.get("layers", run.settings.layers)) for member in run.blend.members]
        hops = target_of(self.encoded.database.schema).hops(run.settings, max(layers))
        return max(hops, REACH) if run.trust.judges else hops

    @cached_property
    def _labels(self) -> LabelInputs:
        """Grouped as on the whole graph."""
        known = self.encoded.known_labels
        self.encoded.label_halves()
        if self.run.blend.reads_labels or self.run.settings.tree_folds:
            known.folds(self.encoded.database)
        if self.encoded.examples().time is not None:
            known.folds(self.encoded.database, in_order=True)
        return known

    def around(self, nodes: np.ndarray) -> Part:
        return surroundings(self.encoded.database.links, nodes, self.hops)

    def enough_for(self, nodes: np.ndarray, copies: np.ndarray | int = 0, *, nearer: int = 0, growth: int = 0) -> Part:
        """The least that will do, where no link is to be taken away.

        The nodes lie `nearer` links from those to predict, and each may gain up to `growth` neighbours.
        """
        links, hops = self.encoded.database.links, None if self.hops is None else max(0, self.hops - nearer)
        # Two links away only a network reads, and of a plain graph only degrees and shared neighbours.
        if hops is None or hops + nearer < 2 or links.topology is None or links.one_way:
            return surroundings(links, nodes, hops, copies)
        from margat.kernels.cpu.evidence import MOST_CHECKED  # which loads PyTorch

        return trimmed(links, nodes, hops, copies, crowded=MOST_CHECKED - growth)

    def labels_of(self, part: Part) -> LabelInputs:
        return self._labels.subset(part.nodes[: part.links.starts[1]])

    def outputs(self, part: Part, places: np.ndarray) -> np.ndarray:
        """For these of the part's nodes, which must be among those that it was taken around."""
        encoded = self.run.encoded(part.database(self.encoded.database), self.labels_of(part))
        return self.run.outputs(encoded, places)

"""Edges grouped by target (CSR), as NumPy arrays. An `Adjacency` is the same for PyTorch."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from margat.graph.sorting import transpose

if TYPE_CHECKING:
    from margat.graph.adjacency import Adjacency


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Of one set of nodes. Node `i` receives from `sources[pointer[i]:pointer[i + 1]]`, which ascend."""

    pointer: np.ndarray  # int64
    sources: np.ndarray  # int32

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self.pointer, self.sources

    @cached_property
    def transposed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pointer by source, each entry's target, and its place here."""
        return transpose(self.pointer, self.sources, len(self.pointer) - 1)

    @cached_property
    def adjacency(self) -> "Adjacency":
        from margat.graph.adjacency import Adjacency

        return Adjacency.from_arrays(self.pointer, self.sources, len(self.pointer) - 1)

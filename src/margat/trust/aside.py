"""Edges that a run has set aside as false. They are kept by their ends' ids, so that any order of rows finds them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from margat.database.database import Database
from margat.database.ids import id_series


def _ends(database: Database) -> pl.DataFrame:
    ids = id_series(database).cast(pl.String)
    ends = pl.DataFrame({"source": ids.gather(database.edge_index[0]), "target": ids.gather(database.edge_index[1])})
    if database.directed:
        return ends
    return ends.select(source=pl.min_horizontal(pl.all()), target=pl.max_horizontal(pl.all()))


@dataclass(frozen=True)
class SetAside:
    ends: pl.DataFrame  # `source` and `target`
    evidence: str  # why, in a sentence
    isolates_training: bool = False  # whether it leaves the training nodes no edge; it is not saved

    @classmethod
    def of(cls, database: Database, flags: np.ndarray, evidence: str, *, isolates_training: bool) -> "SetAside":
        return cls(_ends(database).filter(flags), evidence, isolates_training)

    def flags(self, database: Database) -> np.ndarray:
        """Which of the graph's edges are among them."""
        listed = self.ends.with_columns(listed=True)
        found = _ends(database).join(listed, on=["source", "target"], how="left", maintain_order="left")
        return found["listed"].is_not_null().to_numpy()

    def __str__(self) -> str:
        return f"{self.evidence} The model does without {len(self.ends):,} edges; screening=false keeps them."

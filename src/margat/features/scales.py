"""What was measured on the training graph in order to scale any graph's inputs."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from margat._arrays import Matrix
from margat.config import Settings
from margat.database import Database, Examples
from margat.database.blocks import Blocks, whole_matrix
from margat.database.past import in_training_graphs
from margat.features.scaling import Scaler, sample_step

_COSINE_NODES, _COSINE_PARTNERS = 2000, 4


@dataclass(frozen=True)
class Scales:
    nodes: Scaler
    edges: Scaler | None  # None if the model reads no edge features
    cosine: tuple[float, float]  # its mean and spread between random nodes
    kinds: int = 0  # of message, if the network tells them apart

    @classmethod
    def fit(cls, database: Database, x: Matrix | Blocks, train: Examples, settings: Settings) -> "Scales":
        attr = database.edge_attr
        if database.graph_id is not None:
            visible = in_training_graphs(database, train)
            x = x[np.flatnonzero(visible)[:: sample_step(x)]]
            attr = None if attr is None else attr[visible[database.edge_index].all(0)]
        nodes = (
            Scaler.identity(x.shape[1]) if settings.scaling == "none" else Scaler.fit(whole_matrix(x), settings.scaling)
        )
        edges = Scaler.fit(attr, "columns") if attr is not None and attr.size and settings.attends else None
        told_apart = settings.relations and settings.attends and database.topology.typed
        return cls(nodes, edges, _random_cosines(x, nodes), 1 + 2 * len(database.topology.kinds) if told_apart else 0)

    @property
    def edge_width(self) -> int:
        return 0 if self.edges is None else len(self.edges.scale)


def _random_cosines(x: Matrix | Blocks, scaler: Scaler) -> tuple[float, float]:
    random, count = np.random.default_rng(0), min(x.shape[0], _COSINE_NODES)
    rows = scaler.storage(x[np.sort(random.choice(x.shape[0], count, replace=False))])
    offsets = random.integers(1, max(2, count), (count, _COSINE_PARTNERS))
    partners = (np.arange(count)[:, None] + offsets) % count
    rows = sparse.csr_array(rows * scaler.scale) if sparse.issparse(rows) else (rows - scaler.shift) * scaler.scale
    lengths = np.sqrt(np.maximum((rows * rows).sum(1), 1e-20))
    cosines = np.array([(rows * rows[others]).sum(1) / lengths / lengths[others] for others in partners.T])
    return float(cosines.mean()), max(float(cosines.std(ddof=1)), 0.01)

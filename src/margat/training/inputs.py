"""A graph as a network reads it: scaled features, and the numbers that go with each edge."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from margat.config import Settings
from margat.errors import MargatError
from margat.features.scaling import Scaler, sample_step
from margat.features.structure import structure_features
from margat.graph import Adjacency, Graph
from margat.graph.adjacency import view
from margat.graph.arrays import Matrix
from margat.kernels.cpu.evidence import Cosine, structure
from margat.kernels.cpu.launch import empty
from margat.nn.linear import FeatureMatrix, SparseRows
from margat.training.hints import Hints

EVIDENCE = 5  # cosine, shared neighbours, both degrees, and a flag for the self-loop


def as_features(x: Matrix) -> FeatureMatrix:
    if sparse.issparse(x):
        return SparseRows(Adjacency.from_arrays(x.indptr, x.indices, x.shape[1]), view(x.data, np.float32))
    return view(x, np.float32)


def node_matrix(graph: Graph) -> Matrix:
    return graph.x if graph.x.shape[1] else structure_features(graph)


@dataclass(frozen=True)
class Scales:
    """What was measured on the training graph in order to scale any graph's inputs."""

    nodes: Scaler
    edges: Scaler | None
    cosine: tuple[float, float]  # its mean and spread between random nodes

    @classmethod
    def fit(cls, graph: Graph, x: Matrix, settings: Settings) -> "Scales":
        attr = graph.edge_attr
        if graph.graph_id is not None:  # graphs that are held out stay unseen
            seen = np.isin(graph.graph_id, graph.graph_id[graph.train_mask])
            x, attr = (
                x[np.flatnonzero(seen)[:: sample_step(x)]],
                None if attr is None else attr[seen[graph.edge_index[0]]],
            )
        nodes = Scaler.fit(x, settings.scaling)
        random = np.random.default_rng(0)
        rows = nodes.storage(x[np.sort(random.choice(x.shape[0], min(x.shape[0], 2000), replace=False))])
        count = rows.shape[0]
        others = (np.arange(count)[:, None] + random.integers(1, max(2, count), (count, 4))) % count
        pairs = Adjacency.from_arrays(np.arange(count + 1) * 4, others.ravel(), count)
        cosines = Cosine(rows, nodes.shift, nodes.scale)(pairs, torch.arange(count))
        edges = Scaler.fit(attr, "columns") if attr is not None and attr.size and settings.attends else None
        return cls(nodes, edges, (float(cosines.mean()), max(float(cosines.std()), 0.01)))


class Inputs:
    def __init__(
        self, graph: Graph, scales: Scales, settings: Settings, x: Matrix = None, hints: Hints | None = None
    ) -> None:
        x = node_matrix(graph) if x is None else x
        if x.shape[1] != len(scales.nodes.scale):
            raise MargatError(
                f"The graph has {graph.x.shape[1]} features per node, but the model was trained on "
                f"{len(scales.nodes.scale)}. Give it the same features."
            )
        given = 0 if graph.edge_attr is None else graph.edge_attr.shape[1]
        if scales.edges is not None and given != len(scales.edges.scale):
            raise MargatError(
                f"The graph has {given} features per edge, but the model was trained on "
                f"{len(scales.edges.scale)}. Give it the same features."
            )
        self.graph, self.scales, self.settings, self.x = graph, scales, settings, scales.nodes.storage(x)
        self.hints = hints

    @cached_property
    def cosine(self) -> Cosine:
        return Cosine(self.x, self.scales.nodes.shift, self.scales.nodes.scale)

    def with_graph(self, graph: Graph) -> "Inputs":
        """For the same nodes with other edges."""
        other = copy.copy(self)
        other.graph = graph
        if self.settings.evidence:
            other.cosine = self.cosine
        return other

    def hiding(self, nodes: np.ndarray) -> "Inputs":
        """With these nodes' labels not shown."""
        other = self.with_graph(self.graph)
        other.hints = self.hints and self.hints.hiding(nodes)
        return other

    def halves(self) -> list[np.ndarray]:
        return self.hints.halves(self.graph.ids) if self.hints else []

    def seen_from(self, node: int) -> "Inputs":
        """As `inference.outputs` has them when it predicts this node."""
        return next((self.hiding(half) for half in self.halves() if node in half), self)

    def features(self, nodes: np.ndarray | slice) -> FeatureMatrix:
        scaler = self.scales.nodes
        if self.hints:
            return as_features(self.hints.beside(scaler.apply(self.x[nodes]), nodes))
        if isinstance(nodes, slice) or sparse.issparse(self.x) or scaler.unit_rows:
            return as_features(scaler.apply(self.x[nodes]))
        # The same as `apply`, on all threads and in place: every sampled step comes through here.
        x = view(self.x, np.float32)
        rows = torch.index_select(x, 0, torch.from_numpy(nodes), out=empty(x, len(nodes), x.shape[1]))
        return rows.sub_(torch.from_numpy(scaler.shift)).mul_(torch.from_numpy(scaler.scale))

    def evidence(self, pairs: Adjacency, targets: Tensor) -> Tensor:
        """`[pairs, EVIDENCE]`. The sources of `pairs`, and `targets`, are the graph's node numbers."""
        mean, spread = self.scales.cosine
        columns = torch.empty(EVIDENCE, pairs.num_edges)
        torch.log1p(structure(self.graph._edges, pairs, targets), out=columns[1:4])
        columns[2:4].sub_(1.5).mul_(0.5)  # to about the range of the rest
        columns[4] = pairs.sources == targets[pairs.targets]
        # A signed logarithm: near-duplicates lie dozens of spreads above random pairs.
        standard = self.cosine(pairs, targets).sub_(mean).div_(spread)
        torch.mul(standard.abs().log1p_().copysign_(standard), 1 - columns[4], out=columns[0])
        return columns.T.contiguous()

    def edge_inputs(self, pairs: Adjacency, targets: Tensor, behind: np.ndarray) -> Tensor | None:
        """A `Block`'s `edge`. `behind` names the edge whose features each pair has, or is negative."""
        edges, model = self.graph._edges, self.settings.model
        if model in ("gcn", "sage"):
            own, taken = targets[pairs.targets], (pairs.pointer.diff() - 1).clamp(min=1)[pairs.targets]
            loop, degree = pairs.sources == own, view(edges.in_degree, np.int32)
            if model == "sage":
                return ~loop / taken
            # A sample stands in for all the target's neighbours.
            weights = ((degree[own] + 1.0) * (degree[pairs.sources] + 1.0)).rsqrt()
            return torch.where(loop, weights, weights * degree[own] / taken)
        parts = []
        if self.scales.edges is not None and edges.attr is not None:
            attr = np.zeros((len(behind), edges.attr.shape[1]), np.float32)  # zeros on the loops
            attr[behind >= 0] = self.scales.edges.apply(edges.attr[behind[behind >= 0]])
            parts.append(torch.from_numpy(attr))
        if self.settings.evidence and self.settings.attends:
            parts.append(self.evidence(pairs, targets))
        return None if not parts else parts[0] if len(parts) == 1 else torch.cat(parts, 1)

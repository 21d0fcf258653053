"""Nodes with features and labels, and the edges between them."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse

from margat.errors import MargatError
from margat.graph import interop
from margat.graph.arrays import Matrix, as_labels, as_mask, as_matrix, as_numpy, finite
from margat.graph.edges import Edges
from margat.graph.splits import SPLITS, draw_split, labelled


class Graph:
    """A graph to learn from or predict on. Its arrays are NumPy's, or SciPy's for sparse features.

    Args:
        x: `[nodes, features]`, dense or sparse, or None to learn from the structure alone.
        edge_index: `[2, edges]` node numbers, or a SciPy sparse adjacency matrix. Repeated edges are
            merged, and `merged_edges` counts them.
        y: class numbers or names, or a 0/1 column per label. -1 means unlabelled.
        train_mask, val_mask, test_mask: flags or node numbers. With none of them, the labelled nodes
            are split 80/10/10 by class, or by whole graphs, using `seed`.
        edge_attr: `[edges, features]`. Merged edges get the mean.
        directed: whether messages flow from source to target only.
        graph_id: for a collection of graphs, the one that each node belongs to.
        ids, classes: names for the nodes and for the class numbers.
    """

    def __init__(
        self,
        x: Any,
        edge_index: Any,
        y: Any = None,
        *,
        train_mask: Any = None,
        val_mask: Any = None,
        test_mask: Any = None,
        edge_attr: Any = None,
        directed: bool = False,
        graph_id: Any = None,
        ids: Any = None,
        classes: Sequence[str] | None = None,
        seed: int = 0,
    ) -> None:
        self.notes: list[str] = []
        self.x: Matrix = None if x is None else finite(as_matrix(x, "x"), "x", self.notes)
        nodes = next((len(rows) for rows in (y, ids) if rows is not None), None) if self.x is None else self.x.shape[0]
        if sparse.issparse(edge_index):
            nodes = edge_index.shape[0] if nodes is None else nodes
            matrix = sparse.coo_array(edge_index)
            edge_index = np.stack([matrix.row, matrix.col])
            if edge_attr is None and len(np.unique(matrix.data)) > 1:
                edge_attr = matrix.data
        edge_index = as_numpy(edge_index)
        if nodes is None:
            nodes = int(edge_index.max(initial=-1)) + 1
        if nodes == 0:
            raise MargatError("The graph has no nodes.")
        if x is None:
            self.x = np.empty((nodes, 0), np.float32)

        self.y: np.ndarray
        self.y, names = (np.full(nodes, -1), None) if y is None else as_labels(y)
        self.classes = names if classes is None else [str(name) for name in classes]
        self.ids = np.arange(nodes) if ids is None else _names(ids)
        self.graph_id = None if graph_id is None else np.unique(as_numpy(graph_id), return_inverse=True)[1]
        for name, rows in (("y", self.y), ("ids", self.ids), ("graph_id", self.graph_id)):
            if rows is not None and len(rows) != nodes:
                raise MargatError(f"{name} has {len(rows)} rows, but there are {nodes} nodes.")
        needed = self.y.shape[1] if self.y.ndim == 2 else self.y.max() + 1
        if self.classes is not None and len(self.classes) < needed:
            raise MargatError(f"y has {needed} classes, but `classes` names only {len(self.classes)}.")

        if edge_attr is not None:
            edge_attr = as_matrix(edge_attr, "edge_attr")
            edge_attr = finite(
                edge_attr.toarray() if sparse.issparse(edge_attr) else edge_attr, "edge_attr", self.notes
            )
        self._edges = Edges.merge(edge_index, edge_attr, nodes, directed=directed)
        if self.graph_id is not None and (np.diff(self.graph_id[self.edge_index], axis=0) != 0).any():
            raise MargatError("Some edges join nodes with different graph ids. Remove them, or give no graph id.")
        self._split_drawn = train_mask is None and val_mask is None and test_mask is None
        self.train_mask, self.val_mask, self.test_mask = self._masks(train_mask, val_mask, test_mask, seed)
        self._origin: Any = None  # the tables or store behind this graph; see `margat.data.origin`

    def _masks(self, train: Any, val: Any, test: Any, seed: int) -> tuple[np.ndarray, ...]:
        if self._split_drawn:
            return draw_split(self.y, labelled(self.y), self.graph_id, seed)
        given = zip(SPLITS, (train, val, test), strict=True)
        masks = [as_mask(mask, f"{name}_mask", self.num_nodes) for name, mask in given]
        if train is None:
            masks[0] = labelled(self.y) & ~masks[1] & ~masks[2]
        if (shared := np.sum(masks, 0) > 1).any():
            raise MargatError(f"Node {shared.argmax()} is in more than one split. Make the masks disjoint.")
        return tuple(masks)

    @property
    def num_nodes(self) -> int:
        return len(self.y)

    @property
    def num_edges(self) -> int:
        """Distinct edges. An undirected one counts once."""
        return self.edge_index.shape[1]

    @property
    def edge_index(self) -> np.ndarray:
        """`[2, num_edges]`: each distinct edge once, as first given."""
        return self._edges.index

    @property
    def edge_attr(self) -> np.ndarray | None:
        return self._edges.attr

    @property
    def directed(self) -> bool:
        return self._edges.directed

    @property
    def merged_edges(self) -> int:
        """How many of the given edges repeated an earlier one."""
        return self._edges.merged

    def __repr__(self) -> str:
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, features={self.x.shape[1]})"

    @classmethod
    def from_pyg(cls, data: Any, *, directed: bool = False) -> "Graph":
        """From PyTorch Geometric's `Data` or `Batch`. Of several given splits, the first is used."""
        return cls(**interop.from_pyg(data), directed=directed)

    @classmethod
    def from_networkx(
        cls, graph: Any, *, label: str = "label", split: str = "split", features: Sequence[str] | None = None
    ) -> "Graph":
        """From NetworkX. `features` names numeric node attributes; by default all are used."""
        return cls(**interop.from_networkx(graph, label, split, features))

    def to_pyg(self) -> Any:
        """As PyTorch Geometric's `Data`, with dense features and undirected edges in both directions."""
        from torch_geometric.data import Data

        index, attr = self._edges.both_ways()
        arrays = {
            "x": (self.x.toarray() if sparse.issparse(self.x) else self.x) if self.x.shape[1] else None,
            "edge_index": index.astype(np.int64),
            "edge_attr": attr,
            "y": self.y.astype(np.float32) if self.y.ndim == 2 else self.y,
            "batch": self.graph_id,
            **{f"{name}_mask": getattr(self, f"{name}_mask") for name in SPLITS},
        }
        tensors = {name: torch.tensor(array) for name, array in arrays.items() if array is not None}
        return Data(**tensors, num_nodes=self.num_nodes)


def _names(ids: Any) -> np.ndarray:
    if isinstance(ids, list | tuple):
        return np.fromiter(ids, object, len(ids))
    return as_numpy(ids)


def changed(graph: Graph, **attributes: Any) -> Graph:
    """A shallow copy with some attributes replaced."""
    result = copy.copy(graph)
    vars(result).update(attributes)
    return result


def with_edges(graph: Graph, index: np.ndarray, attr: np.ndarray | None = None) -> Graph:
    """The same nodes, with other edges."""
    return changed(graph, _edges=Edges.merge(index, attr, graph.num_nodes, directed=graph.directed), _origin=None)


def subgraph(graph: Graph, nodes: np.ndarray) -> Graph:
    """The given nodes, in ascending order, with the edges among them."""
    if len(nodes) == graph.num_nodes:
        return graph
    number = np.full(graph.num_nodes, -1, np.int32)
    number[nodes] = np.arange(len(nodes))
    index = number[graph.edge_index]
    inside = (index >= 0).all(0)
    names = ("x", "y", "ids", "graph_id", "train_mask", "val_mask", "test_mask")
    rows = {name: getattr(graph, name)[nodes] for name in names if getattr(graph, name) is not None}
    attr = None if graph.edge_attr is None else graph.edge_attr[inside]
    return with_edges(changed(graph, **rows), index[:, inside], attr)

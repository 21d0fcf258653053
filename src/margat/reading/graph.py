"""`Graph`: the public front on a `Dataset`, as arrays. Nothing behind the estimators takes one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, as_matrix, as_numpy, finite
from margat.database import Database
from margat.database.edges import PlainEdges
from margat.errors import MargatError
from margat.graph.topology import Topology
from margat.reading import interop
from margat.reading.arrays import check_not_one_hot, check_within_graphs, with_labels, with_split
from margat.reading.dataset import Dataset
from margat.tables.split_names import MASKS, NO_PART, masks_of, parts_of


class Graph:
    """A graph to learn from or predict on. Its arrays are NumPy's, or SciPy's for sparse features.

    Args:
        x: `[nodes, features]`, dense or sparse, or None to learn from the structure alone.
        edge_index: `[2, edges]` node numbers, or a SciPy sparse adjacency matrix. Repeated edges are
            merged, and `merged_edges` counts them.
        y: class numbers or names, or a 0/1 column per label, with -1 for unlabelled. Or numbers to
            predict, with NaN for unlabelled.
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
        notes: list[str] = []
        x = None if x is None else finite(as_matrix(x, "x"), "x", notes)
        nodes = _count_nodes(x, y, ids, edge_index)
        if sparse.issparse(edge_index):
            matrix = sparse.coo_array(edge_index)
            edge_index = np.stack([matrix.row, matrix.col])
            if edge_attr is None and len(np.unique(matrix.data)) > 1:
                edge_attr = matrix.data
        ids, graph_names = np.arange(nodes) if ids is None else _names(ids), None
        if graph_id is not None:
            graph_names, graph_id = np.unique(as_numpy(graph_id), return_inverse=True)
        for name, rows in (("ids", ids), ("graph_id", graph_id)):
            if rows is not None and len(rows) != nodes:
                raise MargatError(f"{name} has {len(rows)} rows, but there are {nodes} nodes.")
        topology = Topology.of(as_numpy(edge_index), nodes, directed=directed)
        if edge_attr is not None:
            edge_attr = as_matrix(edge_attr, "edge_attr")
            edge_attr = edge_attr.toarray() if sparse.issparse(edge_attr) else edge_attr
            edge_attr = topology.mean_per_edge(finite(edge_attr, "edge_attr", notes))
        x = np.empty((nodes, 0), np.float32) if x is None else x
        edges = PlainEdges(topology=topology, attr=edge_attr)
        database = Database(ids, edges, features=x, graph_id=graph_id, graph_names=graph_names, notes=notes)
        check_within_graphs(database)
        examples = with_labels(database.examples(), np.full(nodes, -1) if y is None else y, classes)
        if train_mask is None:
            check_not_one_hot(examples.labels)
        self._show(Dataset(database, with_split(examples, graph_id, seed, train_mask, val_mask, test_mask)))

    def _show(self, dataset: Dataset) -> None:
        """Hand out its arrays, which the user may then edit or replace."""
        self._shown, database, examples = dataset, dataset.database, dataset.examples
        self.x: Matrix = database.x
        self.edge_attr: np.ndarray | None = database.edge_attr
        self.ids, self.graph_id, self.graph_names = database.ids, database.graph_id, database.graph_names
        self.y, self.classes, self.class_type = examples.labels, examples.classes, examples.class_type
        self.train_mask, self.val_mask, self.test_mask = masks_of(examples.part).values()
        self.notes, self.source = database.notes, dataset.source

    @property
    def dataset(self) -> Dataset:
        """The arrays as they are now. It is what margat itself reads, and is no part of the public interface."""
        shown, part = self._shown, parts_of(self.train_mask, self.val_mask, self.test_mask)
        drawn = shown.examples.drawn if np.array_equal(part, shown.examples.part) else None
        edges = replace(shown.database.edges, attr=self.edge_attr)
        database = replace(shown.database, features=self.x, edges=edges, ids=self.ids, graph_id=self.graph_id)
        examples = replace(shown.examples, labels=self.y, classes=self.classes, part=part, drawn=drawn)
        return Dataset(database, examples, self.source)

    def _with_given_labels(self) -> Dataset:
        if self.dataset.target.makes_labels:
            raise MargatError("These tables make their own labels and split. Change what is asked, or the tables.")
        return self.dataset

    def with_labels(
        self,
        y: Any = None,
        *,
        train_mask: Any = None,
        val_mask: Any = None,
        test_mask: Any = None,
        classes: Sequence[str] | None = None,
    ) -> "Graph":
        """A read-only graph with other labels, another split, or both. What is not given stays as it is.

        Class numbers in `y` stand for this graph's `classes`, unless those are given too. The masks are taken
        together, as when a `Graph` is made. A split that a seed drew is drawn again if more nodes now have a label.
        """
        dataset = self._with_given_labels()
        examples, masks = dataset.examples, (train_mask, val_mask, test_mask)
        if y is not None:
            dataset = replace(dataset, has_new_labels=True)
            examples = with_labels(examples, y, classes)
            if examples.classes is None and (examples.labels.dtype, examples.labels.ndim) == (
                self.y.dtype,
                self.y.ndim,
            ):
                examples = replace(with_labels(examples, y, self.classes), class_type=self.class_type)
        if any(mask is not None for mask in masks):
            dataset = replace(dataset, has_new_split=True)
            examples = with_split(examples, self.graph_id, dataset.seed, *masks)
        elif examples.drawn == "seed" and examples.flags(NO_PART).any():
            examples = with_split(examples, self.graph_id, dataset.seed)
        dataset = replace(dataset, examples=examples)
        return ReadGraph(dataset if y is None else dataset.without_giveaways())

    def to_arrays(self) -> "Graph":
        """A copy whose arrays you may edit. A model takes its features as they are, and makes none from tables."""
        dataset = self._with_given_labels()
        database, examples = dataset.encoded, dataset.examples
        edge_attr = None if database.edge_attr is None else database.edge_attr.copy()
        edges = replace(database.edges, attr=edge_attr, cells=None)
        x, ids = database.x.copy(), database.ids.copy()
        database = replace(database, features=x, edges=edges, ids=ids, encoder=None, cells=())
        arrays = Graph.__new__(Graph)
        arrays._show(Dataset(database, replace(examples, labels=examples.labels.copy())))
        return arrays

    @property
    def split_drawn(self) -> bool:
        """Whether the masks are those that were drawn, and not the user's own."""
        return self.dataset.examples.drawn is not None

    @property
    def num_nodes(self) -> int:
        """Those to predict. With several tables, `x` and `edge_index` go on to the other tables' rows."""
        return len(self.y)

    @property
    def num_edges(self) -> int:
        """Distinct edges. An undirected one counts once."""
        return self._shown.database.num_edges

    @property
    def edge_index(self) -> np.ndarray:
        """`[2, num_edges]`: each distinct edge once, as first given."""
        return self._shown.database.edge_index

    @property
    def directed(self) -> bool:
        return self._shown.database.directed

    @property
    def merged_edges(self) -> int:
        """How many of the given edges repeated an earlier one."""
        return self._shown.database.topology.merged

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
        return interop.to_pyg(self.dataset.encoded, self.dataset.examples)

    def to_networkx(self) -> Any:
        """As a NetworkX graph keyed by id. Nodes have `x`, `label` and `split`, and edges have `edge_attr`."""
        return interop.to_networkx(self.dataset.encoded, self.dataset.examples)


def _read_only(array: Any) -> Any:
    """A view, so that nothing is copied."""
    if sparse.issparse(array):
        parts = tuple(map(_read_only, (array.data, array.indices, array.indptr)))
        return sparse.csr_array(parts, shape=array.shape, copy=False)
    if array is not None:
        array = array.view()
        array.flags.writeable = False
    return array


class ReadGraph(Graph):
    """The front on tables or a store. It can't be edited, since a model makes its own features from the tables."""

    def __init__(self, dataset: Dataset) -> None:
        database, examples = dataset.database, dataset.examples
        arrays = {"ids": database.ids, "graph_id": database.graph_id, "y": examples.labels, **masks_of(examples.part)}
        names = {"classes": examples.classes, "class_type": examples.class_type, "graph_names": database.graph_names}
        read_only = {name: _read_only(array) for name, array in arrays.items()}
        vars(self).update(read_only | names, source=dataset.source, _shown=dataset)

    def __setattr__(self, name: str, value: Any) -> None:
        remedy = "with_labels(...)" if name in ("y", "classes", *MASKS) else "to_arrays(), and edit that"
        raise MargatError(f"This graph is read-only, so its {name} can't be set. Call graph.{remedy}.")

    @property
    def dataset(self) -> Dataset:
        return self._shown

    @property
    def x(self) -> Matrix:  # type: ignore[override]
        """What training on this graph would read. It is made when it is first asked for."""
        return _read_only(self.dataset.encoded.x)

    @property
    def edge_attr(self) -> np.ndarray | None:  # type: ignore[override]
        return _read_only(self.dataset.encoded.edge_attr)

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        return self.dataset.notes

    def __repr__(self) -> str:
        if (tables := self.dataset.tables) is None:
            return super().__repr__()
        columns = len(tables.schema.tables[tables.schema.main].features)
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, columns={columns})"


def _count_nodes(x: Matrix, y: Any, ids: Any, edge_index: Any) -> int:
    if x is not None:
        nodes = x.shape[0]
    elif y is not None or ids is not None:
        nodes = len(ids if y is None else y)
    elif sparse.issparse(edge_index):
        nodes = edge_index.shape[0]
    else:
        nodes = int(as_numpy(edge_index).max(initial=-1)) + 1
    if nodes == 0:
        raise MargatError("The graph has no nodes.")
    return nodes


def _names(ids: Any) -> np.ndarray:
    if isinstance(ids, list | tuple):
        return np.fromiter(ids, object, len(ids))
    return as_numpy(ids)


def dataset_of(graph: Any) -> Dataset:
    """The command hands the estimators a `Dataset`, and the user a `Graph`."""
    if isinstance(graph, Dataset):
        return graph
    if not isinstance(graph, Graph):
        raise MargatError(f"Expected a margat.Graph, not {type(graph).__name__}. See Graph.from_pyg and read_graph.")
    return graph.dataset

"""`Graph`: the arrays of a database and of its examples, which the user may read and edit."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from margat._arrays import Matrix, as_matrix, as_numpy, finite, labelled, too_varied_for_classes
from margat.database import Database, Examples
from margat.database.holdout import draw_split
from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.graph.topology import Topology
from margat.reading import interop
from margat.reading.arrays import as_labels, as_mask, check_not_one_hot, class_type
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import MASKS, masks_of, parts_of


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

    source: dict[str, Any] | None = None  # how to load it again: a "dataset", a "store", or its files
    _label_times: np.ndarray | None = None  # when each label becomes known
    _slices = 1  # in which its tables are read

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
        x = None if x is None else finite(as_matrix(x, "x"), "x", self.notes)
        nodes = _count_nodes(x, y, ids, edge_index)
        if sparse.issparse(edge_index):
            matrix = sparse.coo_array(edge_index)
            edge_index = np.stack([matrix.row, matrix.col])
            if edge_attr is None and len(np.unique(matrix.data)) > 1:
                edge_attr = matrix.data

        self.x: Matrix = np.empty((nodes, 0), np.float32) if x is None else x
        self.y, names = (np.full(nodes, -1), None) if y is None else as_labels(y)
        if train_mask is None:
            check_not_one_hot(self.y)
        self.classes = names if classes is None else [str(name) for name in classes]
        self.class_type = class_type(y if classes is None else list(classes))
        self.ids = np.arange(nodes) if ids is None else _names(ids)
        self.graph_names, self.graph_id = None, None
        if graph_id is not None:
            self.graph_names, self.graph_id = np.unique(as_numpy(graph_id), return_inverse=True)
        self._check_rows(nodes)
        topology = Topology.of(as_numpy(edge_index), nodes, directed=directed)
        self._set_links(Database(self.ids, topology, graph_id=self.graph_id, graph_names=self.graph_names))
        self.edge_attr: np.ndarray | None = None
        if edge_attr is not None:
            edge_attr = as_matrix(edge_attr, "edge_attr")
            edge_attr = edge_attr.toarray() if sparse.issparse(edge_attr) else edge_attr
            self.edge_attr = topology.mean_per_edge(finite(edge_attr, "edge_attr", self.notes))
        self._set_split(train_mask, val_mask, test_mask, seed=seed)

    @classmethod
    def _of(cls, database: Database, examples: Examples) -> Self:
        """Nothing is checked or copied, so that a store's arrays stay on disk."""
        graph = cls.__new__(cls)
        graph._base, graph.x, graph.edge_attr, graph.notes = database, database.x, database.edge_attr, database.notes
        graph.ids, graph.graph_id, graph.graph_names = database.ids, database.graph_id, database.graph_names
        graph.y, graph.classes, graph.class_type = examples.labels, examples.classes, examples.class_type
        vars(graph).update(masks_of(examples.part))
        graph._label_times, graph._drawn = examples.known_at, examples.drawn and (examples.drawn, examples.part)
        return graph

    def _with(self, **attributes: Any) -> Self:
        """A shallow copy, edited as a user might edit it."""
        graph = copy.copy(self)
        vars(graph).update(attributes)
        return graph

    def _examples(self) -> Examples:
        """One for each row of the table to predict."""
        part = parts_of(self.train_mask, self.val_mask, self.test_mask)
        drawn = self._drawn[0] if self._drawn and np.array_equal(part, self._drawn[1]) else None
        asked = self._base.examples()
        return Examples(asked.rows, asked.time, self.y, self._label_times, part, self.classes, self.class_type, drawn)

    def _database(self) -> Database:
        """With the features that training would read."""
        arrays = {name: getattr(self, name) for name in ("x", "edge_attr", "ids", "graph_id", "notes")}
        return replace(self._base, **arrays)

    def _with_text_model(self, name: str, device: str) -> Database:
        """As `_database`, with the text columns read by a sentence model too."""
        if self._base.encoder is None or not self._base.encoder.meanings:
            raise MargatError("text_model reads the text columns of tables, and this graph has none. Leave it out.")
        return self._database()

    def _read_for(self, schema: Schema, encoder: Encoder) -> tuple[Database, Examples]:
        """As a trained run reads it."""
        if self._base.encoder not in (None, encoder):
            raise MargatError(
                "The store's features were encoded for another model. Convert its tables again with --like RUN."
            )
        return replace(self._database(), encoder=encoder), self._examples()

    def _check_rows(self, nodes: int) -> None:
        for name, rows in (("y", self.y), ("ids", self.ids), ("graph_id", self.graph_id)):
            if rows is not None and len(rows) != nodes:
                raise MargatError(f"{name} has {len(rows)} rows, but there are {nodes} nodes.")
        if self.classes is None:
            return
        if self.y.dtype.kind == "f":
            raise MargatError("With `classes`, y must hold class numbers from 0, and -1 for unlabelled.")
        needed = self.y.shape[1] if self.y.ndim == 2 else self.y.max() + 1
        if len(self.classes) < needed:
            raise MargatError(f"y has {needed} classes, but `classes` names only {len(self.classes)}.")

    def _set_links(self, database: Database) -> None:
        self._base = database
        if database.graph_id is not None and (np.diff(database.graph_id[database.edge_index], axis=0) != 0).any():
            raise MargatError("Some edges join nodes with different graph ids. Remove them, or give no graph id.")

    def _set_split(self, train_mask: Any = None, val_mask: Any = None, test_mask: Any = None, *, seed: int) -> None:
        given, known = (train_mask, val_mask, test_mask), labelled(self.y)
        self._drawn: tuple[Literal["seed", "time"], np.ndarray] | None = None  # how, and the parts that it gave
        if all(mask is None for mask in given):
            masks = list(draw_split(self._labels_to_balance(), known, self.graph_id, seed))
            self._drawn = "seed", parts_of(*masks)
        else:
            masks = [as_mask(mask, name, len(self.y)) for name, mask in zip(MASKS, given, strict=True)]
            if train_mask is None:
                masks[0] = known & ~masks[1] & ~masks[2]
            if (shared := np.sum(masks, 0) > 1).any():
                raise MargatError(f"Node {shared.argmax()} is in more than one split. Make the masks disjoint.")
        self.train_mask, self.val_mask, self.test_mask = masks

    def _labels_to_balance(self) -> np.ndarray:
        """Whole amounts pass for class numbers, and drawn as classes of one they would all train."""
        if self.classes is None and self.y.ndim == 1:
            counts = np.unique(self.y[labelled(self.y)], return_counts=True)[1]
            if too_varied_for_classes(counts) and np.median(counts) < 10:
                return self.y.astype(np.float64)
        return self.y

    @property
    def split_drawn(self) -> bool:
        """Whether the masks are those that were drawn, and not the user's own."""
        return self._examples().drawn is not None

    @property
    def num_nodes(self) -> int:
        """Those to predict. With several tables, `x` and `edge_index` go on to the other tables' rows."""
        return len(self.y)

    @property
    def num_edges(self) -> int:
        """Distinct edges. An undirected one counts once."""
        return self._base.topology.num_edges

    @property
    def edge_index(self) -> np.ndarray:
        """`[2, num_edges]`: each distinct edge once, as first given."""
        return self._base.topology.index

    @property
    def directed(self) -> bool:
        return self._base.topology.directed

    @property
    def merged_edges(self) -> int:
        """How many of the given edges repeated an earlier one."""
        return self._base.topology.merged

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
        return interop.to_pyg(self._database(), self._examples())

    def to_networkx(self) -> Any:
        """As a NetworkX graph keyed by id. Nodes have `x`, `label` and `split`, and edges have `edge_attr`."""
        return interop.to_networkx(self._database(), self._examples())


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


def check_graph(graph: Any) -> None:
    if not isinstance(graph, Graph):
        raise MargatError(f"Expected a margat.Graph, not {type(graph).__name__}. See Graph.from_pyg and read_graph.")

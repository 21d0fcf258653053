"""Which nodes a run learned from, by id, so that none of them is ever scored as a test node."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.errors import warn
from margat.graph.digests import digest
from margat.graph.graph import Graph, changed
from margat.graph.ids import graph_series, id_series


def _keys(graph: Graph) -> pl.DataFrame:
    ids, graphs = id_series(graph).cast(pl.String), graph_series(graph)
    return pl.DataFrame([ids] if graphs is None else [graphs, ids])


def _is_numbered(graph: Graph) -> bool:
    """Whether the nodes go by their row numbers, which any other graph uses too."""
    return graph.ids.dtype.kind in "iu" and np.array_equal(graph.ids, np.arange(len(graph.ids)))


def _marks(graph: Graph, rows: int, learned: np.ndarray) -> list[str]:
    """Checksums of the edges, and of the first rows' features and labels. Any one that recurs tells the same nodes."""
    marks = [digest(graph.y[learned])]
    if graph.num_edges:
        marks.append(digest(graph.edge_index))
    if graph.x.shape[1]:
        marks.append(digest(graph.x if rows == graph.num_nodes else graph.x[:rows]))
    return marks


@dataclass(frozen=True)
class Split:
    """Every other labelled node is free to test."""

    nodes: pl.DataFrame  # `id`, `graph` in a collection, and `trained`: true for training, false for validation
    rows: int = 0  # of a graph whose nodes are only numbered, as are the marks
    marks: tuple[str, ...] = ()

    @classmethod
    def of(cls, graph: Graph) -> "Split":
        learned = (graph.train_mask | graph.val_mask) & labelled(graph.y)
        nodes = _keys(graph).with_columns(trained=graph.train_mask).filter(learned)
        if not _is_numbered(graph):
            return cls(nodes)
        return cls(nodes, graph.num_nodes, tuple(_marks(graph, graph.num_nodes, np.flatnonzero(learned))))

    def is_about(self, graph: Graph) -> bool:
        if not self.marks or not _is_numbered(graph):
            return True
        learned = self.nodes["id"].cast(pl.Int64).to_numpy()
        return graph.num_nodes >= self.rows and not set(self.marks).isdisjoint(_marks(graph, self.rows, learned))

    def _masks(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of `graph` that trained the run, and those that validated it."""
        if not self.is_about(graph):
            return np.zeros(len(graph.y), bool), np.zeros(len(graph.y), bool)
        keys = _keys(graph)
        shared = [name for name in keys.columns if name in self.nodes.columns]
        known = self.nodes.group_by(shared).agg(pl.col("trained").any())
        trained = keys.join(known, on=shared, how="left", maintain_order="left")["trained"]
        return trained.fill_null(False).to_numpy(), trained.not_().fill_null(False).to_numpy()

    def applied_to(self, graph: Graph, *, warns: bool) -> Graph:
        """`graph`, with masks for scoring. Its own split stands, except where it would test a learned label."""
        trained, validated = self._masks(graph)
        learned = trained | validated
        if graph.split_drawn:
            return changed(graph, train_mask=trained, val_mask=validated, test_mask=labelled(graph.y) & ~learned)
        moved = graph.test_mask & learned
        if not moved.any():
            return graph
        if warns:
            warn(
                f"The model learned from {moved.sum():,} of this graph's test nodes, such as "
                f"{str(graph.ids[moved.argmax()])!r}, so they are scored as training or validation nodes. If they "
                "are other nodes, give them other ids."
            )
        return changed(
            graph,
            train_mask=graph.train_mask | (moved & trained),
            val_mask=graph.val_mask | (moved & validated),
            test_mask=graph.test_mask & ~moved,
        )

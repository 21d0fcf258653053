"""A graph that was read from tables. Its features are made only when someone asks, and a run makes its own."""

from functools import cached_property
from typing import Any

import numpy as np

from margat._arrays import Matrix, as_matrix, finite, labelled
from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.graph import Graph
from margat.graph.digests import digest
from margat.graph.from_tables import links_of
from margat.graph.graph import MASKS, changed
from margat.graph.merging import edge_attr_of, topology_of
from margat.graph.past import horizon, visible_nodes
from margat.tables.schemas.matched import MatchedTables
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.sources import match

_FEATURES = ("x", "edge_attr")
_PREVIEW = (*_FEATURES, "_preview", "_previewed", "_handed_out")


def visible_rows(graph: Graph) -> dict[str, np.ndarray]:
    """A flag for each row of each table: whether training may see it."""
    assert graph.tables is not None
    visible, tables, schema = visible_nodes(graph), graph.tables, graph.tables.schema
    sizes = [len(graph.ids), *(len(tables.other_ids[name]) for name in schema.node_tables[1:])]
    rows = dict(zip(schema.node_tables, np.split(visible, np.cumsum(sizes)[:-1]), strict=True))
    for name in schema.edge_tables:
        ends = [np.r_[rows[to], True][tables.links[name][link]] for link, to in schema.tables[name].links.items()]
        rows[name] = ends[0] & ends[1] & (tables.times.get(name, -np.inf) <= horizon(graph))
    return rows


class TableGraph(Graph):
    tables: MatchedTables
    schema: Schema

    def __init__(self, tables: MatchedTables, seed: int, source: dict[str, Any] | None) -> None:
        self.tables, self.schema, self.seed, self.source = tables, tables.schema, seed, source
        self.notes, self.ids, labels = list(tables.notes), tables.ids.to_numpy(), tables.labels
        self.y = np.full(len(self.ids), -1) if labels is None else labels.y.copy()
        self.classes = None if labels is None else labels.classes
        self.class_type = "text" if labels is None else labels.class_type
        self._set_graphs(None if tables.graphs is None else tables.graphs.rank("dense").to_numpy())
        if tables.graphs is not None:
            self.graph_names = tables.graphs.unique().sort().to_numpy()
        links = links_of(tables)
        self._set_topology(topology_of(links))
        self.links = links if self.topology.typed or self.topology.history is not None else None
        self._set_split(**tables.masks, seed=seed)
        if tables.masks_drawn:
            self.drawn_masks = [tables.masks[name] for name in MASKS]
        self._handed_out: dict[str, str] = {}  # the checksums of `x` and `edge_attr`, to notice edits by

    def __repr__(self) -> str:
        columns = len(self.schema.tables[self.schema.main].features)
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, columns={columns})"

    def fit_encoder(self) -> Encoder:
        """On what this graph's split lets training see."""
        return Encoder.fit(self.tables, visible_rows(self), [self.train_mask, self.val_mask])

    def encoded_as_in_format_1(self) -> Graph:
        """Whose encoder saw every row, and kept every date as it was."""
        rows = {name: np.ones_like(flags) for name, flags in visible_rows(self).items()}
        return self._encoded_by(Encoder.fit(self.tables, rows, None))

    @cached_property
    def _preview(self) -> Graph:
        """The graph as training would encode it."""
        self._previewed = digest(self.train_mask, self.val_mask)
        graph = self._encoded_by(self.fit_encoder())
        self.notes += [note for note in graph.notes if note not in self.notes]
        return graph

    def _hand_out(self, name: str) -> Any:
        features = getattr(self._preview, name)
        self._handed_out = self._handed_out | {name: digest(features)}
        return features

    @cached_property
    def x(self) -> Matrix:  # type: ignore[override]
        return self._hand_out("x")

    @cached_property
    def edge_attr(self) -> np.ndarray | None:  # type: ignore[override]
        return self._hand_out("edge_attr")

    def _edited_features(self) -> dict[str, Any]:
        """Those that the user has assigned, or has changed in place."""
        edited = {}
        for name in _FEATURES:
            if name in vars(self):
                value = vars(self)[name]
                value = None if value is None else finite(as_matrix(value, name), name, self.notes)
                if digest(value) != self._handed_out.get(name):
                    edited[name] = value
        return edited

    def _plain(self, **features: Any) -> Graph:
        graph = Graph.__new__(Graph)
        shared = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        vars(graph).update(shared, **features)
        return graph

    def without_node_features(self, encoder: Encoder) -> Graph:
        """A graph of arrays with the edges' features, for a caller that takes the nodes' in chunks."""
        notes = list(self.notes)
        values = encoder.edge_features(self.tables, notes)
        if self.links is None:
            attr = self.topology.mean_per_edge(next(iter(values.values()))) if values else None
            return self._plain(x=None, edge_attr=attr, encoder=encoder, notes=notes)
        links = self.links.with_values(values)
        return self._plain(
            x=None, edge_attr=edge_attr_of(links, self.topology), links=links, encoder=encoder, notes=notes
        )

    def _encoded_by(self, encoder: Encoder) -> Graph:
        graph = self.without_node_features(encoder)
        graph.x = encoder.node_features(self.tables, graph.notes)
        graph.notes = list(dict.fromkeys(graph.notes))
        return graph

    def as_arrays(self) -> Graph:
        """Encoded for training: by an encoder that is fitted on what this graph's split lets training see."""
        edited, preview = self._edited_features(), self._preview
        if not edited and digest(self.train_mask, self.val_mask) != self._previewed:
            return self._encoded_by(self.fit_encoder())
        features = {name: getattr(preview, name) for name in (*_FEATURES, "links")} | edited
        if features["x"] is None:
            features["x"] = np.empty((self.topology.num_nodes, 0), np.float32)
        for name, rows in (("x", self.topology.num_nodes), ("edge_attr", self.num_edges)):
            if features[name] is not None and features[name].shape[0] != rows:
                raise MargatError(f"{name} has {features[name].shape[0]} rows, but the graph needs {rows}.")
        reshaped = any(np.shape(features[name]) != np.shape(getattr(preview, name)) for name in edited)
        return self._plain(**features, encoder=None if reshaped else preview.encoder)

    def encoded_for(self, schema: Schema, encoder: Encoder) -> Graph:
        """Read by a trained run's schema, and encoded by its encoder."""
        if edited := self._edited_features():
            if self._preview.encoder != encoder:
                raise MargatError(
                    f"graph.{next(iter(edited))} was edited, but this model makes its own features from the graph's "
                    "tables, and the edit would be lost. Edit the tables before read_graph instead."
                )
            return changed(self.as_arrays(), encoder=encoder)
        graph = self.read_by(schema)
        if "_preview" in vars(graph) and graph._preview.encoder is encoder:  # the training graph itself
            return graph._plain(
                encoder=encoder, **{name: getattr(graph._preview, name) for name in (*_FEATURES, "links")}
            )
        return graph._encoded_by(encoder)

    def read_by(self, schema: Schema) -> "TableGraph":
        """The same tables under another schema. Labels and masks that the user has edited stay so."""
        if schema is self.tables.known or schema is self.schema:
            return self
        other = TableGraph(match(self.tables.given, schema), self.seed, self.source)
        if other.schema == self.schema.model_copy(update={"label_format": other.schema.label_format}):
            vars(other).update({name: value for name, value in vars(self).items() if name in _PREVIEW})
        labels, masks = self.tables.labels, {name: getattr(self, name) for name in MASKS}
        as_read = np.full(len(self.ids), -1) if labels is None else labels.y
        if not np.array_equal(self.y, as_read, equal_nan=True):
            other.y, other.classes = self.y, self.classes
        if self.split_drawn:
            if other.split_drawn and np.array_equal(labelled(self.y), labelled(other.y)):
                vars(other).update(masks, drawn_masks=self.drawn_masks)
        elif not all(np.array_equal(mask, self.tables.masks.get(name, ())) for name, mask in masks.items()):
            vars(other).update(masks, drawn_masks=None)
        return other

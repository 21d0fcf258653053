"""A graph that was read from tables. Its features are made only when someone asks, and a run makes its own."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from margat._arrays import Matrix, as_matrix, finite, labelled
from margat.database import Database, Examples
from margat.database.digests import digest
from margat.database.from_tables import database_of
from margat.database.past import in_order_of_time
from margat.errors import MargatError, warn
from margat.features.encoder import Encoder
from margat.reading.graph import Graph
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.matching import match
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import MASKS, parts_of

_FEATURES = ("x", "edge_attr")
_PREVIEW = (*_FEATURES, "_preview", "_previewed", "_handed_out")


class TableGraph(Graph):
    def __init__(self, tables: MatchedTables, seed: int, source: dict[str, Any] | None) -> None:
        self._tables = tables
        self._seed = seed
        self.source = source
        self.notes = list(tables.notes)
        self._set_links(database_of(tables))
        self.ids = self._base.ids
        self.graph_id = self._base.graph_id
        self.graph_names = self._base.graph_names
        self._slices = 1 if tables.given.slices is None else tables.given.slices.count_for(tables.given, tables.known)
        self._label_times = tables.label_times
        labels = tables.labels
        self.y = np.full(len(self.ids), -1) if labels is None else labels.y.copy()
        self.classes = None if labels is None else labels.classes
        self.class_type = "text" if labels is None else labels.class_type
        self._set_split(**tables.masks, seed=seed)
        if tables.masks_drawn:
            self._drawn = "time", parts_of(**tables.masks)
        self._handed_out: dict[str, str] = {}  # the checksums of `x` and `edge_attr`, to notice edits by

    def __repr__(self) -> str:
        schema = self._tables.schema
        return (
            f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, columns={len(schema.tables[schema.main].features)})"
        )

    def _unencoded(self) -> Database:
        return replace(self._base, ids=self.ids, graph_id=self.graph_id, notes=self.notes)

    def _fit_encoder(self, text_model: str | None = None, device: str = "cpu") -> Encoder:
        """On what this graph's split lets training see."""
        return Encoder.fit(self._base, in_order_of_time(self._base, self._examples()), text_model, device)

    @cached_property
    def _preview(self) -> Database:
        """The tables as training would encode them."""
        self._previewed = digest(self.train_mask, self.val_mask)
        database = self._fit_encoder().encoded(self._unencoded())
        self.notes += [note for note in database.notes if note not in self.notes]
        return database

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

    def _as_previewed(self) -> Database:
        encoded = {name: getattr(self._preview, name) for name in (*_FEATURES, "typed_links", "encoder")}
        return replace(self._unencoded(), **encoded)

    def _database(self) -> Database:
        edited, preview = self._edited_features(), self._as_previewed()
        if not edited and digest(self.train_mask, self.val_mask) != self._previewed:
            return self._fit_encoder().encoded(self._unencoded())
        nodes = preview.topology.num_nodes
        if "x" in edited and edited["x"] is None:
            edited["x"] = np.empty((nodes, 0), np.float32)
        for name, rows in (("x", nodes), ("edge_attr", self.num_edges)):
            if edited.get(name) is not None and edited[name].shape[0] != rows:
                raise MargatError(f"{name} has {edited[name].shape[0]} rows, but the graph needs {rows}.")
        reshaped = any(np.shape(value) != np.shape(getattr(preview, name)) for name, value in edited.items())
        return replace(preview, **edited, encoder=None if reshaped else preview.encoder)

    def _with_text_model(self, name: str, device: str) -> Database:
        if self._edited_features():
            raise MargatError("The graph's features were edited, and text_model would make them anew. Edit the tables.")
        encoder = self._fit_encoder(name, device)
        if not encoder.meanings:
            raise MargatError("No column is read as text, so text_model has nothing to do. Pass --type COLUMN=text.")
        database = encoder.encoded(self._unencoded())
        for note in (note for note in database.notes if note not in self.notes):
            warn(note)
        return database

    def _read_for(self, schema: Schema, encoder: Encoder) -> tuple[Database, Examples]:
        if edited := self._edited_features():
            if self._preview.encoder != encoder:
                raise MargatError(
                    f"graph.{next(iter(edited))} was edited, but this model makes its own features from the graph's "
                    "tables, and the edit would be lost. Edit the tables before read_graph instead."
                )
            return replace(self._database(), encoder=encoder), self._examples()
        graph = self._read_by(schema, self._tables.ask)
        if "_preview" in vars(graph) and graph._preview.encoder is encoder:  # the training graph itself
            return graph._as_previewed(), graph._examples()
        return encoder.encoded(graph._unencoded()), graph._examples()

    def _read_by(self, schema: Schema, ask: Ask | None = None) -> "TableGraph":
        """The same tables under another schema. Labels and masks that the user has edited stay so."""
        tables = self._tables
        if (schema is tables.known or schema is tables.schema) and ask == tables.ask:
            return self
        other = TableGraph(match(tables.given, schema, ask), self._seed, self.source)
        if schema.question is not None or schema.links is not None:  # which make examples of its own
            return other
        read = other._tables.schema
        if read == tables.schema.model_copy(update={"label_format": read.label_format}):
            vars(other).update({name: value for name, value in vars(self).items() if name in _PREVIEW})
        masks = {name: getattr(self, name) for name in MASKS}
        as_read = np.full(len(self.ids), -1) if tables.labels is None else tables.labels.y
        if not np.array_equal(self.y, as_read, equal_nan=True):
            other.y, other.classes = self.y, self.classes
        if self.split_drawn:
            if other.split_drawn and np.array_equal(labelled(self.y), labelled(other.y)):
                vars(other).update(masks, _drawn=self._drawn)
        elif not all(np.array_equal(mask, tables.masks.get(name, ())) for name, mask in masks.items()):
            vars(other).update(masks, _drawn=None)
        return other

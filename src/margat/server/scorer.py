"""Scores the nodes of a served graph, and new rows beside them. No request changes anything that another reads."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from margat.analysis.explain import Explainer
from margat.analysis.explanation_table import as_record, explain
from margat.database.ids import find_node, id_series, key_columns, keys_without_id
from margat.database.overlay import NewRows, with_rows
from margat.errors import MargatError, for_a_client
from margat.features.drift import column_changes
from margat.run.local import LocalModel
from margat.run.run import Run
from margat.server.new_rows import FieldError, ReadRows, Row, RowReader, cell_text
from margat.tables.columns.ids import locate
from margat.tables.schemas.matched import Ask
from margat.trust.trust import DOUBTFUL

_SMALL = 2_000_000  # edges, up to which all known nodes are scored at the start
_FEWEST_CHECKED = 5  # rows of one table; fewer can't show a change


class Scorer:
    def __init__(self, run: Run, source: Any, *, all_labels: bool = False) -> None:
        self.run, self.prepared = run, run.read(source, all_labels=all_labels)
        self.encoded = self.prepared.encoded
        self.database, self.model = self.encoded.database, LocalModel(run, self.encoded)
        self._explainer = Explainer(run, self.prepared)
        self._arrivals = run.trust.arrivals((self.encoded.given or self.encoded).database)
        self._keys, self._reader = key_columns(self.database), None
        self._lock = threading.Lock()  # the kernels use every core, and share their scratch memory
        tables = self.database.tables
        if tables is not None and run.schema is not None and run.encoder is not None and self.database.graph_id is None:
            self._reader = RowReader(run.schema, run.encoder, tables)
        places = None if self._reader is None else self._reader.places.get(self._reader.schema.main)
        names = [] if places or self.database.ids_repeat else id_series(self.database).cast(pl.String).to_list()
        self._places = places or {name: place for place, name in enumerate(names)}
        is_small = self.model.hops is None or self.database.num_edges <= _SMALL
        self._known = run.predict(self.encoded) if is_small else None
        if self.model.hops is not None:  # so that the first request finds the indexes built and the kernels loaded
            self._of_known(np.array([self.database.topology.in_degree[: self.database.num_nodes].argmin()]))

    def _node(self, name: Any, *field: str | int) -> int:
        try:
            return self._places[text] if (text := cell_text(name)) in self._places else find_node(self.database, text)
        except MargatError as error:
            raise FieldError(for_a_client(error), *field) from None

    def _of_known(self, nodes: np.ndarray) -> np.ndarray:
        part = self.model.around(nodes)
        return self.run.task.predictions(self.model.outputs(part, part.places(nodes)))

    def _trusted(self, new: NewRows) -> NewRows:
        """Without the new edges that `predict` would set aside."""
        if self._arrivals is None:
            return new
        arrivals = self._arrivals
        kept = [each.only(arrivals.doubts_in(new.served[each.ends]) <= DOUBTFUL) for each in new.links.relations]
        return replace(new, links=replace(new.links, relations=kept))

    def _with_new_rows(self, known: np.ndarray, new: NewRows) -> np.ndarray:
        """The predictions of the `known` nodes, and then those of the new rows of the table to predict."""
        part = self.model.around(np.r_[known, new.named], nearer=0 if len(known) else 1)
        database, old_nodes, new_rows = with_rows(self.database, part, new)
        encoded = self.run.encoded(database, self.model.labels_of(part).extended(len(new_rows)))
        return self.run.predict(encoded, np.r_[old_nodes[part.places(known)], new_rows].astype(np.int64))

    def _changes(self, new: ReadRows) -> list[str]:
        checked = (count for name, count in new.counts.items() if new.tables.schema.tables[name].features)
        if self.run.data is None or max(checked, default=0) < _FEWEST_CHECKED:
            return []
        return column_changes(replace(self.database, tables=new.without_stand_ins()), self.run.data)

    def _answers(self, ids: list[str], tables: dict[str, list[Row]], as_of: Any) -> tuple[list[Row], list[str]]:
        """Of a question, for entities that need examples of their own. By default its time follows every row."""
        assert self._reader is not None and self.prepared.examples.time is not None
        if not ids:
            raise FieldError("Name the entities to answer for.", "ids")
        served_time = self.prepared.examples.time[0]
        with self._lock:
            new = self._reader.read(tables, Ask(None if as_of is None else cell_text(as_of), ids, earliest=served_time))
            predictions = self._with_new_rows(np.empty(0, np.int64), new.rows)
        places = locate(new.tables.ids, pl.Series(ids)).to_numpy()
        return self.run.table(new.tables.ids.to_frame("id")[places], predictions[places]).to_dicts(), self._changes(new)

    def predict(self, ids: list[Any], tables: dict[str, list[Row]], as_of: Any = None) -> tuple[list[Row], list[str]]:
        """A row for each id and then for each new row of the table to predict; and any warnings."""
        names = list(map(cell_text, ids))
        try:
            ask = self.run.target.ask(as_of)
        except MargatError as error:
            raise FieldError(str(error), "as_of") from None
        if ask and (as_of is not None or any(tables.values()) or not self._places.keys() >= set(names)):
            return self._answers(names, tables, as_of)
        known = np.array([self._node(name, "ids", place) for place, name in enumerate(ids)], np.int64)
        keys, changes = self._keys[known], []
        with self._lock:
            if not any(tables.values()):
                if not ids:
                    return [], []
                predictions = self._of_known(known) if self._known is None else self._known[known]
            elif self._reader is None:
                raise FieldError(
                    "New rows need a server of one graph's tables: no store, data set or collection.", "tables"
                )
            else:
                new = self._reader.read(tables)
                predictions, changes = self._with_new_rows(known, self._trusted(new.rows)), self._changes(new)
                added = pl.DataFrame({"id": new.tables.ids, **keys_without_id(new.tables)}).head(
                    len(tables[self._reader.schema.main])
                )
                keys = pl.concat([keys, added], how="vertical_relaxed")
        return self.run.table(keys, predictions).to_dicts(), changes

    def explain(self, name: str) -> dict[str, Any]:
        with self._lock:
            try:
                return as_record(explain(self.run, self.prepared, name, explainer=self._explainer))
            except MargatError as error:
                raise FieldError(for_a_client(error), "id") from None

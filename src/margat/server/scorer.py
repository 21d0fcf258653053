"""Scores the nodes of a served graph, and new rows beside them. No request changes anything that another reads."""

import threading
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from margat._arrays import Matrix, rows_of
from margat.analysis.explain import Explainer
from margat.analysis.explanation_table import as_record, explain
from margat.database.from_tables import first_uses
from margat.database.ids import find_node, id_series, key_columns, keys_without_id
from margat.database.links import Links
from margat.database.parts import Part, renumbering, stacked_relation
from margat.database.rows import Times
from margat.errors import MargatError, for_a_client
from margat.features.drift import column_changes
from margat.run.local import LocalModel
from margat.run.run import Run
from margat.server.new_rows import FieldError, NewRows, Row, RowReader, cell_text
from margat.tables.columns.ids import locate
from margat.tables.schemas.matched import Ask

_SMALL = 2_000_000  # edges, up to which all known nodes are scored at the start
_FEWEST_CHECKED = 5  # rows of one table; fewer can't show a change


def _stacked(blocks: list[Matrix]) -> Matrix:
    return sparse.vstack(blocks, "csr") if any(map(sparse.issparse, blocks)) else np.concatenate(blocks)


def _with_own_values(near: Links, new: Links) -> tuple[Links, Links]:
    """Both, with their rows numbered by one small array of values, and one of cells, per table."""
    values, cells = defaultdict[str, list[np.ndarray]](list), defaultdict[str, list[np.ndarray]](list)
    relations = list[list[Any]]()
    for links in (near, new):
        relations.append([])
        for relation in links.relations:
            if (table := relation.table) in links.values:
                start = sum(map(len, values[table]))
                values[table].append(links.values[table][relation.rows])
                cells[table].append(links.cells[table][relation.rows])
                relation = replace(relation, rows=np.arange(start, start + len(relation.rows), dtype=np.int32))
            relations[-1].append(relation)
    near = replace(
        near,
        relations=relations[0],
        values={table: _stacked(values[table]) for table in near.values},
        cells={table: _stacked(cells[table]) for table in near.cells},
    )
    return near, replace(new, relations=relations[1])


def _joined_links(part: Part, new: NewRows) -> tuple[Links, np.ndarray, np.ndarray]:
    """The part with the new rows added; and the numbers there of the part's nodes, and of the new ones."""
    is_new, (near, added) = new.served < 0, _with_own_values(part.links, new.links)
    tables = [
        replace(table, ids=table.ids.filter(is_new[start:stop]))
        for table, start, stop in zip(added.tables, added.starts, added.starts[1:], strict=False)
    ]
    old_numbers, new_numbers = renumbering([near, Links(tables, [])])
    # A stand-in that is not in the part has no new row, so its number is never read.
    numbers, inside = np.zeros(len(is_new), np.int32), part.has(new.served)
    numbers[is_new], numbers[inside] = new_numbers, old_numbers[part.places(new.served[inside])]
    pairs = zip(near.relations, added.relations, strict=True)
    relations = [stacked_relation(list(pair), [old_numbers, numbers]) for pair in pairs]
    times = None
    if near.times is not None and added.times is not None:
        dated = is_new | (inside & added.is_shared_value)  # a new row may be the first to have a served value
        both = Times.joined([near.times, added.times[dated]])
        times = first_uses(np.r_[old_numbers, numbers[dated]], both, len(old_numbers) + len(new_numbers))
    tables = [
        replace(table, ids=pl.concat([table.ids, more.ids.cast(table.ids.dtype, strict=False)]))
        for table, more in zip(near.tables, tables, strict=True)
    ]
    return replace(near, tables=tables, relations=relations, times=times), old_numbers, new_numbers


class Scorer:
    def __init__(self, run: Run, source: Any, *, all_labels: bool = False) -> None:
        self.run, self.prepared = run, run.read(source, all_labels=all_labels)
        self.encoded = self.prepared.encoded
        self.database, self.model = self.encoded.database, LocalModel(run, self.encoded)
        self._explainer = Explainer(run, self.prepared)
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

    def _with_new_rows(self, known: np.ndarray, new: NewRows) -> np.ndarray:
        """The predictions of the `known` nodes, and then those of the new rows of the table to predict."""
        ends = new.served[np.concatenate([np.empty(0, np.int32), *(each.ends.ravel() for each in new.links.relations)])]
        part = self.model.around(np.r_[known, ends[ends >= 0]], nearer=0 if len(known) else 1)
        links, old_numbers, new_numbers = _joined_links(part, new)
        order, rows = np.argsort(np.r_[old_numbers, new_numbers], kind="stable"), np.flatnonzero(new.served < 0)
        x = rows_of(_stacked([rows_of(self.database.x, part.nodes), new.x[rows]]), order)
        are_new = np.split(new.served < 0, new.links.starts[1:-1])
        by_table = zip(self.database.cells_of(part.nodes), new.cells, are_new, strict=True)
        cells = tuple(_stacked([served, given[np.flatnonzero(is_new)]]) for served, given, is_new in by_table)
        count, predicted = int(links.starts[1] - part.links.starts[1]), part.nodes[: part.links.starts[1]]
        ids = np.concatenate([self.database.ids[predicted], new.tables.ids.head(count).to_numpy()])
        served, added = self.database.measures, new.measures
        measures = None if served is None or added is None else np.concatenate([served[part.nodes], added[rows]])[order]
        database = replace(self.database, x=x, cells=cells, measures=measures, ids=ids, tables=None).with_links(links)
        encoded = self.run.encoded(database, self.model.labels_of(part).extended(count))
        return self.run.predict(encoded, np.r_[old_numbers[part.places(known)], new_numbers[:count]].astype(np.int64))

    def _changes(self, new: NewRows) -> list[str]:
        checked = (count for name, count in new.counts.items() if new.tables.schema.tables[name].features)
        if self.run.data is None or max(checked, default=0) < _FEWEST_CHECKED:
            return []
        return column_changes(replace(self.database, tables=new.without_stand_ins()), self.run.data)

    def _answers(self, ids: list[str], tables: dict[str, list[Row]], as_of: Any) -> tuple[list[Row], list[str]]:
        """Of a question, for entities that need examples of their own. By default its time follows every row."""
        assert self._reader is not None and self.run.question is not None and self.prepared.examples.time is not None
        if not ids:
            raise FieldError("Name the entities to answer for.", "ids")
        served_time = self.prepared.examples.time[0]
        with self._lock:
            new = self._reader.read(tables, Ask(None if as_of is None else cell_text(as_of), ids, earliest=served_time))
            predictions = self._with_new_rows(np.empty(0, np.int64), new)
        places = locate(new.tables.ids, pl.Series(ids)).to_numpy()
        return self.run.table(new.tables.ids.to_frame("id")[places], predictions[places]).to_dicts(), self._changes(new)

    def predict(self, ids: list[Any], tables: dict[str, list[Row]], as_of: Any = None) -> tuple[list[Row], list[str]]:
        """A row for each id and then for each new row of the table to predict; and any warnings."""
        names = list(map(cell_text, ids))
        if self.run.question is None and as_of is not None:
            raise FieldError("It is for a question. Any other row is predicted as of its own time.", "as_of")
        if self.run.question and (as_of is not None or any(tables.values()) or not self._places.keys() >= set(names)):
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
                predictions, changes = self._with_new_rows(known, new), self._changes(new)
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

"""Scores the nodes of a served graph, and new rows beside them. No request changes anything that another reads."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from polars.exceptions import PanicException

from margat.analysis.explain import Explainer
from margat.analysis.explanation_table import as_record, explain
from margat.database.ids import find_node, id_series, key_columns
from margat.database.overlay import NewRows, with_rows
from margat.errors import MargatError, MargatWarning, for_a_client
from margat.features.drift import column_changes
from margat.features.sentences.cache import nothing_kept
from margat.run.local import LocalModel
from margat.run.run import Run
from margat.server.new_rows import ReadRows, RowReader
from margat.server.own_rows import FieldError, OwnRows, Row, cell_text
from margat.tables.schemas.matched import Ask
from margat.trust.trust import DOUBTFUL

_SMALL = 2_000_000  # edges, up to which all known nodes are scored at the start
_FEWEST_CHECKED = 5  # rows of one table; fewer can't show a change
_FAILURES = (Exception, PanicException)

_scoring = threading.Lock()  # the filters of warnings are the whole process's


@contextmanager
def in_private() -> Iterator[list[warnings.WarningMessage]]:
    """For a request's work: its warnings go into this list and not the log, and its texts into no cache."""
    with _scoring, nothing_kept(), warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", MargatWarning)
        yield caught  # type: ignore[misc]


class Asked(NamedTuple):
    ids: list[Any]
    tables: dict[str, list[Row]]
    as_of: Any = None


class Reply(NamedTuple):
    rows: list[Row]  # one for each id, and then for each new row of the table to predict
    warnings: list[str]


class _Checked(NamedTuple):
    known: np.ndarray  # the served nodes that are asked about
    own: OwnRows | None = None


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
            self._reader = RowReader(run.schema, run.encoder, self.database)
        places = None if self._reader is None else self._reader.checker.places.get(self._reader.schema.main)
        names = [] if places or self.database.ids_repeat else id_series(self.database).cast(pl.String).to_list()
        self._places = places or {name: place for place, name in enumerate(names)}
        is_small = self.model.hops is None or self.database.num_edges <= _SMALL
        self._known = run.predict(self.encoded) if is_small else None
        if self.model.hops is not None:  # so that the first request finds the indexes built and the kernels loaded
            for index in self.database.links.indexes:
                index.all_rows(np.empty(0, np.int64))
            self._of_known(np.array([self.database.topology.in_degree[: self.database.num_nodes].argmin()]))

    def _node(self, name: Any, *field: str | int) -> int:
        try:
            return self._places[text] if (text := cell_text(name)) in self._places else find_node(self.database, text)
        except MargatError as error:
            raise FieldError(for_a_client(error), *field) from None

    def _checked(self, asked: Asked) -> _Checked:
        names, has_rows = list(map(cell_text, asked.ids)), any(asked.tables.values())
        try:
            ask = self.run.target.ask(asked.as_of)
        except MargatError as error:
            raise FieldError(str(error), "as_of") from None
        if ask and (asked.as_of is not None or has_rows or not self._places.keys() >= set(names)):
            return _Checked(np.empty(0, np.int64), self._with_own_examples(names, asked))
        known = np.array([self._node(name, "ids", place) for place, name in enumerate(names)], np.int64)
        if not has_rows:
            return _Checked(known)
        if self._reader is None:
            raise FieldError(
                "New rows need a server of one graph's tables: no store, data set or collection.", "tables"
            )
        return _Checked(known, self._reader.checker.checked(asked.tables))

    def _with_own_examples(self, names: list[str], asked: Asked) -> OwnRows:
        """Of a question. By default their time follows every row."""
        assert self._reader is not None and self.prepared.examples.time is not None
        if not names:
            raise FieldError("Name the entities to answer for.", "ids")
        as_of = None if asked.as_of is None else cell_text(asked.as_of)
        return self._reader.checker.checked(asked.tables, Ask(as_of, names, earliest=self.prepared.examples.time[0]))

    def _of_known(self, nodes: np.ndarray) -> np.ndarray:
        part = self.model.enough_for(nodes)
        return self.run.task.predictions(self.model.outputs(part, part.places(nodes)))

    def _trusted(self, new: NewRows) -> NewRows:
        """Without the new edges that `predict` would set aside. Each copy's are judged by themselves."""
        if self._arrivals is None:
            return new
        relations = []
        for relation in new.links.relations:
            ends, copies = new.served[relation.ends], new.copies[relation.ends[0]]
            doubts = np.zeros(len(copies))
            for copy in np.unique(copies[(ends >= 0).all(0)]):  # an edge of a new node is never doubted
                doubts[copies == copy] = self._arrivals.doubts_in(ends[:, copies == copy])
            relations.append(relation.only(doubts <= DOUBTFUL))
        return replace(new, links=replace(new.links, relations=relations))

    def _with_new_rows(self, known: np.ndarray, copies: np.ndarray, new: NewRows) -> np.ndarray:
        """The predictions of the `known` nodes in their `copies`, and then of the new rows of the table to predict."""
        named, their_copies = new.named
        seeds, nearer = np.r_[known, named], 0 if len(known) else 1
        part = self.model.enough_for(seeds, np.r_[copies, their_copies], nearer=nearer, growth=new.growth)
        database, old_nodes, new_rows = with_rows(self.database, part, new)
        encoded = self.run.encoded(database, self.model.labels_of(part).extended(len(new_rows)))
        return self.run.predict(encoded, np.r_[old_nodes[part.places(known, copies)], new_rows].astype(np.int64))

    def _changes(self, read: ReadRows, request: int) -> list[str]:
        checked = (count for name, count in read.counts[request].items() if read.tables.schema.tables[name].features)
        if self.run.data is None or max(checked, default=0) < _FEWEST_CHECKED:
            return []
        return column_changes(replace(self.database, tables=read.tables_of(request)), self.run.data)

    def _rows(self, keys: pl.DataFrame, predictions: np.ndarray) -> Iterator[Row]:
        return iter(self.run.table(keys, predictions[: len(keys)]).to_dicts())

    def _about_known(self, group: list[_Checked]) -> list[Reply]:
        """They change nothing, and so share one part."""
        known = np.concatenate([each.known for each in group])
        if not len(known):
            return [Reply([], []) for _ in group]
        rows = self._rows(self._keys[known], self._of_known(known) if self._known is None else self._known[known])
        return [Reply(list(islice(rows, len(each.known))), []) for each in group]

    def _about_new(self, group: list[_Checked]) -> list[Reply]:
        """Each has its own copy of the served rows that it reaches."""
        assert self._reader is not None
        read = self._reader.read([each.own for each in group if each.own])
        known = np.concatenate([each.known for each in group])
        copies = np.repeat(np.arange(len(group)), [len(each.known) for each in group])
        keys = pl.concat([self._keys[known], read.keys], how="vertical_relaxed") if len(known) else read.keys
        rows = self._rows(keys, self._with_new_rows(known, copies, self._trusted(read.rows)))
        replies = [Reply(list(islice(rows, len(each.known))), self._changes(read, n)) for n, each in enumerate(group)]
        for reply, counts in zip(replies, read.counts, strict=True):
            reply.rows.extend(islice(rows, counts[self._reader.schema.main]))
        return replies

    def _together(self, group: list[_Checked], caught: list[warnings.WarningMessage]) -> list[Reply | BaseException]:
        """An error or a warning may be about any of them, so they are then halved until it is about one."""
        caught.clear()
        try:
            replies = self._about_known(group) if group[0].own is None else self._about_new(group)
            if len(group) == 1 or not caught:
                replies[0].warnings.extend(str(each.message) for each in caught)
                return list(replies)
        except _FAILURES as error:
            if len(group) == 1:
                return [error]
        half = len(group) // 2
        return self._together(group[:half], caught) + self._together(group[half:], caught)

    def _groups(self, checked: dict[int, _Checked]) -> list[list[int]]:
        """The numbers of those that can be scored together."""
        own = {number: each.own for number, each in checked.items() if each.own}
        kinds: dict[int, Hashable] = {number: number for number in own}
        if self._reader is not None and self.model.hops is not None and len(own) > 1:
            kinds = dict(zip(own, self._reader.company.kinds(list(own.values())), strict=True))
        groups = defaultdict[Hashable, list[int]](list)
        for number, each in checked.items():
            groups[(kinds[number], len(each.known) > 0) if each.own else None].append(number)
        return list(groups.values())

    def replies(self, requests: list[Asked]) -> list[Reply | BaseException]:
        """For each, the reply or the error that it would get alone."""
        checked, replies = dict[int, _Checked](), dict[int, Reply | BaseException]()
        with in_private() as caught, self._lock:
            for number, asked in enumerate(requests):
                try:
                    checked[number] = self._checked(asked)
                except _FAILURES as error:
                    replies[number] = error
            for group in self._groups(checked):
                replies.update(zip(group, self._together([checked[number] for number in group], caught), strict=True))
        return [replies[number] for number in range(len(requests))]

    def predict(self, ids: list[Any], tables: dict[str, list[Row]], as_of: Any = None) -> Reply:
        (reply,) = self.replies([Asked(ids, tables, as_of)])
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def explain(self, name: str) -> dict[str, Any]:
        with self._lock:
            try:
                return as_record(explain(self.run, self.prepared, name, explainer=self._explainer))
            except MargatError as error:
                raise FieldError(for_a_client(error), "id") from None

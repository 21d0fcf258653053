"""Works out an expression over aggregates, for some entities at each of some times. One query serves many times."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
from sqlglot import exp

from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.evaluation import first_type, for_duckdb, selected, unworkable
from margat.tables.expressions.sql import is_aggregate
from margat.tables.schemas.asking import Aggregate
from margat.targets.question.rows import EntityRows, LinkedCells, QuestionTables
from margat.targets.question.sql import Call, Parsed

_BATCH = 2_000_000  # rows, at which a query is sent
_EXAMPLE, _ROW_TIME = "example", "row_time"


class Asking(NamedTuple):
    time: float
    entities: np.ndarray


class _Pairs(NamedTuple):
    """Some rows, each beside an example that aggregates it."""

    rows: np.ndarray
    examples: np.ndarray  # numbered within their batch


def _call_for_duckdb(call: Call, cells: LinkedCells) -> exp.Expr:
    """Ties fall by value, so that the order of the rows changes nothing."""
    value = exp.Star() if call.value is None else for_duckdb(call.value, cells.stand_in)
    result: exp.Expr
    if call.function == "distinct":
        result = exp.Count(this=exp.Distinct(expressions=[value]))
    elif call.function in ("first", "last", "mode"):
        keys: list[exp.Expr] = [] if call.function == "mode" else [exp.column(_ROW_TIME)]
        keys += [value.copy()] if value.find(exp.Column) else []
        ordered = [exp.Ordered(this=key, desc=call.function == "last", nulls_first=False) for key in keys]
        function = exp.Mode if call.function == "mode" else exp.First
        result = function(this=exp.Order(this=value, expressions=ordered) if ordered else value)
    else:
        result = exp.func(call.function, value)
    if call.condition is None:
        return result
    return exp.Filter(this=result, expression=exp.Where(this=for_duckdb(call.condition, cells.stand_in)))


class Aggregation(ABC):
    cells_type: ClassVar[type[LinkedCells]]

    def __init__(self, tables: QuestionTables, parsed: Parsed, aggregates: list[Aggregate]) -> None:
        self.tables, self.parsed, self.aggregates = tables, parsed, aggregates
        self._cells: dict[str, LinkedCells] = {}
        self._places: dict[EntityRows, list[int]] = {}  # of the aggregates that read the same rows
        for place, aggregate in enumerate(aggregates):
            self._places.setdefault(tables.rows(aggregate), []).append(place)

    @abstractmethod
    def rows_at(self, rows: EntityRows, time: float) -> np.ndarray:
        """Those that it aggregates, for a question at this time."""

    def cells(self, table: str) -> LinkedCells:
        if table not in self._cells:
            self._cells[table] = self.cells_type(self.tables, table)
        return self._cells[table]

    @property
    def _of_entities(self) -> LinkedCells:
        return self.cells(self.tables.asked.subjects[0])

    def _stand_in(self, node: exp.Column) -> exp.Expr:
        if not is_aggregate(node):
            return self._of_entities.stand_in(node)
        total = exp.column(f"aggregate{(place := self.parsed.place_of(node))}")
        return exp.func("coalesce", total, 0) if self.aggregates[place].adds_up else total

    def _query(self, part: exp.Expr, result_type: str | None) -> exp.Select:
        value = for_duckdb(part, self._stand_in)
        value = exp.cast(value, result_type) if result_type else value
        query = exp.select(value.as_("value"), _EXAMPLE).from_("examples")
        for number, places in enumerate(self._places.values()):
            cells = self.cells(self.aggregates[places[0]].table)
            totals = [_call_for_duckdb(self.parsed.calls[place], cells).as_(f"aggregate{place}") for place in places]
            grouped = exp.select(_EXAMPLE, *totals).from_(f"rows{number}").group_by(_EXAMPLE)
            query = query.join(grouped.subquery(f"totals{number}"), using=_EXAMPLE, join_type="left")
        return query

    def _frames(self, askings: list[Asking], pairs: list[list[_Pairs]]) -> dict[str, pl.DataFrame]:
        """`pairs` has a list for each asking, with an entry for each kind of rows."""
        entities = np.concatenate([each.entities for each in askings])
        times = np.repeat([each.time for each in askings], [len(each.entities) for each in askings])
        examples = self._of_entities.taken(entities, times)
        frames = {"examples": examples.with_columns(pl.Series(_EXAMPLE, np.arange(len(times))))}
        for number, (source, places) in enumerate(self._places.items()):
            rows = np.concatenate([each[number].rows for each in pairs])
            owners = np.concatenate([each[number].examples for each in pairs])
            cells = self.cells(self.aggregates[places[0]].table).taken(rows, times[owners])
            frames[f"rows{number}"] = cells.with_columns(
                pl.Series(_EXAMPLE, owners), pl.Series(_ROW_TIME, source.at[rows])
            )
        return frames

    def _pairs(self, asking: Asking, first: int) -> list[_Pairs]:
        """Its examples are numbered from `first`."""
        examples, pairs = np.full(self.tables.entity_count, -1), []
        examples[asking.entities] = first + np.arange(len(asking.entities))
        for source in self._places:
            rows = self.rows_at(source, asking.time)
            owners = examples[source.entities[rows]]
            pairs.append(_Pairs(rows[owners >= 0], owners[owners >= 0]))
        return pairs

    def _batches(self, askings: list[Asking]) -> Iterator[dict[str, pl.DataFrame]]:
        start, examples, rows, pairs = 0, 0, 0, list[list[_Pairs]]()
        for stop, asking in enumerate(askings, 1):
            pairs.append(self._pairs(asking, examples))
            examples += len(asking.entities)
            rows += sum(len(each.rows) for each in pairs[-1])
            if examples + rows >= _BATCH or stop == len(askings):
                yield self._frames(askings[start:stop], pairs)
                start, examples, rows, pairs = stop, 0, 0, []

    def values(self, part: exp.Expr, result_type: str, askings: list[Asking]) -> pl.Series:
        """Of a part of its expression, for each entity of each asking in turn, cast to a type of SQL's."""
        query, results = self._query(part, result_type), []
        for frames in self._batches(askings):
            try:
                with selected(query, frames, self.tables.draft.zone) as found:
                    results.append(found.pl().sort(_EXAMPLE)["value"])
            except ExpressionError as error:
                raise unworkable(part, error) from None
        return pl.concat(results)

    def type_of(self, part: exp.Expr) -> exp.DataType:
        query, none = self._query(part, None), np.empty(0, np.int64)
        frames = self._frames([Asking(0.0, none)], [[_Pairs(none, none)] * len(self._places)])
        try:
            with selected(query, frames, self.tables.draft.zone) as found:
                return first_type(found)
        except ExpressionError as error:
            raise unworkable(part, error) from None

"""Which entities are asked about at a time: those that `--active-within` and `--where` keep, by their past alone."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.sql import shown
from margat.tables.schemas.asking import Aggregate, Asked
from margat.tables.schemas.draft import Draft
from margat.targets.question import sql
from margat.targets.question.aggregation import Aggregation, Asking
from margat.targets.question.refusals import refusing_where
from margat.targets.question.rows import EntityRows, PastCells, QuestionTables, check_not_late


def active_in(draft: Draft, asked: Asked, own: list[Aggregate]) -> list[Aggregate]:
    """The rows that make an entity active: those that are asked about, and any dated ones that link to it."""
    if asked.active_within is None:
        return []
    ways, entities = [(each.table, *each.path) for each in own], asked.subjects[0]
    for name, roles in draft.roles.items():
        # A row with no time but its entity's says nothing of when that was active.
        is_dated = name in draft.moments or bool(set(roles.links.values()) & set(draft.moments) - {entities})
        links = [
            column for column, target in roles.links.items() if target == entities and column not in roles.known_at
        ]
        ways += [(name, column) for column in links if is_dated and roles.is_given]
    return [Aggregate(function="count", table=table, path=path) for table, *path in dict.fromkeys(ways)]


class _Past(Aggregation):
    cells_type = PastCells

    def rows_at(self, rows: EntityRows, time: float) -> np.ndarray:
        return rows.known_before(time)


class EntityFilter:
    def __init__(self, tables: QuestionTables) -> None:
        self.tables, self.asked = tables, tables.asked

    @cached_property
    def _where(self) -> _Past:
        return _Past(self.tables, sql.parse_where(self.asked.where or ""), self.asked.where_aggregates)

    def check(self) -> None:
        """At training. It reads every column that `where` names, and so finds their formats."""
        if self.asked.where is None:
            return
        with refusing_where(self.asked.where):
            where = self._where
            for call, aggregate in zip(where.parsed.calls, where.aggregates, strict=True):
                check_not_late(self.tables.draft, aggregate.table, aggregate.path, aggregate.table)
                where.cells(aggregate.table).passing(call.condition)
                if call.value is not None:
                    where.cells(aggregate.table).type_of(call.value)
            if not (kind := where.type_of(where.parsed.whole)).is_type("boolean"):
                raise ExpressionError(
                    f"has the type {shown(kind)}, and is not true or false", f"{self.asked.where} > 0"
                )

    def active(self, asking: Asking) -> Asking:
        if self.asked.active_within is None:
            return asking
        since, is_active = self.asked.active_span.later(asking.time, -1), np.zeros(self.tables.entity_count, bool)
        for rows in map(self.tables.rows, self.asked.active_in):
            is_active[rows.entities[rows.known_before(asking.time, since)]] = True
        return Asking(asking.time, asking.entities[is_active[asking.entities]])

    def passing(self, askings: list[Asking]) -> list[Asking]:
        """With the entities for which `where` is true."""
        if self.asked.where is None or not askings:
            return askings
        with refusing_where(self.asked.where):
            passes = self._where.values(self._where.parsed.whole, "boolean", askings).fill_null(False).to_numpy()
        flags = np.split(passes, np.cumsum([len(each.entities) for each in askings])[:-1])
        return [Asking(time, entities[kept]) for (time, entities), kept in zip(askings, flags, strict=True)]

    def kept(self, askings: Iterable[Asking]) -> list[Asking]:
        return self.passing([self.active(each) for each in askings])

    def kept_at(self, time: float, entities: np.ndarray) -> np.ndarray:
        return self.kept([Asking(time, entities)])[0].entities

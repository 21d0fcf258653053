"""A cell as the tables store it, read as a number, a key or a category, or for the user's own SQL."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl
from sqlglot import exp

from margat.features.storage import Stored
from margat.inputs.query.clock import Clock, readable
from margat.inputs.query.dialects import Dialect
from margat.inputs.query.terms import NotInSqlError, Term, call, cast, double, term, when
from margat.tables.columns.numbers import TRUTH
from margat.tables.columns.types import ColumnFormat
from margat.tables.expressions import sql
from margat.tables.expressions.evaluation import for_duckdb
from margat.tables.expressions.uses import use_of

Reading = Callable[[Term, Stored], Term]


def as_it_is(cell: Term, stored: Stored) -> Term:
    return cell


def number(cell: Term, stored: Stored) -> Term:
    if stored.type == "boolean":
        return double(cast(cell, "int"))
    return call("NULLIF", double(cell), double("NaN"))


def text(cell: Term, stored: Stored) -> Term:
    return call("NULLIF", call("TRIM", cast(cell, "text")), "")


def truth(cell: Term, stored: Stored) -> Term:
    """1 or 0."""
    if stored.type != "text":
        return number(cell, stored)
    word = call("LOWER", text(cell, stored))
    true, false = (word.isin(*(each for each in TRUTH if TRUTH[each] == value)) for value in (1, 0))
    return double(when(true, 1, when(false, 0)))


def code(cell: Term, stored: Stored) -> Term:
    """The same where the cells are, and empty where they are."""
    if stored.type == "whole float":
        return number(cell, stored)
    return text(cell, stored) if stored.type == "text" else cell


def key(cell: Term, stored: Stored) -> Term:
    return cast(number(cell, stored), "bigint") if stored.type == "whole float" else cell


def key_text(cell: Term, stored: Stored) -> Term:
    return text(key(cell, stored), stored)


def folded(cell: Term, stored: Stored) -> Term:
    return call("LOWER", call("TRIM", cast(cell, "text")))


def is_among(cell: Term, values: Iterable[str], stored: Stored) -> Term:
    """Whether a `folded` cell is one of these categories, in any spelling that training saw."""
    spellings: list[Any] = []
    for value in values:
        has_point = stored.type != "text" and value.lstrip("-").isdecimal()
        spellings += [
            value,
            *[f"{value}.0"] * has_point,
            *(call("LOWER", each) for each in stored.spellings.get(value, ())),
        ]
    return cell.eq(spellings[0]) if len(spellings) == 1 else cell.isin(*spellings)


def _date(cell: Term, stored: Stored, node: exp.Column, clock: Clock) -> Term:
    time = readable(stored.time, node.table or "a table", node.name)
    if time.written != "date" or time.kind == "zoned":
        return clock.dialect.timestamp(clock.wall(clock.written(cell, time), time))
    return cell if stored.type == "temporal" else cast(cell, "date" if time.kind == "day" else "timestampntz")


def typed(cell: Term, stored: Stored, form: ColumnFormat, node: exp.Column, clock: Clock) -> Term:
    """As `tables.expressions.cells` gives it to the user's SQL, where `node` names it."""
    use = use_of(node)
    texts = pl.Series(use.texts, dtype=pl.String)
    if use.needs_text:
        return text(cell, stored) if form.type == "category" else cast(cell, "text")
    if form.type == "date":
        return _date(cell, stored, node, clock)
    if form.type == "boolean":
        return truth(cell, stored) if use.needs_number else exp.Paren(this=truth(cell, stored).eq(1))
    if form.type == "number":
        meets_words = not use.is_ordered and not use.needs_number and texts.cast(float, strict=False).null_count()
        return cast(cell, "text") if meets_words and stored.type != "temporal" else cell
    if use.needs_number:
        return double(cell)
    return text(cell, stored) if form.type == "category" else cast(cell, "text")


def translated(part: exp.Expr, stand_in: Callable[[Any], Term], dialect: Dialect) -> Term:
    """The user's SQL, with what `stand_in` gives in the place of each column and each aggregate."""
    for node in part.walk(prune=sql.is_aggregate):
        if dialect.differs(node):
            raise NotInSqlError(f"{sql.shown(node)} as DuckDB means it in {dialect.name}", "Use --sql duckdb.")
    result = for_duckdb(part, lambda node: term(stand_in(node)))
    for node in result.walk():
        node.comments = None
    return result

"""The parts of an expression. A Python value is always a literal here, and is never read as SQL."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from sqlglot import exp

from margat.errors import MargatError

Term = exp.Expr

TRUE = exp.true()


class NotInSqlError(MargatError):
    def __init__(self, what: str, remedy: str = "") -> None:
        table = "`margat inputs` without --sql writes the table itself."
        super().__init__(f"A query can't give {what}. {remedy} {table}".replace("  ", " "))


def term(value: Any) -> Term:
    if isinstance(value, float):
        value = int(value) if value.is_integer() else float(value)
    return exp.convert(value, copy=True)


def call(function: str, *arguments: Any) -> Term:
    """Under the same name in every dialect."""
    return exp.Anonymous(this=function, expressions=[term(each) for each in arguments])


def cast(value: Any, kind: str) -> Term:
    return exp.cast(term(value), kind)


def double(value: Any) -> Term:
    return cast(value, "double")


def joined_text(*parts: Any) -> Term:
    """Empty if any part is."""
    return reduce(lambda left, right: exp.DPipe(this=left, expression=right), map(term, parts))


def is_empty(value: Term) -> Term:
    return value.is_(exp.null())


def is_filled(value: Term) -> Term:
    test = is_empty(value)
    test.set("negate", True)
    return test


def all_of(*conditions: Term) -> Term:
    kept = [each for each in conditions if each != TRUE]
    return exp.and_(*kept) if kept else TRUE.copy()


def any_of(*conditions: Term) -> Term:
    return exp.or_(*conditions)


def when(condition: Term, value: Any, otherwise: Any = None) -> Term:
    if condition == TRUE:
        return term(value)
    choice = exp.If(this=term(condition), true=term(value))
    return exp.Case(ifs=[choice], default=None if otherwise is None else term(otherwise))


def flag(condition: Term) -> Term:
    """1 where it holds, and else 0."""
    return double(when(condition, 1, 0))


def coalesce(*values: Any) -> Term:
    return call("COALESCE", *values)


def greatest(*values: Any) -> Term:
    """Of those that are not empty."""
    return call("GREATEST", *values) if len(values) > 1 else term(values[0])


def least(*values: Any) -> Term:
    return call("LEAST", *values)


def total_of(values: list[Term]) -> Term:
    return reduce(lambda left, right: left + right, values)


def ratio(above: Term, below: Term) -> Term:
    """Empty unless `below` is positive."""
    return above / when(below > 0, below)


def aggregate(function: str, value: Any = None, condition: Term = TRUE) -> Term:
    """With no value it is of all the rows."""
    result = call(function, exp.Star() if value is None else value)
    return result if condition == TRUE else exp.Filter(this=result, expression=exp.Where(this=term(condition)))


def descending(value: Term) -> Term:
    return exp.Ordered(this=term(value), desc=True, nulls_first=False)


def over(function: Term, partition: Sequence[Term], order: Sequence[Term] = (), frame: Term | None = None) -> Term:
    """A window function. Empty values come last."""
    keys = [
        each if isinstance(each, exp.Ordered) else exp.Ordered(this=each, nulls_first=False)
        for each in map(term, order)
    ]
    return exp.Window(
        this=function,
        partition_by=[term(each) for each in partition],
        order=exp.Order(expressions=keys) if keys else None,
        spec=frame,
        over="OVER",
    )


def rows_so_far() -> Term:
    return exp.WindowSpec(kind="ROWS", start="UNBOUNDED", start_side="PRECEDING", end="CURRENT ROW")


def range_back(farthest: int, nearest: int = 0) -> Term:
    """The rows whose one value to order by is less than this row's by so much."""
    start, end = term(farthest), term(nearest)
    return exp.WindowSpec(kind="RANGE", start=start, start_side="PRECEDING", end=end, end_side="PRECEDING")

"""Reads a question's SQL, and checks that it is one aggregate over the few allowed kinds of expression."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp

from margat.errors import MargatError
from margat.tables.schemas.asking import Aggregate

_AGGREGATES: dict[type, Aggregate] = {
    exp.Count: "count",
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Min: "min",
    exp.Max: "max",
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SIGNS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}

ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Abs)
ON_TEXT = (exp.Like, exp.ILike, exp.Lower, exp.Upper)
EQUALITIES = (exp.EQ, exp.NEQ, exp.In)
ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
TESTS = (*EQUALITIES, *ORDERINGS, exp.And, exp.Or, exp.Not, exp.Is, exp.Like, exp.ILike, exp.Boolean)
_CHOICES = (exp.Coalesce, exp.Case, exp.If)
_ALLOWED = (*ARITHMETIC, *ON_TEXT, *TESTS, *_CHOICES, exp.Paren, exp.Column, exp.Identifier, exp.Literal, exp.Null)
_LONGEST = 2000  # characters
_DEEPEST = 200  # sqlglot writes a tree with about three calls for each level, and Python allows a thousand


class QuestionError(MargatError):
    """Its message says what is wrong with the question, as the end of a sentence about it."""


class Parsed(NamedTuple):
    """The expressions are parts of one tree, so that each knows where it stands."""

    aggregate: Aggregate  # a list of links is the "distinct" values of a column
    whole: exp.Expr
    call: exp.Expr  # the aggregate with its filter
    value: exp.Expr | None  # None for `count(*)`
    condition: exp.Expr | None
    comparison: tuple[str, float] | None
    star_table: str | None  # of `count(table.*)`

    @property
    def columns(self) -> list[exp.Column]:
        return [column for part in (self.value, self.condition) if part for column in part.find_all(exp.Column)]


def shown(node: exp.Expr) -> str:
    return node.sql("duckdb")[:80]


def _number(node: exp.Expr) -> float | None:
    sign, node = (-1, node.this.unnest()) if isinstance(node, exp.Neg) else (1, node)
    return sign * float(node.name) if isinstance(node, exp.Literal) and not node.is_string else None


def _without_comparison(node: exp.Expr) -> tuple[exp.Expr, tuple[str, float] | None]:
    if type(node) not in _SIGNS:
        return node, None
    sign, left, right = _SIGNS[type(node)], node.this.unnest(), node.expression.unnest()
    if (number := _number(right)) is not None:
        return left, (sign, number)
    if (number := _number(left)) is not None:
        return right, (_MIRRORED.get(sign, sign), number)
    raise QuestionError(f"compares with {shown(right if left.find(exp.AggFunc) else left)}, which is no number")


def _depth(tree: exp.Expr) -> int:
    level, depth = [tree], 0
    while level := [part for node in level for part in node.iter_expressions()]:
        depth += 1
    return depth


def _statement(text: str) -> exp.Expr:
    if ";" in re.sub(r"'[^']*'|\"[^\"]*\"", "", text).rstrip("; \n"):
        raise QuestionError("holds a second statement")
    if len(text) > _LONGEST:
        raise QuestionError(f"is longer than {_LONGEST:,} characters")
    try:
        tree = sqlglot.parse_one(text.rstrip("; \n"), dialect="duckdb", into=exp.Condition)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise QuestionError("is no single aggregate that SQL can read") from None
    if tree.find(exp.Query):
        raise QuestionError("holds a subquery")
    if _depth(tree) > _DEEPEST:
        raise QuestionError(f"has more than {_DEEPEST} terms in a row. Combine some, or put groups of them in brackets")
    return tree.unnest()


def _without_filter(node: exp.Expr) -> tuple[exp.Expr, exp.Expr | None]:
    return (node.this, node.expression.this) if isinstance(node, exp.Filter) else (node, None)


def _has_second_argument(call: exp.Expr) -> bool:
    return len(list(call.iter_expressions())) > 1


def _check_allowed(*parts: exp.Expr | None) -> None:
    for each in (each for part in parts if part for each in part.walk()):
        if not isinstance(each, _ALLOWED):
            raise QuestionError(f"uses {shown(each)}, which a question may not")


def parse(text: str) -> Parsed:
    whole = _statement(text)
    call, comparison = _without_comparison(whole)
    (node, condition), star_table = _without_filter(call), None
    if type(node) not in _AGGREGATES or _has_second_argument(node):
        raise QuestionError("is no single aggregate of count, sum, avg, min, max and list")
    aggregate, value = _AGGREGATES[type(node)], node.this
    if aggregate == "count" and isinstance(value, exp.Distinct) and len(value.expressions) == 1:
        aggregate, value = "distinct", value.expressions[0]
    elif aggregate == "count" and (value is None or value.is_star):
        star_table, value = value.table if isinstance(value, exp.Column) else None, None
    _check_allowed(value, condition)
    return Parsed(aggregate, whole, call, value, condition, comparison, star_table)


def parse_list(text: str) -> Parsed:
    whole = _statement(text)
    node, condition = _without_filter(whole)
    values = [node.this] if isinstance(node, exp.ArrayAgg) and not _has_second_argument(node) else []
    if values and isinstance(values[0], exp.Distinct):
        values = values[0].expressions
    if len(values) != 1 or not isinstance(values[0], exp.Column) or values[0].is_star:
        raise QuestionError("is no list of one column")
    _check_allowed(condition)
    return Parsed("distinct", whole, whole, values[0], condition, None, None)

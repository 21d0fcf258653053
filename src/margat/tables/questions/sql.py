"""Reads a question's SQL. It is never run as a statement: the few allowed kinds of expression become Polars'."""

import operator
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import polars as pl
import sqlglot
from sqlglot import exp

from margat.errors import MargatError
from margat.tables.schemas.schema import Aggregate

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
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    exp.Add: operator.add,
    exp.Sub: operator.sub,
    exp.Mul: operator.mul,
}
_TESTS = (*_SIGNS, exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between, exp.Like, exp.ILike, exp.Boolean)
_CHOICES = (exp.Coalesce, exp.Case)
_ALLOWED = (
    *_TESTS,
    *_ARITHMETIC,
    *_CHOICES,
    exp.Div,
    exp.Neg,
    exp.Abs,
    exp.Lower,
    exp.Upper,
    exp.If,
    exp.Paren,
    exp.Column,
    exp.Identifier,
    exp.Literal,
    exp.Null,
)
_LONGEST = 2000  # characters

Type = Literal["number", "text", "boolean", "date"]


class QuestionError(MargatError):
    """Its message says what is wrong with the question, as the end of a sentence about it."""


class Columns(Protocol):
    """The cells that a question names, with one for each row that it aggregates."""

    def type_of(self, column: exp.Column) -> Type: ...

    def cells(self, column: exp.Column, wanted: Type) -> pl.Series: ...

    def days(self, text: str) -> float: ...


class Parsed(NamedTuple):
    aggregate: Aggregate  # a list of links is the "distinct" values of a column
    value: exp.Expr | None  # None for `count(*)`
    condition: exp.Expr | None
    comparison: tuple[str, float] | None
    star_table: str | None  # of `count(table.*)`

    @property
    def columns(self) -> list[exp.Column]:
        return [column for part in (self.value, self.condition) if part for column in part.find_all(exp.Column)]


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
    raise QuestionError("compares with something that is no number")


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
    return tree.unnest()


def _without_filter(node: exp.Expr) -> tuple[exp.Expr, exp.Expr | None]:
    return (node.this, node.expression.this) if isinstance(node, exp.Filter) else (node, None)


def _check_allowed(*parts: exp.Expr | None) -> None:
    for each in (each for part in parts if part for each in part.walk()):
        if not isinstance(each, _ALLOWED):
            raise QuestionError(f"uses {each.sql('duckdb')[:60]}, which a question may not")


def parse(text: str) -> Parsed:
    node, comparison = _without_comparison(_statement(text))
    (node, condition), star_table = _without_filter(node), None
    if type(node) not in _AGGREGATES or node.expressions:
        raise QuestionError("is no single aggregate of count, sum, avg, min, max and list")
    aggregate, value = _AGGREGATES[type(node)], node.this
    if aggregate == "count" and isinstance(value, exp.Distinct) and len(value.expressions) == 1:
        aggregate, value = "distinct", value.expressions[0]
    elif aggregate == "count" and (value is None or value.is_star):
        star_table, value = value.table if isinstance(value, exp.Column) else None, None
    _check_allowed(value, condition)
    return Parsed(aggregate, value, condition, comparison, star_table)


def parse_list(text: str) -> Parsed:
    node, condition = _without_filter(_statement(text))
    values = [node.this] if isinstance(node, exp.ArrayAgg) else []
    if values and isinstance(values[0], exp.Distinct):
        values = values[0].expressions
    if len(values) != 1 or not isinstance(values[0], exp.Column) or values[0].is_star:
        raise QuestionError("is no list of one column")
    _check_allowed(condition)
    return Parsed("distinct", values[0], condition, None, None)


def _branches(node: exp.Expr) -> list[exp.Expr]:
    """The values that a `coalesce` or a `case` chooses among."""
    if isinstance(node, exp.Coalesce):
        return [node.this, *node.expressions]
    return [*(each.args["true"] for each in node.args["ifs"]), node.args.get("default") or exp.Null()]


def type_of(node: exp.Expr, columns: Columns) -> Type:
    node = node.unnest()
    if isinstance(node, exp.Column):
        return columns.type_of(node)
    if isinstance(node, _CHOICES):
        return _common_type(_branches(node), columns)
    if isinstance(node, exp.Lower | exp.Upper) or node.is_string:
        return "text"
    return "boolean" if isinstance(node, _TESTS) else "number"


def _common_type(nodes: list[exp.Expr], columns: Columns) -> Type:
    """A text file has no types, so a column is read as what it is compared with."""
    given = [node for node in nodes if not isinstance(node, exp.Null)]
    types = {type_of(node, columns) for node in given}
    if "date" in types:
        return "date"
    if any(_number(node.unnest()) is not None for node in given):
        return "number"
    return next((kind for kind in ("text", "number", "boolean") if kind in types), "number")  # type: ignore[misc]


def _like(pattern: exp.Expr, *, any_case: bool) -> str:
    if not pattern.is_string:
        raise QuestionError("has a LIKE whose pattern is not in quotes")
    parts = [{"%": ".*", "_": "."}.get(letter) or pl.escape_regex(letter) for letter in pattern.name]
    return f"(?s{'i' * any_case})^{''.join(parts)}$"


def _test(node: exp.Expr, columns: Columns) -> pl.Expr:
    def alike(*nodes: exp.Expr) -> list[pl.Expr]:
        return [value_of(each, _common_type(list(nodes), columns), columns) for each in nodes]

    if isinstance(node, exp.Boolean):
        return pl.lit(node.this)
    if isinstance(node, exp.Not):
        return ~value_of(node.this, "boolean", columns)
    if isinstance(node, exp.And | exp.Or):
        left, right = (value_of(each, "boolean", columns) for each in (node.this, node.expression))
        return left & right if isinstance(node, exp.And) else left | right
    if isinstance(node, exp.Is):
        if isinstance(node.expression, exp.Null):
            return value_of(node.this, type_of(node.this, columns), columns).is_null()
        return value_of(node.this, "boolean", columns).eq_missing(value_of(node.expression, "boolean", columns))
    if isinstance(node, exp.In):
        value, *choices = alike(node.this, *node.expressions)
        return pl.any_horizontal(pl.lit(False), *(value == each for each in choices))
    if isinstance(node, exp.Between):
        value, low, high = alike(node.this, node.args["low"], node.args["high"])
        return (value >= low) & (value <= high)
    if isinstance(node, exp.Like | exp.ILike):
        pattern = _like(node.expression, any_case=isinstance(node, exp.ILike))
        return value_of(node.this, "text", columns).str.contains(pattern)
    return COMPARISONS[_SIGNS[type(node)]](*alike(node.this, node.expression))


def _choice(node: exp.Expr, wanted: Type, columns: Columns) -> pl.Expr:
    *values, result = (value_of(each, wanted, columns) for each in _branches(node))
    if isinstance(node, exp.Coalesce):
        return pl.coalesce(*values, result)
    for branch, value in reversed(list(zip(node.args["ifs"], values, strict=True))):
        test = branch.this if node.this is None else exp.EQ(this=node.this.copy(), expression=branch.this.copy())
        result = pl.when(value_of(test, "boolean", columns)).then(value).otherwise(result)
    return result


def _amount(node: exp.Expr, columns: Columns) -> pl.Expr:
    if isinstance(node, exp.Literal):
        return pl.lit(float(node.name), pl.Float64)
    if isinstance(node, exp.If):
        raise QuestionError("uses if(), which a question may not: write it with `case when`")
    left = value_of(node.this, "number", columns)
    if isinstance(node, exp.Neg | exp.Abs):
        return -left if isinstance(node, exp.Neg) else left.abs()
    right = value_of(node.expression, "number", columns)
    return pl.when(right != 0).then(left / right) if isinstance(node, exp.Div) else _ARITHMETIC[type(node)](left, right)


def value_of(node: exp.Expr, wanted: Type, columns: Columns) -> pl.Expr:
    """With SQL's rules for empty cells. Dates are days, and a division by zero is empty."""
    node = node.unnest()
    if isinstance(node, exp.Column):
        return pl.lit(columns.cells(node, wanted))
    if isinstance(node, exp.Null):
        return pl.lit(None, {"text": pl.String, "boolean": pl.Boolean}.get(wanted, pl.Float64))
    if isinstance(node, _CHOICES):
        return _choice(node, wanted, columns)
    kind = type_of(node, columns)
    if node.is_string and wanted == "date":
        return pl.lit(columns.days(node.name))
    if kind != wanted and (kind, wanted) != ("boolean", "number"):
        raise QuestionError(f"has {node.sql('duckdb')[:60]} where it needs a {wanted.replace('boolean', 'condition')}")
    if kind == "boolean":
        test = ~_test(node, columns) if node.args.get("negate") else _test(node, columns)
        return test.cast(pl.Float64) if wanted == "number" else test
    if kind == "number":
        return _amount(node, columns)
    if node.is_string:
        return pl.lit(node.name)
    text = value_of(node.this, "text", columns).str
    return text.to_lowercase() if isinstance(node, exp.Lower) else text.to_uppercase()

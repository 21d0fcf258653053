"""Reads an expression, and checks that it holds only the allowed kinds of node."""

import re

import sqlglot
from sqlglot import exp

from margat.tables.expressions.errors import ExpressionError

ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs, exp.Round, exp.Floor, exp.Ceil)
ON_TEXT = (exp.Like, exp.ILike, exp.Lower, exp.Upper)
EQUALITIES = (exp.EQ, exp.NEQ, exp.In)
ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
TESTS = (*EQUALITIES, *ORDERINGS, exp.And, exp.Or, exp.Not, exp.Is, exp.Like, exp.ILike, exp.Boolean)
PICKS = (exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least)  # whose value is that of one of their arguments
NAMES = (exp.Identifier, exp.Var, exp.DataType, exp.DataTypeParam)  # which have no value
_ON_DATES = (exp.Interval, exp.DateDiff, exp.Extract, exp.Year, exp.Month, exp.Day, exp.DayOfWeek)
_OTHERS = (exp.Case, exp.If, exp.Cast, exp.Paren, exp.Column, exp.Literal, exp.Null)
_ALLOWED = (*ARITHMETIC, *ON_TEXT, *TESTS, *PICKS, *NAMES, *_ON_DATES, *_OTHERS)
_LONGEST = 2000  # characters
_DEEPEST = 200  # sqlglot writes a tree with about three calls for each level, and Python allows a thousand


def text_of(node: exp.Expr) -> str:
    return node.sql("duckdb", comments=False)


def shown(node: exp.Expr) -> str:
    return text_of(node)[:80]


def name_text(name: str) -> str:
    """In quotes, if it needs them."""
    return text_of(exp.to_identifier(name))


def replaced(part: exp.Expr, instead: str) -> str:
    """The whole expression that holds this part, with other SQL in its place."""
    whole = part.root().copy()
    twin = next(node for given, node in zip(part.root().walk(), whole.walk(), strict=True) if given is part)
    return instead if twin is whole else text_of(twin.replace(exp.var(instead)).root())


def is_now(node: exp.Expr) -> bool:
    is_call = isinstance(node, exp.Anonymous) and node.name.lower() == "now" and not node.expressions
    return is_call or isinstance(node, exp.CurrentTimestamp | exp.CurrentDate)


def is_aggregate(node: exp.Expr) -> bool:
    """With its filter, if it has one."""
    return isinstance(node, exp.Filter | exp.AggFunc)


def _depth(tree: exp.Expr) -> int:
    level, depth = [tree], 0
    while level := [part for node in level for part in node.iter_expressions()]:
        depth += 1
    return depth


def tree_of(text: str) -> exp.Expr:
    """Its nodes are still to be checked."""
    if ";" in re.sub(r"'[^']*'|\"[^\"]*\"", "", text).rstrip("; \n"):
        raise ExpressionError("holds a second statement")
    if len(text) > _LONGEST:
        raise ExpressionError(f"is longer than {_LONGEST:,} characters")
    try:
        tree = sqlglot.parse_one(text.rstrip("; \n"), dialect="duckdb", into=exp.Condition)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise ExpressionError("is no expression that SQL can read") from None
    if tree.find(exp.Query):
        raise ExpressionError("holds a subquery")
    if _depth(tree) > _DEEPEST:
        raise ExpressionError(
            f"has more than {_DEEPEST} terms in a row. Combine some, or put groups of them in brackets"
        )
    return tree.unnest()


def check_node(node: exp.Expr) -> None:
    if not isinstance(node, _ALLOWED):
        raise ExpressionError(f"uses {shown(node)}, which it may not")

"""Reads the SQL of `--predict` and of `--where`: an expression over aggregates, which hold no others."""

import functools
from typing import NamedTuple

from sqlglot import exp

from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.sql import check_node, is_aggregate, is_now, replaced, shown, text_of, tree_of
from margat.tables.schemas.asking import Function

_FUNCTIONS: dict[type, Function] = {
    exp.Count: "count",
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Min: "min",
    exp.Max: "max",
    exp.First: "first",
    exp.Last: "last",
    exp.Mode: "mode",
}
COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_MOST_AGGREGATES = 12  # each has a number for every row, and some twenty inputs


class Call(NamedTuple):
    """An aggregate, as parts of its expression's tree, so that each knows where it stands."""

    function: Function  # a list of links is the "distinct" values of a column
    node: exp.Expr  # with its filter
    value: exp.Expr | None  # None for `count(*)`
    condition: exp.Expr | None
    star_table: str | None = None  # of `count(table.*)`

    @property
    def parts(self) -> list[exp.Expr]:
        return [part for part in (self.value, self.condition) if part is not None]

    @property
    def columns(self) -> list[exp.Column]:
        return [column for part in self.parts for column in part.find_all(exp.Column)]


def _outside_aggregates(tree: exp.Expr) -> list[exp.Expr]:
    """From left to right, with the aggregates themselves."""
    return list(tree.dfs(prune=is_aggregate))


def _is_constant(node: exp.Expr) -> bool:
    return not node.find(exp.Column, exp.AggFunc)


class Parsed(NamedTuple):
    whole: exp.Expr
    calls: list[Call]  # the different ones, from left to right

    @property
    def columns(self) -> list[exp.Column]:
        """Those outside the aggregates, which are the entity's own."""
        return [node for node in _outside_aggregates(self.whole) if isinstance(node, exp.Column)]

    @property
    def quantity(self) -> exp.Expr:
        """What it compares with a constant, or else all of it."""
        if isinstance(self.whole, COMPARISONS):
            sides = [side.unnest() for side in (self.whole.this, self.whole.expression) if not _is_constant(side)]
            if len(sides) == 1:
                return sides[0]
        return self.whole

    def place_of(self, node: exp.Expr) -> int:
        """Of an aggregate among the `calls`."""
        return [call.node for call in self.calls].index(node)


def adds_up(node: exp.Expr) -> bool:
    """Whether it is a count or a sum, or is made of those as a net total is."""
    node = node.unnest()
    if is_aggregate(node):
        return isinstance(_without_filter(node)[0], exp.Count | exp.Sum)
    if isinstance(node, exp.Add | exp.Sub):
        return adds_up(node.this) and adds_up(node.expression)
    if isinstance(node, exp.Mul | exp.Div) and _is_constant(node.expression):
        return adds_up(node.this)
    if isinstance(node, exp.Mul) and _is_constant(node.this):
        return adds_up(node.expression)
    return isinstance(node, exp.Neg | exp.Coalesce) and adds_up(node.this)


def _without_filter(node: exp.Expr) -> tuple[exp.Expr, exp.Expr | None]:
    return (node.this, node.expression.this) if isinstance(node, exp.Filter) else (node, None)


def _has_second_argument(call: exp.Expr) -> bool:
    return len(list(call.iter_expressions())) > 1


def _call(node: exp.Expr) -> Call:
    call, condition = _without_filter(node)
    if type(call) not in _FUNCTIONS or _has_second_argument(call):
        raise ExpressionError(
            f"uses {shown(call)}. The aggregates are count, sum, avg, min, max, first, last and mode, each of one "
            "value; or the whole question is the list of a column"
        )
    function, value = _FUNCTIONS[type(call)], call.this
    if isinstance(value, exp.Order):
        problem = f"orders {shown(value.this)}, but first and last always go by time"
        raise ExpressionError(problem, replaced(value, text_of(value.this)))
    if function == "count" and isinstance(value, exp.Distinct) and len(value.expressions) == 1:
        return Call("distinct", node, value.expressions[0], condition)
    if function == "count" and (value is None or value.is_star):
        return Call("count", node, None, condition, value.table if isinstance(value, exp.Column) else None)
    return Call(function, node, value, condition)


def _refuse_now(tree: exp.Expr) -> None:
    if any(map(is_now, tree.walk())):
        raise ExpressionError("uses now(), which is for --where. --after and --within say which rows are predicted")


def _check_nodes(nodes: list[exp.Expr]) -> None:
    for node in nodes:
        if not is_now(node):
            check_node(node)


@functools.lru_cache
def parse_where(text: str) -> Parsed:
    whole = tree_of(text)
    outer = _outside_aggregates(whole)
    calls = [_call(node) for node in dict.fromkeys(filter(is_aggregate, outer))]
    _check_nodes([node for node in outer if not is_aggregate(node)])
    _check_nodes([node for call in calls for part in call.parts for node in part.walk()])
    if len(calls) > _MOST_AGGREGATES:
        raise ExpressionError(f"has {len(calls)} different aggregates, and the limit is {_MOST_AGGREGATES}")
    return Parsed(whole, calls)


def parse(text: str) -> Parsed:
    """Of `--predict`."""
    parsed = parse_where(text)
    _refuse_now(parsed.whole)
    if not parsed.calls:
        mendings = [
            replaced(each, f"{name}({text_of(each)})") for each in parsed.columns[:1] for name in ("sum", "last")
        ]
        raise ExpressionError("has no aggregate, and so says nothing of the rows to come", *mendings)
    return parsed


def parse_list(text: str) -> Call:
    whole = tree_of(text)
    node, condition = _without_filter(whole)
    values = [node.this] if isinstance(node, exp.ArrayAgg) and not _has_second_argument(node) else []
    if values and isinstance(values[0], exp.Distinct):
        values = values[0].expressions
    if len(values) != 1 or not isinstance(values[0], exp.Column) or values[0].is_star:
        raise ExpressionError("is no list of one column")
    _refuse_now(whole)
    _check_nodes([] if condition is None else list(condition.walk()))
    return Call("distinct", whole, values[0], condition)

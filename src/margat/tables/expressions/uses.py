"""What an expression's place within another asks of its type.

SQL refuses to add up text, or to match a number with `like`. But a text file has no types, so such a place tells how
its cells are meant.
"""

from typing import NamedTuple

from sqlglot import exp

from margat.tables.expressions import sql

_ON_NUMBERS = (*sql.ARITHMETIC, exp.Sum, exp.Avg, exp.Min, exp.Max)


class Use(NamedTuple):
    needs_text: bool
    needs_number: bool
    is_ordered: bool  # by a comparison such as <
    meets_now: bool  # in its comparison
    texts: list[str]  # the quoted values that it is compared with, or that may stand in for it


def _outermost(node: exp.Expr) -> exp.Expr:
    """The largest expression whose value may be this one's, through brackets, `coalesce`, `case` and `last`."""
    while node.parent is not None and (
        isinstance(node.parent, (exp.Paren, exp.First, exp.Last, exp.Mode, *sql.PICKS))
        or (isinstance(node.parent, exp.Filter) and node.arg_key == "this")
        or (isinstance(node.parent, exp.Case | exp.If) and node.arg_key != "this")
    ):
        node = node.parent
    return node


def _meeting_place(node: exp.Expr) -> exp.Expr:
    """It is the same for all the expressions that must share a type."""
    node = _outermost(node)
    parent = node.parent
    if isinstance(parent, exp.If) and isinstance(parent.parent, exp.Case) and parent.parent.this is not None:
        return _outermost(parent.parent.this)  # `case a when b` compares the two
    return parent.this if isinstance(parent, (*sql.EQUALITIES, *sql.ORDERINGS)) else node


def use_of(node: exp.Expr) -> Use:
    place, user = _meeting_place(node), _outermost(node).parent
    constants = [each for each in node.root().find_all(exp.Literal, exp.Neg) if _meeting_place(each) is place]
    comparison = node.find_ancestor(*sql.EQUALITIES, *sql.ORDERINGS)
    return Use(
        needs_text=isinstance(user, sql.ON_TEXT),
        needs_number=isinstance(user, _ON_NUMBERS) or any(not each.is_string for each in constants),
        is_ordered=isinstance(place.parent, sql.ORDERINGS),
        meets_now=comparison is not None and any(map(sql.is_now, comparison.walk())),
        texts=[each.name for each in constants if each.is_string],
    )

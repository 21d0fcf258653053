"""Says a question back, in one sentence."""

from sqlglot import exp

from margat.tables.expressions.sql import is_aggregate, text_of
from margat.tables.names import find
from margat.tables.schemas.asking import Aggregate, Question
from margat.targets.question import sql

_SIGNS: dict[type, str] = {
    exp.EQ: "",
    exp.NEQ: "other than ",
    exp.LT: "under ",
    exp.LTE: "at most ",
    exp.GT: "over ",
    exp.GTE: "at least ",
}
_JOINS: dict[type, str] = {
    exp.And: "and",
    exp.Or: "or",
    exp.Add: "plus",
    exp.Sub: "minus",
    exp.Mul: "times",
    exp.Div: "divided by",
}


def in_words(node: exp.Expr, parsed: sql.Parsed, aggregates: list[Aggregate]) -> str:
    """What has no plain words stays SQL."""

    def said(part: exp.Expr) -> str:
        return in_words(part, parsed, aggregates)

    if is_aggregate(node):
        return f"the {aggregates[parsed.place_of(node)].words}"
    if isinstance(node, exp.Paren):
        return f"({said(node.this)})"
    if type(node) in _SIGNS:
        return f"{said(node.this)} is {_SIGNS[type(node)]}{said(node.expression)}"
    if type(node) in _JOINS:
        return f"{said(node.this)} {_JOINS[type(node)]} {said(node.expression)}"
    if isinstance(node, exp.Case) and node.this is None:
        choices = [f"{said(each.args['true'])} if {said(each.this)}" for each in node.args["ifs"]]
        return ", or else ".join(choices + [said(each) for each in [node.args.get("default")] if each])
    if isinstance(node, exp.Coalesce):
        return ", or else ".join(map(said, [node.this, *node.expressions]))
    if isinstance(node, exp.Literal) and not node.is_string:
        return f"{float(node.name):,.12g}" if len(node.name) < 12 else node.name
    return text_of(node)


def _who(question: Question) -> str:
    name = question.entities
    who = name.removesuffix(" (values)").replace(",", " and ") if name.endswith(" (values)") else f"of the {name}"
    if (role := question.for_each.partition(".")[2]) and not question.key and find(question.aggregates[0].path, role):
        who += f", as the {role} of {question.aggregated[0]},"
    who += question.active_text
    if question.where is None:
        return who
    where = sql.parse_where(question.where)
    so_far = ", so far," if where.calls else ""
    return f"{who} for which{so_far} {in_words(where.whole, where, question.where_aggregates)}"


def _what(question: Question) -> str:
    parsed, when = sql.parse(question.predict), f"over {question.window_text}"
    whole = parsed.whole

    def said(part: exp.Expr) -> str:
        return in_words(part, parsed, question.aggregates)

    if is_aggregate(whole):
        return f"what will {said(whole)} {when} be"
    if type(whole) in _SIGNS:
        return f"will {said(whole.this)} {when} be {_SIGNS[type(whole)]}{said(whole.expression)}"
    if question.answer == "truth":
        return f"{when}, will it be true that {said(whole)}"
    if isinstance(whole, exp.Case):
        return f"{when}, which will it be: {said(whole)}"
    return f"{when}, what will be {said(whole)}"


def sentence_of(question: Question) -> str:
    return f"For each {_who(question).removesuffix(',')}: {_what(question)}?"


def kept_text(kept: int, of: int, when: str) -> str:
    return f"--where keeps {kept:,} of the {of:,} entities as of {when}."

"""Says a question back, in one sentence."""

from sqlglot import exp

from margat.inputs.nouns import noun_of_name
from margat.tables.expressions.sql import is_aggregate, text_of
from margat.tables.names import find, thing_named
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
_ANY_ROWS: dict[tuple[type, str], str] = {
    (exp.EQ, "0"): "no",
    (exp.LT, "1"): "no",
    (exp.GT, "0"): "any",
    (exp.GTE, "1"): "any",
    (exp.NEQ, "0"): "any",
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
    who = f"of the {question.entities}"
    if question.entities.endswith(" (values)"):
        who = " and ".join(map(thing_named, question.entities.removesuffix(" (values)").split(", ")))
    if (role := question.for_each.partition(".")[2]) and not question.key and find(question.aggregates[0].path, role):
        who += f", as the {thing_named(role)} of {question.aggregated[0]},"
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


def _no_or_any(question: Question) -> str | None:
    """If it asks whether a count of rows is 0: how many there are when the answer is true."""
    aggregate, whole = question.aggregates[0], sql.parse(question.predict).whole
    if type(whole) in _SIGNS and is_aggregate(whole.this) and aggregate.function == "count" and aggregate.value is None:
        return _ANY_ROWS.get((type(whole), text_of(whole.expression)))
    return None


def answer_words(question: Question, answer: str) -> str:
    """For true and false: such as "no orders" and "some orders", or else "yes" and "no"."""
    if question.answer != "truth":
        return answer
    aggregate, if_true = question.aggregates[0], _no_or_any(question)
    if if_true is None or aggregate.condition:
        return "yes" if answer == "true" else "no"
    has_none = (if_true == "no") == (answer == "true")
    return f"{'no' if has_none else 'some'} {noun_of_name(aggregate.table).many}"


def outcome_of(question: Question, answer: str) -> str:
    parsed, when = sql.parse(question.predict), question.window_text
    said = in_words(parsed.whole, parsed, question.aggregates)
    if question.is_number:
        return f"{said} over {when}"
    if question.answer == "class":
        return f"that the answer for {when} is {answer}"
    if answer == "true" and (no_or_any := _no_or_any(question)):
        aggregate = question.aggregates[0]
        rows = noun_of_name(aggregate.table).narrowed(f"where {aggregate.condition}" if aggregate.condition else "")
        return f"of having {no_or_any} {rows.bare} in {when}"
    return f"that, over {when}, {'' if answer == 'true' else 'it is not true that '}{said}"


def kept_text(kept: int, of: int, when: str) -> str:
    return f"--where keeps {kept:,} of the {of:,} entities as of {when}."

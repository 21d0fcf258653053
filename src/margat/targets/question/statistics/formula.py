"""What a number that is made of several aggregates, such as a ratio, comes to with their past answers."""

import numpy as np
import polars as pl
from sqlglot import exp

from margat.features.cells import Cell
from margat.inputs.evaluation import at_once
from margat.inputs.facts import Fact
from margat.inputs.input import Input, Offer, statistic
from margat.inputs.query.readings import translated
from margat.inputs.query.terms import Term
from margat.inputs.rows import Rows, once
from margat.inputs.rules import LAST_WINDOW, MEAN_OF_SIX, MEAN_OF_THREE, MEAN_SO_FAR
from margat.inputs.words import Sentence, figure, with_usual
from margat.tables.expressions.evaluation import for_duckdb, selected
from margat.targets.question import sql
from margat.targets.question.query.windows import Windows
from margat.targets.question.routes import route_of
from margat.targets.question.statistics.answers import answer_sql
from margat.targets.question.statistics.windows import question_of
from margat.targets.question.words import in_words

# What the trees are given. They are the plain rules too.
RULES = {
    LAST_WINDOW: Offer("formula", 1),
    MEAN_OF_THREE: Offer("formula", 3),
    MEAN_OF_SIX: Offer("formula", 6),
    MEAN_SO_FAR: Offer("formula"),
}


@once
def _by_window(rows: Rows) -> dict[float, np.ndarray]:
    question, database = question_of(rows), rows.database
    assert rows.examples is not None
    parsed, windows = sql.parse(question.predict), [offer.windows * question.window for offer in RULES.values()]
    parts = [
        Input(route_of(database.links, each).way, None, "question", name, window, aggregate=place)
        for window in windows
        for name in ["answer" if window < np.inf else "answer so far"]
        for place, each in enumerate(question.aggregates)
    ]
    answers = at_once(parts, database, rows.examples).reshape(-1, len(question.aggregates)).astype(np.float64)
    cells = pl.DataFrame({f"answer{place}": each for place, each in enumerate(answers.T)}, nan_to_null=True)
    value = for_duckdb(parsed.quantity, lambda node: exp.column(f"answer{parsed.place_of(node)}"))
    query = exp.select(exp.cast(value, "double").as_("value")).from_("cells")
    with selected(query, {"cells": cells}, question.zone) as found:
        values = found.pl()["value"].to_numpy().reshape(-1, len(windows))
    return dict(zip(windows, values.T, strict=True))


def _formula_sql(rows: Windows, column: None, window: float) -> Term:
    parsed = sql.parse(rows.question.predict)

    def answer(node: exp.Expr) -> Term:
        return rows.named(answer_sql(rows.counted_by(parsed.place_of(node)), window), "past answer")

    return translated(parsed.quantity, answer, rows.tables.dialect)


def _of_formula(fact: Fact) -> Sentence | None:
    """Of the last window. Over several it is made of means, which no row bears out."""
    question, value = question_of(fact.of), figure(fact.value)
    adds_up = all(each.adds_up for each in question.aggregates)
    if not (adds_up and fact.of.input.window == question.window and fact.of.has_whole_window):
        return None
    parsed = sql.parse(question.predict)
    quantity = in_words(parsed.quantity, parsed, question.aggregates)
    span = question.length_text(question.window).removeprefix("1 ")
    return with_usual(f"over the last {span}, {quantity} is {value}", value, figure(fact.usual))


@statistic(
    "formula",
    words="the question's own quantity, from the past answers of {rows}",
    sql=_formula_sql,
    topic="quantity",
    sentence=_of_formula,
)
def _formula(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _by_window(rows)[window]

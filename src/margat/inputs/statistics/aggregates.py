"""Statistics of a column's cells. An empty cell is left out, as SQL leaves it out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from margat.features.cells import Cell, Feature, feature_of, node_cells
from margat.features.columns import original_numbers
from margat.features.text import letters_of
from margat.inputs.book import Row
from margat.inputs.facts import Fact
from margat.inputs.input import Offer, statistic
from margat.inputs.rows import Rows, ratio
from margat.inputs.window_kernels import reduce_windows
from margat.inputs.words import Sentence, duration, rounded, share, shown, with_usual
from margat.tables.columns.dates import as_iso

# What the trees are given, for each column of the rows that a way reaches.
MEANS = [Offer("mean", of_flags=True)]  # two undated links away, and of a question's entity
OF_PEERS = [*MEANS, Offer("least"), Offer("greatest")]  # one link away, in the table to predict
OF_ONE_LINK = [*OF_PEERS, Offer("sum")]  # in any other table
OF_EARLIER_ROWS = [  # two dated links away
    *MEANS,
    Offer("latest"),
    Offer("recent mean", of_flags=True),
    Offer("long mean", of_flags=True),
    Offer("sum"),
    Offer("least"),
    Offer("greatest"),
]
OF_EARLIER_PEERS = [Offer("above mean"), Offer("above latest")]  # besides, in the table to predict
IN_WINDOWS = [  # of the rows of a question's entity
    Offer("mean", 1, of_flags=True),
    Offer("sum", 1),
    Offer("sum", 3, of_flags=True),  # which counts the rows of one category
    *MEANS,
    Offer("least"),
    Offer("greatest"),
    Offer("at the last moment"),
]


# Cited rows


def _ranked(fact: Fact, sign: int) -> np.ndarray:
    """The places of its rows, the highest cell first, or with a `sign` of -1 the lowest."""
    order = fact.latest_first()
    return order[np.argsort(-sign * fact.cells()[order], kind="stable")]


def _highest_row(fact: Fact) -> list[Row]:
    return fact.cited(_ranked(fact, 1)[:1])


def _lowest_row(fact: Fact) -> list[Row]:
    return fact.cited(_ranked(fact, -1)[:1])


def telling_rows(fact: Fact) -> list[Row]:
    """Those that take the input farthest from the usual."""
    return fact.cited(_ranked(fact, 1 if fact.value > fact.usual else -1))


def _contrasting_rows(fact: Fact) -> list[Row]:
    return fact.cited(_ranked(fact, 1 if fact.value < fact.usual else -1))


# Sentences


def _feature(fact: Fact) -> Feature:
    assert fact.column is not None
    return feature_of(fact.database, fact.column)


def _title(cell: Cell) -> str:
    return cell.title if cell.via is None else f"{cell.table}.{cell.title}"


def _has(cell: Cell) -> str:
    if cell.part == "missing":
        return f"no {cell.column}"
    return f"{cell.column} {shown(cell.value)!r}" if cell.part == "category" else cell.column


def _share_of_flag(fact: Fact, cell: Cell) -> Sentence:
    value, usual, rows, schema = fact.value, fact.usual, fact.the_rows, fact.book.schema
    if cell.part == "word":
        word = shown(letters_of(str(cell.value)))
        return Sentence(f"{rows} have {word!r} in {cell.column} {'more' if value > usual else 'less'} than usual")
    is_one_row = fact.link.is_to_one and value in (0, 1)
    if schema is not None and cell.column == schema.tables[cell.table].id:
        if is_one_row:
            return Sentence(f"{rows} is {'' if value else 'not '}{shown(cell.value)!r}")
        return with_usual(f"{shown(cell.value)!r} is {share(value)} of {rows}", share(value), share(usual))
    if is_one_row:
        return Sentence(f"{rows} {'has' if value else 'does not have'} {_has(cell)}")
    return with_usual(f"{share(value)} of {rows} have {_has(cell)}", share(value), share(usual))


def _count_of_flag(fact: Fact, cell: Cell) -> Sentence:
    if cell.part == "word":
        return _share_of_flag(fact, cell)
    count, verb = shown(fact.value), "has" if fact.value == 1 else "have"
    return with_usual(f"{count} of {fact.the_rows} {verb} {_has(cell)}", count, shown(fact.usual))


def _without_figure(
    fact: Fact, of_flag: Callable[[Fact, Cell], Sentence] = _share_of_flag, kinds: tuple[str, ...] = ("number", "date")
) -> Sentence | None:
    """The sentence for any column but one of these `kinds` whose cells may be quoted."""
    assert fact.column is not None
    cell, feature, title = fact.column, _feature(fact), _title(fact.column)
    if not fact.book.quotes(cell.table, cell.title):
        return Sentence(f"the {title} of {fact.the_rows}")
    if np.isnan(fact.value):
        return Sentence(f"no {title} is given in {fact.the_rows}")
    if feature.kind in ("text", "category", "boolean") or cell.part == "missing":
        return of_flag(fact, cell)
    if cell.part == "meaning":
        return Sentence(f"what the {title} of {fact.the_rows} says")
    if cell.part in ("sine", "cosine"):
        return Sentence(f"the time of the {cell.value} in {title} of {fact.the_rows}")
    return None if feature.is_number and feature.kind in kinds else Sentence(f"the {title} of {fact.the_rows}")


def _figures(fact: Fact) -> list[str]:
    """The value and the usual one, in the column's own unit."""
    column = _feature(fact).column
    if fact.column is None or column is None or column["type"] != "date":
        return [shown(fact.value), shown(fact.usual)]
    days = np.array([fact.value, fact.usual])
    days = days if fact.column.read == "as it is" else original_numbers(days, column)
    if column.get("trend") == "age":
        return [f"{duration(each, 1, '')} before its row" for each in days]
    return as_iso(np.round(days)).to_list()


def _stated(word: str, fact: Fact, value: str, usual: str) -> Sentence:
    assert fact.column is not None
    what = _title(fact.column) if fact.link.is_to_one else f"{word} {_title(fact.column)}"
    return with_usual(f"the {what} of {fact.the_rows} is {value}", value, usual)


def stating(word: str, fact: Fact) -> Sentence:
    """Such as "the mean amount of its payments is 12 (usually 30)"."""
    return _without_figure(fact) or _stated(word, fact, *_figures(fact))


def _quoting(word: str, row_of: Callable[[Fact], list[Row]], fact: Fact) -> Sentence:
    """With the very cell of the cited row. The input itself may be a mean of several neighbours' extremes."""
    if (sentence := _without_figure(fact)) is not None:
        return sentence
    assert fact.column is not None
    value, usual = _figures(fact)
    for row in row_of(fact) if _feature(fact).kind == "number" else ():
        value = rounded(fact.book.cells(row).get(_title(fact.column))) or value
    return _stated(word, fact, value, usual)


def _of_total(fact: Fact) -> Sentence:
    return _without_figure(fact, _count_of_flag, ("number",)) or _stated("total", fact, *_figures(fact))


def _of_difference(fact: Fact) -> Sentence:
    if (sentence := _without_figure(fact, kinds=("number",))) is not None:
        return sentence
    assert fact.column is not None
    gap, usual = (f"{shown(abs(each))} {'above' if each >= 0 else 'below'}" for each in (fact.value, fact.usual))
    return with_usual(f"its {_title(fact.column)} is {gap} the mean of {fact.the_rows}", gap, usual)


# The statistics


def sql_of(reduction: str) -> Callable[..., Any]:
    """Of a statistic that is one of the rows' own reductions."""
    return lambda rows, column, window: rows.reduced(reduction, column, window)


@statistic(
    "mean",
    words="the mean {column} of {rows}",
    sql=sql_of("mean"),
    sentence=partial(stating, "mean"),
    rows=telling_rows,
)
def _mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("mean", columns, window)


@statistic(
    "least",
    words="the lowest {column} of {rows}",
    sql=sql_of("least"),
    sentence=partial(_quoting, "lowest", _lowest_row),
    rows=_lowest_row,
)
def _least(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("least", columns, window)


@statistic(
    "greatest",
    words="the highest {column} of {rows}",
    sql=sql_of("greatest"),
    sentence=partial(_quoting, "highest", _highest_row),
    rows=_highest_row,
)
def _greatest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("greatest", columns, window)


@statistic(
    "sum",
    words="the total {column} of {rows}",
    sql=lambda rows, column, window: rows.per_covered(rows.reduced("sum", column, window), window),
    sentence=_of_total,
    rows=telling_rows,
)
def _sum(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    totals = rows.reduced("sum", columns, window)
    return totals if np.isinf(window) else totals / rows.covered(window)[:, None]


@statistic(
    "latest",
    words="the latest {column} of {rows}",
    sql=sql_of("latest"),
    sentence=partial(stating, "latest"),
    rows=Fact.last_row,
)
def _latest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """The last cell that is not empty, or the mean of those of one moment."""
    return rows.reduced("latest", columns, window)


@statistic(
    "at the last moment",
    words="the mean {column} of {rows} at their last moment",
    sql=lambda rows, column, window: rows.at_the_last_moment().reduced("mean", column, window),
    sentence=partial(stating, "latest"),
    rows=Fact.last_row,
)
def _at_the_last_moment(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    """The mean over the rows of the last moment, so that their order changes nothing."""
    begins = np.r_[True, rows.times[1:] != rows.times[:-1]][: len(rows.times)]
    moment_starts = np.r_[np.maximum.accumulate(np.arange(len(begins)) * begins), 0]
    starts = moment_starts[rows.stops - 1].clip(rows.starts(window), rows.stops)
    total, count = reduce_windows(rows.values(columns), starts[:, None], rows.stops)[:2, :, 0]
    return ratio(total, count)


@statistic(
    "recent mean",
    words="the mean {column} of {rows}, where the last few weigh most",
    sql=sql_of("recent mean"),
    rows=telling_rows,
)
def _recent_mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("recent mean", columns, window)


@statistic(
    "long mean",
    words="the mean {column} of {rows}, where the last few dozen weigh most",
    sql=sql_of("long mean"),
    rows=telling_rows,
)
def _long_mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return rows.reduced("long mean", columns, window)


def _own_cells(rows: Rows, columns: list[Cell]) -> np.ndarray:
    assert rows.examples is not None
    return node_cells(rows.database, 0, columns, rows.examples.rows)


@statistic(
    "above mean",
    words="its own {column} less the mean of {rows}",
    sql=lambda rows, column, window: rows.own(column) - rows.reduced("mean", column, window),
    sentence=_of_difference,
    rows=_contrasting_rows,
)
def _above_mean(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _own_cells(rows, columns) - rows.reduced("mean", columns, window)


@statistic(
    "above latest",
    words="its own {column} less the latest of {rows}",
    sql=lambda rows, column, window: rows.own(column) - rows.reduced("latest", column, window),
    rows=telling_rows,
)
def _above_latest(rows: Rows, columns: list[Cell], window: float) -> np.ndarray:
    return _own_cells(rows, columns) - rows.reduced("latest", columns, window)

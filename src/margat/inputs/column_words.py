"""The sentences about a column of linked rows, and the rows that they cite."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from margat.database import Database
from margat.features.cells import Cell, feature_of, node_cells
from margat.features.text import is_piece, letters_of
from margat.inputs.book import Row
from margat.inputs.facts import EXAMPLES_CITED, MOST_CITED, Fact, Facts, per_facts
from margat.inputs.nouns import ends_noun, role_of, rows_noun
from margat.inputs.words import (
    Sentence,
    about_own,
    count_text,
    differs_clearly,
    duration,
    figure,
    share,
    shown,
    side,
    with_usual,
)
from margat.tables.columns.dates import as_iso
from margat.tables.names import without_table

if TYPE_CHECKING:
    from margat.inputs.input import Input

_OF_CELLS = ("cell", "missing", "category", "word")  # the parts that tell what a cell holds
_MOST_SAMPLED = 20_000  # rows, among which a word's usual share is counted


def _whole_word(database: Database, piece: Cell) -> Cell | None:
    """The commonest word of its column that has these letters."""
    column, letters = feature_of(database, piece).column, letters_of(str(piece.value))
    assert column is not None
    pairs = zip(column["weights"], column["terms"], strict=True)
    words = [(rarity, term) for rarity, term in pairs if letters in term and not is_piece(term)]
    return replace(piece, value=min(words)[1]) if words else None


def of_plain_column(input: "Input", database: Database) -> "Input | None":
    """A reader can check no sine of a date, no component of a text's meaning, and no piece of a word."""
    cell = input.column
    if cell is None or cell.part in ("sine", "cosine", "meaning", "dimension"):
        return None
    if cell.part != "word" or not is_piece(str(cell.value)):
        return input
    return None if (word := _whole_word(database, cell)) is None else replace(input, column=word)


# What the column is


def _cell(facts: Facts) -> Cell:
    assert facts.column is not None
    return facts.column


@per_facts
def _kind(facts: Facts) -> Literal["number", "date", "flag", "word"]:
    cell = _cell(facts)
    if cell.part in ("measure", "picked"):
        return "number" if cell.part == "measure" else "flag"
    kind = feature_of(facts.database, cell).kind
    if cell.part == "missing" or kind in ("category", "boolean"):
        return "flag"
    return "word" if kind == "text" else "date" if kind == "date" else "number"


def _is_id(facts: Facts) -> bool:
    cell, schema = _cell(facts), facts.database.schema
    return schema is not None and cell.table in schema.tables and cell.column == schema.tables[cell.table].id


@per_facts
def _title(facts: Facts) -> str:
    """A column of the row that a link names is called after that link."""
    cell = _cell(facts)
    if cell.part in ("measure", "picked"):
        return without_table(cell.title, cell.table)
    if cell.via is None:
        return cell.title
    role = role_of(facts.database.links.index(cell.via))
    return role if _is_id(facts) else f"{role}'s {cell.title}"


@per_facts
def _flag(facts: Facts) -> tuple[Literal["be", "have"], str]:
    """What a row is or has, where the flag is set."""
    cell = _cell(facts)
    if cell.part == "picked":
        return "have", f"{_title(facts)} {shown(facts.aggregate.common[int(cell.value)])!r}"
    if cell.part != "category":
        return "have", f"an empty {_title(facts)}" if cell.part == "missing" else f"{_title(facts)} true"
    value = repr(shown(facts.case.book.spelling(cell)))
    return ("be", value) if _is_id(facts) and cell.via is None else ("have", f"{_title(facts)} {value}")


@per_facts
def _holds_ages(facts: Facts) -> bool:
    """Of a column of dates: whether each is read as how long before its row it lies."""
    column = feature_of(facts.database, _cell(facts)).column
    return column is not None and column.get("trend") == "age"


def _figures(fact: Fact) -> tuple[str, str]:
    """The value and the usual one, in the column's own unit."""
    if _kind(fact.of) == "number":
        return figure(fact.value, _title(fact.of)), figure(fact.usual, _title(fact.of))
    if _holds_ages(fact.of):
        value, usual = (f"{duration(days, 1, '')} {side(days)} the row's time" for days in (fact.value, fact.usual))
        return value, usual
    value, usual = as_iso(np.floor([fact.value, fact.usual])).to_list()
    return value, usual


# Sentences


def _about_rows(fact: Fact, before: str, after: str) -> str | None:
    """With the rows' name in between. Where several nodes have rows of their own, it holds on average."""
    facts, database = fact.of, fact.of.database
    if not facts.is_averaged or fact.count == 1:
        return f"{before} {fact.rows.all}{after}"
    if not facts.has_distinct_keys(fact.place):
        return None
    theirs = (ends_noun if facts.of_ends else rows_noun)(database, facts.link, "them").all
    return f"on average over {ends_noun(database, facts.links[0]).all}, {before} {theirs}{after}"


@per_facts
def is_private(facts: Facts) -> bool:
    """Whether it would tell of cells that must not be quoted."""
    cell = facts.column
    return cell is not None and cell.part in _OF_CELLS and not facts.case.book.quotes(cell.table, cell.title)


def of_private(words: str, fact: Fact) -> Sentence:
    """With no cell and no figure. `words` are those of its statistic."""
    facts, title = fact.of, _title(fact.of)
    if _kind(facts) != "number":
        return Sentence(_of(title, fact.subject if facts.link.is_to_one else fact.rows.all), "not shown here")
    what = words.format(column=title, rows=fact.rows.all)
    if facts.link.is_to_one and facts.input.statistic == "mean":
        what = _of(title, fact.subject)
    return Sentence(f"{what} is {'higher' if fact.value > fact.usual else 'lower'} than usual")


def _of(what: str, rows: str) -> str:
    return f"its {what}" if rows == "it" else f"the {what} of {rows}"


def _counts_a_node_twice(fact: Fact) -> bool:
    """As the mean age of the accounts that it paid does, if it paid one of them twice."""
    facts = fact.of
    is_over_nodes = facts.of_ends and facts.is_near and not facts.link.is_link_column
    return is_over_nodes and not facts.has_distinct_keys(fact.place)


def stating(word: str, fact: Fact) -> Sentence | None:
    """Such as "the mean amount of its payments is 12 (usually 30)"."""
    facts, kind = fact.of, _kind(fact.of)
    if kind not in ("number", "date"):
        return None
    value, usual = _figures(fact)
    if kind == "date" and word in ("lowest", "highest"):  # the highest age is that of the earliest date
        word = "earliest" if (word == "highest") == _holds_ages(facts) else "latest"
    if facts.link.is_to_one:
        return with_usual(f"{_of(_title(facts), fact.subject)} is {value}", value, usual)
    if word == "mean" and facts.has_rows and fact.count == 1:
        return with_usual(f"the {_title(facts)} of {fact.rows.single('one')} is {value}", value, usual)
    is_weighed = word in ("mean", "total") and _counts_a_node_twice(fact)
    remark = ", with each counted once for every link," if is_weighed else ""
    text = _about_rows(fact, f"the {word} {_title(facts)} of", f"{remark} is {value}")
    return with_usual(text, value, usual) if text else None


@per_facts
def _shares_with_word(facts: Facts) -> list[float | None]:
    """For each example: among the rows of the word's table that were there at its time."""
    cell = _cell(facts)
    if cell.via is not None or not facts.of_ends:
        return [None] * len(facts.examples)
    nodes, counts = facts.link.ends_so_far(facts.examples, _MOST_SAMPLED)
    so_far = np.cumsum(node_cells(facts.database, facts.link.other_type, [cell], nodes)[:, 0] > 0).tolist()
    return [so_far[count - 1] / count if count else None for count in counts.tolist()]


def _some_with_flag(count: int, fact: Fact) -> str:
    verb, what = _flag(fact.of)
    return f"{fact.rows.saying(count, fact.count, verb)} {what}"


def _of_word(fact: Fact) -> Sentence | None:
    facts = fact.of
    if not fact.is_whole or _counts_a_node_twice(fact):
        return None
    count, usual = int(np.count_nonzero(fact.cells > 0)), _shares_with_word(facts)[fact.place]
    is_more = count > 0 if usual is None else count > usual * fact.count
    if is_more != (fact.value > fact.usual) or not (usual is None or differs_clearly(count / fact.count, usual)):
        return None
    what = f"the word {shown(_cell(facts).value)!r} in {_title(facts)}"
    text = f"{fact.rows.saying(count, fact.count, 'have')} {what}"
    if facts.link.is_to_one:
        text = f"{fact.subject} {'has' if count else 'does not have'} {what}"
    return Sentence(text, "" if usual is None else f"usually {share(usual)} do")


@per_facts
def _usual_flag(facts: Facts) -> str:
    """Where the peers are too few, a median stands in for them, and that is no share."""
    if len(facts.peers) == 1:
        return ""
    return f"usually {share(float(np.nanmean(facts.peers)))} {'are' if _flag(facts)[0] == 'be' else 'do'}"


def _of_one_flag(subject: str, fact: Fact) -> Sentence:
    verb, what = _flag(fact.of)
    denied, affirmed = ("is not", "is") if verb == "be" else ("does not have", "has")
    return Sentence(f"{subject} {affirmed if fact.value else denied} {what}", _usual_flag(fact.of))


def of_mean(fact: Fact) -> Sentence | None:
    facts, kind = fact.of, _kind(fact.of)
    if kind == "word":
        return _of_word(fact)
    if kind != "flag":
        return stating("mean", fact)
    if facts.link.is_to_one:
        return _of_one_flag(fact.subject, fact)
    if _counts_a_node_twice(fact):
        return None
    value, usual, has_gaps = share(fact.value), share(fact.usual), np.isnan(fact.cells).any()
    if fact.is_whole and not has_gaps:
        return with_usual(_some_with_flag(round(fact.value * fact.count), fact), value, usual)
    verb, what = _flag(facts)
    remark = f", leaving out those with no {_title(facts)}" if has_gaps else ""
    text = _about_rows(fact, f"{value} of", f" {'are' if verb == 'be' else verb} {what}{remark}")
    return with_usual(text, value, usual) if text else None


def of_total(fact: Fact) -> Sentence | None:
    facts, kind = fact.of, _kind(fact.of)
    if not fact.count and facts.has_rows and not facts.is_of_late_cells:
        return fact.of_silence(Sentence(fact.rows.existing(0)))
    if not facts.has_whole_window or not fact.count or kind == "date":
        return None
    if kind == "word":
        return _of_word(fact)
    if kind != "flag":
        return stating("total", fact)
    if not facts.has_rows:
        return None
    value, usual = (f"{count_text(each)} of them" for each in (fact.value, fact.usual))
    return with_usual(_some_with_flag(round(fact.value), fact), value, usual)


def _last_moment(fact: Fact) -> np.ndarray:
    """The places of the rows that came last, of those whose cell is not empty."""
    filled = np.flatnonzero(~np.isnan(fact.cells))
    times = fact.times[filled]
    return filled[times == times[-1]] if len(filled) else filled


def of_latest(fact: Fact) -> Sentence | None:
    facts, kind = fact.of, _kind(fact.of)
    if not facts.has_rows or facts.link.is_to_one:
        return None
    places = _last_moment(fact)
    if not len(places) or (places[0] == 0 and not fact.is_whole):  # which leaves some of that moment's rows unseen
        return None
    if len(places) == 1 and kind == "number":
        return stating("latest", fact)
    if np.isnan(fact.cells[places[0] :]).any():  # so that they are not its last rows
        return None
    if kind == "flag":
        return _of_one_flag(fact.noun.single("last"), fact) if fact.value in (0, 1) else None
    if kind == "word":
        return None
    value, usual = _figures(fact)
    if len(places) == 1:  # "the latest" of some dates would be their greatest
        return with_usual(f"the {_title(facts)} of {fact.noun.single('last')} is {value}", value, usual)
    rows = f"{fact.noun.article} last {fact.noun.counted(len(places))}"
    return with_usual(f"the mean {_title(facts)} of {rows} is {value}", value, usual)


def of_difference(fact: Fact) -> Sentence | None:
    if _kind(fact.of) != "number" or not fact.of.has_rows or fact.of.is_through_a_column:
        return None
    gap, usual = (f"{figure(abs(each))} {'above' if each >= 0 else 'below'}" for each in (fact.value, fact.usual))
    title = _title(fact.of)
    return about_own(title, with_usual(f"its {title} is {gap} the mean of {fact.rows.all}", gap, usual))


# Cited rows


def telling_rows(fact: Fact) -> list[Row]:
    """All of them if they are few, and else those that take the input farthest from the usual."""
    cells = fact.cells[::-1].astype(np.float32)
    order = np.argsort(-cells if fact.value > fact.usual else cells, kind="stable")
    return fact.cited(len(cells) - 1 - order[: MOST_CITED if len(cells) <= MOST_CITED else EXAMPLES_CITED])


def equal_row(fact: Fact) -> list[Row]:
    """The latest that holds the very figure."""
    if not fact.of.has_rows:
        return fact.latest_rows()
    return fact.cited(np.flatnonzero(fact.cells.astype(np.float32) == fact.value)[-1:])


def rows_of_last_moment(fact: Fact) -> list[Row]:
    return fact.cited(_last_moment(fact)[::-1][:MOST_CITED])

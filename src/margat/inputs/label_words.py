"""The sentence about linked rows' labels. It counts every label that the tables have and that was known in time.

The model may have read fewer: none that is held out, and none of a labelled row's own fold. The sentence then says so.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from margat.inputs.book import Row
from margat.inputs.facts import MOST_CITED, Case, Fact, Facts, per_facts
from margat.inputs.nouns import Noun
from margat.inputs.reach import earlier_rows, first_rows, latest_of
from margat.inputs.rows import folds_for, sees_fold
from margat.inputs.words import Sentence, differs_clearly, figure, share, with_usual
from margat.tasks import Numbers

_MOST_EARLIER = 200  # labels of one shared value, of which the latest are told


class _Linked(NamedTuple):
    count: int  # type: ignore[assignment]
    labelled: np.ndarray
    is_all: bool = True  # or only the latest
    lacks_itself: bool = False  # whether the example is among the rows too, and was left out


def _in_time(facts: Facts) -> Callable[[int], _Linked]:
    given, times = facts.case.given, facts.examples.time
    assert given.known_at is not None and times is not None
    link = facts.link.of_labels(given.known_at)
    if len(facts.links) == 1:
        found, counts = latest_of(link, first_rows(link, facts.examples), _MOST_EARLIER)
    else:
        found, counts = earlier_rows(facts.keys, link, times, _MOST_EARLIER)

    def of_example(place: int) -> _Linked:
        rows = found.others[found.pointer[place] : found.pointer[place + 1]][::-1]
        nodes = rows[np.sort(np.unique(rows, return_index=True)[1])]
        return _Linked(len(nodes), nodes, len(rows) == counts[place])

    return of_example


def _with_no_time(facts: Facts) -> Callable[[int], _Linked]:
    keys, has_label = facts.keys, facts.case.given.shown

    @cache  # since all the rows of one shared value have the same
    def reached_from(packed: bytes) -> np.ndarray:
        nodes = np.frombuffer(packed, keys.others.dtype)
        return nodes if len(facts.links) == 1 else np.unique(facts.links[1].all_rows(nodes).others)

    def of_example(place: int) -> _Linked:
        nodes = reached_from(keys.others[keys.pointer[place] : keys.pointer[place + 1]].tobytes())
        others = nodes[nodes != facts.examples.rows[place]]
        return _Linked(len(others), others[has_label[others]], lacks_itself=len(others) < len(nodes))

    return of_example


@per_facts
def _linked(facts: Facts) -> Callable[[int], _Linked]:
    return cache(_in_time(facts) if facts.input.filter == "known" else _with_no_time(facts))


@per_facts
def _values(facts: Facts) -> np.ndarray:
    """For each row: its number, or whether it has the class that the input is of. An unlabelled row has 0."""
    task, given = facts.case.task, facts.case.given
    assert facts.input.column is not None
    values, labels = np.zeros(len(given.shown)), given.labels[given.shown]
    is_number = isinstance(task, Numbers)
    values[given.shown] = labels if is_number else task.label_memberships(labels)[:, int(facts.input.column.value)]
    return values


@per_facts
def _usual_labels(facts: Facts) -> np.ndarray:
    """For each example: the mean of all the labels that were known at its time."""
    given, times = facts.case.given, facts.examples.time
    values = _values(facts)[given.shown]
    if facts.input.filter != "known" or given.known_at is None or times is None:
        return np.full(len(facts.examples), values.sum() / max(1, len(values)))
    order = np.argsort(known_at := given.known_at[given.shown])
    counts = np.searchsorted(known_at[order], times)
    return np.r_[0, np.cumsum(values[order])][counts] / counts.clip(1)


def _read(fact: Fact, nodes: np.ndarray) -> np.ndarray:
    """Flags those whose labels the model read."""
    facts, labels = fact.of, fact.of.case.labels
    if facts.input.filter == "known":
        return labels.shown[nodes]
    folds = folds_for(facts.input.filter, facts.database, labels)
    return labels.shown[nodes] & sees_fold(facts.input.filter, folds[facts.examples.rows[fact.place]], folds[nodes])


def _noun(fact: Fact, linked: _Linked) -> Noun:
    facts, noun = fact.of, fact.noun
    if facts.input.filter == "known":
        return (
            noun.described("earlier").narrowed("whose label was known") if linked.is_all else noun.described("labelled")
        )
    noun = noun.described("labelled") if len(linked.labelled) < linked.count else noun
    return noun.described("other") if linked.lacks_itself else noun


def of_class(
    case: Case, number: int, noun: Noun, counts: tuple[int, int], usual: float, *, words: str = "", which: str = ""
) -> Sentence:
    """That so many of so many rows are of a class. `words` may say how: "labelled", or "predicted to be"."""
    name = case.book.class_name(case.task, number)
    if name.startswith(f"{case.book.label_name()} = ") and words != "predicted to be":
        return Sentence(f"{noun.saying(*counts, 'have', which)} {name}", f"usually {share(usual)} do")
    name = f"class {name}" if name.isdecimal() else name
    words = words.replace(" be", " have") if " = " in name else words
    return Sentence(
        " ".join(filter(None, [noun.saying(*counts, "be", which), words, name])), f"usually {share(usual)} are"
    )


def of_labels(fact: Fact) -> Sentence | None:
    facts, (book, task, *_) = fact.of, fact.of.case
    assert facts.input.column is not None
    linked, number = _linked(facts)(fact.place), int(facts.input.column.value)
    total, read = len(linked.labelled), int(_read(fact, linked.labelled).sum())
    told = 0 if isinstance(task, Numbers) else task.class_of_interest(None)
    if not read or told not in (None, number):
        return None
    values, usual = _values(facts)[linked.labelled], float(_usual_labels(facts)[fact.place])
    if (values.mean() > usual) != (fact.value > _mean_of_peers(facts)):  # the labels that the model read differ
        return None
    noun, which = _noun(fact, linked), "" if linked.is_all else "last"
    if isinstance(task, Numbers):
        rows, mean = " ".join(filter(None, [noun.article, which, noun.counted(total)])), figure(float(values.mean()))
        name = book.label_name() or "label"
        text = f"the mean {name} of {rows} is {mean}" if total > 1 else f"the {name} of {noun.single('one')} is {mean}"
        sentence = with_usual(text, mean, figure(usual))
    elif not differs_clearly(float(values.mean()), usual):
        return None
    else:
        is_said = facts.input.filter == "known" or total < linked.count
        counts = int(values.sum()), total
        sentence = of_class(facts.case, number, noun, counts, usual, words="" if is_said else "labelled", which=which)
    if sentence is None or read == total:
        return sentence
    return sentence._replace(aside=f"{sentence.aside}; the model read {read:,} of these labels")


@per_facts
def _mean_of_peers(facts: Facts) -> float:
    return float(np.nanmean(facts.peers))


def telling_labels(fact: Fact) -> list[Row]:
    """Of those that the model read, the ones that lie on the sentence's side of the usual."""
    nodes = _linked(fact.of)(fact.place).labelled
    nodes = nodes[_read(fact, nodes)]
    gaps = (_values(fact.of)[nodes] - _usual_labels(fact.of)[fact.place]) * np.sign(
        fact.value - _mean_of_peers(fact.of)
    )
    order = np.argsort(-gaps, kind="stable")[:MOST_CITED]
    return [Row(node) for node in nodes[order[gaps[order] > 0]].tolist()]

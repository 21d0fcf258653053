"""The sentences about the cells of an example's own row. Each column is one reason."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from margat.analysis.peers import Peers
from margat.analysis.wording import Told, Wording
from margat.database import Examples
from margat.features.cells import Cell, Feature, features_by_table, node_cells
from margat.features.text import is_piece, letters_of
from margat.inputs.book import Row
from margat.inputs.facts import usual_of
from margat.inputs.words import Sentence, about_own, duration, figure, listed, rounded, share, shown, side, with_usual
from margat.tables.columns.dates import as_iso

_MOST_COMPARED, _MOST_SIMILAR = 5000, 3  # labelled rows
_MOST_WORDS, _MOST_FEATURES = 3, 10
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")  # as 1970 began


def _in_cycle(cell: Cell, turn: float) -> Sentence:
    if np.isnan(turn):
        return Sentence(f"it has no {cell.column}")
    minutes = int(turn * 1440)
    when = f"on a {_WEEKDAYS[int(turn * 7)]}" if cell.value == "week" else f"at {minutes // 60:02}:{minutes % 60:02}"
    return Sentence(f"its {cell.column} falls {when}")


def _title(feature: Feature) -> str:
    """The parts of a date or of a vector share their column's name."""
    if feature.column is not None and feature.cell.part in ("sine", "cosine", "dimension", "meaning"):
        return feature.column["name"]
    return str(feature.cell)


def _topic_key(feature: Feature) -> tuple[str, bool]:
    """A column is one reason, and its meaning another. So are all the features of a bare bag of words."""
    if feature.column is None:
        return str(feature.cell) if feature.is_number else "features", False
    return feature.cell.column, feature.cell.part == "meaning"


class OwnWords:
    def __init__(self, wording: Wording) -> None:
        self.wording, self.database, self.book, self.table = wording, wording.database, wording.book, wording.table

    @cached_property
    def features(self) -> list[Feature]:
        """Those of the table to predict."""
        return next(iter(features_by_table(self.database).values()))

    @cached_property
    def topics(self) -> list[list[Feature]]:
        topics = defaultdict[tuple[str, bool], list[Feature]](list)
        for feature in self.features:
            topics[_topic_key(feature)].append(feature)
        return list(topics.values())

    @cached_property
    def topic_of_feature(self) -> np.ndarray:
        numbers = np.zeros(len(self.features), np.int64)
        for number, features in enumerate(self.topics):
            numbers[[each.place for each in features]] = number
        return numbers

    def _values(self, cells: list[Cell], rows: np.ndarray) -> np.ndarray:
        return node_cells(self.database, 0, cells, rows)

    def _present(self, rows: np.ndarray) -> list[list[int]]:
        """The places of each row's features that are not 0."""
        x = sparse.csr_array(self.database.features[rows][:, : len(self.features)])
        x.eliminate_zeros()
        return [each.tolist() for each in np.split(x.indices, x.indptr[1:-1])]

    def _whole_word(self, place: int, present: list[int]) -> int | None:
        """The word that a piece was cut from, if that is `present`. A script with no spaces has only pieces."""
        cell = self.features[place].cell
        if cell.part != "word" or not is_piece(term := str(cell.value)):
            return place
        if len(letters := letters_of(term)) < 3:
            return place
        words = ((other, self.features[other].cell) for other in present)
        whole = ((other, str(word.value)) for other, word in words if word.key[:3] == cell.key[:3])
        return next((other for other, word in whole if letters in word and not is_piece(word)), None)

    def strongest_features(self, node: int, places: np.ndarray, effects: np.ndarray) -> list[tuple[str, float]]:
        """Summed by column or word."""
        (present,), totals = self._present(np.array([node])), defaultdict[str, float](float)
        for place, effect in zip(places.tolist(), effects.tolist(), strict=True):
            if (word := self._whole_word(place, present)) is not None and effect:
                totals[_title(self.features[word])] += effect
        return sorted(totals.items(), key=lambda item: -abs(item[1]))[:_MOST_FEATURES]

    def _of_words(
        self, topic: int, rows: np.ndarray, effects: sparse.csr_array, peers: Peers
    ) -> Iterator[Sentence | None]:
        first, shares = self.topics[topic][0], (peers.encoded.database.features[peers.examples.rows] != 0).mean(0)
        kind, owner = ("feature", "it") if first.column is None else ("word", f"its {first.cell.column}")
        for present, start, stop in zip(self._present(rows), effects.indptr, effects.indptr[1:], strict=False):
            places, sizes = effects.indices[start:stop], effects.data[start:stop]
            sizes = np.where(self.topic_of_feature[places] == topic, sizes, 0)
            strongest, totals = np.argsort(-sizes)[: 4 * _MOST_WORDS], defaultdict[int, float](float)
            for place, size in zip(places[strongest].tolist(), sizes[strongest].tolist(), strict=True):
                if size > 0 and (word := self._whole_word(place, present)) is not None:
                    totals[word] += size
            ranked = sorted(totals, key=totals.__getitem__, reverse=True)
            if not ranked:
                yield None
                continue
            has = ranked[0] in present
            chosen = [place for place in ranked if (place in present) == has][:_MOST_WORDS]
            values = (self.features[place].cell.value for place in chosen)
            words = [repr(shown(letters_of(each))) if isinstance(each, str) else str(each) for each in values]
            usual = listed([share(float(shares[place])) for place in chosen])
            fact = f"{owner} {'has' if has else 'lacks'} the {kind}{'s' * (len(words) > 1)} {listed(words)}"
            yield Sentence(fact, f"usually {usual} {'do' if has else 'have it' if len(words) == 1 else 'have them'}")

    def _of_category(self, features: list[Feature], rows: np.ndarray, peers: Peers) -> Iterator[Sentence | None]:
        name, places = features[0].cell.column, slice(features[0].place, features[-1].place + 1)
        ours = sparse.csr_array(self.database.features[rows][:, places])
        shares = (peers.encoded.database.features[peers.examples.rows][:, places] != 0).mean(0)
        written, commonest = self.book.written(self.table, name, rows), int(shares.argmax())
        usual = f"usually {shown(self.book.spelling(features[commonest].cell))!r}" if shares.max() > 0.5 else ""
        numbers, is_known = np.ravel(abs(ours).argmax(1)).tolist(), ((ours != 0).sum(1) > 0).tolist()
        for place, (number, known) in enumerate(zip(numbers, is_known, strict=True)):
            if written is not None:
                fact = f"its {name} is {shown(written[place])!r}" if written[place] else f"it has no {name}"
            else:
                fact = f"its {name} is {repr(shown(features[number].cell.value)) if known else 'rare, or empty'}"
            if not usual:
                yield Sentence(fact, f"as for {share(float(shares[number]))} of all" if known else "")
            else:
                yield None if known and number == commonest else Sentence(fact, usual)

    def _of_number(self, feature: Feature, rows: np.ndarray, peers: Peers) -> Iterator[Sentence | None]:
        name, theirs = feature.cell.title, peers.of_cell(feature.cell)
        usual = usual_of(theirs) if np.isnan(theirs).mean() <= 0.5 else np.nan
        written = None if feature.column is None else self.book.written(self.table, name, rows)
        words = {0.0: "false", 1.0: "true"} if feature.kind == "boolean" else {}
        usual_text = "it has none" if np.isnan(usual) else words.get(usual) or figure(usual, name)
        for place, value in enumerate(self._values([feature.cell], rows)[:, 0].tolist()):
            text = words.get(value) or figure(value, name)
            if np.isnan(value):
                yield None if np.isnan(usual) else Sentence(f"it has no {name}", "usually it has one")
            elif not self.book.quotes(self.table, name):
                how = "unusual" if words or np.isnan(usual) else f"{'higher' if value > usual else 'lower'} than usual"
                yield None if value == usual else Sentence(f"its {name} is {how}")
            else:
                cell = rounded(written[place]) if written and not words and abs(value) < 1000 else text
                yield with_usual(f"its {name} is {cell}", text, usual_text)

    def _turns(self, cell: Cell, rows: np.ndarray) -> list[float]:
        """How far a date lies in one of its cycles, from 0 to 1; NaN if it is empty."""
        sine, cosine = self._values([replace(cell, part="sine"), replace(cell, part="cosine")], rows).T.astype(float)
        turns = (np.arctan2(sine, cosine) / (2 * np.pi) + 1e-6) % 1  # so that midnight falls in its own day
        return np.where((sine != 0) | (cosine != 0), turns, np.nan).tolist()

    def _of_date(
        self, features: list[Feature], rows: np.ndarray, effects: sparse.csr_array, peers: Peers
    ) -> Iterator[Sentence | None]:
        first, name = features[0], features[0].cell.column
        strongest = effects[:, first.place : first.place + len(features)].toarray().argmax(1).tolist()
        days, usual = self._values([first.cell], rows)[:, 0], usual_of(peers.of_cell(first.cell))
        is_age = first.column is not None and first.column.get("trend") == "age"
        written = self.book.written(self.table, name, rows)
        if written is None and first.cell_place is not None and not is_age:
            written = as_iso(np.floor(days, dtype=np.float64)).fill_null("").to_list()
        usual_text = ""
        if not np.isnan(usual) and first.cell_place is not None:
            usual_text = f"{duration(usual, 1, '')} {side(usual)}" if is_age else as_iso(np.floor([usual]))[0]
        turns = {str(each.cell.value): self._turns(each.cell, rows) for each in features if each.cell.part == "sine"}
        for place, number in enumerate(strongest):
            cell = features[number].cell
            if cell.part in ("cell", "missing") and is_age and not np.isnan(days[place]):
                age = f"{duration(days[place], 1, '')} {side(days[place])}"
                yield with_usual(f"its {name} is {age} its {self.book.own_clock}", age, usual_text or "it has none")
            elif cell.value in ("week", "day"):
                yield _in_cycle(cell, turns[str(cell.value)][place])
            elif written is None or not written[place]:
                yield None if written is None else Sentence(f"it has no {name}")
            elif cell.value == "year":
                yield Sentence(f"its {name} is {written[place]}", "the time of year is what counts")
            else:
                yield Sentence(f"its {name} is {written[place]}", usual_text and f"usually {usual_text}")

    def _of_vector(self, features: list[Feature], examples: Examples) -> Iterator[Told | None]:
        """For a text's meaning, or any vector: the labelled rows whose own is most like the example's."""
        name, cells = features[0].cell.column, [each.cell for each in features]
        wording, verb = self.wording, "reads" if cells[0].part == "meaning" else "is"
        labels, times = wording.encoded.known_labels, wording.target.asked_at(examples)
        known = np.flatnonzero(labels.shown)[-_MOST_COMPARED:]
        theirs, names = self._values(cells, known), self.book.names(known)
        theirs /= np.linalg.norm(theirs, axis=1, keepdims=True).clip(1e-9)
        texts = wording.task.text(wording.examples.labels[known], wording.examples.classes).to_list()
        for place, own in enumerate(self._values(cells, examples.rows)):
            is_known = times is None or labels.known_before(known, times[place])
            seen = np.flatnonzero((known != examples.rows[place]) & is_known)
            nearest = seen[np.argsort(-(theirs @ own)[seen], kind="stable")[:_MOST_SIMILAR]].tolist()
            if not own.any() or not nearest:
                yield None if own.any() else Told(Sentence(f"it has no {name}"), name, [])
                continue
            others = listed([f"{names[each]} (labelled {shown(texts[each])})" for each in nearest])
            cited = [Row(int(known[each])) for each in nearest]
            aside = f"of {len(seen):,} labelled rows" if labels.shown.sum() > len(known) else ""
            yield Told(Sentence(f"its {name} {verb} most like that of {others}", aside), name, cited)

    def of_topic(self, topic: int, examples: Examples, effects: sparse.csr_array, peers: Peers) -> list[Told | None]:
        """`effects` are those of all the features, with the sign that makes the topic's own positive."""
        features, rows = self.topics[topic], examples.rows
        first, name = features[0], _topic_key(features[0])[0]
        if first.kind == "embedding":
            return list(self._of_vector(features, examples))
        if first.kind in ("number", "boolean") and (first.column is not None or first.is_number):
            sentences: Iterator[Sentence | None] = (
                about_own(first.cell.title, each) for each in self._of_number(first, rows, peers)
            )
        elif first.column is not None and not self.book.quotes(self.table, name):
            sentences = iter([Sentence(f"its {name}", "not shown here")] * len(rows))
        elif first.kind == "category":
            sentences = self._of_category(features, rows, peers)
        elif first.kind == "date":
            sentences = self._of_date(features, rows, effects, peers)
        else:
            sentences = self._of_words(topic, rows, effects, peers)
        return [sentence and Told(sentence, name, []) for sentence in sentences]

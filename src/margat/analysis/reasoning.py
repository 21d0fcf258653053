"""From the contributions of some examples' inputs to their reasons.

An example's effects, with the `rest`, add up to its prediction less the usual one. A reason is shown only if the
prediction really moves the other way once the inputs behind it are made usual.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from margat.analysis.contributions import Attribution, directions
from margat.analysis.link_words import of_links
from margat.analysis.own_words import OwnWords
from margat.analysis.topics import Speakers, Topics
from margat.analysis.wording import Reason, Told
from margat.database import Examples
from margat.features.cells import feature_of
from margat.models.leaks import origin_of
from margat.tasks import Numbers

_MOST_REASONS = 6
_MOST_TRIED, _MOST_SPEAKERS = 8, 4  # topics of an example, and inputs to speak for one
_SLIGHT = 0.03  # of the largest effect


@dataclass(frozen=True)
class Explanation:
    node: int
    toward: int  # the class whose probability the `score` is; 0 for a number
    score: float
    usual: float
    reasons: list[Reason]  # the strongest first, whether for or against
    own: float  # the effect of all the cells of its own row
    features: tuple[np.ndarray, np.ndarray]  # the places of some of those cells' features, and their effects

    @property
    def rest(self) -> float:
        return self.score - self.usual - sum(each.effect for each in self.reasons)


class Cohort(NamedTuple):
    """Examples that one blend answers, and that have the same peers."""

    examples: Examples
    values: np.ndarray
    outputs: np.ndarray
    toward: np.ndarray
    attribution: Attribution
    topics: Topics


def _within_certainty(effects: np.ndarray) -> np.ndarray:
    """Factors that keep what raises a probability, and what lowers it, within 1. Their sum stays as it is."""
    up, down = effects.clip(0).sum(1, keepdims=True), -effects.clip(max=0).sum(1, keepdims=True)
    excess = (np.maximum(up, down) - 1).clip(0, np.minimum(up, down))
    return 1 - excess / np.where(effects > 0, up, down).clip(1e-12)


def _indicator(columns: np.ndarray, width: int) -> sparse.csr_array:
    """A row for each of the `columns`, with a 1 there."""
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), width))


def _as_reasons(told: list[tuple[Told, float]]) -> list[Reason]:
    """Sentences that say the same are one reason, in the words of the strongest, and with the sum of their effects."""
    reasons: dict[Hashable, Reason] = {}
    for (sentence, topic, rows), effect in sorted(told, key=lambda each: -abs(each[1])):
        first = reasons.setdefault(key := sentence.gist or sentence.fact, Reason(str(sentence), 0.0, topic, rows))
        if first.effect * (first.effect + effect) >= 0:  # so that the words still point the effect's way
            lacks_usual = first.text == sentence.fact
            reasons[key] = Reason(str(sentence) if lacks_usual else first.text, first.effect + effect, *first[2:])
    return sorted(reasons.values(), key=lambda each: -abs(each.effect))[:_MOST_REASONS]


class Reasoning:
    """For one cohort. Its topics are those of the summaries, then the examples' own columns, and last their links."""

    def __init__(self, own_words: OwnWords, cohort: Cohort) -> None:
        self.own_words, self.wording, self.cohort = own_words, own_words.wording, cohort
        self.peers, self.listed = cohort.topics.peers, cohort.topics.listed
        examples, values, outputs, toward, attribution, topics = cohort
        task = self.wording.task
        self.direction = directions(task, attribution.usual_outputs, outputs, toward)
        self.scores = task.predictions(outputs.astype(np.float64))[np.arange(len(toward)), toward]
        self.usual = task.predictions(attribution.usual_outputs[None])[0, toward]

        width, own = len(own_words.features), np.flatnonzero(self.listed.homes < 0)
        of_readers, of_networks, of_features = attribution.of(examples, values, self.direction, width)
        cells = [self.listed.inputs[place].column for place in own]
        places = np.array([feature_of(own_words.database, cell).place for cell in cells if cell], np.int64)
        self.of_inputs = of_readers + of_networks
        self.of_features = of_features + sparse.csr_array(self.of_inputs[:, own]) @ _indicator(places, width)

        count = self.listed.count + len(own_words.topics)
        feature_topics = self.listed.count + own_words.topic_of_feature
        self.input_topics = topics.numbers.copy()
        self.input_topics[own] = feature_topics[places]
        by_input = _indicator(self.input_topics, count)
        self.of_networks = of_networks @ by_input + (of_features @ _indicator(feature_topics, count)).toarray()
        effects = of_readers @ by_input + self.of_networks
        left_over = self.scores - self.usual - effects.sum(1)
        self.effects = np.c_[effects, left_over if attribution.reads_single_links else np.zeros(len(effects))]
        if not isinstance(task, Numbers):
            self.effects *= _within_certainty(self.effects)

    def _strongest(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of an example and a topic."""
        sizes = np.abs(self.effects)
        least = np.partition(sizes, -_MOST_TRIED)[:, [-_MOST_TRIED]] if sizes.shape[1] > _MOST_TRIED else 0
        rows, topics = np.nonzero((sizes >= least) & (sizes > _SLIGHT * sizes.max(1, keepdims=True)) & (sizes > 1e-9))
        return rows, topics

    def _hold(self, rows: np.ndarray, topics: np.ndarray) -> np.ndarray:
        """Flags the pairs whose effect has the sign of what really happens, once the topic's inputs are usual."""
        examples, values, _, _, attribution, _ = self.cohort
        changed = np.where(self.input_topics == topics[:, None], self.peers.usual, values[rows])
        before = attribution.of_readers(examples, values, self.direction)[rows]
        change = before - attribution.of_readers(examples[rows], changed, self.direction[rows])
        return (change + self.of_networks[rows, topics]) * self.effects[rows, topics] > 0

    @cached_property
    def _speakers(self) -> Speakers:
        return self.cohort.topics.speakers(self.cohort.values, self.of_inputs)

    def _of_summaries(self, rows: np.ndarray, topics: np.ndarray) -> Iterator[tuple[int, int, Told]]:
        """Where an input has nothing to say of an example, the next best is asked."""
        choices = np.full((len(rows), _MOST_SPEAKERS), -1)
        for topic in np.unique(topics).tolist():
            pairs = np.flatnonzero(topics == topic)
            ranked = self._speakers.ranked(topic, rows[pairs], self.effects[rows[pairs], topic])[:, :_MOST_SPEAKERS]
            choices[pairs, : ranked.shape[1]] = ranked
        is_open, schema = np.ones(len(rows), bool), self.wording.book.schema
        for speakers in choices.T:
            for place in np.unique(speakers[is_open & (speakers >= 0)]).tolist():
                input, pairs = self.listed.inputs[place], np.flatnonzero(is_open & (speakers == place))
                examples, values = self.cohort.examples[rows[pairs]], self.cohort.values[rows[pairs], place]
                facts = input.about(self.wording.case, examples, values, self.peers.values[:, place])
                if np.isnan(facts.usual):
                    continue
                origin = origin_of(input, schema)
                for pair, fact in zip(pairs.tolist(), facts, strict=True):
                    if (sentence := input.sentence(fact)) is not None:
                        is_open[pair] = False
                        yield int(rows[pair]), int(topics[pair]), Told(sentence, origin, input.rows(fact))

    def _of_own_cells(self, rows: np.ndarray, topics: np.ndarray) -> Iterator[tuple[int, int, Told | None]]:
        for topic in np.unique(topics).tolist():
            some = rows[topics == topic]
            signed = sparse.csr_array(sparse.diags_array(np.sign(self.effects[some, topic])) @ self.of_features[some])
            told = self.own_words.of_topic(topic - self.listed.count, self.cohort.examples[some], signed, self.peers)
            yield from ((row, topic, each) for row, each in zip(some.tolist(), told, strict=True))

    def _of_links(self, rows: np.ndarray) -> Iterator[tuple[int, int, Told | None]]:
        """What a network draws from the linked rows beyond all summaries, where that outweighs each of them."""
        sizes, topic = np.abs(self.effects[rows]), self.effects.shape[1] - 1
        rows = rows[sizes[:, topic] > sizes[:, : self.listed.count].max(1, initial=0)]
        examples, toward = self.cohort.examples[rows], self.cohort.toward[rows]
        told = of_links(self.wording, examples, toward, self.effects[rows, topic], self.peers) if len(rows) else []
        return ((row, topic, each) for row, each in zip(rows.tolist(), told, strict=True))

    def explanations(self) -> list[Explanation]:
        rows, topics = self._strongest()
        is_last = topics == self.effects.shape[1] - 1
        linked, rows, topics = rows[is_last], rows[~is_last], topics[~is_last]
        holds = self._hold(rows, topics)
        summaries, own = holds & (topics < self.listed.count), holds & (topics >= self.listed.count)
        told = [
            *self._of_summaries(rows[summaries], topics[summaries]),
            *self._of_own_cells(rows[own], topics[own]),
            *self._of_links(linked),
        ]
        by_row: list[list[tuple[Told, float]]] = [[] for _ in self.scores]
        for row, topic, each in told:
            if each is not None:
                by_row[row].append((each, float(self.effects[row, topic])))
        return [self._explanation(row, _as_reasons(each)) for row, each in enumerate(by_row)]

    def _explanation(self, row: int, reasons: list[Reason]) -> Explanation:
        span = slice(*self.of_features.indptr[row : row + 2])
        return Explanation(
            node=int(self.cohort.examples.rows[row]),
            toward=int(self.cohort.toward[row]),
            score=float(self.scores[row]),
            usual=float(self.usual[row]),
            reasons=reasons,
            own=float(self.effects[row, self.listed.count : -1].sum()),
            features=(self.of_features.indices[span], self.of_features.data[span]),
        )

"""Why examples got their predictions: a few facts about each, with effects in the prediction's own units."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from margat._progress import step
from margat.analysis.contributions import Attribution
from margat.analysis.members import inputs_read
from margat.analysis.own_words import OwnWords
from margat.analysis.peers import PeerFinder, Peers
from margat.analysis.reasoning import Cohort, Explanation, Reasoning
from margat.analysis.topics import InputList, Topics
from margat.analysis.wording import Wording
from margat.errors import MargatError
from margat.inputs import compute
from margat.models.blend import Blend
from margat.run.run import Prepared, Run
from margat.tables.schemas.matched import Ask
from margat.tasks import Numbers

_MOST_EXAMPLES, _MOST_EFFECTS = 5000, 8_000_000  # that are in memory at a time


class Explainer:
    def __init__(
        self, run: Run, prepared: Prepared, quoted: set[tuple[str, str]] | None = None, peers: Prepared | None = None
    ) -> None:
        """See `RowBook` for `quoted`. `peers` has all of a question's entities, if `prepared` has only some."""
        self.run, self.prepared, self.encoded, self.task = run, prepared, prepared.encoded, run.task
        self.wording, self._everyone = Wording(run, prepared, quoted), peers or prepared
        self.own_words = OwnWords(self.wording)
        self._topics: dict[int, Topics] = {}
        self._attributions: dict[tuple[int, int], Attribution] = {}

    @classmethod
    def reading(cls, run: Run, source: Any, ask: Ask | None, *, all_labels: bool = False) -> "Explainer":
        """Of the entities that are asked for. The others are read too, since they say what is usual."""
        everyone = ask and replace(ask, ids=None)
        dataset = run.dataset_of(source, everyone)
        if everyone is not None and dataset.slices > 1:
            everyone = replace(everyone, slice=0)
        try:
            peers = run.read(dataset, all_labels=all_labels, ask=everyone)
        except MargatError:  # the question keeps no entity, yet it answers for one that is named
            if ask is None or ask.ids is None:
                raise
            return cls(run, run.read(dataset, ask=ask))
        if ask is None or ask.ids is None or set(ask.ids) <= set(peers.database.ids.astype(str).tolist()):
            return cls(run, peers)
        return cls(run, run.read(dataset, ask=ask), peers=peers)

    @cached_property
    def _listed(self) -> InputList:
        read = [inputs_read(each) for blend in self.run.blends for _, each in blend.predictors]
        used = dict.fromkeys(each.offered[place] for each in read for place in each.used)
        offered = dict.fromkeys(input for each in read for input in each.offered)
        return InputList(list(used), list(offered), self.encoded.database)

    @cached_property
    def _finder(self) -> PeerFinder:
        read = [inputs_read(each) for _, each in self.run.blend.predictors]
        typical = {input: value for each in read for input, value in zip(each.offered, each.typical, strict=True)}
        inputs = self._listed.inputs
        return PeerFinder(self._everyone, inputs, np.array([typical.get(each, np.nan) for each in inputs], np.float32))

    def toward(self, predictions: np.ndarray) -> np.ndarray:
        """Of two classes it is always the one that people look for, and of more each example's likeliest."""
        chosen = 0 if isinstance(self.task, Numbers) else self.task.class_of_interest(None)
        return predictions.argmax(1) if chosen is None else np.full(len(predictions), chosen)

    def _attribution(self, blend: Blend, period: int, peers: Peers) -> Attribution:
        if (key := (id(blend), period)) not in self._attributions:
            self._attributions[key] = Attribution(blend, self.encoded, peers, self._listed.homes >= 0)
        return self._attributions[key]

    def _cohorts(self, nodes: np.ndarray, outputs: np.ndarray, toward: np.ndarray) -> Iterator[Cohort]:
        encoded, examples = self.encoded, self.encoded.examples(nodes)
        values = compute(self._listed.inputs, encoded.database, examples, encoded.known_labels)
        periods, is_later = self._finder.periods_of(examples), self.run.is_for_refit(examples)
        size = int(np.clip(_MOST_EFFECTS // max(1, len(self.own_words.topics)), 1, _MOST_EXAMPLES))
        for period, peers in self._finder.of(np.unique(periods).tolist()).items():
            topics = self._topics.setdefault(period, Topics(self._listed, peers))
            for blend, chosen in zip(self.run.blends, (~is_later, is_later), strict=False):
                places = np.flatnonzero((periods == period) & chosen)
                for part in (places[start : start + size] for start in range(0, len(places), size)):
                    attribution = self._attribution(blend, period, peers)
                    yield Cohort(examples[part], values[part], outputs[part], toward[part], attribution, topics)

    def explain(
        self, nodes: np.ndarray, outputs: np.ndarray, toward: int | np.ndarray | None = None
    ) -> list[Explanation]:
        """Of distinct nodes, whose own `outputs` these are."""
        if not len(nodes):
            return []
        classes = self.toward(self.task.predictions(outputs)) if toward is None else np.broadcast_to(toward, len(nodes))
        found: dict[int, Explanation] = {}
        with step("Finding reasons", len(nodes)) as progress:
            for cohort in self._cohorts(nodes, outputs, classes):
                found |= {each.node: each for each in Reasoning(self.own_words, cohort).explanations()}
                progress.done = len(found)
        return [found[node] for node in nodes.tolist()]

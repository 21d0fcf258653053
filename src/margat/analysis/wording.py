"""A prediction and its effects, in the words of a reviewer."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from margat.features.label_inputs import LabelInputs
from margat.inputs.book import Row, RowBook
from margat.inputs.facts import Case
from margat.inputs.nouns import Noun, noun_of_table
from margat.inputs.words import Sentence, chance_text, figure, shown
from margat.run.run import Prepared, Run
from margat.tasks import Numbers, Task

_SLIGHT_REST = 0.002  # of the largest effect: what the reasons leave over is not told, if it is less
_SLIGHT_END = 0.002  # of an interval's width: an end that is nearer to 0 is told as 0


class Told(NamedTuple):
    sentence: Sentence
    topic: str
    rows: list[Row]


class Reason(NamedTuple):
    text: str
    effect: float
    topic: str  # the column or the link that it is about
    rows: list[Row]  # that it cites


def effect_text(task: Task, effect: float) -> str:
    """With its sign. That on a probability is in percentage points."""
    sign, points = "+" if effect >= 0 else "-", 100 * abs(effect)
    if isinstance(task, Numbers):
        return sign + figure(abs(effect))
    if points < 0.095:
        return sign + figure(float(f"{points:.1g}"))
    return f"{sign}{points:.0f}" if points >= 9.95 else f"{sign}{points:.1f}"


def with_effects(task: Task, reasons: list[Reason], rest: float) -> list[tuple[str, str, list[Row]]]:
    """Each reason's effect, its text and its rows; and last the `rest`, unless that is nothing beside them."""
    told = [(effect_text(task, each.effect), each.text, each.rows) for each in reasons]
    if reasons and abs(rest) > _SLIGHT_REST * abs(reasons[0].effect):
        told.append((effect_text(task, rest), "everything else", []))
    return told


class Wording:
    def __init__(self, run: Run, prepared: Prepared, quoted: set[tuple[str, str]] | None = None) -> None:
        self.run, self.task, self.target = run, run.task, prepared.target
        self.encoded, self.examples = prepared
        self.database, self.book = prepared.database, RowBook(prepared.database, quoted)
        self.table = "nodes" if self.book.schema is None else self.book.schema.main
        self.predictions: np.ndarray | None = None  # of all the rows, if the caller has them
        self._outcomes: dict[int, str] = {}

    @cached_property
    def case(self) -> Case:
        labelled = self.examples[self.task.learnable(self.examples.labels)]
        given = LabelInputs.of(labelled, self.database.num_nodes, self.task.as_inputs)
        return Case(self.book, self.task, self.encoded.known_labels, given, self.target.aggregates)

    @cached_property
    def noun(self) -> Noun:
        """Of the rows to predict."""
        return noun_of_table(self.database, self.target.subject_table or self.table)

    @property
    def neighbour_noun(self) -> Noun:
        if self.noun.many == "rows":
            return Noun("neighbour", "neighbours", article="its")
        return self.noun.narrowed("linked to it")

    def outcome(self, toward: int) -> str:
        """The number that is predicted; or what a probability is of, to follow "a 3% chance"."""
        if toward not in self._outcomes:
            name, column = shown(self.task.group_names()[toward], 80), self.book.label_name()
            plain = f"that its {column} is {name}" if column else f"of being labelled {name}"
            plain = f"the {column or 'label'}" if isinstance(self.task, Numbers) else plain
            self._outcomes[toward] = self.target.outcome(name) or plain
        return self._outcomes[toward]

    def answer(self, name: str, prediction: np.ndarray, toward: int, usual: float) -> str:
        """A whole sentence about the example of this `name`."""
        if not isinstance(self.task, Numbers):
            chance = chance_text(float(prediction[toward]))
            article = "an" if chance.startswith(("8", "11%", "18%")) else "a"
            phrase = f"a chance {chance}" if chance[0].isalpha() else f"{article} {chance} chance"
            return f"{name} has {phrase} {self.outcome(toward)} (a typical one has {chance_text(usual)})."
        slight = _SLIGHT_END * (prediction[2] - prediction[1])
        low, high = (figure(end if abs(end) > slight else 0.0) for end in prediction[1:].tolist())
        interval = "" if self.task.why_no_interval() else f", and likely lies from {low} to {high}"
        predicted = f"{self.outcome(0)} is predicted to be {figure(prediction[0])}"
        return f"For {name}, {predicted}{interval} (a typical one gets {figure(usual)})."

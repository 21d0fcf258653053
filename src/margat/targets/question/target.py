"""A question about each entity's future. Its examples are a table of their own, which is then a dated column."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from margat.config import Settings
from margat.config.default import Profile
from margat.database import Database, Examples
from margat.database.index import LinkIndex
from margat.database.links import Links
from margat.errors import MargatError
from margat.features.drift import DataSummary
from margat.inputs import Input
from margat.inputs.book import split_key
from margat.inputs.offers import Offers
from margat.tables.guessing.label_copies import with_kept_columns
from margat.tables.schemas.asking import Aggregate, Question
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.options import time_text
from margat.targets.dated import DatedTarget
from margat.targets.periods import Periods, Stretch
from margat.targets.question import rules, steps
from margat.targets.question.activity import activity_changes, summarise_activity
from margat.targets.question.offers import QuestionOffers
from margat.targets.question.periods import has_room_to_train
from margat.targets.question.routes import routes_of
from margat.targets.question.words import answer_words, outcome_of, sentence_of
from margat.targets.target import NOT_FOR_LINKS, STORE_SERVES_ANY_RUN, Work
from margat.tasks import Amounts, Classes, Numbers, Task
from margat.tasks.net_amounts import NetAmounts

if TYPE_CHECKING:
    from margat.inputs.query.query import Query
    from margat.inputs.query.trained import Trained


class QuestionTarget(DatedTarget):
    makes_labels = True
    names_links = False  # its windows tell of the same rows, and better
    usual_model = "trees"  # to which the network seldom adds
    refusals: ClassVar[dict[Work, str]] = {
        "arrays": "This model answers a question, and so needs its tables, or a store of them.",
        "audit": "A question's examples and labels are made from the rows, so there is nothing to audit.",
        "cross_validate": "The windows of a question overlap, so its folds must walk forward. Use margat.backtest.",
        "encoded store": STORE_SERVES_ANY_RUN,
        "label_inputs": DatedTarget.refusals["label_inputs"],
        "links": NOT_FOR_LINKS,
        "range of times": "A question's entities are all asked at one time. Choose it with --as-of, and not a range.",
    }

    infer = staticmethod(steps.infer)
    load = staticmethod(steps.load)

    @property
    def question(self) -> Question:
        assert self.schema is not None and self.schema.question is not None
        return self.schema.question

    def without_giveaways(self, tables: MatchedTables, examples: Examples) -> MatchedTables:
        """Its labels lie in the future, so no column is a copy of them."""
        return with_kept_columns(tables)

    def task(self, train: Examples) -> Task:
        answer = self.question.answer
        if answer == "truth":  # what is looked for is that it is true, however common that is
            task = Classes.fit(train)
            return task.model_copy(update={"positive": task.classes.index("true")})
        if answer != "amount":
            return (Classes if answer == "class" else Numbers).fit(train)
        return (NetAmounts if (train.labels < 0).any() else Amounts).fit(train)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        metric = {"truth": "roc_auc", "class": "accuracy"}.get(self.question.answer, profile.metric)
        return super().defaults(profile) | {"trees": True, "class_weights": False, "metric": metric}

    def offers(self, links: Links) -> Offers:
        return QuestionOffers(links=links, question=self.question)

    def hops(self, settings: Settings, layers: int) -> int:
        """To its entity, its rows and their rows, with all that those link to."""
        return 3

    def may_leak(self, input: Input, origin: str) -> bool:
        """Its own past, the columns that it is made of, and when its rows came, can only be what was known."""
        return input.column is not None and not input.is_past_answer and origin not in self.question.formats

    def ask(self, as_of: Any = None, ids: Any = None) -> Ask:
        if isinstance(ids, str | int):
            ids = [ids]
        names = None if ids is None else list(dict.fromkeys(str(each).strip() for each in ids))
        return Ask(None if as_of is None else time_text(as_of), names)

    def check_not_learned(self, examples: Examples, tested_from: float | None) -> None:
        if tested_from is not None and (time := self.asked_at(examples)[0]) < tested_from:
            asked, first = self.question.time_text(time), self.question.time_text(tested_from)
            raise MargatError(
                f"The model learned from what happened after {asked}, so it can't predict as of then. Ask as of "
                f"{first} or later, or train with --as-of {asked}. `backtest` does that for several times."
            )

    @property
    def subject_table(self) -> str:
        return self.question.entities

    @property
    def id_column(self) -> str | None:
        assert self.schema is not None
        entities = self.schema.tables[self.question.entities]
        return self.question.aggregates[0].path[-1] if entities.values else entities.id

    def entities_named(self, key: Any) -> list[Any] | None:
        """None if the key is of another table."""
        table, rest = split_key(self.schema, key)
        return [rest] if table in (None, self.question.entities) else None

    def summarise(self, database: Database, past: Database, learned: Examples) -> DataSummary:
        summary = super().summarise(database, past, learned)
        return summary.model_copy(update={"activity": summarise_activity(database, self.question)})

    def changes(self, database: Database, before: DataSummary, *, has_training_rows: bool) -> list[str]:
        of_links = super().changes(database, before, has_training_rows=has_training_rows)
        return [*activity_changes(database, self.question, before.activity), *of_links]

    def entities_of(self, database: Database, examples: Examples) -> np.ndarray:
        assert database.links.to_entity is not None
        return database.links.to_entity.all_rows(examples.rows).others

    def rule_values(self, database: Database, examples: Examples) -> dict[str, np.ndarray]:
        return rules.rule_values(self.question, database, examples)

    def periods(self, database: Database, examples: Examples) -> Periods | None:
        return rules.periods_of(self.question, database, examples)

    def stretches(self, examples: Examples, count: int) -> list[Stretch]:
        """Whole windows, side by side."""
        question = self.question
        stride = max(question.span, question.step)
        wanted = question.step.boundary(stride.later(question.times[-1], -np.arange(count)[::-1])).tolist()
        times = [time for time in dict.fromkeys(wanted) if has_room_to_train(question, time)]
        if not times:
            raise MargatError(
                f"The rows span too little time to train before any window of {question.within}. Shorten --within."
            )
        return [Stretch(question.time_text(time)) for time in times]

    @property
    def aggregates(self) -> list[Aggregate]:
        return self.question.aggregates

    @property
    def sentence(self) -> str:
        return sentence_of(self.question)

    def outcome(self, answer: str) -> str:
        return outcome_of(self.question, answer)

    def class_words(self, name: str) -> str:
        return answer_words(self.question, name)

    @property
    def asked_numbers(self) -> set[tuple[str, str]]:
        assert self.schema is not None
        formats = {table: self.schema.asked_formats(table) for table in self.schema.tables}
        return {(table, name) for table in formats for name, form in formats[table].items() if form.type == "number"}

    def time_text(self, time: float) -> str:
        return self.question.time_text(time)

    def present(self, database: Database) -> float:
        return float(self.asked_at(database.examples()).max())

    def query(self, trained: "Trained", ask: Ask | None) -> "Query":
        from margat.targets.question.query.present import QuestionTables
        from margat.targets.question.query.query import QuestionQuery

        return QuestionQuery(QuestionTables(trained, self.question, ask.as_of if ask else None))

    def timelines(self, links: Links) -> list[tuple[LinkIndex, ...]]:
        assert links.to_entity is not None
        return [(links.to_entity, route.index) for route in routes_of(links)]

"""All that differs between the kinds of thing to predict. The methods here suit examples that see every row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from margat.config import Settings
from margat.config.default import Profile
from margat.database import Database, Examples
from margat.database.digests import digest, link_and_label_digests
from margat.database.holdout import Fold, forward_folds, shuffled_folds
from margat.database.index import LinkIndex
from margat.database.links import Links
from margat.database.past import in_training_graphs, rows_among
from margat.errors import MargatError
from margat.features.dates import runs_ahead
from margat.features.drift import DataSummary, degree_changes, degrees_of, summarise_data
from margat.features.storage import storage_of
from margat.inputs import Input
from margat.inputs.offers import Offers
from margat.inputs.rules import Rule
from margat.tables.guessing.label_copies import telling_links, with_kept_columns, without_label_copies
from margat.tables.guessing.quantities import with_telling_quantities
from margat.tables.schemas.asking import Aggregate
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import TEST, TRAIN, VAL
from margat.targets.edge_figures import edge_figures
from margat.targets.periods import Periods, Stretch
from margat.tasks import Task, task_for
from margat.tasks.uncertainty import Comparison, compare

if TYPE_CHECKING:
    from margat.inputs.query.query import Query
    from margat.inputs.query.trained import Trained

# What some targets can't do.
Work = Literal[
    "audit", "backtest", "cross_validate", "range of times", "rows", "links", "arrays", "encoded store",
    "history", "label_inputs",
]  # fmt: skip
NOT_FOR_LINKS = (
    "Links are predicted in one graph with one kind of link, and no labels in time. Read the tables with "
    'predict_links=True, or with for_each and predict="list(COLUMN)".'
)
STORE_SERVES_ANY_RUN = (
    "A store of a question's tables serves any run. Leave out --like, and give the question's options."
)


@dataclass(frozen=True)
class Target(ABC):
    schema: Schema | None  # None for a graph of arrays

    makes_labels: ClassVar[bool] = False  # from its rows, so that none is given and none is in doubt
    names_links: ClassVar[bool] = True  # whether an example's single links are worth naming in a reason
    usual_model: ClassVar[str] = "cgat"
    least_history: ClassVar[int | None] = None  # that a network must read, whatever the preset
    refusals: ClassVar[dict[Work, str]] = {
        "backtest": "A backtest needs a question, or a label with --time. For any other label, use cross_validate.",
        "history": "history is for rows that are predicted as of their time. Give --time, or leave it out.",
    }

    def can(self, work: Work) -> bool:
        return work not in self.refusals

    def check_can(self, work: Work) -> None:
        if not self.can(work):
            raise MargatError(self.refusals[work])

    # Reading

    @staticmethod
    @abstractmethod
    def infer(draft: Draft) -> MatchedTables:
        """The steps of `tables.schemas`, with a guess before each. The result's schema is complete."""

    @staticmethod
    @abstractmethod
    def load(draft: Draft, schema: Schema, ask: Ask | None) -> MatchedTables:
        """The same steps, by a complete schema."""

    def without_giveaways(self, tables: MatchedTables, examples: Examples) -> MatchedTables:
        """The last guesses, which compare the columns with the training labels."""
        y, train = examples.labels, examples.part == TRAIN
        return without_label_copies(with_kept_columns(with_telling_quantities(tables, y, train)), y, train)

    def doubts(self, database: Database, examples: Examples) -> list[str]:
        """What the user must settle before training. Each says what is open, and how to settle it."""
        doubts, tables = list[str](), database.tables
        if tables is None:
            return doubts
        for link in telling_links(tables, examples.labels, examples.part == TRAIN):
            doubts.append(
                f"Whether the link {link!r} is filled tells the label. If it is filled in later, leave it out of the "
                f"links, or say under `known_at` when. If it is known beforehand, pass --keep '{link}'."
            )
        if tables.labels is not None and tables.labels.unsure:
            doubts.append(tables.labels.unsure)
        if tables.time_doubt and (examples.drawn or not tables.time_doubt.of_split):
            doubts.append(tables.time_doubt.message)
        return doubts

    def overview(self, database: Database, examples: Examples) -> dict[str, Any]:
        """What `inspect` and `train` say of the links, besides how many of each matched."""
        return edge_figures(database, examples)

    # What training may see

    def digests(self, database: Database, examples: Examples) -> dict[str, str]:
        """Of all that training reads, which leaves out the test labels."""
        return {"node features": digest(database.x), **link_and_label_digests(database, examples)}

    def asked_at(self, examples: Examples) -> np.ndarray | None:
        """The times that they are predicted as of."""
        return None

    def in_order_of_time(self, examples: Examples) -> Examples:
        """With no part that learns from a label which was unknown when the next part begins."""
        return examples

    def visible_nodes(self, database: Database, learned: Examples) -> np.ndarray:
        """A flag for each node of every table."""
        return in_training_graphs(database, learned)

    def visible_rows(self, database: Database, learned: Examples) -> dict[str, np.ndarray]:
        """The same for each row of each of the user's tables."""
        return rows_among(database, self.visible_nodes(database, learned))

    def as_it_stood(self, database: Database, examples: Examples) -> tuple[Database, Examples]:
        """At the last example that trains or validates."""
        return database, examples

    def scores_later_rows(self, examples: Examples) -> bool:
        """If so, they lie far from every training label, and training must not lean on near ones."""
        if examples.time is None:
            return False
        days, train = np.where(np.isfinite(examples.time), examples.time, np.nan), examples.flags(TRAIN)
        return runs_ahead(days, train, examples.flags(VAL)) or runs_ahead(days, train, examples.part == TEST)

    def folds(self, database: Database, examples: Examples, among: np.ndarray, count: int, seed: int) -> Iterator[Fold]:
        if examples.time is not None and examples.drawn == "time":
            return forward_folds(examples.time, among, count)
        return shuffled_folds(examples.labels, among, database.graph_id, count, seed)

    # The model

    def task(self, train: Examples) -> Task:
        return task_for(train.labels).fit(train)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        """The settings that overrule those of the default preset."""
        return {}

    def offers(self, links: Links) -> Offers:
        return Offers(links=links)

    def hops(self, settings: Settings, layers: int) -> int:
        """How far away a row's links can still matter, to a model whose deepest network has so many `layers`."""
        return 1 if settings.model == "trees" else layers

    def may_leak(self, input: Input, origin: str) -> bool:
        """Whether this input, which is made from the column or the link `origin`, might know the answer."""
        return True

    # Predicting

    def ask(self, as_of: Any = None, ids: Any = None) -> Ask | None:
        """The examples to make, if the tables don't list them: these entities, or all, as of this time."""
        if as_of is not None:
            raise MargatError("as_of is for a question. Any other row is predicted as of its own time.")
        return None

    def check_not_learned(self, examples: Examples, tested_from: float | None) -> None:
        """Of those that were asked for. The model has learned from all that came before `tested_from`."""
        return None

    @property
    def subject_table(self) -> str | None:
        """The table whose rows the predictions are about."""
        return None if self.schema is None else self.schema.main

    @property
    def id_column(self) -> str | None:
        """What the user calls the ids that predictions carry."""
        return None if self.schema is None else self.schema.tables[self.schema.main].id

    def entities_named(self, key: Any) -> list[Any] | None:
        """The ids to `ask` for, in order to explain the row with this key."""
        return None

    def summarise(self, database: Database, past: Database, learned: Examples) -> DataSummary:
        """`past` is the database as training saw it."""
        visible = None if database.tables is None else self.visible_rows(database, learned)
        storage = storage_of(database, learned.classes or ())
        return summarise_data(database, visible, past).model_copy(update={"storage": storage})

    def changes(self, database: Database, before: DataSummary, *, has_training_rows: bool) -> list[str]:
        """A warning for each way in which the links are unlike those of training."""
        return degree_changes(degrees_of(database), before, database.num_nodes)

    def query(self, trained: "Trained", ask: Ask | None) -> "Query":
        """That gives the examples' inputs in SQL."""
        from margat.inputs.query.query import Query  # which loads sqlglot
        from margat.inputs.query.tables import Tables

        return Query(Tables(trained))

    # Scores and words

    def entities_of(self, database: Database, examples: Examples) -> np.ndarray | None:
        """The node that each is about, if several may share one."""
        return None

    def rule_values(self, database: Database, examples: Examples) -> dict[str, np.ndarray]:
        """By its name, each plain rule's value for each example."""
        return {}

    def periods(self, database: Database, examples: Examples) -> Periods | None:
        """If all entities were asked about at the same past times."""
        return None

    def against_rule(
        self, rule: Rule, database: Database, examples: Examples, predictions: np.ndarray, task: Task, metric: str
    ) -> Comparison | None:
        """Whether a model's `predictions` for these examples are better."""
        ours = rule.predictions(self.rule_values(database, examples), examples)
        entities = self.entities_of(database, examples)
        return compare(task, rule.shared_metric(metric), examples.labels, predictions, ours, entities)

    def stretches(self, examples: Examples, count: int) -> list[Stretch]:
        """The last periods, for a backtest: so many, or else as many as leave enough to train on."""
        raise MargatError(self.refusals["backtest"])

    @property
    def aggregates(self) -> list[Aggregate]:
        """Those that its labels are made of. An input names one by its place."""
        return []

    @property
    def sentence(self) -> str | None:
        """What is asked, if that is more than a column's name."""
        return None

    def outcome(self, answer: str) -> str | None:
        """Likewise: the number that is asked for, or the words that follow "a chance" for a class of this name."""
        return None

    def class_words(self, name: str) -> str:
        """What a page calls the class of this name."""
        return name

    @property
    def asked_numbers(self) -> set[tuple[str, str]]:
        """By table and column: the numbers that its labels are worked out from."""
        return set()

    def time_text(self, time: float) -> str:
        return f"{time:.12g}"

    def present(self, database: Database) -> float | None:
        """The one time as of which all the examples are asked, if there is one."""
        return None

    def present_text(self, database: Database) -> str | None:
        time = self.present(database)
        return None if time is None else self.time_text(time)

    def timelines(self, links: Links) -> list[tuple[LinkIndex, ...]]:
        """The ways to the rows that a page shows beside an example."""
        return [(link,) for link in links.indexes_from(0)]

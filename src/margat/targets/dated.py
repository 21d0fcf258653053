"""A column of labels, each of whose rows is predicted as of its own time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from margat.config import Settings
from margat.config.default import HISTORY, Profile, for_history
from margat.database import Database, Examples
from margat.database.blocks import row_checksums
from margat.database.digests import digest, link_and_label_digests
from margat.database.holdout import Fold, forward_folds
from margat.database.index import LinkIndex
from margat.database.links import Links
from margat.database.past import before_last
from margat.database.rows import Times
from margat.errors import MargatError
from margat.features.drift import FACTOR, DataSummary, degree_changes, degrees_of
from margat.inputs.offers import DatedOffers, Offers
from margat.tables.columns.dates import times_as_text
from margat.tables.guessing.features import guess_formats
from margat.tables.guessing.keys import guess_keys
from margat.tables.guessing.labels import find_labels, guess_late_cells, supervision_by_time
from margat.tables.guessing.stale import leave_out_stale_tables
from margat.tables.guessing.times import guess_times
from margat.tables.schemas import clock, loading
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.edge_lists import check_no_row_of_sums
from margat.tables.schemas.finishing import labelled_tables
from margat.tables.schemas.late_cells import label_times
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.schema import Schema
from margat.tables.schemas.splits import HELD_OUT, follows_time, without_late_labels
from margat.tables.split_names import NO_PART, TEST, TRAIN, VAL
from margat.targets.labels import begin_loading, labels_if_any, note_late_labels, refuse_as_of
from margat.targets.periods import Stretch
from margat.targets.target import NOT_FOR_LINKS, Target, Work

if TYPE_CHECKING:
    from margat.inputs.query.query import Query
    from margat.inputs.query.trained import Trained


class DatedTarget(Target):
    least_history = HISTORY
    refusals: ClassVar[dict[Work, str]] = {
        "label_inputs": "With --time, labels reach the model through --label-delay. Leave label_inputs off.",
        "links": NOT_FOR_LINKS,
    }

    @staticmethod
    def infer(draft: Draft) -> MatchedTables:
        refuse_as_of(draft)
        draft.stamps_are_dates = True
        guess_keys(draft)
        guess_times(draft)
        delay = None
        if draft.options.label_delay is not None:
            delay = clock.duration(draft.options.label_delay, draft.moments[draft.main], "--label-delay")
        leave_out_stale_tables(draft, [draft.main])
        known_at = label_times(draft, delay)
        found = supervision_by_time(draft, find_labels(draft), known_at)
        note_late_labels(draft, found)
        check_no_row_of_sums(draft, found.labels)
        early = guess_late_cells(draft, found.learned)
        guess_formats(draft, early, Schema(tables=draft.roles, timed=True).edge_tables)
        tables = labelled_tables(draft, found.labels, timed=True, label_delay=delay)
        return replace(tables, masks=found.masks, masks_drawn=found.drawn, label_times=known_at)

    @staticmethod
    def load(draft: Draft, schema: Schema, ask: Ask | None) -> MatchedTables:
        begin_loading(draft, schema)
        loading.load_times(draft, schema)
        known_at = label_times(draft, schema.label_delay)
        labels, masks = labels_if_any(draft, schema)
        loading.hide_late_cells(draft)
        loading.load_formats(draft, schema)
        tables = labelled_tables(draft, labels, timed=True, label_delay=schema.label_delay)
        return replace(tables, masks=masks, label_times=known_at)

    def doubts(self, database: Database, examples: Examples) -> list[str]:
        doubts = super().doubts(database, examples)
        parts = np.where(examples.has_label, self.in_order_of_time(examples).part, NO_PART)
        if not follows_time(parts, self.asked_at(examples)):
            doubts.append(
                "The split doesn't follow time, so rows would be scored by a model that learned from later ones. "
                "Ignore the split column to have the latest rows test, or pass --time false for a snapshot."
            )
        return doubts

    def overview(self, database: Database, examples: Examples) -> dict[str, Any]:
        """Its rows are read through their links, and their edges are costly to make."""
        return {}

    def digests(self, database: Database, examples: Examples) -> dict[str, str]:
        """The trees read only a little of the features' matrix, so that is not made."""
        return {"columns": digest(row_checksums(database.features)), **link_and_label_digests(database, examples)}

    def asked_at(self, examples: Examples) -> np.ndarray:
        assert examples.time is not None
        return examples.time

    def in_order_of_time(self, examples: Examples) -> Examples:
        given = np.where(examples.has_label, examples.part, NO_PART)
        parts = without_late_labels(given, self.asked_at(examples), examples.known_at)
        return replace(examples, part=np.where(examples.has_label, parts, examples.part))

    def visible_nodes(self, database: Database, learned: Examples) -> np.ndarray:
        assert database.links.times is not None
        return before_last(database, learned, database.links.times)

    def visible_rows(self, database: Database, learned: Examples) -> dict[str, np.ndarray]:
        rows, tables = super().visible_rows(database, learned), database.tables
        assert tables is not None
        for name in set(tables.schema.edge_tables) & set(tables.times):
            rows[name] &= before_last(database, learned, Times(tables.times[name], tables.known_times[name]))
        return rows

    def as_it_stood(self, database: Database, examples: Examples) -> tuple[Database, Examples]:
        """Even its size must not depend on what came later, as random draws do."""
        if not len(learned := examples.learned):
            return database, examples
        kept = self.visible_nodes(database, learned)
        relations = [
            each if each.times is None else each.only(before_last(database, learned, each.times))
            for each in database.links.relations
        ]
        links = replace(database.links, relations=relations).with_nodes(kept)
        examples = examples[kept[examples.rows]]
        examples = replace(examples, rows=(np.cumsum(kept) - 1)[examples.rows])
        return database.only(np.flatnonzero(kept)).with_links(links), examples

    def scores_later_rows(self, examples: Examples) -> bool:
        return True

    def folds(self, database: Database, examples: Examples, among: np.ndarray, count: int, seed: int) -> Iterator[Fold]:
        return forward_folds(self.asked_at(examples), among, count)

    def time_text(self, time: float) -> str:
        assert self.schema is not None
        zone = None if self.schema.calendar is None else self.schema.zone
        return times_as_text(np.array([time]), self.schema.ticks_per_day, zone)[0]

    def stretches(self, examples: Examples, count: int) -> list[Stretch]:
        """Each tests a tenth of the labelled rows, or less if they would together test more than half."""
        times, labelled = self.asked_at(examples), examples.has_label
        shares = 1 - min(HELD_OUT, 0.5 / count) * np.arange(count, 0, -1)
        starts = np.unique(np.quantile(times[labelled], shares, method="higher")) if labelled.any() else np.empty(0)
        stretches = []
        for start, stop in pairwise([*starts, np.inf]):
            given = np.select([labelled & (times < start), labelled & (times < stop)], [TRAIN, TEST], NO_PART)
            parts = without_late_labels(given, times, examples.known_at)
            if (parts == TRAIN).any() and (parts == VAL).any():
                stretches.append(Stretch(self.time_text(start), parts))
        if not stretches:
            raise MargatError("Too few labels were known before the last periods to train on. Give a longer history.")
        return stretches

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return for_history(profile)

    def offers(self, links: Links) -> Offers:
        return DatedOffers(links=links)

    def hops(self, settings: Settings, layers: int) -> int:
        if settings.model == "trees":
            return 1
        if settings.history:  # which also compares what its farthest rows link to
            return 2
        return 2 * layers + 1  # one edge may stand for two links, and the scorer sees the degree of the last source

    def changes(self, database: Database, before: DataSummary, *, has_training_rows: bool) -> list[str]:
        assert self.schema is not None
        # History piles up by nature, so only a fall is a sign of a fault.
        now = {kind: min(degree, before.degrees.get(kind, degree)) for kind, degree in degrees_of(database).items()}
        main, tables = self.schema.main, self.schema.tables
        sources = {kind.name: database.links.tables[kind.source_type].name for kind in database.topology.kinds}
        history = [kind for kind, table in sources.items() if (tables[table].late_of or table) == main]
        if has_training_rows or not any(now[kind] < before.degrees.get(kind, 0) / FACTOR for kind in history):
            return degree_changes(now, before, database.num_nodes)
        warning = (
            f"The model reads the earlier rows of {main} as history, and these rows come without those that it was "
            f"trained on, so it predicts less well. Put the earlier rows, with their labels, in {main} too, and name "
            "the rows to score with --only or nodes=."
        )
        others = {kind: degree for kind, degree in now.items() if kind not in history}
        return [warning, *degree_changes(others, before, database.num_nodes)]

    def query(self, trained: "Trained", ask: Ask | None) -> "Query":
        from margat.inputs.query.dated_tables import DatedTables  # which loads sqlglot
        from margat.inputs.query.query import DatedQuery

        return DatedQuery(DatedTables(trained, trained.schema.main))

    def timelines(self, links: Links) -> list[tuple[LinkIndex, ...]]:
        """With the earlier rows of whatever the example's columns name."""
        firsts = [link for link in links.indexes_from(0) if link.is_to_one]
        paths = [(first, second) for first in firsts for second in links.indexes_from(first.other_type)]
        return [*super().timelines(links), *(path for path in paths if not path[1].is_to_one)]

"""`Dataset`: all that was read, as one value that never changes. Everything behind `Graph` takes this."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from margat._progress import step
from margat.database import Database, Examples
from margat.database.from_tables import database_of
from margat.errors import MargatError, warn
from margat.features.cells import with_decoded_cells
from margat.features.encoder import Encoder
from margat.reading.arrays import check_within_graphs, with_split
from margat.tables.schemas.matched import Ask, MatchedTables
from margat.tables.schemas.schema import Schema
from margat.tables.split_names import TRAIN, VAL
from margat.targets.choice import target_of
from margat.targets.matching import load
from margat.targets.target import Target


@dataclass(frozen=True, eq=False)
class Dataset:
    database: Database  # Tables have no features yet, since each model makes its own.
    examples: Examples  # one for each row of the table to predict
    source: dict[str, Any] | None = None  # how to load it again: a "dataset", a "store", or its files
    seed: int = 0  # that draws a split
    # Whether these were given in place of the tables' own.
    has_new_labels: bool = False
    has_new_split: bool = False

    @classmethod
    def of_tables(cls, tables: MatchedTables, seed: int, source: dict[str, Any] | None = None) -> "Dataset":
        database = replace(database_of(tables), notes=list(tables.notes))
        check_within_graphs(database)
        examples = replace(database.examples(), known_at=tables.label_times)
        if (labels := tables.labels) is not None:
            examples = replace(examples, labels=labels.y, classes=labels.classes, class_type=labels.class_type)
        examples = with_split(examples, database.graph_id, seed, **tables.masks)
        return cls(database, replace(examples, drawn="time") if tables.masks_drawn else examples, source, seed)

    @property
    def tables(self) -> MatchedTables | None:
        """That its features are still to be made from. Arrays and stores have theirs already."""
        return self.database.tables if self.database.features is None else None

    @property
    def notes(self) -> list[str]:
        """Making the features adds to them."""
        return vars(self).get("encoded", self.database).notes

    @property
    def target(self) -> Target:
        return target_of(self.database.schema)

    @property
    def in_order_of_time(self) -> Examples:
        return self.target.in_order_of_time(self.examples)

    @property
    def doubts(self) -> list[str]:
        return self.target.doubts(self.database, self.examples)

    def check_settled(self) -> None:
        """Before training. Rows that are only scored are read by their run's schema instead."""
        if doubts := self.doubts:
            raise MargatError(" ".join(doubts))

    @property
    def slices(self) -> int:
        """In how many its tables are read."""
        if self.tables is None or self.tables.given.slices is None:
            return 1
        return self.tables.given.slices.count_for(self.tables.given, self.tables.known)

    # For training

    def without_giveaways(self) -> "Dataset":
        """With the columns left out that are its labels in disguise."""
        if self.tables is None:
            return self
        tables = self.target.without_giveaways(self.tables, self.examples)
        return replace(
            self, database=replace(self.database, schema=tables.schema, tables=tables, notes=list(tables.notes))
        )

    @step("Looking at the columns")
    def fit_encoder(self, text_model: str | None = None, device: str = "cpu") -> Encoder:
        """On what the split lets training see."""
        tables, examples = self.database.tables, self.in_order_of_time
        assert tables is not None
        rows = self.target.visible_rows(self.database, examples.learned)
        encoder = Encoder.fit(tables, rows, [examples.part == TRAIN, examples.part == VAL])
        if text_model is None:
            return encoder
        return replace(encoder, device=device).with_meanings(tables, rows, text_model)

    @cached_property
    def encoded(self) -> Database:
        """With the features that training would read."""
        return self.database if self.tables is None else self.fit_encoder().encoded(self.database)

    def encoded_with(self, text_model: str | None, device: str) -> Database:
        """The same, with the text columns read by this sentence model too."""
        if text_model is None:
            return self.encoded
        if self.tables is None:
            if self.database.encoder is None or not self.database.encoder.meanings:
                raise MargatError("text_model reads the text columns of tables, and this graph has none. Leave it out.")
            return self.database
        encoder, earlier_notes = self.fit_encoder(text_model, device), self.notes
        if not encoder.meanings:
            raise MargatError("No column is read as text, so text_model has nothing to do. Pass --type COLUMN=text.")
        database = encoder.encoded(self.database)
        for note in database.notes:
            if note not in earlier_notes:
                warn(note)
        return database

    # For a trained run

    def read_by(self, schema: Schema, ask: Ask | None = None) -> "Dataset":
        """The same tables under another schema."""
        tables = self.tables
        assert tables is not None
        if (schema is tables.known or schema is tables.schema) and ask == tables.ask:
            return self
        again = Dataset.of_tables(load(tables.given, schema, ask), self.seed, self.source)
        if again.target.makes_labels:
            return again
        ours, examples = self.examples, again.examples
        if self.has_new_labels:
            examples = replace(examples, labels=ours.labels, classes=ours.classes, class_type=ours.class_type)
        is_same_draw = ours.drawn and examples.drawn and np.array_equal(ours.has_label, examples.has_label)
        if self.has_new_split or is_same_draw:
            examples = replace(examples, part=ours.part, drawn=ours.drawn)
        return replace(self, database=again.database, examples=examples)

    def for_model(
        self, schema: Schema | None, encoder: Encoder | None, ask: Ask | None = None
    ) -> tuple[Database, Examples]:
        """With a trained model's own features. One that was trained on arrays has no schema and no encoder."""
        if schema is None or encoder is None:
            return self.encoded, self.examples
        if self.tables is None:
            _check_features_suit(self.database, schema, encoder)
            if self.database.encoder is None:  # the user's arrays are then the features that the encoder would make
                return with_decoded_cells(replace(self.database, encoder=encoder)), self.examples
            return replace(self.database, encoder=encoder), self.examples
        dataset = self.read_by(schema, ask)
        if "encoded" in vars(dataset) and dataset.encoded.encoder is encoder:  # the training data itself
            return dataset.encoded, dataset.examples
        return encoder.encoded(dataset.database), dataset.examples


def _check_features_suit(database: Database, schema: Schema, encoder: Encoder) -> None:
    target_of(schema).check_can("arrays")
    width = sum(len(encoder.features[table]) + encoder.linked for table in schema.node_tables)
    if database.encoder is None and database.x.shape[1] != width:
        raise MargatError(
            f"The graph has {database.x.shape[1]} features per node, but the model was trained on {width}. "
            "Give it the same features."
        )
    if database.encoder not in (None, encoder):
        raise MargatError(
            "The store's features were encoded for another model. Convert its tables again with --like RUN."
        )

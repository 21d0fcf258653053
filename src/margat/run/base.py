"""What ties any trained model to the user's tables, whether it predicts rows or links."""

from dataclasses import dataclass, field
from typing import Any

from margat.config import Request, Settings
from margat.errors import MargatError, warn
from margat.features.encoder import Encoder
from margat.reading import sources
from margat.reading.dataset import Dataset
from margat.reading.graph import dataset_of
from margat.tables.schemas.matched import Ask
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema
from margat.targets.choice import target_of
from margat.targets.target import Target


@dataclass(kw_only=True)
class BaseRun:
    request: Request
    settings: Settings
    schema: Schema | None  # None for a graph of arrays, as is the encoder
    encoder: Encoder | None
    source: dict[str, Any]  # how to load the training graph again; empty if it was in memory
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        return target_of(self.schema)

    def load(
        self, named: dict[str, Any], options: Options, *, chunked: bool = False, ask: Ask | None = None
    ) -> Dataset:
        """Tables, by their roles as `sources.load` takes them, read with this run's schema."""
        if "store" not in named and self.encoder is None:
            warn(
                "The run was not trained on tables, so these must encode to the very same features, in the same order."
            )
        seed = self.source.get("seed", self.request.seed)
        if self.schema is None:  # it was trained on arrays
            return sources.infer(named, options, seed, chunked=chunked)
        return sources.load(named, options, seed, self.schema, chunked=chunked, ask=ask)

    def dataset_of(self, source: Any, ask: Ask | None = None) -> Dataset:
        """`source` is a graph, a frame, a dictionary of frames, a schema, a path or a database's URL."""
        if sources.is_read(source):
            return dataset_of(source)
        if (named := sources.sources_for(source, self.schema)) is None:
            raise MargatError(sources.refusal(source, self.schema))
        return self.load(named, Options(), ask=ask)

"""Tells the kind of target from the user's options, or from a complete schema."""

import re

from margat.tables.schemas.draft import Draft
from margat.tables.schemas.options import ASKING_OPTIONS, Options
from margat.tables.schemas.schema import Schema
from margat.targets.column import ColumnTarget
from margat.targets.dated import DatedTarget
from margat.targets.target import Target


def _question() -> type[Target]:
    from margat.targets.question.target import QuestionTarget  # which loads a parser of SQL

    return QuestionTarget


def _links() -> type[Target]:
    from margat.targets.links.target import LinksTarget  # as this does

    return LinksTarget


def makes_labels(options: Options) -> bool:
    """Whether they ask a question or for links."""
    return any(getattr(options, name) for name in ASKING_OPTIONS)


def is_about_links(options: Options) -> bool:
    return options.predict_links or re.match(r"[\s(]*(list|array_agg)\s*\(", options.predict or "", re.I) is not None


def target_asked_by(draft: Draft) -> type[Target]:
    if is_about_links(draft.options):
        return _links()
    if makes_labels(draft.options):
        return _question()
    return DatedTarget if draft.roles[draft.main].time else ColumnTarget


def target_of(schema: Schema | None) -> Target:
    """A graph of arrays has no schema."""
    if schema is None:
        return ColumnTarget(None)
    if schema.links is not None:
        return _links()(schema)
    if schema.question is not None:
        return _question()(schema)
    return DatedTarget(schema) if schema.timed else ColumnTarget(schema)

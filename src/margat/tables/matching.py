"""The two ways from given tables to matched ones: `infer` finds their schema, and `load` applies one.

Both take the same steps of `schemas`. `infer` puts a guess before each, so that training reads its tables only once.
"""

from dataclasses import replace
from typing import Protocol

from margat._progress import step
from margat.tables import label_column
from margat.tables.guessing.outline import outline
from margat.tables.questions.refusals import suggesting
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.loading import draft_for
from margat.tables.schemas.matched import Ask, GivenTables, MatchedTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import Schema


class Target(Protocol):
    """The steps for one kind of thing to predict. A module of these two functions is one."""

    def infer(self, draft: Draft) -> MatchedTables: ...

    def load(self, draft: Draft, schema: Schema, ask: Ask | None) -> MatchedTables: ...


def _question() -> Target:
    from margat.tables.questions import steps  # which loads a parser of SQL

    return steps


def _links() -> Target:
    from margat.tables.questions import link_steps  # which loads a parser of SQL

    return link_steps


def _target_asked_by(options: Options) -> Target:
    if options.is_about_links:
        return _links()
    return _question() if options.is_question else label_column


def _target_of(schema: Schema) -> Target:
    if schema.links is not None:
        return _links()
    return _question() if schema.question is not None else label_column


@step("Matching the tables")
@suggesting
def infer(given: GivenTables) -> MatchedTables:
    """Guess all that the user left open. The result's `schema` is complete."""
    draft = outline(given.loaded() if given.slices is None else given.slices.for_training(given))
    return _target_asked_by(draft.options).infer(draft)


@step("Matching the tables")
def load(given: GivenTables, schema: Schema, ask: Ask | None = None) -> MatchedTables:
    """The labels may be absent. A question is asked at its past times, unless `ask` names one."""
    given = given.loaded() if given.slices is None else given.slices.for_schema(given, schema, ask)
    return replace(_target_of(schema).load(draft_for(schema, given), schema, ask), known=schema, ask=ask)

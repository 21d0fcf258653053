"""The two ways from given tables to matched ones: `infer` finds their schema, and `load` applies one.

Both take the same steps, which each target lists. `infer` puts a guess before each, so that it reads the tables once.
"""

from dataclasses import replace

from margat._progress import step
from margat.tables.guessing.outline import outline
from margat.tables.guessing.totals import check_no_row_of_sums
from margat.tables.schemas.loading import draft_for
from margat.tables.schemas.matched import Ask, GivenTables, MatchedTables
from margat.tables.schemas.schema import Schema
from margat.targets.choice import target_asked_by, target_of
from margat.targets.question.refusals import suggesting


@step("Matching the tables")
@suggesting
def infer(given: GivenTables) -> MatchedTables:
    """Guess all that the user left open. The result's `schema` is complete."""
    given = given.loaded() if given.slices is None else given.slices.for_training(given)
    for table in given.tables.values():
        check_no_row_of_sums(table)
    draft = outline(given)
    return target_asked_by(draft).infer(draft)


@step("Matching the tables")
def load(given: GivenTables, schema: Schema, ask: Ask | None = None) -> MatchedTables:
    """The labels may be absent. A question is asked at its past times, unless `ask` names one."""
    given = given.loaded() if given.slices is None else given.slices.for_schema(given, schema, ask)
    return replace(target_of(schema).load(draft_for(schema, given), schema, ask), known=schema, ask=ask)

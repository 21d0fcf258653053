"""The question that some rows are read for."""

import numpy as np

from margat.database import Database
from margat.inputs.facts import Facts
from margat.inputs.query.terms import Term, greatest
from margat.inputs.rows import Rows, once
from margat.tables.schemas.asking import Aggregate, Question
from margat.targets.question.query.windows import Windows


def question_in(database: Database) -> Question:
    assert database.schema is not None and database.schema.question is not None
    return database.schema.question


def question_of(subject: Rows | Facts) -> Question:
    return question_in(subject.database)


def aggregate_of(rows: Rows) -> Aggregate:
    return question_of(rows).aggregates[rows.wanted.aggregate]


@once
def windows_so_far(rows: Rows) -> np.ndarray:
    """How many of the question's windows lie between the table's beginning and each group's time."""
    return np.maximum((rows.now - rows.start) / question_of(rows).window, 1e-3)


def windows_so_far_sql(rows: Windows) -> Term:
    return greatest(rows.history, 1e-3)

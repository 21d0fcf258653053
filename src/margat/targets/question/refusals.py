"""Refuses a question. Another is suggested in its place only if it has been tried on the same tables."""

import functools
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from margat.errors import MargatError
from margat.tables.expressions.errors import ExpressionError
from margat.tables.schemas.matched import GivenTables, MatchedTables


class Change(NamedTuple):
    option: str
    value: str

    def __str__(self) -> str:
        """As a shell takes it."""
        quoted = shlex.quote(self.value)
        if quoted != self.value and not set(self.value) & set('"$`\\!'):
            quoted = f'"{self.value}"'
        return f"--{self.option} {quoted}"


class Refusal(MargatError):
    """Its `changes` may each make a question that works, the likeliest first."""

    def __init__(self, message: str, *changes: Change) -> None:
        super().__init__(message)
        self.changes = changes


def counts_of(table: str) -> list[str]:
    """The simplest questions about a table, to suggest."""
    rows = table if table.isidentifier() else '"{}"'.format(table.replace('"', '""'))
    return ["count(*) = 0", f"count({rows}.*) = 0", f"count({rows}.*)"]


def _sentence(subject: str, problem: object) -> str:
    cause = str(problem).rstrip()
    return f"{subject} {cause}{'' if cause[-1] in '.?' else '.'}"


def refusal(predict: str, problem: object, *examples: str | Change) -> Refusal:
    """An example that is text is another `--predict`."""
    changes = [each if isinstance(each, Change) else Change("predict", each) for each in examples]
    return Refusal(_sentence(f"The question {predict[:200]!r}", problem), *changes)


@contextmanager
def refusing(predict: str, *examples: str) -> Iterator[None]:
    """Turns what is wrong with the SQL of `--predict` into a refusal, which tries to mend that first."""
    try:
        yield
    except ExpressionError as error:
        raise refusal(predict, error, *error.mended, *examples) from None


@contextmanager
def refusing_where(where: str) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        changes = [Change("where", each) for each in (*error.mended, "count(*) >= 2")]
        raise Refusal(_sentence(f"--where {where[:200]!r}", error), *changes) from None


def _works(match: Callable[[GivenTables], MatchedTables], given: GivenTables, change: Change) -> bool:
    option: dict[str, Any] = {change.option: change.value}
    try:
        matched = match(replace(given, options=replace(given.options, **option)))
    except MargatError:
        return False
    return all(mask.any() for mask in matched.masks.values())


def suggesting(match: Callable[[GivenTables], MatchedTables]) -> Callable[[GivenTables], MatchedTables]:
    """Adds to a refusal the first of its changes with which the tables match."""

    @functools.wraps(match)
    def match_or_suggest(given: GivenTables) -> MatchedTables:
        try:
            return match(given)
        except Refusal as refused:
            for change in dict.fromkeys(refused.changes):
                if _works(match, given, change):
                    raise MargatError(f"{refused} One that works: {change}") from None
            raise

    return match_or_suggest

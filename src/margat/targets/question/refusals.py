"""Refuses a question. Another is suggested in its place only if it has been tried on the same tables."""

import functools
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from margat.errors import MargatError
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


def refusal(predict: str, problem: object, *examples: str | Change) -> Refusal:
    """An example that is text is another `--predict`."""
    cause = str(problem).rstrip()
    stop = "" if cause[-1] in ".?" else "."
    changes = [each if isinstance(each, Change) else Change("predict", each) for each in examples]
    return Refusal(f"The question {predict[:200]!r} {cause}{stop}", *changes)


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

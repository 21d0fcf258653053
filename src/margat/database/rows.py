"""The rows of a database: those that are nodes, and those that link two nodes."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import polars as pl

ALWAYS = -np.inf  # the time of what has none


@dataclass(frozen=True)
class Times:
    """For each of some rows. They differ for a date with no time of day, which is known only at that day's end."""

    at: np.ndarray  # when it happened: ages are counted from this, and an example is asked then
    known: np.ndarray  # only what is later than this may see it

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.at[rows], self.known[rows])

    @classmethod
    def always(cls, count: int) -> Self:
        return cls(np.full(count, ALWAYS), np.full(count, ALWAYS))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))


@dataclass(frozen=True)
class NodeTable:
    name: str
    ids: pl.Series  # the rows' own, or else their numbers in the user's file
    # "own": it has a time column. "linked": a row is as late as the rows that it links to.
    # "first use": it is the values of some link columns, and a value is as early as the first row that has it.
    dating: Literal["own", "linked", "first use"] = "linked"
    asked: bool = False  # whether its rows are a question's examples, which never happened, and so are no history
    start: float = ALWAYS  # before which it has no rows, so that a window which reaches further back is not whole

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each row's place in the order of the ids."""
        return self.ids.rank("ordinal").to_numpy()


@dataclass(frozen=True)
class Relation:
    """One kind of link: the rows of a table with two links, or one link column of any other table."""

    name: str
    table: str
    roles: tuple[str, str]  # what each end is called
    types: tuple[int, int]  # each end's place among the node tables
    oriented: bool  # whether it matters which end is which
    ends: np.ndarray  # [2, rows] node numbers
    rows: np.ndarray  # each one's place in `table`
    lines: np.ndarray  # and its number in the user's file
    times: Times | None = None

    def only(self, kept: np.ndarray) -> "Relation":
        """`kept` flags the rows, or lists them."""
        times = None if self.times is None else self.times[kept]
        ends = np.stack([end[kept] for end in self.ends])
        return replace(self, ends=ends, rows=self.rows[kept], lines=self.lines[kept], times=times)

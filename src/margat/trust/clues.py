"""How well the two ends of a row suit each other, by the other rows that were known at its time. It reads no label.

Each end is in turn the owner, and the other end is then the key. A payment suits a shop, which is its key, if the
shop's other payments share its card or its town, and have cells like its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from margat._arrays import distinct, distinct_with_places, rows_of
from margat.database import Database
from margat.database.index import FIRST_MOMENT, Found, LinkIndex, Step
from margat.database.rows import ALWAYS
from margat.features.topics import main_directions
from margat.inputs.nouns import role_of, table_name
from margat.inputs.reductions import RUNNING, running_statistics
from margat.trust.tally import Tally

REACH = 2  # how far from a row's ends other links can matter
_MOST_PER_ROW = 50  # of an owner's other links, on average. More would cost more time than the model does.
_MOST_CONTEXTS = 8  # kinds of those
_DIRECTIONS, _OWN_DIRECTIONS = 8, 2  # of the owners' cells
_SAMPLE = 2000  # rows, on which those are chosen


class Clue(NamedTuple):
    values: np.ndarray  # [pairs, columns]
    against: str  # what it says of a link that it speaks against


def _known(link: LinkIndex, found: Found) -> np.ndarray:
    return link.times(found).known if link.timed else np.full(len(found.rows), ALWAYS)


def _counts(link: LinkIndex, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    return link.count_before(keys, times) if link.timed else link.count_all(keys)


def _keyed_by(database: Database, link: LinkIndex, side: int) -> LinkIndex:
    return next(each for each in database.links.indexes if each.relation is link.relation and side in each.sides)


def _ages(times: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Logarithms, with NaN where there is no dated row."""
    return np.log(np.where(np.isfinite(latest), times - latest, np.nan))


def _row_times(database: Database, link: LinkIndex, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The time as of which each row is judged, and that at which it became known."""
    links, relation = database.links, link.relation
    if not links.timed or links.times is None:
        return np.full(len(rows), FIRST_MOMENT), np.full(len(rows), ALWAYS)
    ends = relation.ends[:, rows]
    known = links.times.known[ends].max(0)
    if relation.times is not None:
        at, known = relation.times.at[rows], np.maximum(known, relation.times.known[rows])
    elif link.is_link_column:
        at = links.times.at[ends[0]]
    else:
        at = np.where(links.is_shared_value[ends], ALWAYS, links.times.at[ends]).max(0)
    return np.maximum(at, FIRST_MOMENT), known


@dataclass(frozen=True)
class _Side:
    """Some pairs, as seen from one end. A real one has its owner and its key from the same row."""

    database: Database
    link: LinkIndex  # from a key to its owners
    side: int  # of the owners
    owner_rows: np.ndarray
    key_rows: np.ndarray
    times: np.ndarray
    own_times: np.ndarray  # when the pair's own cells are known

    @cached_property
    def owners(self) -> np.ndarray:
        return self.link.relation.ends[self.side, self.owner_rows]

    @cached_property
    def keys(self) -> np.ndarray:
        return self.link.relation.ends[1 - self.side, self.key_rows]

    @cached_property
    def donors(self) -> np.ndarray:
        """The owner of the row that each key was taken from."""
        return self.link.relation.ends[self.side, self.key_rows]

    @cached_property
    def sees_donor(self) -> np.ndarray:
        """A row with no time sees itself, and must not vouch for itself. A decoy then leaves a row out too."""
        return _row_times(self.database, self.link, self.key_rows)[1] == ALWAYS

    @cached_property
    def _keys(self) -> tuple[np.ndarray, np.ndarray]:
        return distinct_with_places(self.keys)

    @cached_property
    def at_keys(self) -> Found:
        return self.link.all_rows(self._keys[0])

    @cached_property
    def key_of_row(self) -> np.ndarray:
        return self._keys[0][self.at_keys.owners]

    @cached_property
    def known(self) -> np.ndarray:
        return _known(self.link, self.at_keys)

    @cached_property
    def visible(self) -> np.ndarray:
        return _counts(self.link, self.keys, self.times)

    @cached_property
    def others(self) -> np.ndarray:
        """How many other rows each key has."""
        return (self.visible - self.sees_donor).clip(0)

    @cached_property
    def age(self) -> np.ndarray:
        """Of each key's last row."""
        last = self.at_keys.pointer[self._keys[1]] + self.visible - 1
        return _ages(self.times, np.r_[self.known, np.nan][np.where(self.visible > 0, last, -1)])

    def of_key(self) -> np.ndarray:
        return np.stack([np.log1p(self.others), self.age], 1)

    def of_repeats(self) -> np.ndarray:
        tally = Tally(self.key_of_row, self.at_keys.others, self.known)
        counts, latest = tally.before(self.keys, self.owners, self.times)
        return np.stack([counts - (self.sees_donor & (self.donors == self.owners)), _ages(self.times, latest)], 1)

    def _named(self, context: LinkIndex) -> tuple[Found, np.ndarray]:
        """What else each owner links to; and whether each of those rows came before the pair."""
        found = context.all_rows(self.owners)
        known, pairs = _known(context, found), found.owners
        earlier = known < self.times[pairs]
        kept = earlier | (context.is_to_one & (known <= self.own_times[pairs]))
        if context.relation is self.link.relation:
            kept &= found.rows != self.owner_rows[pairs]
        return found.only(kept), earlier[kept]

    def _together(self, context: LinkIndex, named: Found) -> tuple[np.ndarray, np.ndarray]:
        """For each of the `named` nodes: how many of the key's other owners link to it, and when one last did."""
        pairs, onward = named.owners, context.all_rows(self.at_keys.others)
        known = np.maximum(self.known[onward.owners], _known(context, onward))
        tally = Tally(self.key_of_row[onward.owners], onward.others, known)
        counts, latest = tally.before(self.keys[pairs], named.others, self.times[pairs])
        donors = distinct(self.donors[self.sees_donor])
        lent = context.all_rows(donors)
        tally = Tally(donors[lent.owners], lent.others, _known(context, lent))
        of_donor = tally.before(self.donors[pairs], named.others, self.times[pairs])[0]
        return (counts - of_donor * self.sees_donor[pairs]).clip(0), latest

    def of_context(self, context: LinkIndex) -> np.ndarray:
        """How often the key goes with what else the owner links to."""
        named, earlier = self._named(context)
        pairs, sizes = named.owners, np.diff(named.pointer)
        together, latest = self._together(context, named)
        back = _keyed_by(self.database, context, 1 - context.sides[0])
        of_named, of_key = (_counts(back, named.others, self.times[pairs]) - earlier).clip(0), self.others[pairs]

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(pairs, values, len(sizes)) / np.where(sizes > 0, sizes, np.nan)

        columns = [
            mean(together),
            mean((together + 0.1) / (of_key + 1)),
            mean((together + 0.1) / (of_named + 1)),
            mean(together / (of_key + 1) / (of_named + 1)),
            mean(np.log1p(of_named)),
        ]
        if not context.is_to_one:
            columns += [sizes, mean(together > 0), mean(np.sqrt(together / (of_key + 1) / (of_named + 1)))]
        if context.timed:
            youngest = np.full(len(sizes), np.nan)
            np.fmin.at(youngest, pairs, _ages(self.times[pairs], latest))
            columns += [youngest, youngest - self.age]
        return np.stack(columns, 1)

    def of_cells(self, directions: np.ndarray) -> np.ndarray:
        """How far the owner's cells lie from those of the key's other owners, and from those of its latest."""

        def cells(nodes: np.ndarray) -> np.ndarray:
            nodes, places = distinct_with_places(nodes)
            return np.asarray(rows_of(self.database.x, nodes) @ directions.astype(np.float64))[places]

        own, at_keys = cells(self.owners), self.at_keys
        running = running_statistics(at_keys.pointer, self.known, cells(at_keys.others), self._keys[1], self.visible)
        total = running[RUNNING.index("sum")] - cells(self.donors) * self.sees_donor[:, None]
        usual = [total / np.where(self.others > 0, self.others, np.nan)[:, None]]
        if self.link.timed:
            latest = running[[RUNNING.index("latest"), RUNNING.index("recent mean")]]
            usual += list(np.where(self.sees_donor[:, None], np.nan, latest))
        distances = [np.linalg.norm(own - each, axis=1) for each in usual]
        # Rounded, since a part of the database adds the same cells in another order.
        return np.column_stack([*distances, (own * usual[0]).sum(1), own[:, :_OWN_DIRECTIONS]]).round(4)


def _contexts(database: Database, link: LinkIndex, owners: np.ndarray) -> list[Step]:
    """The owners' other links, the cheapest first."""
    indexes = database.links.indexes_from(int(database.links.node_type[owners[0]]))
    costs = {each.step: each.count_all(owners).mean() for each in indexes if not (each is link and link.is_to_one)}
    return sorted((step for step, cost in costs.items() if 0 < cost <= _MOST_PER_ROW), key=costs.__getitem__)


@dataclass(frozen=True)
class Clues:
    """What is read of one kind of link. Each list has an entry for each end that is an owner."""

    step: Step  # from the link's first end
    contexts: list[list[Step]]
    directions: list[np.ndarray]  # [features, directions]; there are none if the owners have no cells

    @classmethod
    def chosen(cls, database: Database, link: LinkIndex) -> Self:
        link = _keyed_by(database, link, 0)
        ends = link.relation.ends[:, :: 1 + len(link.relation.rows) // _SAMPLE]
        if len(link.sides) == 2:  # alike ends are read alike
            ends = np.stack([ends.ravel()] * 2)
        owners = ends[: 1 if link.is_link_column else 2]
        contexts = [_contexts(database, link, each)[:_MOST_CONTEXTS] for each in owners]
        return cls(link.step, contexts, [main_directions(rows_of(database.x, each), _DIRECTIONS) for each in owners])

    def _of_side(self, side: _Side) -> Iterator[Clue]:
        roles, links = side.link.relation.roles, side.database.links
        key, its = roles[1 - side.side], "its" if side.link.is_link_column else f"the {roles[side.side]}'s"
        others = "earlier rows" if links.timed else "other rows"
        yield Clue(side.of_key(), f"this {key} is seldom used{' at that time' * links.timed}")
        if not side.link.is_link_column:
            yield Clue(side.of_repeats(), f"{others} seldom link these two")
        for context in map(links.index, self.contexts[side.side]):
            noun = role_of(context) if context.is_to_one else table_name(context.other_table)
            yield Clue(side.of_context(context), f"{others} seldom pair this {key} with {its} {noun}")
        if (directions := self.directions[side.side]).shape[1]:
            yield Clue(side.of_cells(directions), f"{its} cells are unlike those that {others} pair with this {key}")

    def of(self, database: Database, first: np.ndarray, second: np.ndarray) -> list[Clue]:
        """Of the pairs that join the first end of the `first` rows to the second end of the `second` rows."""
        link, rows = database.links.index(self.step), (first, second)
        times = _row_times(database, link, first)
        by_side = [
            list(
                self._of_side(
                    _Side(database, _keyed_by(database, link, 1 - side), side, rows[side], rows[1 - side], *times)
                )
            )
            for side in range(len(self.contexts))
        ]
        if len(link.sides) == 1:
            return [clue for clues in by_side for clue in clues]
        # It must not matter which of two alike ends was written first.
        return [
            Clue(np.c_[np.fmin(one.values, other.values), np.fmax(one.values, other.values)], one.against)
            for one, other in zip(*by_side, strict=True)
        ]

"""Lays new rows over a part of a database. The whole stays as it is, so that many requests may share it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from margat._arrays import Matrix, rows_of
from margat.database.database import Database
from margat.database.from_tables import first_uses
from margat.database.links import Links
from margat.database.parts import Part, renumbering, stacked_relation
from margat.database.rows import Times


@dataclass(frozen=True)
class NewRows:
    """Each table's new rows, followed by stand-ins for the old rows that they name. No link joins two copies."""

    links: Links  # of the new rows alone
    served: np.ndarray  # each node's number in the whole database, or -1 if it is new
    copies: np.ndarray  # and the copy that it is in
    features: Database  # of the nodes that are new

    @property
    def named(self) -> tuple[np.ndarray, np.ndarray]:
        """The old nodes that the new rows link to, and their copies."""
        return self.served[self.served >= 0], self.copies[self.served >= 0]

    @property
    def growth(self) -> int:
        """The most links that one of those gains."""
        ends = np.concatenate([np.empty(0, np.int32), *(each.ends.ravel() for each in self.links.relations)])
        return int(np.bincount(ends[self.served[ends] >= 0]).max(initial=0))


class Overlay(NamedTuple):
    database: Database
    old_nodes: np.ndarray  # the number there of each of the part's nodes
    new_rows: np.ndarray  # and of each new row of the table to predict


def _stacked(blocks: list[Matrix]) -> Matrix:
    return sparse.vstack(blocks, "csr") if any(map(sparse.issparse, blocks)) else np.concatenate(blocks)


def _with_own_values(near: Links, new: Links) -> tuple[Links, Links]:
    """Both, with their rows numbered by one small array of values, and one of cells, per table."""
    values, cells = defaultdict[str, list[np.ndarray]](list), defaultdict[str, list[np.ndarray]](list)
    relations = list[list[Any]]()
    for links in (near, new):
        relations.append([])
        for relation in links.relations:
            if (table := relation.table) in links.values:
                start = sum(map(len, values[table]))
                values[table].append(links.values[table][relation.rows])
                cells[table].append(links.cells[table][relation.rows])
                relation = replace(relation, rows=np.arange(start, start + len(relation.rows), dtype=np.int32))
            relations[-1].append(relation)
    near = replace(
        near,
        relations=relations[0],
        values={table: _stacked(values[table]) for table in near.values},
        cells={table: _stacked(cells[table]) for table in near.cells},
    )
    return near, replace(new, relations=relations[1])


def _joined_links(part: Part, new: NewRows) -> tuple[Links, np.ndarray, np.ndarray]:
    """The part with the new rows added; and the numbers there of the part's nodes, and of the new ones."""
    is_new, (near, added) = new.served < 0, _with_own_values(part.links, new.links)
    tables = [
        replace(table, ids=table.ids.filter(is_new[start:stop]))
        for table, start, stop in zip(added.tables, added.starts, added.starts[1:], strict=False)
    ]
    old_numbers, new_numbers = renumbering([near, Links(tables, [])])
    numbers = np.empty(len(is_new), np.int32)
    numbers[is_new], numbers[~is_new] = new_numbers, old_numbers[part.places(*new.named)]
    pairs = zip(near.relations, added.relations, strict=True)
    relations = [stacked_relation(list(pair), [old_numbers, numbers]) for pair in pairs]
    times = None
    if near.times is not None and added.times is not None:
        dated = is_new | added.is_shared_value  # a new row may be the first to have a served value
        both = Times.joined([near.times, added.times[dated]])
        times = first_uses(np.r_[old_numbers, numbers[dated]], both, len(old_numbers) + len(new_numbers))
    tables = [
        replace(table, ids=pl.concat([table.ids, more.ids.cast(table.ids.dtype, strict=False)]))
        for table, more in zip(near.tables, tables, strict=True)
    ]
    return replace(near, tables=tables, relations=relations, times=times), old_numbers, new_numbers


def with_rows(whole: Database, part: Part, new: NewRows) -> Overlay:
    """The `part` must hold every node that the `new` rows name, in the same copy."""
    links, old_numbers, new_numbers = _joined_links(part, new)
    order = np.argsort(np.r_[old_numbers, new_numbers], kind="stable")
    old, added = whole.only(part.nodes), new.features
    x = rows_of(_stacked([old.x, added.x]), order)
    cells = tuple(_stacked(list(pair)) for pair in zip(old.cells, added.cells, strict=True))
    measures = None
    if old.measures is not None and added.measures is not None:
        measures = np.concatenate([old.measures, added.measures])[order]
    ids = np.concatenate([old.ids, added.ids])
    database = replace(old, ids=ids, features=x, cells=cells, measures=measures).with_links(links)
    return Overlay(part.with_degrees(database), old_numbers, new_numbers[: added.num_nodes])

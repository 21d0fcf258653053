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
    """Each table's new rows, followed by stand-ins for the old rows that they name."""

    ids: pl.Series  # of the table to predict
    links: Links  # of the new rows alone
    x: Matrix
    cells: tuple[Matrix, ...]
    measures: np.ndarray | None
    served: np.ndarray  # each node's number in the whole database, or -1 if it is new

    @property
    def named(self) -> np.ndarray:
        """The old nodes that the new rows link to."""
        ends = np.concatenate([np.empty(0, np.int32), *(each.ends.ravel() for each in self.links.relations)])
        nodes = self.served[ends]
        return nodes[nodes >= 0]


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
    # A stand-in that is not in the part has no new row, so its number is never read.
    numbers, inside = np.zeros(len(is_new), np.int32), part.has(new.served)
    numbers[is_new], numbers[inside] = new_numbers, old_numbers[part.places(new.served[inside])]
    pairs = zip(near.relations, added.relations, strict=True)
    relations = [stacked_relation(list(pair), [old_numbers, numbers]) for pair in pairs]
    times = None
    if near.times is not None and added.times is not None:
        dated = is_new | (inside & added.is_shared_value)  # a new row may be the first to have a served value
        both = Times.joined([near.times, added.times[dated]])
        times = first_uses(np.r_[old_numbers, numbers[dated]], both, len(old_numbers) + len(new_numbers))
    tables = [
        replace(table, ids=pl.concat([table.ids, more.ids.cast(table.ids.dtype, strict=False)]))
        for table, more in zip(near.tables, tables, strict=True)
    ]
    return replace(near, tables=tables, relations=relations, times=times), old_numbers, new_numbers


def with_rows(whole: Database, part: Part, new: NewRows) -> Overlay:
    """The `part` must hold every node that the `new` rows name."""
    links, old_numbers, new_numbers = _joined_links(part, new)
    order = np.argsort(np.r_[old_numbers, new_numbers], kind="stable")
    old, is_new = whole.only(part.nodes), new.served < 0
    x = rows_of(_stacked([old.x, new.x[np.flatnonzero(is_new)]]), order)
    by_table = zip(old.cells, new.cells, np.split(is_new, new.links.starts[1:-1]), strict=True)
    cells = tuple(_stacked([served, given[np.flatnonzero(flags)]]) for served, given, flags in by_table)
    measures = None
    if old.measures is not None and new.measures is not None:
        measures = np.concatenate([old.measures, new.measures[is_new]])[order]
    count = int(links.starts[1] - part.links.starts[1])
    ids = np.concatenate([old.ids, new.ids.head(count).to_numpy()])
    database = replace(old, ids=ids, features=x, cells=cells, measures=measures).with_links(links)
    return Overlay(database, old_numbers, new_numbers[:count])

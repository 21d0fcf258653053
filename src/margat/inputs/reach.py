"""The rows that a way reaches from many examples at once, for words and pages. Each example sees only its past."""

from typing import NamedTuple

import numpy as np

from margat.database import Examples
from margat.database.index import Found, LinkIndex


class Reached(NamedTuple):
    found: Found  # each example's latest rows, the last last
    counts: np.ndarray  # how many rows each has in all


def latest_of(link: LinkIndex, found: Found, most: int) -> Reached:
    found, counts = link.in_order_of_time(found), np.diff(found.pointer)
    if counts.max(initial=0) > most:
        found = found.only(found.pointer[1:][found.owners] - np.arange(len(found.rows)) <= most)
    return Reached(found, counts)


def first_rows(link: LinkIndex, examples: Examples) -> Found:
    return link.all_rows(examples.rows) if link.tables[0].asked else link.visible(examples.rows, examples.time)


def earlier_rows(
    first: Found, link: LinkIndex, times: np.ndarray, most: int, since: np.ndarray | None = None
) -> Reached:
    """Of a dated link, from the nodes that the `first` rows lead to: at `most` so many of each node's."""
    keys, owners = first.others, first.owners
    counts = link.count_before(keys, times[owners])
    if since is not None:
        counts -= link.count_before(keys, since[owners])
    found = link.latest_before(keys, times[owners], np.minimum(counts, most))  # type: ignore[arg-type]
    totals = np.diff(np.r_[0, np.cumsum(counts)][first.pointer])
    return Reached(Found(found.pointer[first.pointer], found.rows, found.others), totals)


def distinct_ends(found: Found) -> Found:
    """With each node once for each key, at the place of its last row."""
    pairs = (found.owners.astype(np.int64) << 32 | found.others)[::-1]
    kept = np.zeros(len(pairs), bool)
    kept[np.unique(pairs, return_index=True)[1]] = True
    return found.only(kept[::-1])

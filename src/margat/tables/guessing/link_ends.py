"""Whether the two ends of a lone table of edges name one set of nodes, as friends do, or two, as users and items do."""

import polars as pl

from margat.errors import MargatError
from margat.tables.columns.ids import plain_spelling
from margat.tables.columns.links import link_cells
from margat.tables.names import END_NAMES, key
from margat.tables.table import Table

# What tells apart two names of one thing: from_user and to_user, id_1 and id_2, payer and payee.
_MARKS = [
    *END_NAMES,
    *[("0", "1"), ("1", "2"), ("a", "b"), ("i", "j"), ("x", "y"), ("er", "ee"), ("er", "ed"), ("er", "ing")],
    *[("first", "second"), ("parent", "child"), ("origin", "dest"), ("winner", "loser"), ("home", "away")],
]
# Another of the same kind, as in user_id and friend_id.
_PEERS = ("friend", "follower", "followee", "neighbor", "neighbour", "colleague", "manager", "supervisor", "spouse")


def _differ_by_a_mark(first: str, second: str) -> bool:
    return any(
        first[:place] + theirs + first[place + len(ours) :] == second
        for ours, theirs in _MARKS
        for place in range(len(first))
        if first.startswith(ours, place)
    )


def _are_named_alike(ends: list[str]) -> bool:
    first, second = map(key, ends)
    names_a_peer = any(peer in end for peer in _PEERS for end in (first, second))
    return names_a_peer or _differ_by_a_mark(first, second) or _differ_by_a_mark(second, first)


def _is_like_a_list_of_edges(pairs: pl.DataFrame) -> bool:
    """Two sets that are numbered apart meet by chance: some rows have one number twice, and few have their reverse."""
    reversed_too = pairs.join(pairs.select(source="target", target="source"), on=["source", "target"], how="semi")
    return not (pairs["source"] == pairs["target"]).any() or 2 * len(reversed_too) > len(pairs)


def end_tables(table: Table, ends: list[str]) -> dict[str, str]:
    """For each of the two columns, the table of the nodes that it names."""
    source, target = (plain_spelling(link_cells(table, end)) for end in ends)
    pairs = pl.DataFrame({"source": source, "target": target}).drop_nulls().unique()
    sources, targets = pairs["source"].unique(), pairs["target"].unique()
    shared = sources.filter(sources.is_in(targets.implode())).sort()
    if shared.is_empty():
        return {end: f"{end} (values)" for end in ends}
    # Numbers coincide whenever two sets are counted from the same start. Words seldom do.
    shares_words = 2 * (~shared.str.contains(r"^-?\d+$")).sum() > min(len(sources), len(targets))
    if shares_words or (_are_named_alike(ends) if table.has_header else _is_like_a_list_of_edges(pairs)):
        return dict.fromkeys(ends, "nodes")
    first, second = ends
    raise MargatError(
        f"{table.name}: can't tell whether {shared[0][:60]!r} in column {first!r} is the same node as in column "
        f"{second!r}. If they hold two kinds of thing, give the file with no --edges and no --predict-links, and pass "
        f'--for-each {first} --predict "list({second})". If they hold one, name them source and target, or pass '
        "--nodes too."
    )

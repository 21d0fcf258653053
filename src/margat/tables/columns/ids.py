"""Matches the edges' ends to the nodes' ids. Ids are text."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.errors import MargatError
from margat.tables.columns.parsing import as_text
from margat.tables.columns.spellings import check_digits, one_spelling
from margat.tables.table import Table

TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)  # what heads a row of sums

_FEW_IDS = 1000  # for which starting a join takes longer than looking each up
_JOINED = 1 << 23  # ids at a time, since a join needs several times their memory


def _lookup(ids: pl.Series, wanted: pl.Series) -> pl.Series:
    """An id that several nodes have names none."""
    if len(ids) + len(wanted) <= _FEW_IDS:
        nodes: dict[str | None, int | None] = {None: None}
        for node, name in enumerate(ids.to_list()):
            nodes[name] = None if name in nodes else node
        return pl.Series("node", list(map(nodes.get, wanted.to_list())), pl.Int32)
    known = pl.DataFrame({"id": ids}).with_row_index("node")
    if ids.n_unique() < len(ids):
        known = known.unique("id", keep="none")
    parts = [wanted.slice(start, _JOINED).to_frame("id") for start in range(0, max(1, len(wanted)), _JOINED)]
    found = [part.join(known, on="id", how="left", maintain_order="left")["node"].cast(pl.Int32) for part in parts]
    return pl.concat(found)


def plain_spelling(ids: pl.Series) -> pl.Series:
    """Undo what other programs do to ids: a number may be written as a float, and a quote may guard a formula."""
    return one_spelling(ids.str.replace(r"^'([=+@-])", "$1"))


def locate(ids: pl.Series, wanted: pl.Series) -> pl.Series:
    """Each wanted id's node number, or null. An exact match wins."""
    nodes = _lookup(ids, wanted)
    if nodes.has_nulls():
        unmatched = nodes.is_null().arg_true()
        nodes = nodes.scatter(unmatched, _lookup(plain_spelling(ids), plain_spelling(wanted[unmatched])))
    return nodes


def are_ids(ids: pl.Series, cells: list[str]) -> bool:
    """Whether each cell names one of the ids. For a few cells this is much quicker than `locate`."""
    for cell, plain in zip(cells, plain_spelling(pl.Series(cells, dtype=pl.String)), strict=True):
        if not ids.is_in([cell, plain, f"{plain}.0"]).any():
            return False
    return True


def ids_of_matrix_rows(edges: Table, ids: pl.Series, notes: list[str]) -> pl.Series | None:
    """The id that each row of an adjacency matrix stands for. None if its numbers, from 1, are the ids."""
    numbers = ids.cast(pl.Int64, strict=False)
    counted = numbers.null_count() == 0 and numbers.max() == len(ids) - 1 + numbers.min()  # type: ignore[operator]
    if len(ids) != edges.matrix_rows or (counted and numbers.min() == 1):
        if (numbers == 0).any():
            raise MargatError(
                f"{edges.name}: the matrix has {edges.matrix_rows:,} rows, but there are {len(ids):,} nodes. Give "
                "one node for each row."
            )
        return None
    if counted and numbers.min() == 0:
        notes.append(f"{edges.name}: Matrix Market counts from 1 and the ids from 0, so its row 1 is node 0.")
        return ids.gather(numbers.arg_sort())
    notes.append(f"{edges.name}: the matrix's rows were taken for the nodes, in the node table's order.")
    return ids


def hint_about_zeros(ids: pl.Series, unknown: pl.Series) -> str | None:
    """If most of the `unknown` ids are known ones but for their leading zeros."""
    bare, wanted = (each.str.strip_chars_start("0") for each in (ids, unknown.head(1000)))
    found = _lookup(bare, wanted)
    if 2 * found.count() <= len(wanted):
        return None
    first = found.is_not_null().arg_true()[0]
    pair = f"{unknown[first][:60]!r} and {ids[found[first]][:60]!r}"
    return f"The leading zeros differ, as in {pair}. Export the ids as text, or write them alike."


def id_text(table: Table, column: str, within: str | None = None) -> pl.Series:
    """A column of ids; joined with the graph's id, if they are distinct only `within` each graph."""
    values = table.values(column)
    if values.dtype.is_nested():
        raise MargatError(f"{table.name}: column {column!r} holds lists or records. Give one id per row.")
    check_digits(table, column)
    text = as_text(values)
    if text.null_count():
        row = table.row(text.is_null().arg_true()[0])
        raise MargatError(f"{table.name}: row {row} has nothing in column {column!r}. Fill it in, or remove the row.")
    return text if within is None else id_text(table, within) + "\0" + text


def check_distinct(table: Table, column: str, ids: pl.Series) -> None:
    """12 and 12.0 are one id."""
    spelled = one_spelling(ids)
    if spelled.n_unique() == len(ids):
        return
    second = spelled.is_first_distinct().not_().arg_true()[0]
    first = (spelled == spelled[second]).arg_true()[0]
    shown, other = (ids[row].rpartition("\0")[2] for row in (first, second))
    respelled = "" if shown == other else f", once written {other!r}"
    raise MargatError(
        f"{table.name}: rows {table.row(first)} and {table.row(second)} both have the id {shown!r} in column "
        f"{column!r}{respelled}. Merge the rows, choose another column with --id, or name the column of their graphs "
        "with --graph-id."
    )


def check_no_total(table: Table, ids: pl.Series, ends: Iterable[np.ndarray], y: np.ndarray | None) -> None:
    """A spreadsheet's last row of sums would pass for a node with huge features."""
    last = len(ids) - 1
    if (
        TOTAL.fullmatch(ids[last])
        and not any(last in each for each in ends)
        and (y is None or not labelled(y[last:])[0])
    ):
        raise MargatError(f"{table.name}: row {table.row(last)}, {ids[last]!r}, looks like a row of sums. Remove it.")


def best_id_column(nodes: Table, ends: pl.Series) -> tuple[str | None, float]:
    """The node column that matches the most of these edge ends, and the share that it matches."""
    ends, best = ends.gather_every(max(1, len(ends) // 20_000)), (None, 0.0)
    for column in nodes.columns:
        if best[1] == 1:
            break
        values = nodes.values(column)
        if not values.dtype.is_nested() and values.n_unique() == len(values):
            share = locate(as_text(values), ends).count() / max(1, len(ends))
            best = (column, share) if share > best[1] else best  # type: ignore[assignment]
    return best


def match_edges(
    nodes: Table, id_column: str, ids: pl.Series, edges: Table, ends: list[pl.Series], drop: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The `[2, kept]` node numbers, and a flag for each row that was kept."""
    found = (locate(ids, end) for end in ends)
    pairs = np.stack([(each.fill_null(-1) if each.has_nulls() else each).to_numpy() for each in found])
    kept = pairs.min(0) >= 0
    if kept.all():
        return pairs, kept
    bad = np.flatnonzero(~kept)
    examples: dict[str, int] = {}
    for row in bad[:1000]:
        examples.setdefault(ends[int(pairs[0, row] >= 0)][int(row)].rpartition("\0")[2], edges.row(row))
    listed = "; ".join(f"{name[:60]!r}, row {row}" for name, row in list(examples.items())[:3])
    problem = f"{edges.name}: {len(bad):,} of {len(kept):,} edges name an id that {nodes.name} lacks (first: {listed})."
    unknown = pl.concat([end.filter(pair < 0) for end, pair in zip(ends, pairs, strict=True)])
    if hint := hint_about_zeros(ids, unknown):
        raise MargatError(f"{problem} {hint}")
    column, share = best_id_column(nodes, pl.concat(ends))
    if column not in (None, id_column) and share > (pairs >= 0).mean() and (not drop or share > 0.99):
        raise MargatError(
            f"{problem} They match its column {column!r} better than {id_column!r}: pass --id '{column}'."
        )
    if not kept.any():
        raise MargatError(f"{problem} Check --id, --source and --target.")
    if not drop:
        raise MargatError(f"{problem} Add those nodes, or pass --drop-unknown-edges.")
    notes.append(f"{problem} They were dropped.")
    return pairs[:, kept], kept

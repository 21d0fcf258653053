"""Decides which column holds the ids, the labels, the split and the edges' ends."""

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.tables import limits
from margat.tables.columns.ids import best_id_column, locate
from margat.tables.columns.labels import is_split
from margat.tables.columns.numbers import numbers
from margat.tables.columns.parsing import as_text
from margat.tables.names import END_NAMES, USUAL_NAMES, find, key
from margat.tables.schemas.options import Options
from margat.tables.table import Table


def _listed(table: Table) -> str:
    shown = ", ".join(table.columns[:12])
    return f"{shown}, ..." if len(table.columns) > 12 else shown


def expand(names: list[str], columns: list[str]) -> list[str]:
    """Split `a,b` into two names, unless a column has that name."""
    return [part.strip() for name in names for part in ([name] if find(columns, name) else name.split(","))]


def _refuse_matrix(edges: Table) -> None:
    """With or without names down its side and across its top."""
    if edges.frame.height < 4 or abs(len(edges.columns) - edges.frame.height) > 1:
        return
    cells = [edges.plain_numbers(column) for column in edges.columns[1:]]
    numeric = [each for each in cells if each is not None]
    if len(numeric) < len(cells):
        return
    binary_share = np.mean([np.isin(each[1:], (0, 1)) for each in numeric])
    if binary_share > 0.5:
        raise MargatError(
            f"{edges.name}: looks like an adjacency matrix of {edges.frame.height:,} rows. Give a row for each edge, "
            "with its source and its target; or save the matrix in Matrix Market's format."
        )


def end_columns(edges: Table, options: Options, nodes: Table | None, notes: list[str]) -> list[str]:
    given = [
        name and edges.column(name, f"--{end}")
        for name, end in ((options.source, "source"), (options.target, "target"))
    ]
    for pair in END_NAMES:
        found = [column or find(edges.columns, name) for column, name in zip(given, pair, strict=True)]
        if found[0] and found[1] and found[0] != found[1]:
            return [found[0], found[1]]
    _refuse_matrix(edges)
    rest = [column for column in edges.columns if column not in given and not column.startswith("Unnamed: ")]
    needed = given.count(None)
    if nodes is None and options.time:
        rest = [column for column in rest if column != find(rest, options.time)]
    if nodes is not None and len(rest) > needed and edges.has_header:  # those that hold nodes' ids
        samples = {name: edges.values(name).head(1000) for name in rest}
        rest = [
            name
            for name, sample in samples.items()
            if not sample.dtype.is_nested() and best_id_column(nodes, as_text(sample))[1] > 0.9
        ]
    if len(rest) < needed or (len(rest) > needed and edges.has_header) or (given[0] and given[0] == given[1]):
        raise MargatError(
            f"{edges.name}: can't tell which two columns hold the edges' ends ({_listed(edges)}). Pass --source "
            "and --target."
        )
    ends = [column or rest.pop(0) for column in given]
    notes.append(f"{edges.name}: edges go from column {ends[0]!r} to column {ends[1]!r}.")
    return ends


def says_directed(edges: Table) -> bool:
    """Whether GraphML declares it, or Gephi's column `Type` does."""
    column = find(edges.columns, "type")
    if column is None or edges.values(column).dtype != pl.String:
        return edges.directed
    return bool(edges.values(column).is_in(["Directed", "directed", "DIRECTED"]).any())


def id_column(nodes: Table, options: Options, ends: pl.Series, notes: list[str]) -> str:
    if options.id:
        return nodes.column(options.id, "--id")
    if found := find(nodes.columns, *USUAL_NAMES["id"]):
        return found
    first = nodes.columns[0]
    best, share = best_id_column(nodes, ends)
    if not nodes.has_header and (share <= 0.5 or locate(as_text(nodes.values(first)), ends[:1000]).null_count() == 0):
        best, share = first, 1.0
    if best is None or share <= 0.5:
        raise MargatError(f"{nodes.name}: no column is named 'id' or matches the edges ({_listed(nodes)}). Pass --id.")
    notes.append(f"{nodes.name}: the ids are in column {best!r}.")
    return best


def split_column(nodes: Table, options: Options, free: list[str]) -> str | None:
    if options.split:
        return find(nodes.columns, options.split)
    # Words like "set" name other things too, so the values must agree.
    usual = (find(free, name) for name in USUAL_NAMES["split"]) if nodes.has_header else free[-3:] + free[:3]
    return find(free, "split") or next((name for name in usual if name and is_split(nodes.values(name))), None)


def _refuse_names(nodes: Table, column: str) -> None:
    """Gephi and other tools call a node's name its label."""
    values = nodes.values(column)
    if values.dtype.is_nested():
        return
    names = as_text(values).drop_nulls()
    from_gephi = column == "Label" and "Id" in nodes.columns
    if len(names) < (4 if from_gephi else 20) or names.n_unique() <= 0.9 * len(names):
        return
    amounts = 2 * max(numbers(names, mark).count() for mark in ".,") > len(names)
    joined = 2 * names.str.contains(r"[|;\[]").sum() > len(names)
    if (amounts or joined) and not (from_gephi and names.equals(as_text(nodes.values("Id")))):
        return
    if names.n_unique() <= limits.CLASSES:  # more than that are refused as such
        raise MargatError(
            f"{nodes.name}: column {column!r} has {names.n_unique():,} different values in {len(names):,} rows, so it "
            f"holds names and no classes. Name the classes' column with --label ({_listed(nodes)})."
        )


def _usual_label(nodes: Table, free: list[str]) -> str | None:
    """Beside an x, a y is a coordinate."""
    return find(free, *(name for name in USUAL_NAMES["label"] if name != "y" or not find(free, "x")))


def _note_label(nodes: Table, column: str, notes: list[str]) -> None:
    if key(column) != "label":
        notes.append(f"{nodes.name}: the labels are in column {column!r}. Pass --label to choose another.")


def label_columns(nodes: Table, options: Options, free: list[str], notes: list[str]) -> list[str]:
    """Of a table that is to have labels. With no header, they come last."""
    if names := expand(options.label, nodes.columns):
        return [nodes.column(name, "--label") for name in names]
    found = _usual_label(nodes, free) if nodes.has_header else next(reversed(free), None)
    if not found:
        return []
    _refuse_names(nodes, found)
    _note_label(nodes, found, notes)
    return [found]


def label_columns_if_any(nodes: Table, options: Options, free: list[str], notes: list[str]) -> list[str]:
    """Of a table to be predicted, which may have no labels. Only a name shows them."""
    if names := expand(options.label, nodes.columns):
        are_there = all(find(nodes.columns, name) or name.isdecimal() for name in names)
        return [nodes.column(name, "--label") for name in names] if are_there else []
    found = _usual_label(nodes, free) if nodes.has_header else None
    if not found:
        return []
    _note_label(nodes, found, notes)
    return [found]

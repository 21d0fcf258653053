"""A graph's `Links` as a store holds them: flat arrays, tables of ids, and a description in its manifest."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from margat.database.links import Links
from margat.database.rows import NodeTable, Relation, Times
from margat.reading import array_files
from margat.tables.formats.writing import write_parquet

_RELATION_ARRAYS = ("ends", "rows", "lines")
_RELATION_FIELDS = ("name", "table", "roles", "types", "oriented")
_FIELDS = ("timed", "one_way")


def _time_arrays(prefix: str, times: Times | None) -> dict[str, np.ndarray]:
    """The times at which rows became known are left out where they are the rows' own."""
    if times is None:
        return {}
    differ = not np.array_equal(times.at, times.known)
    return {f"{prefix}-time": times.at} | ({f"{prefix}-known": times.known} if differ else {})


def _read_times(prefix: str, read: Callable[[str], Any]) -> Times | None:
    at, known = read(f"{prefix}-time"), read(f"{prefix}-known")
    return None if at is None else Times(at, at if known is None else known)


def write_links(links: Links, folder: Path) -> dict[str, Any]:
    for number, table in enumerate(links.tables):
        write_parquet(table.ids.alias("id").to_frame(), folder / f"ids-{number}.parquet")
    for number, relation in enumerate(links.relations):
        for name in _RELATION_ARRAYS:
            array_files.append(folder, f"relation-{number}-{name}", getattr(relation, name))
        for name, array in _time_arrays(f"relation-{number}", relation.times).items():
            array_files.append(folder, name, array)
    for number, (name, values) in enumerate(links.values.items()):
        array_files.append(folder, f"table-{number}-values", values)
        array_files.append(folder, f"table-{number}-cells", links.cells.get(name))
    for name, array in _time_arrays("node", links.times).items():
        array_files.append(folder, name, array)
    return {
        "tables": [{"name": table.name, "dating": table.dating} for table in links.tables],
        "relations": [{name: getattr(relation, name) for name in _RELATION_FIELDS} for relation in links.relations],
        "values": list(links.values),
        **{name: getattr(links, name) for name in _FIELDS},
    }


def read_links(description: dict[str, Any], folder: Path, read: Callable[[str], Any]) -> Links:
    tables = [
        NodeTable(ids=pl.read_parquet(folder / f"ids-{number}.parquet", glob=False)["id"], **table)
        for number, table in enumerate(description["tables"])
    ]
    relations = [
        Relation(
            **fields,
            **{name: read(f"relation-{number}-{name}") for name in _RELATION_ARRAYS},
            times=_read_times(f"relation-{number}", read),
        )
        for number, fields in enumerate(description["relations"])
    ]
    values = {table: read(f"table-{number}-values") for number, table in enumerate(description["values"])}
    cells = {table: read(f"table-{number}-cells") for number, table in enumerate(description["values"])}
    cells = {table: each for table, each in cells.items() if each is not None}  # a graph of arrays has none
    fields = {name: description[name] for name in _FIELDS}
    links = Links(tables, relations, _read_times("node", read), values=values, cells=cells, **fields)
    for relation in relations:  # the kernels trust their indices
        for ends, node_type in zip(relation.ends, relation.types, strict=True):
            if len(ends) and not links.starts[node_type] <= ends.min() <= ends.max() < links.starts[node_type + 1]:
                raise ValueError("a link is out of range")
    return links

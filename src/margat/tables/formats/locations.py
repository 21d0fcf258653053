"""What a path stands for when it names a whole graph: a folder of tables, a GraphML file, or a store."""

import json
import re
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from margat.errors import MargatError
from margat.tables.formats import exports, plaintext

_ROLES = ("nodes", "edges")
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".arrow", ".feather", ".jsonl", ".ndjson", ".xlsx"}


def _only(folder: Path, role: str) -> str | None:
    """The one file, or folder of Parquet parts, that is named for the role."""
    found = sorted(path for path in folder.iterdir() if path.name.lower().partition(".")[0] == role.lower())
    found = [path for path in found if path.is_file()] or found
    if len(found) > 1:
        raise MargatError(f"{folder}: holds both {found[0].name} and {found[1].name}. Choose with --nodes or a schema.")
    return str(found[0]) if found else None


def _dgl_tables(description: Path) -> dict[str, Any] | None:
    """The files that a DGL data set's meta.yaml names. None if it is some other meta.yaml."""
    try:
        meta = yaml.safe_load(description.read_bytes())
        files = [[entry["file_name"] for entry in meta[part]] for part in ("node_data", "edge_data")]
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return None
    if any(len(names) != 1 for names in files):
        raise MargatError(
            f"{description}: describes a DGL data set with several kinds of node or edge. Choose one of each with "
            "--nodes and --edges."
        )
    return {role: str(description.parent / str(names[0])) for role, names in zip(_ROLES, files, strict=True)}


def tables_in(folder: Path, names: list[str]) -> dict[str, str] | None:
    """The file of each of these tables, if `folder` holds one named for each."""
    files = {name: file for name in names if folder.is_dir() and (file := _only(folder, name))}
    return files if len(files) == len(names) else None


def _are_parts_of_one_table(paths: list[Path]) -> bool:
    try:
        columns = {frozenset(pl.read_parquet_schema(path)) for path in paths}
    except (pl.exceptions.PolarsError, OSError):
        return False
    return len(columns) == 1


def _is_table(path: Path) -> bool:
    if path.name.startswith(("_", ".", "~")):
        return False
    if path.is_dir():  # and no partition, such as year=2024
        return "=" not in path.name and any(path.rglob("*.parquet")) and not any(path.glob("*.json"))
    return bool(set(map(str.lower, path.suffixes)) & _TABLE_SUFFIXES)


def table_files(folder: Path, names: list[str] | None = None) -> dict[str, str]:
    """By name, the tables of a folder; or those among them that have these `names`."""
    if names is None:
        names = [path.name.partition(".")[0] for path in sorted(folder.iterdir()) if _is_table(path)]
    return {name: file for name in names if (file := _only(folder, name))}


def linked_tables_at(path: Path) -> dict[str, Any] | None:
    """The "schema" or the "folder" that a folder stands for, unless it is one table's parts, or half of a graph."""
    if not path.is_dir():
        return None
    if (path / "schema.toml").is_file():
        return {"schema": str(path / "schema.toml")}
    paths = [each for each in path.iterdir() if _is_table(each)]
    if (
        not paths
        or _are_parts_of_one_table(paths)
        or any(each.name.lower().partition(".")[0] in _ROLES for each in paths)
    ):
        return None
    return {"folder": str(path)}


def holds_tables(path: Path) -> bool:
    """Whether a store holds tables, and not a graph's arrays. Opening any other says what is wrong with it."""
    try:
        return "layout" in json.loads((path / "store.json").read_bytes())
    except (OSError, ValueError, TypeError):
        return any(path.glob("?" * 16 + ".parquet"))


def graph_at(path: Path) -> dict[str, Any] | None:
    """The "store", or the "nodes" and "edges", that `path` holds. None if it holds no whole graph."""
    if path.is_file():
        start = plaintext.head(path, exports.START)
        if exports.is_graphml(start) or ".graphml" in path.name.lower():  # which may be packed
            return dict.fromkeys(_ROLES, str(path))
        if re.match(rb'(\xef\xbb\xbf)?"?_id"?,.*\b_start"?,"?_end\b', start):  # Neo4j's APOC
            return dict.fromkeys(_ROLES, str(path))
        exports.refuse_unreadable(start, str(path))
    if not path.is_dir():
        return None
    if (path / "store.json").exists():
        return {"store": str(path)}
    return _dgl_tables(path / "meta.yaml") or tables_in(path, list(_ROLES))

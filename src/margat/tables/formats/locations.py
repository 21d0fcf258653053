"""What a path stands for when it names a whole graph: a folder of tables, a GraphML file, or a store."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from margat.errors import MargatError
from margat.tables.formats import exports, plaintext

_ROLES = ("nodes", "edges")


def _only(folder: Path, role: str) -> str | None:
    """The one file, or folder of Parquet parts, that is named for the role."""
    found = sorted(path for path in folder.iterdir() if path.name.lower().partition(".")[0] == role.lower())
    found = [path for path in found if path.is_file()] or found
    if len(found) > 1:
        raise MargatError(f"{folder}: holds both {found[0].name} and {found[1].name}. Choose with --nodes and --edges.")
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

"""What a path stands for when it names a whole graph: a folder of tables, or a store."""

from pathlib import Path
from typing import Any

from margat.errors import MargatError


def _only(folder: Path, stem: str) -> str | None:
    found = sorted(path for path in folder.iterdir() if path.is_file() and path.name.lower().startswith(f"{stem}."))
    if len(found) > 1:
        raise MargatError(f"{folder}: holds both {found[0].name} and {found[1].name}. Choose with --nodes and --edges.")
    return str(found[0]) if found else None


def graph_at(path: Path) -> dict[str, Any] | None:
    """The "store", or the "nodes" and "edges", that `path` holds. None if it holds no whole graph."""
    if not path.is_dir():
        return None
    if (path / "store.json").exists():
        return {"store": str(path)}
    tables = {role: _only(path, role) for role in ("nodes", "edges")}
    return tables if all(tables.values()) else None

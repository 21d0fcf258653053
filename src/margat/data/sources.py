"""What the command line's GRAPH stands for: a data set, a folder of tables, or a store."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from margat.datasets.public import DATASETS, load_dataset
from margat.errors import MargatError
from margat.graph import Graph


def _only(folder: Path, stem: str) -> str | None:
    found = sorted(path for path in folder.iterdir() if path.is_file() and path.name.lower().startswith(f"{stem}."))
    if len(found) > 1:
        raise MargatError(f"{folder}: holds both {found[0].name} and {found[1].name}. Choose with --nodes and --edges.")
    return str(found[0]) if found else None


def name_source(name: str) -> dict[str, Any]:
    """In the form of `Origin.source`. A folder that holds a graph wins over a data set of its name."""
    path = Path(name).expanduser()
    if path.is_dir():
        if (path / "store.json").exists():
            return {"store": str(path)}
        tables = {role: _only(path, role) for role in ("nodes", "edges")}
        if all(tables.values()):
            return tables
    if name.lower() in DATASETS:
        return {"dataset": name.lower(), "split": 0}
    if path.is_dir():
        raise MargatError(
            f"{name}: the folder needs a nodes.* and an edges.* file. Or name them with --nodes and --edges."
        )
    if path.exists():
        raise MargatError(f"{name}: is one file, and a graph needs two. Pass --nodes FILE --edges FILE.")
    raise MargatError(f"{name}: is neither a folder nor a data set ({', '.join(DATASETS)}). Check the path.")


def load_source(
    source: dict[str, Any], columns: dict[str, Any], encoder: Any = None, sink: Callable[..., Any] | None = None
) -> Graph:
    """The table readers load only when needed: their imports would slow `predict` on a data set."""
    if "dataset" in source:
        return load_dataset(source["dataset"], split=source["split"])
    if "store" in source:
        from margat.graph.store import open_store

        return open_store(Path(source["store"]))
    from margat.graph.reading import read_tables
    from margat.tables.roles import Columns

    tables = (source["nodes"], source["edges"], source.get("features"))
    return read_tables(*tables, Columns(**columns), source.get("seed", 0), encoder, sink)

"""Reads what other graph tools export, and refuses by name the layouts that it can't read."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from margat.errors import MargatError
from margat.tables.formats.frames import from_records

START = 4096  # bytes, from which a file's format is told
_TO_GRAPHML = "Export it as GraphML; in Python, networkx.write_graphml does that."
_XML_START = rb"\s*(<[?!][^>]*>\s*)*"
_UNREADABLE = (  # how a file starts, what it is, and the remedy
    (_XML_START + rb"<gexf\b", "GEXF", _TO_GRAPHML),
    (rb"\s*<(\?xml|!DOCTYPE|html)\b", "XML or HTML, but not GraphML", "Export the table as CSV or xlsx."),
    (rb"\s*((Creator|Version) .*\n\s*)*graph\s*\[\s", "GML", _TO_GRAPHML),
    (rb"(?i)\s*(%.*\n)*\*(network|vertices)\s", "a Pajek network", _TO_GRAPHML),
    (rb'\s*(strict\s+)?(di)?graph(\s+\w+|\s+"[^"]*")?\s*\{', "Graphviz DOT", _TO_GRAPHML),
    (rb"nodedef>", "GDF", _TO_GRAPHML),
    (
        rb'(?s)\s*\{(\s*"(directed|multigraph)".*)?\s*"(nodes|links|elements)"\s*:\s*(\[\s*)?\{',
        "node-link JSON",
        _TO_GRAPHML,
    ),
    (rb"\S+ \S+ \{('|\}\r?\n)", "a NetworkX edge list with attributes", "Write it with data=False, or as GraphML."),
    (rb"(?i)\s*(%.*\n\s*)*@relation\s", "ARFF", "Export the table as CSV."),
    (rb"\x80[\x02-\x05]", "a pickle, which could run code", "Load it yourself, and save its tables as Parquet."),
    (rb"\x89HDF\r\n|MATLAB \d", "HDF5 or MATLAB data", "Save its tables as Parquet or CSV."),
    (rb"\x93NUMPY", "a NumPy array", "Pass features with --features, and save other arrays as CSV."),
    (rb"SQLite format 3\x00", "an SQLite database", "Give it as sqlite:///FILE, or export its tables."),
    (rb"\x28\xb5\x2f\xfd", "packed with Zstandard", "Unpack it, or pack it with gzip, bzip2 or xz."),
    (rb"(?s).{257}ustar[\x00 ]", "a tar archive", "Unpack it, and name the table's file."),
)


def refuse_unreadable(start: bytes, name: str) -> None:
    for pattern, layout, remedy in _UNREADABLE:
        if re.match(pattern, start):
            raise MargatError(f"{name}: this is {layout}, which margat doesn't read. {remedy}")


def is_graphml(start: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*<", start) is not None and b"<graphml" in start


def is_matrix_market(start: bytes) -> bool:
    return re.match(rb"(?i)\s*%+ ?MatrixMarket\s", start) is not None


def _record(roles: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    return roles | {f"{name} (attribute)" if name in roles else name: value for name, value in attributes.items()}


def read_graphml(path: Path, name: str, role: str) -> tuple[pl.DataFrame, bool]:
    """The edges if `role` is "edges", and otherwise the nodes; and whether the graph is directed."""
    import networkx as nx

    try:
        with path.open("rb") as file:
            graphs = list(nx.readwrite.GraphMLReader(force_multigraph=True)(path=file))
    except (nx.NetworkXError, SyntaxError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise MargatError(f"{name}: is not valid GraphML ({str(error)[:200]}). Export it again.") from None
    if len(graphs) != 1:
        raise MargatError(f"{name}: holds {len(graphs)} GraphML graphs. Export one graph to each file.")
    graph = graphs[0]
    if role == "edges":
        columns, default = ["source", "target"], graph.graph["edge_default"]
        records = [_record({"source": u, "target": v}, default | data) for u, v, data in graph.edges(data=True)]
    else:
        columns, default = ["id"], graph.graph["node_default"]
        records = [_record({"id": node}, default | data) for node, data in graph.nodes(data=True)]
    return from_records(records) if records else pl.DataFrame(schema=columns), graph.is_directed()


def load_matrix_market(path: Path, name: str) -> Any:
    """A SciPy sparse matrix."""
    from scipy import io, sparse

    try:
        _, _, entries, _, field, _ = io.mminfo(str(path))  # given an open file, SciPy can abort the process
        # SciPy allocates for as many entries as the size line claims.
        if entries > 2 * path.stat().st_size or field == "complex":
            raise ValueError("its entries are complex" if field == "complex" else "it is cut short")
        return sparse.coo_array(io.mmread(str(path)))
    except (ValueError, OverflowError) as error:
        raise MargatError(f"{name}: can't be read as Matrix Market ({error}). Export it again.") from None


def read_matrix_market(path: Path, name: str, role: str) -> tuple[pl.DataFrame, int]:
    """An edge for each entry of an adjacency matrix, and its number of rows."""
    matrix = load_matrix_market(path, name)
    if role == "nodes" or matrix.shape[0] != matrix.shape[1]:
        raise MargatError(
            f"{name}: is a Matrix Market matrix of shape {list(matrix.shape)}. Pass a square one with --edges, or "
            "one with a row per node with --features."
        )
    frame = pl.DataFrame({"source": matrix.row + 1, "target": matrix.col + 1})
    if (matrix.data != 1).any():
        frame = frame.with_columns(weight=matrix.data)
    return frame, matrix.shape[0]

"""The graphs in `MARGAT_DATA/tables` that Jin et al. published with false edges, placed by Metattack and Nettack."""

import numpy as np
import polars as pl
from linked_data import TABLES

import margat

RATES = ("clean", "meta05", "meta10", "meta15", "meta20", "meta25")


def attacked(name: str, edges: str) -> margat.Graph:
    folder = TABLES / f"attacked-{name}"
    features = folder / "features.npz"
    return margat.read_graph(
        folder / "nodes.csv", folder / f"{edges}.csv.gz", features=features if features.exists() else None
    )


def is_false(graph: margat.Graph, clean: margat.Graph) -> np.ndarray:
    """Flags the edges of `graph` that `clean` lacks."""
    return ~clean.dataset.encoded.topology.linked(*graph.edge_index)


def nettack_targets(name: str, graph: margat.Graph) -> np.ndarray:
    targets = pl.read_csv(TABLES / f"attacked-{name}" / "nettack-targets.csv")["id"].cast(pl.String)
    return np.flatnonzero(np.isin(graph.ids.astype(str), targets))

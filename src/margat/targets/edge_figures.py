"""Counts of a database's edges, for `inspect` and the first lines of `train`."""

from typing import Any

from margat.database import Database, Examples
from margat.tables.split_names import TRAIN
from margat.tasks import task_for


def isolated_nodes(database: Database) -> int:
    topology = database.topology
    return int((topology.in_degree + topology.out_degree == 0)[: database.num_nodes].sum())


def edge_figures(database: Database, examples: Examples) -> dict[str, Any]:
    ends = database.edge_index
    labels = examples[examples.part == TRAIN].labels_by_row(database.num_nodes)
    homophily = task_for(examples.labels).homophily(ends[:, ends.max(0, initial=0) < database.num_nodes], labels)
    return {
        "edges": database.num_edges,
        "merged_edges": database.topology.merged,
        "self_loops": int((ends[0] == ends[1]).sum()),
        "isolated_nodes": isolated_nodes(database),
        "edges_within_class": None if homophily is None else homophily[0],
    }

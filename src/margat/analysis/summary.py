"""What was understood of a graph, for `margat inspect`."""

from typing import Any

import numpy as np

from margat.data.origin import origin_of
from margat.graph import Graph
from margat.graph.splits import SPLITS, labelled
from margat.training.profile import homophily

_RARE = 5  # nodes


def summarise(graph: Graph) -> dict[str, Any]:
    origin, edges, y, known = origin_of(graph), graph._edges, graph.y, labelled(graph.y)
    counts = y[known].sum(0, np.int64) if y.ndim == 2 else np.bincount(y[known])
    classes = {
        graph.classes[number] if graph.classes else str(number): int(count) for number, count in enumerate(counts)
    }
    training = np.array(y)
    training[~graph.train_mask] = -1
    within, isolated = (homophily(graph.edge_index, training), int((edges.in_degree + edges.out_degree == 0).sum()))

    warnings = list(graph.notes)
    if not known.any():
        warnings.append("No node has a label. To train, name the label column with --label.")
    if rare := [name for name, count in classes.items() if 0 < count < _RARE]:
        warnings.append(
            f"{len(rare)} classes have fewer than {_RARE} labelled nodes: {', '.join(map(repr, rare[:5]))}."
        )
    if not graph.x.shape[1]:
        warnings.append("There are no node features, so the model will learn from the graph's structure alone.")
    if isolated > graph.num_nodes / 2:
        warnings.append(f"{isolated:,} of {graph.num_nodes:,} nodes have no edge. Is this the whole edge table?")
    encoded = [origin.encoder.nodes, origin.encoder.edges] if origin.encoder else [[], []]
    return {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "directed": graph.directed,
        "graphs": 1 if graph.graph_id is None else int(graph.graph_id.max()) + 1,
        "features": graph.x.shape[1],
        "edge_features": 0 if graph.edge_attr is None else graph.edge_attr.shape[1],
        "merged_edges": graph.merged_edges,
        "self_loops": int((graph.edge_index[0] == graph.edge_index[1]).sum()),
        "isolated_nodes": isolated,
        "labelled": int(known.sum()),
        "multi_label": y.ndim == 2,
        "classes": classes,
        "splits": {split: int((getattr(graph, f"{split}_mask") & known).sum()) for split in SPLITS},
        "split_drawn": graph._split_drawn,
        "edges_within_class": None if within is None else within[0],
        "roles": origin.roles,
        "columns": {column["name"]: column["type"] for column in encoded[0]},
        "edge_columns": {column["name"]: column["type"] for column in encoded[1]},
        "ignored": origin.ignored,
        "warnings": warnings,
    }

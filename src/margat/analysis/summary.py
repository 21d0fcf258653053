"""What was understood of a graph, for `margat inspect`."""

from typing import Any

from margat._arrays import labelled, only_labels_of
from margat.analysis.links import describe_tables
from margat.graph import Graph
from margat.graph.graph import MASKS
from margat.tables.split_names import SPLITS
from margat.tasks import task_for

_RARE = 5  # nodes


def _warnings(graph: Graph, summary: dict[str, Any]) -> list[str]:
    warnings = list(graph.notes)
    if graph.tables is not None and graph.tables.labels is not None and graph.tables.labels.doubt:
        warnings.append(graph.tables.labels.doubt)
    if not summary["labelled"]:
        warnings.append("No node has a label. To train, name the label column with --label.")
    if rare := [name for name, count in summary["classes"].items() if 0 < count < _RARE]:
        examples = ", ".join(map(repr, rare[:5]))
        warnings.append(f"{len(rare)} classes have fewer than {_RARE} labelled nodes: {examples}.")
    if not summary["features"]:
        warnings.append("There are no node features, so the model will learn from the graph's structure alone.")
    if (isolated := summary["isolated_nodes"]) > graph.num_nodes / 2:
        warnings.append(f"{isolated:,} of {graph.num_nodes:,} nodes have no edge. Is this the whole edge table?")
    return warnings


def summarise(graph: Graph) -> dict[str, Any]:
    graph = graph.as_arrays()
    topology, task, known = graph.topology, task_for(graph.y), labelled(graph.y)
    homophily = task.homophily(
        graph.edge_index[:, graph.edge_index.max(0, initial=0) < graph.num_nodes],
        only_labels_of(graph.y, graph.train_mask),
    )
    columns: dict[str, Any] = {"roles": {}, "columns": {}, "edge_columns": {}, "ignored": {}}
    tables = {} if graph.tables is None else graph.tables.given.tables
    summary = {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "directed": graph.directed,
        "graphs": 1 if graph.graph_id is None else int(graph.graph_id.max()) + 1,
        "features": graph.x.shape[1],
        "edge_features": 0 if graph.edge_attr is None else graph.edge_attr.shape[1],
        "merged_edges": graph.merged_edges,
        "self_loops": int((graph.edge_index[0] == graph.edge_index[1]).sum()),
        "isolated_nodes": int((topology.in_degree + topology.out_degree == 0)[: graph.num_nodes].sum()),
        "labelled": int(known.sum()),
        **task.summary(graph),
        "splits": {split: int((getattr(graph, name) & known).sum()) for split, name in zip(SPLITS, MASKS, strict=True)},
        "split_drawn": graph.split_drawn,
        "edges_within_class": None if homophily is None else homophily[0],
        "lines": {name: {"file": table.name, **table.lines.summary()} for name, table in tables.items()},
        **(columns if graph.schema is None else graph.schema.describe()),
        "tables": describe_tables(graph),
    }
    return summary | {"warnings": _warnings(graph, summary)}

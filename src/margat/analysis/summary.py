"""What was understood of a graph, for `margat inspect`."""

from typing import Any

import numpy as np

from margat.analysis.links import describe_tables
from margat.database import Database, Examples
from margat.reading.dataset import Dataset
from margat.targets.edge_figures import isolated_nodes
from margat.tasks.categorical import class_names

_RARE = 5  # nodes


def _mostly_name_a_row(database: Database) -> bool:
    """Whether a link column is filled for most of the rows to predict, which shows without their edges."""
    links = [] if database.schema is None else database.links.indexes_from(0)
    return any(
        link.is_to_one and link.other_type and 2 * len(link.relation.rows) > database.num_nodes for link in links
    )


def _warnings(database: Database, summary: dict[str, Any]) -> list[str]:
    warnings = list(database.notes)
    if database.tables is not None and database.tables.labels is not None and database.tables.labels.doubt:
        warnings.append(database.tables.labels.doubt)
    if not summary["labelled"]:
        warnings.append("No node has a label. To train, name the label column with --label.")
    if rare := [name for name, count in summary["classes"].items() if 0 < count < _RARE]:
        examples = ", ".join(map(repr, rare[:5]))
        warnings.append(f"{len(rare)} classes have fewer than {_RARE} labelled nodes: {examples}.")
    if not summary["features"]:
        warnings.append("There are no node features, so the model will learn from the graph's structure alone.")
    if not _mostly_name_a_row(database) and (isolated := isolated_nodes(database)) > database.num_nodes / 2:
        warnings.append(f"{isolated:,} of {database.num_nodes:,} nodes have no edge. Is this the whole edge table?")
    return warnings


def _labels(examples: Examples) -> dict[str, Any]:
    y = examples.labels[examples.has_label]
    if y.dtype.kind == "f":
        values = np.quantile(y, (0, 0.5, 1)).tolist() if len(y) else [None] * 3
        spread = dict(zip(("lowest", "median", "highest"), values, strict=True))
        return {"multi_label": False, "classes": {}, "numbers": spread}
    counts = (y.sum(0, np.int64) if y.ndim == 2 else np.bincount(y)).tolist()
    return {"multi_label": y.ndim == 2, "classes": dict(zip(class_names(examples, len(counts)), counts, strict=True))}


def _columns(database: Database) -> dict[str, Any]:
    columns: dict[str, Any] = {"roles": {}, "columns": {}, "edge_columns": {}, "ignored": {}}
    tables = {} if database.tables is None else dict(database.tables.given.tables)
    if database.tables is not None and database.tables.given.labels is not None:
        tables.setdefault("labels", database.tables.given.labels)
    lines = {name: {"file": table.name, **table.lines.summary()} for name, table in tables.items()}
    return {"lines": lines, **(columns if database.schema is None else database.schema.describe())}


def summarise_links(dataset: Dataset) -> dict[str, Any]:
    from margat.links.summary import about_links
    from margat.run.link_training import link_graph

    links = link_graph(dataset)
    sizes = {"nodes": links.size, "edges": links.links.ends.shape[1], "classes": {}, "tables": []}
    return {"links": about_links(links), **sizes, **_columns(links.database), "warnings": links.database.notes}


def summarise(dataset: Dataset) -> dict[str, Any]:
    database, examples = dataset.encoded, dataset.in_order_of_time
    periods = dataset.target.periods(database, examples)
    summary = {
        "nodes": database.num_nodes,
        **dataset.target.overview(database, examples),
        "directed": database.directed,
        "graphs": 1 if database.graph_id is None else int(database.graph_id.max()) + 1,
        "features": database.features.shape[1],
        "edge_features": 0 if database.edge_attr is None else database.edge_attr.shape[1],
        "labelled": int(examples.has_label.sum()),
        **_labels(examples),
        "splits": {split: int(flags.sum()) for split, flags in examples.by_split().items()},
        "split_drawn": examples.drawn is not None,
        "split_drawn_by": examples.drawn,
        **_columns(database),
        "tables": describe_tables(database),
        "question": None if periods is None else periods.model_dump(),
    }
    return summary | {"warnings": dataset.doubts + _warnings(database, summary)}

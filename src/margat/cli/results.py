"""The commands that use a trained run."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from margat.cli.options import Device, GraphOptions, Json, RunFolder, check_output, open_run, with_graph_options
from margat.cli.output import emit, say, say_metrics, say_table, tell_notes
from margat.errors import MargatError, warn

if TYPE_CHECKING:
    import polars as pl

    from margat.features.encoded import EncodedGraph
    from margat.graph import Graph
    from margat.run.run import Run

TableFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file.")]
_SHOWN = 5
_DOUBTFUL = 0.8  # a label's suspicion
_MOST_NEIGHBOURS = 25


def _open(
    folder: Path, data: GraphOptions, device: str, *outputs: Path | None, scoring: bool = False
) -> tuple["Run", "EncodedGraph"]:
    run = open_run(folder, device)
    graph = data.load(run=run)
    for path in filter(None, outputs):
        check_output(path, graph)
    encoded = run.encode(graph, scoring=scoring)
    tell_notes(encoded.graph.notes)
    return run, encoded


@with_graph_options
def predict(folder: RunFolder, data: GraphOptions, out: TableFile, device: Device = "cpu", json: Json = False) -> None:
    """Write each node's prediction: with class probabilities, or with an interval for a number."""
    from margat.tables.writing import check_destination, write_table

    check_destination(out)
    run, encoded = _open(folder, data, device, out)
    table = run.table(encoded.graph, run.predict(encoded))
    write_table(table, out)
    if json:
        return emit({"out": str(out), "nodes": len(table)})
    say(f"Wrote {len(table):,} predictions to {out}.")


@with_graph_options
def evaluate(folder: RunFolder, data: GraphOptions, device: Device = "cpu", json: Json = False) -> None:
    """Score a run on a graph's labels."""
    run, encoded = _open(folder, data, device, scoring=True)
    metrics = run.evaluate(encoded)
    if json:
        return emit({"metrics": metrics})
    say_metrics(metrics, per_class=True)


def _say_neighbours(frame: "pl.DataFrame") -> None:
    weights = [name for name in frame.columns if name.startswith("weight_")]
    layers = [name.removeprefix("dropped_") for name in frame.columns if name.startswith("dropped_")]
    *neighbours, itself = frame.to_dicts()
    plain = [
        name for name in ("link", "row", "rows", "label", "prediction", "effect", "uniform") if name in frame.columns
    ]
    rows = [
        [
            "(itself)" if row["is_self"] else str(row["neighbour"]),
            *(row[name] for name in (*plain, *weights)),
            ", ".join(layer for layer in layers if row[f"dropped_{layer}"]),
        ]
        for row in [*neighbours[:_MOST_NEIGHBOURS], itself]
    ]
    titles = [name.replace("weight_", "layer ").replace("_", " ") for name in weights]
    say_table(["neighbour", *plain, *titles, "dropped in"], rows)
    if len(neighbours) > _MOST_NEIGHBOURS:
        say(f"... and {len(neighbours) - _MOST_NEIGHBOURS:,} more neighbours; --json lists all.")


@with_graph_options
def explain(
    folder: RunFolder,
    data: GraphOptions,
    node: Annotated[str, typer.Option(metavar="ID", help="The node to explain; GRAPH/ID if graphs reuse ids.")],
    heads: Annotated[bool, typer.Option("--heads", help="Show the weights of each head too.")] = False,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Show a node's prediction, and the neighbours and features behind it."""
    from margat.analysis.explain import NODE_COLUMNS
    from margat.analysis.explain import explain as explanation

    run, encoded = _open(folder, data, device)
    frame = explanation(run, encoded, node, heads=heads)
    about = {name: value for name, value in frame.row(-1, named=True).items() if name in NODE_COLUMNS}
    frame = frame.drop(list(about))
    about["prediction"] = about.pop("node_prediction")
    if json:
        return emit({**about, "neighbours": frame.to_dicts()})
    name = f"{about['node']} of graph {about['graph']}" if "graph" in about else about["node"]
    if "confidence" in about:
        say(f"Node {name} is predicted to be {about['prediction']}, with confidence {about['confidence']:.1%}.")
    else:
        interval = f"{about['low']:.6g} to {about['high']:.6g}"
        say(f"Node {name} is predicted to be {about['prediction']:.6g}, and likely lies from {interval}.")
    say(f"Its own features decided {about['own_share']:.0%} of that, and other nodes' the rest.\n")
    _say_neighbours(frame)
    say(f"An effect is how far {run.task.effect_unit} would fall without that edge, or without those features.\n")
    if about["own_features"]:
        say_table(["own feature", "effect"], (list(row.values()) for row in about["own_features"]))
    if about["note"]:
        say(about["note"])


def _say_top(frame: "pl.DataFrame", columns: int) -> None:
    if len(frame):
        say_table(frame.columns[:columns], ([str(row[0]), *row[1:columns]] for row in frame.head(_SHOWN).rows()))


def _write_cleaned(tables: dict[str, "pl.DataFrame"], path: Path, graph: "Graph") -> None:
    """Of several tables, each has its name after the file's."""
    from margat.tables.writing import check_destination, write_table

    if not tables:
        warn("--cleaned writes tables of edges, with two links each, and this graph has none.")
    suffix = check_destination(path)
    for name, table in tables.items():
        safe_name = re.sub(r"[^\w-]", "_", name)
        file = path if len(tables) == 1 else path.with_name(f"{path.name[: -len(suffix)]}-{safe_name}{suffix}")
        check_output(file, graph)
        write_table(table, file)


@with_graph_options
def audit(
    folder: RunFolder,
    data: GraphOptions,
    out: TableFile,
    cleaned: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the edge table without the suspects.")
    ] = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="Edges above this suspicion are suspects.")] = 0.5,
    labels_out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every label's suspicion.")] = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Rank the edges by how likely they are to be false, and list the labels that look wrong."""
    from margat.analysis.audit import audit_edges
    from margat.analysis.graph_analysis import GraphAnalysis
    from margat.analysis.labels import audit_labels
    from margat.analysis.links import tables_without
    from margat.tables.writing import check_destination, write_table

    paths = [path for path in (out, cleaned, labels_out) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise MargatError("--out, --cleaned and --labels-out must name different files.")
    for path in paths:
        check_destination(path)
    analysis = GraphAnalysis(*_open(folder, data, device, *paths))
    edges, labels = audit_edges(analysis), audit_labels(analysis)
    suspects = edges["edge"].filter(edges["suspicion"] > threshold)
    doubtful = labels.filter(labels["suspicion"] > _DOUBTFUL)
    write_table(edges.drop("edge"), out)
    if cleaned:
        _write_cleaned(tables_without(analysis.graph, suspects.to_numpy()), cleaned, analysis.graph)
    if labels_out:
        write_table(labels, labels_out)
    if json:
        counts = {"edges": len(edges), "suspect_edges": len(suspects)}
        return emit({"out": str(out), **counts, "suspect_labels": doubtful.head(1000).to_dicts()})
    say(f"{len(suspects):,} of {len(edges):,} edges have a suspicion above {threshold:g}. All are ranked in {out}.")
    _say_top(edges, 6)
    say(f"{len(doubtful):,} of {len(labels):,} labels look wrong. --labels-out FILE ranks all.")
    _say_top(doubtful, 5)


@with_graph_options
def report(
    folder: RunFolder,
    data: GraphOptions,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Write one HTML page on how good the model is, and why. It works offline."""
    from margat import _files
    from margat.analysis.graph_analysis import GraphAnalysis
    from margat.analysis.report import render
    from margat.tables.writing import check_destination

    check_destination(out, (".html", ".htm"))
    _files.write(out, render(GraphAnalysis(*_open(folder, data, device, out, scoring=True))))
    if json:
        return emit({"out": str(out)})
    say(f"Wrote {out}. Open it in a browser.")

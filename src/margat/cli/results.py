"""The commands that use a trained run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from margat.cli.options import Device, GraphOptions, Json, RunFolder, check_output, open_run, with_graph_options
from margat.cli.output import emit, say, say_metrics, say_table, tell_notes
from margat.errors import MargatError, warn

TableFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file.")]
_SHOWN = 5
_MOST_NEIGHBOURS = 25


def _open(
    folder: Path, data: GraphOptions, device: str, *outputs: Path | None, scoring: bool = False
) -> tuple[Any, Any]:
    run = open_run(folder, device)
    graph = data.load(run=run)
    for path in filter(None, outputs):
        check_output(path, graph)
    tell_notes(graph.notes)
    if scoring and not (data.graph or data.nodes):
        from margat.training.checkpoint import label_digest

        if label_digest(graph) != run.digests["labels or split"]:
            warn("The graph's labels or split have changed since training, so these scores may include training nodes.")
    return run, run.for_scoring(graph) if scoring else run.aligned(graph)


@with_graph_options
def predict(folder: RunFolder, data: GraphOptions, out: TableFile, device: Device = "cpu", json: Json = False) -> None:
    """Write each node's prediction, confidence and class probabilities."""
    from margat.analysis.tables import prediction_table
    from margat.tables.writing import check_destination, write_table

    check_destination(out)
    run, graph = _open(folder, data, device, out)
    write_table(prediction_table(graph, run.probabilities(graph), run.model.task), out)
    if json:
        return emit({"out": str(out), "nodes": graph.num_nodes})
    say(f"Wrote {graph.num_nodes:,} predictions to {out}.")


@with_graph_options
def evaluate(folder: RunFolder, data: GraphOptions, device: Device = "cpu", json: Json = False) -> None:
    """Score a run on a graph's labels."""
    run, graph = _open(folder, data, device, scoring=True)
    metrics = run.evaluate(graph)
    if json:
        return emit({"metrics": metrics})
    say_metrics(metrics, per_class=True)


@with_graph_options
def explain(
    folder: RunFolder,
    data: GraphOptions,
    node: Annotated[str, typer.Option(metavar="ID", help="The node to explain.")],
    heads: Annotated[bool, typer.Option("--heads", help="Show the weights of each head too.")] = False,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Show a node's prediction, and the neighbours and features behind it."""
    from margat.analysis.explain import explain as explanation

    run, graph = _open(folder, data, device)
    frame = explanation(run.model, graph, node, heads=heads)
    about = frame.select("node", "node_prediction", "confidence", "own_share", "own_features", "note").row(
        -1, named=True
    )
    frame = frame.drop(list(about))
    about["prediction"] = about.pop("node_prediction")
    if json:
        return emit({**about, "neighbours": frame.to_dicts()})
    say(f"Node {about['node']} is predicted to be {about['prediction']}, with confidence {about['confidence']:.1%}.")
    say(f"Its own features decided {about['own_share']:.0%} of that, and other nodes' the rest.\n")
    weights = [name for name in frame.columns if name.startswith("weight_")]
    layers = range(1, run.model.settings.layers + 1)
    rows = frame.to_dicts()
    say_table(
        [
            "neighbour",
            "label",
            "prediction",
            "effect",
            "uniform",
            *(name.replace("weight_", "layer ").replace("_", " ") for name in weights),
            "dropped in",
        ],
        (
            [
                "(itself)" if row["is_self"] else str(row["neighbour"]),
                *(row[name] for name in ("label", "prediction", "effect", "uniform", *weights)),
                ", ".join(str(layer) for layer in layers if row[f"dropped_{layer}"]),
            ]
            for row in [*rows[:-1][:_MOST_NEIGHBOURS], rows[-1]]
        ),
    )
    if len(rows) - 1 > _MOST_NEIGHBOURS:
        say(f"... and {len(rows) - 1 - _MOST_NEIGHBOURS:,} more neighbours; --json lists all.")
    say("An effect is how far the prediction's log-odds would fall without that edge, or without those features.\n")
    if about["own_features"]:
        say_table(["own feature", "effect"], (list(row.values()) for row in about["own_features"]))
    if about["note"]:
        say(about["note"])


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
    from margat.analysis.labels import audit_labels
    from margat.analysis.survey import Survey
    from margat.analysis.tables import edge_table
    from margat.tables.writing import check_destination, write_table

    paths = [path for path in (out, cleaned, labels_out) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise MargatError("--out, --cleaned and --labels-out must name different files.")
    for path in paths:
        check_destination(path)
    run, graph = _open(folder, data, device, *paths)
    survey = Survey(run.model, graph)
    edges, labels = audit_edges(survey, run.seed), audit_labels(survey, run.seed)
    suspects, doubtful = (
        edges["edge"].filter(edges["suspicion"] > threshold),
        labels.filter(labels["suspicion"] > 0.8),
    )
    write_table(edges.drop("edge"), out)
    if cleaned:
        write_table(edge_table(graph, without=suspects.to_numpy()), cleaned)
    if labels_out:
        write_table(labels, labels_out)
    if json:
        return emit(
            {
                "out": str(out),
                "edges": len(edges),
                "suspect_edges": len(suspects),
                "suspect_labels": doubtful.head(1000).to_dicts(),
            }
        )
    for count, what, frame, columns in (
        (
            len(suspects),
            f"{len(edges):,} edges have a suspicion above {threshold:g}. All are ranked in {out}.",
            edges,
            6,
        ),
        (len(doubtful), f"{len(labels):,} labels look wrong. --labels-out FILE ranks all.", doubtful, 5),
    ):
        say(f"{count:,} of {what}")
        if len(frame):
            say_table(frame.columns[:columns], ([str(row[0]), *row[1:columns]] for row in frame.head(_SHOWN).rows()))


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
    from margat.analysis.report import render
    from margat.analysis.survey import Survey
    from margat.tables.writing import check_destination

    check_destination(out, (".html", ".htm"))
    run, graph = _open(folder, data, device, scoring=True)
    _files.write(out, render(Survey(run.model, graph), run.seed))
    if json:
        return emit({"out": str(out)})
    say(f"Wrote {out}. Open it in a browser.")

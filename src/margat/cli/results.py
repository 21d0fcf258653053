"""The commands that predict with a trained run: `predict`, `review`, `embed` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from margat.cli import links
from margat.cli.opening import TableFile, open_graph, sharing
from margat.cli.options import AllLabels, Device, GraphOptions, Json, RunFolder, check_not_input, with_graph_options
from margat.cli.output import emit, say, say_metrics, say_table
from margat.errors import warn
from margat.run.folder import holds_links

if TYPE_CHECKING:
    from margat.reading.graph import Graph
    from margat.run.run import Run

Coverage = Annotated[
    float | None, typer.Option(help="Give sets of classes, or intervals, that hold this share, as 0.9.")
]
ClassName = Annotated[str | None, typer.Option("--class", metavar="NAME", help="Of two classes, the rarer by default.")]
_SHOWN = 3


@with_graph_options
def predict(
    folder: RunFolder,
    data: GraphOptions,
    out: TableFile,
    only: Annotated[Path | None, typer.Option(metavar="IDS_FILE", help="Score only the nodes that it lists.")] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For links: each source and target to score.")
    ] = None,
    reasons: links.Reasons = False,
    all_labels: AllLabels = False,
    coverage: Coverage = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Write each node's prediction: with class probabilities, or with an interval for a number. Or score pairs."""
    from margat.database.ids import find_nodes, id_series
    from margat.tables.formats.writing import check_destination, write_table
    from margat.tables.schemas.id_list import read_ids

    check_destination(out)
    check_not_input(out, only, pairs)
    if holds_links(folder):
        links.refuse("rows", only=only, all_labels=all_labels, coverage=coverage)
        return links.predict(folder, data, out, pairs, device, reasons=reasons, json=json)
    links.refuse("links", pairs=pairs, reasons=reasons)
    ids: list[str] = []

    def listed(run: "Run", graph: "Graph") -> list[str]:
        assert only is not None
        column = None if run.schema is None else run.schema.id_column
        known = None if run.question else id_series(graph._base)
        if run.schema is not None and (question := run.question) is not None:
            entities = run.schema.tables[question.entities]
            column = entities.id if entities.is_given and isinstance(entities.id, str) else question.path[-1]
        ids.extend(read_ids(only, [column] if column else [], known, data.encoding))
        return ids

    run, (encoded, _) = open_graph(folder, data, device, out, all_labels=all_labels, ids=listed if only else None)
    nodes = None if only is None else find_nodes(encoded.database, ids)
    with sharing(device) as ranks:
        table = run.predicted_table(encoded.shared_by(ranks), nodes, coverage)
    if ranks.rank:
        return None
    write_table(table, out)
    if json:
        return emit({"out": str(out), "nodes": len(table)})
    say(f"Wrote {len(table):,} predictions to {out}.")


@with_graph_options
def review(
    folder: RunFolder,
    data: GraphOptions,
    out: TableFile,
    top: Annotated[int, typer.Option(min=1, help="How many nodes to write.")] = 100,
    class_name: ClassName = None,
    all_labels: AllLabels = False,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Rank the unlabelled nodes for a person to look at, each with its reasons."""
    from margat.analysis.review import review as ranked
    from margat.tables.formats.writing import check_destination, write_table

    check_destination(out)
    run, prepared = open_graph(folder, data, device, out, all_labels=all_labels)
    table, queue = ranked(run, prepared, top, class_name)
    write_table(table, out)
    name = None if queue.toward is None else run.task.group_names()[queue.toward]
    if not len(queue.nodes):
        warn("Every node has a label, so none waits for a review.")
    if json:
        return emit({"out": str(out), "nodes": len(table), "unlabelled": len(queue.nodes), "class": name})
    order = "the least certain first" if name is None else f"by their probability of {name!r}"
    say(f"Wrote {len(table):,} of {len(queue.nodes):,} unlabelled nodes to {out}, {order}.")
    for node, score, reasons in table.head(_SHOWN).select("id", "score", "reasons").rows():
        say(f"  {node} ({score:.3g}): {reasons}.")


@with_graph_options
def embed(folder: RunFolder, data: GraphOptions, out: TableFile, device: Device = "cpu", json: Json = False) -> None:
    """Write the vector that the network has learned for each node."""
    import polars as pl

    from margat.database.ids import key_columns
    from margat.tables.formats.writing import check_destination, write_table

    check_destination(out)
    run, (encoded, _) = open_graph(folder, data, device, out)
    with sharing(device) as ranks:
        vectors = run.embed(encoded.shared_by(ranks))
    if ranks.rank:
        return None
    columns = pl.from_numpy(vectors, [f"e{place}" for place in range(vectors.shape[1])], orient="row")
    write_table(key_columns(encoded.database).hstack(columns), out)
    if json:
        return emit({"out": str(out), "nodes": len(vectors), "width": vectors.shape[1]})
    say(f"Wrote {len(vectors):,} vectors of {vectors.shape[1]} numbers to {out}.")


def _say_decisions(split: str, decisions: dict[str, Any]) -> None:
    from margat.tasks import METRIC_NAMES

    say()
    say_table(
        [f"95% interval ({split})", "from", "to"],
        ([METRIC_NAMES[name], *ends] for name, ends in decisions["intervals"].items()),
    )
    if "budgets" in decisions:
        say()
        say_table(
            [f"reviewed for {decisions['class']}", "precision", "recall"],
            (list(row.values()) for row in decisions["budgets"]),
        )
    for row in decisions.get("thresholds", ()):
        if row["threshold"] is None:
            say(f"No threshold reaches a {row['goal']} of {row['wanted']:g} on the validation nodes.")
        else:
            say(
                f"A threshold of {row['threshold']:.4g} reaches a {row['goal']} of {row['wanted']:g} on the validation "
                f"nodes. Of the {split} nodes it flags {row['flagged']:,}, with precision {row['precision'] or 0:.3f} "
                f"and recall {row['recall'] or 0:.3f}."
            )
    if coverage := decisions.get("coverage"):
        say(f"At a coverage of {coverage['wanted']:g}, {coverage['measured']:.1%} of the {split} labels are covered.")


@with_graph_options
def evaluate(
    folder: RunFolder,
    data: GraphOptions,
    budgets: Annotated[
        list[int] | None, typer.Option("--budget", min=1, help="How many nodes can be reviewed. Repeatable.")
    ] = None,
    precision: Annotated[float | None, typer.Option(help="Find the threshold for this precision.")] = None,
    recall: Annotated[float | None, typer.Option(help="Find the threshold for this recall.")] = None,
    class_name: ClassName = None,
    coverage: Coverage = None,
    top: Annotated[int | None, typer.Option(min=1, help="For links: how long the lists are; 10 by default.")] = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Score a run on a graph's labels, or on its held-out links."""
    from margat.analysis.decisions import decision_scores

    if holds_links(folder):
        links.refuse(
            "rows", budget=budgets, precision=precision, recall=recall, coverage=coverage, **{"class": class_name}
        )
        return links.evaluate(folder, data, top or 10, device, json=json)
    links.refuse("links", top=top)
    run, (encoded, examples) = open_graph(folder, data, device, scoring=True)
    with sharing(device) as ranks:
        outputs = run.outputs(encoded.shared_by(ranks))
    if ranks.rank:
        return None
    goals = {"precision": precision, "recall": recall}
    metrics = run.evaluate(examples, run.task.predictions(outputs))
    decisions = decision_scores(
        run, examples, outputs, metrics, budgets=budgets, goals=goals, coverage=coverage, class_name=class_name
    )
    if json:
        return emit({"metrics": metrics, "decisions": decisions})
    say_metrics(metrics, per_class=True)
    if decisions:
        _say_decisions(*list(decisions.items())[-1])

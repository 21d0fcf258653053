"""The commands that predict with a trained run: `predict`, `review`, `embed` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from margat.cli import links
from margat.cli.inputs import predict_inputs
from margat.cli.kinds import or_for_links
from margat.cli.opening import IdList, Only, TableFile, open_explainer, open_graph, open_inputs, sharing
from margat.cli.options import AllLabels, Device, GraphOptions, Json, RunFolder, check_not_input, with_graph_options
from margat.cli.output import emit, say, say_metrics, say_table, tell_notes
from margat.errors import MargatError, warn

if TYPE_CHECKING:
    from margat.reading.dataset import Dataset
    from margat.run.run import Run

Coverage = Annotated[
    float | None, typer.Option(help="How often a set of classes or an interval should be right, such as 0.9.")
]
ClassName = Annotated[
    str | None,
    typer.Option("--class", metavar="NAME", help="The class to look for. Of two, it is the rarer by default."),
]
_SHOWN = 3


def _say_written(count: int, out: Path, json: bool) -> None:
    if json:
        return emit({"out": str(out), "nodes": count})
    say(f"Wrote {count:,} predictions to {out}.")


@with_graph_options
@or_for_links(links.predict, "pairs", "reasons")
def predict(
    folder: RunFolder,
    data: GraphOptions,
    out: TableFile,
    only: Only = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For links: a table of the pairs to score.")
    ] = None,
    reasons: links.Reasons = False,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score a table from `margat inputs`, and read no other.")
    ] = None,
    all_labels: AllLabels = False,
    coverage: Coverage = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Write a prediction for each row or entity, or a score for each pair."""
    from margat.tables.formats.writing import check_destination, write_table

    check_destination(out)
    check_not_input(out, only)
    if inputs is not None:
        if data != GraphOptions() or only or all_labels:
            raise MargatError("--inputs reads no other table. Leave out the tables, their options and --only.")
        return _say_written(predict_inputs(folder, inputs, out, coverage), out, json)
    run, dataset = open_inputs(folder, data, device, out)
    with sharing(device) as writes:
        answers = run.answers(dataset, IdList(only, data.encoding)(run, dataset), all_labels=all_labels)
        table = run.predicted_table(answers, coverage)
    if not writes:
        return None
    tell_notes(answers.notes)
    write_table(table, out)
    _say_written(len(table), out, json)


@with_graph_options
def review(
    folder: RunFolder,
    data: GraphOptions,
    out: TableFile,
    top: Annotated[int, typer.Option(min=1, help="How many nodes to write.")] = 100,
    class_name: ClassName = None,
    only: Only = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only rows from this time; or 7d, for the last week's.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only rows before this time.")] = None,
    all_labels: AllLabels = False,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Rank the unlabelled nodes for a person to look at, each with its reasons."""
    from margat.analysis.review import first_of_slices, waiting_rows
    from margat.analysis.review import review as ranked
    from margat.tables.formats.writing import check_destination, write_table

    check_destination(out)
    check_not_input(out, only)
    listed = IdList(only, data.encoding)

    def chosen(run: "Run", dataset: "Dataset") -> list[str] | None:
        return listed(run, dataset) if only else first_of_slices(run, dataset, top, class_name)

    explainer = open_explainer(folder, data, device, out, all_labels=all_labels, ids=chosen)
    run, waiting = explainer.run, waiting_rows(explainer.prepared, listed.ids, since, until)
    table, queue = ranked(explainer, waiting, top, class_name)
    write_table(table, out)
    name = None if queue.toward is None else run.task.group_names()[queue.toward]
    if not len(queue.nodes):
        warn(
            f"Every node{' that was chosen' if only or since or until else ''} has a label, so none waits for a review."
        )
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
    with sharing(device) as writes:
        vectors = run.embed(encoded)
    if not writes:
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
@or_for_links(links.evaluate, "top")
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
    """Say how well a run predicts the labels or links that it did not learn from."""
    from margat.analysis.decisions import decision_scores
    from margat.run.scoring import to_print

    run, prepared = open_graph(folder, data, device, scoring=True)
    with sharing(device) as writes:
        outputs = run.outputs(prepared.encoded)
    if not writes:
        return None
    goals = {"precision": precision, "recall": recall}
    metrics = to_print(run.evaluate(prepared, outputs))
    decisions = decision_scores(
        run, prepared, outputs, metrics, budgets=budgets, goals=goals, coverage=coverage, class_name=class_name
    )
    if json:
        return emit({"metrics": metrics, "decisions": decisions})
    say_metrics(run, metrics, per_class=True)
    if decisions:
        _say_decisions(*list(decisions.items())[-1])

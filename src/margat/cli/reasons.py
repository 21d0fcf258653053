"""The commands that look into a trained run: `explain`, `audit` and `report`."""

import re
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from margat.cli import links
from margat.cli.kinds import or_for_links
from margat.cli.opening import TableFile, check_audit_files, open_explainer, open_inputs, sharing
from margat.cli.options import AllLabels, Device, GraphOptions, Json, RunFolder, check_output, with_graph_options
from margat.cli.output import emit, say, say_table, tell_notes
from margat.errors import MargatError

if TYPE_CHECKING:
    import polars as pl

    from margat.reading.dataset import Dataset
    from margat.run.run import Run

_SHOWN = 5
_MOST_NEIGHBOURS = 25


def _say_neighbours(records: list[dict[str, Any]], *, attention: bool) -> None:
    *neighbours, itself = records
    names: list[str] = [
        name for name in ("link", "row", "rows", "label", "label_read", "prediction", "effect") if name in itself
    ]
    layers = [name.removeprefix("dropped_") for name in itself if name.startswith("dropped_")]
    if attention:
        names += ["uniform", *(name for name in itself if name.startswith("weight_")), "dropped in"]
    rows = []
    for row in [*neighbours[:_MOST_NEIGHBOURS], itself]:
        row = row | {"dropped in": ", ".join(layer for layer in layers if row[f"dropped_{layer}"])}
        rows.append(["(itself)" if row["is_self"] else str(row["neighbour"]), *(row[name] for name in names)])
    say_table(["linked to", *(name.replace("weight_", "layer ").replace("_", " ") for name in names)], rows)
    if len(neighbours) > _MOST_NEIGHBOURS:
        say(f"... and {len(neighbours) - _MOST_NEIGHBOURS:,} more neighbours; --json lists all.")


def _say_reasons(run: "Run", about: dict[str, Any]) -> None:
    from margat.analysis.wording import Reason, with_effects
    from margat.tasks import Numbers

    reasons = [Reason(each["reason"], each["effect"], "", each["rows"]) for each in about["reasons"]]
    for effect, text, rows in with_effects(run.task, reasons, about["other_effects"]):
        say(f"  {effect:>7}  {text}")
        if rows:
            say(f"{'':11}See {', '.join(map(str, rows))}.")
    unit = "the units of the prediction" if isinstance(run.task, Numbers) else "percentage points"
    say(
        f"The effects are in {unit}, and add up to its difference from a typical one's."
        if reasons
        else "Nothing stands out."
    )


def _say_other_row(about: dict[str, Any]) -> None:
    cells = ", ".join(f"{each['column']} {each['value']}" for each in about["cells"] if each["value"])
    say(f"{about['node']}{f' has {cells}' if cells else ''}. {about['note']}")
    for each in about["reasons"]:
        say(f"  {each['reason']}")
    say()
    _say_neighbours(about["neighbours"], attention=False)


@with_graph_options
@or_for_links(links.explain)
def explain(
    folder: RunFolder,
    data: GraphOptions,
    node: Annotated[
        str, typer.Option(metavar="ID", help="An id; TABLE/ID for another table's; GRAPH/ID if graphs reuse ids.")
    ],
    attention: Annotated[bool, typer.Option("--attention", help="Show each layer's attention too.")] = False,
    heads: Annotated[bool, typer.Option("--heads", help="Show the attention of each head too.")] = False,
    all_labels: AllLabels = False,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Show a node's prediction, and the links and columns behind it."""
    from margat.analysis.explanation_table import as_record
    from margat.analysis.explanation_table import explain as explanation
    from margat.analysis.wording import effect_text

    explainer = open_explainer(
        folder, data, device, all_labels=all_labels, ids=lambda run, _: run.target.entities_named(node)
    )
    run, prepared = explainer.run, explainer.prepared
    about = as_record(explanation(run, prepared, node, heads=heads, explainer=explainer))
    if json:
        return emit(about)
    if about["prediction"] is None:
        return _say_other_row(about)
    if present := run.target.present_text(prepared.database):
        say(f"{run.target.sentence} As of {present}:")
    say(about["answer"])
    _say_reasons(run, about)
    if about["linked"]:
        say(about["linked"])
    if not run.target.names_links:
        return None
    say("\nA link's effect is how far the prediction would fall without it.")
    links = [
        link | {"effect": None if link["effect"] is None else effect_text(run.task, link["effect"])}
        for link in about["neighbours"]
    ]
    _say_neighbours(links, attention=attention or heads)
    if about["note"]:
        say(about["note"])


def _say_top(frame: "pl.DataFrame", columns: list[str]) -> None:
    if len(frame):
        say_table(columns, ([str(row[0]), *row[1:]] for row in frame.head(_SHOWN).select(columns).rows()), longest=150)


def _cleaned_files(path: Path, dataset: "Dataset") -> dict[str, Path]:
    """Of several tables, each has its name after the file's."""
    from margat.tables.formats.writing import check_destination

    names, suffix = (
        ["edges"] if dataset.database.tables is None else dataset.database.tables.schema.edge_tables,
        check_destination(path),
    )
    if not names:
        raise MargatError("--cleaned writes tables of edges, with two links each, and this graph has none. Omit it.")
    stem, safe = path.name[: -len(suffix)], {name: re.sub(r"[^\w-]", "_", name) for name in names}
    return {name: path if len(names) == 1 else path.with_name(f"{stem}-{safe[name]}{suffix}") for name in names}


def _say_cleaning(run: "Run", effects: dict[str, Any]) -> None:
    from margat.tasks import METRIC_NAMES

    removed, lonely = effects["removed_edges"], effects["nodes_left_without_edges"]
    text = f"Cleaning removes {removed:,} edges, and leaves {lonely:,} more nodes with none."
    before, after, metric = effects["validation_before"], effects["validation_after"], effects["metric"]
    if before is not None and after is not None:
        gains = run.task.merit(metric, after) > run.task.merit(metric, before)
        text += f" This model's validation {METRIC_NAMES[metric]} goes from {before:.3f} to {after:.3f}"
        text += "." if gains else ", so validation gains nothing from it."
    say(text)


@with_graph_options
@or_for_links(links.audit, "reviewed")
def audit(
    folder: RunFolder,
    data: GraphOptions,
    out: TableFile,
    cleaned: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the edge table without the suspects.")
    ] = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="Edges above this suspicion are suspects.")] = 0.5,
    labels_out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every label's suspicion.")] = None,
    reviewed: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For links: your verdicts, in the columns source, target and false."),
    ] = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Rank the edges by how likely they are to be false, and list the labels that look wrong."""
    from margat.analysis.audit import MEANING, audit_chunks, cleaning_effects, edge_scores, edges_to_cut, for_task
    from margat.analysis.graph_analysis import GraphAnalysis
    from margat.analysis.label_noise import DOUBTFUL
    from margat.analysis.labels import audit_labels
    from margat.analysis.links import tables_without
    from margat.tables.formats.writing import write_chunks, write_table

    check_audit_files([out, cleaned, labels_out])
    run, dataset = open_inputs(folder, data, device, out, cleaned, labels_out)
    run.target.check_can("audit")
    files = {} if cleaned is None else _cleaned_files(cleaned, dataset)
    for file in files.values():
        check_output(file, dataset, run, folder)
    with sharing(device) as writes:
        analysis = GraphAnalysis(run, run.read(dataset, scoring=True))
        scores, labels = edge_scores(analysis), audit_labels(analysis).drop("node")
    if not writes:
        return None
    tell_notes(analysis.database.notes)
    count, suspects = len(scores.edges), scores.edges[scores.suspicion > threshold]
    doubtful, effects = labels.filter(labels["suspicion"] > DOUBTFUL), None
    if files:
        cut = edges_to_cut(analysis.given, scores, threshold)
        effects = cleaning_effects(run, analysis.prepared, cut)
        for name, table in tables_without(analysis.given, cut).items():
            write_table(table, files[name])
    chunks = (chunk.drop("edge") for chunk in audit_chunks(analysis, scores))
    top = next(chunks)
    write_chunks(chain([top], chunks), out)
    if labels_out:
        write_table(labels, labels_out)
    if json:
        counts: dict[str, Any] = {"edges": count, "suspect_edges": len(suspects), "false_share": scores.false_share}
        counts["false_shares"] = scores.shares
        return emit({"out": str(out), **counts, "cleaning": effects, "suspect_labels": doubtful.head(1000).to_dicts()})
    if scores.false_share is not None:
        say(f"About {scores.false_share:.1%} of the edges are estimated to be false. {for_task(run.task, MEANING)}")
    if len(scores.shares) > 1:
        shares = ([name, "can't tell" if each is None else f"{each:.1%}"] for name, each in scores.shares.items())
        say_table(["link", "false"], shares)
    say(f"{len(suspects):,} of {count:,} edges have a suspicion above {threshold:g}. All are ranked in {out}.")
    _say_top(top, ["source", "target", "suspicion", "reason"])
    if effects is not None:
        _say_cleaning(run, effects)
    say(f"{len(doubtful):,} of {len(labels):,} labels look wrong. --labels-out FILE ranks all.")
    _say_top(doubtful, doubtful.columns[:5])


@or_for_links(links.page)
def _page(folder: Path, data: GraphOptions, out: Path, show: list[str], device: str) -> str:
    from margat.report.page import render

    return render(*open_inputs(folder, data, device, out), show=show)


@with_graph_options
def report(
    folder: RunFolder,
    data: GraphOptions,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    show: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Show this column, even if it matters little. Repeatable."),
    ] = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Write one HTML page on how good the model is, what to look at, and why. It works offline."""
    from margat import _files
    from margat.tables.formats.writing import check_destination

    check_destination(out, (".html", ".htm"))
    _files.write(out, _page(folder, data=data, out=out, show=show or [], device=device))
    if json:
        return emit({"out": str(out)})
    say(f"Wrote {out}. Open it in a browser.")

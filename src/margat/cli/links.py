"""`recommend`, and what the other commands do where links are predicted."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from margat.cli.opening import TableFile, check_audit_files, sharing
from margat.cli.options import Device, GraphOptions, Json, RunFolder, check_not_input, check_output, with_graph_options
from margat.cli.output import emit, say, say_table, tell, tell_notes
from margat.errors import MargatError

if TYPE_CHECKING:
    from fastapi import FastAPI

    from margat.links.scorer import Scorer
    from margat.reading.dataset import Dataset
    from margat.run.link_run import LinkRun

Reasons = Annotated[bool, typer.Option("--reasons", help="For links: add a column that says why.")]
_SHOWN = 5


def open_inputs(folder: Path, data: GraphOptions, device: str, *outputs: Path | None) -> tuple["LinkRun", "Dataset"]:
    from margat._workers import device_named
    from margat.run.link_saving import load_link_run

    run = load_link_run(folder, device_named(device))
    dataset = data.load(run=run)
    for path in filter(None, outputs):
        check_output(path, dataset, run, folder)
    return run, dataset


def open_links(folder: Path, data: GraphOptions, device: str, *outputs: Path | None) -> tuple["LinkRun", "Scorer"]:
    run, dataset = open_inputs(folder, data, device, *outputs)
    scorer = run.read(dataset)
    tell_notes(scorer.graph.database.notes)
    return run, scorer


def about_lines(about: dict[str, Any]) -> str:
    return f"{about['sentence']}\n{about['size']} {about['held_out']}"


def _say_scores(scores: dict[str, Any]) -> None:
    from margat.links.scores import NAMES, comparisons

    lists = {"this model": scores, **scores["baselines"]}
    rows = [["test", name, scores["sources"], *(each[metric] for metric in NAMES)] for name, each in lists.items()]
    say_table(["split", "ranked by", "sources", *(f"{name}@{scores['top']}" for name in NAMES.values())], rows)
    say(" ".join(comparisons(scores)))
    say(f"Those rank every target. The candidates held {scores['candidate_recall']:.1%} of the test links.")
    if (random := scores["against_random"])["roc_auc"] is not None:
        say(f"Against one random target each, which is far easier: ROC AUC {random['roc_auc']:.3f}.")


def train(dataset: "Dataset", out: Path, params: dict[str, Any], *, resume: bool, overwrite: bool, json: bool) -> None:
    from margat import LinkPredictor
    from margat._workers import is_first
    from margat.links.summary import about_links
    from margat.run.folder import predicted_by
    from margat.run.link_training import link_graph

    if not is_first():  # under `torchrun`, the first rank trains alone
        return None
    if resume and not overwrite and predicted_by(out) == "links":
        raise MargatError(f"{out}: already holds a finished run, and links train in one go. Pass --overwrite.")
    estimator, about = LinkPredictor(**params), about_links(link_graph(dataset))
    tell(about_lines(about))
    tell_notes(dataset.notes)
    run = estimator.fit(dataset, out=out, overwrite=overwrite)._run
    if json:
        return emit(
            {
                "metrics": run.metrics,
                "run": str(out),
                "links": about,
                "repeats": run.repeats,
                "network_share": run.ranker.share,
            }
        )
    _say_scores(run.metrics["test"])
    if run.settings.has_trees and run.settings.model != "trees":
        say(f"The network has {run.ranker.share:.0%} of the blend, and the trees the rest.")
    if about["unchanging"]:
        say(f"Taken never to have changed: {', '.join(about['unchanging'][:20])}.")
    if run.repeats:
        say("Links repeat here, so a source's earlier targets are recommended too. --new-only leaves them out.")
    say(f"Refitted on every link, and saved in {out}. Next: margat recommend {out} --out recommendations.csv")


@with_graph_options
def recommend(
    folder: RunFolder,
    data: GraphOptions,
    out: TableFile,
    top: Annotated[int, typer.Option(min=1, help="How many targets for each source.")] = 10,
    only: Annotated[Path | None, typer.Option(metavar="IDS_FILE", help="Only for the sources that it lists.")] = None,
    new_only: Annotated[bool, typer.Option("--new-only", help="Leave out a source's earlier targets.")] = False,
    reasons: Reasons = False,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Write each source's likeliest links, from a run that predicts them."""
    from margat.database.ids import id_series
    from margat.tables.formats.writing import check_destination, write_table
    from margat.tables.schemas.id_list import read_ids

    check_destination(out)
    check_not_input(out, only)
    run, scorer = open_links(folder, data, device, out)
    ids = None if only is None else read_ids(only, run.source_columns, id_series(scorer.graph.database), data.encoding)
    with sharing(device) as writes:
        table = run.recommend(scorer, ids, top=top, new_only=new_only, reasons=reasons)
    if not writes:
        return None
    write_table(table, out)
    if json:
        return emit({"out": str(out), "sources": table["source"].n_unique(), "rows": len(table)})
    say(f"Wrote {len(table):,} recommendations for {table['source'].n_unique():,} sources to {out}.")


def predict(
    folder: Path, data: GraphOptions, out: Path, pairs: Path | None, device: str, *, reasons: bool, json: bool
) -> None:
    from margat.tables.formats.writing import check_destination, write_table

    check_destination(out)
    check_not_input(out, pairs)
    if pairs is None:
        raise MargatError(
            f"{folder}: predicts links. Name the pairs to score with --pairs FILE, or use `margat recommend`."
        )
    run, scorer = open_links(folder, data, device, out)
    write_table(table := run.score_pairs(scorer, pairs, reasons=reasons), out)
    if json:
        return emit({"out": str(out), "pairs": len(table)})
    say(f"Wrote the scores of {len(table):,} pairs to {out}.")


def evaluate(folder: Path, data: GraphOptions, top: int | None, device: str, *, json: bool) -> None:
    run, scorer = open_links(folder, data, device)
    metrics = run.evaluate(scorer, top or 10)
    if json:
        return emit({"metrics": metrics})
    _say_scores(metrics["test"])


def explain(folder: Path, data: GraphOptions, node: str, device: str, *, json: bool) -> None:
    from margat.links.naming import find_targets, target_names

    run, scorer = open_links(folder, data, device)
    table = run.recommend(scorer, [node], reasons=True)
    if (named := target_names(graph := scorer.graph)) is not None:
        names = named[1].gather(find_targets(graph, table["target"].cast(str)) - graph.targets.start)
        table = table.insert_column(2, names.alias("name"))
    if json:
        return emit({"node": node, "recommendations": table.to_dicts()})
    say(f"The likeliest links of {node}, each with its score:")
    for row in table.iter_rows(named=True):
        name = f" ({row['name']})" if row.get("name") else ""
        say(f"  {row['score']:.3f}  {row['target']}{name}")
        say(f"{'':9}{row['reasons']}")


def audit(
    folder: Path,
    data: GraphOptions,
    out: Path,
    reviewed: Path | None,
    cleaned: Path | None,
    threshold: float,
    device: str,
    *,
    json: bool,
) -> None:
    from margat.links.verdicts import audit_table, rows_without
    from margat.run.link_saving import keep_verdicts
    from margat.tables.formats.writing import write_table

    check_audit_files([out, cleaned], reviewed)
    run, scorer = open_links(folder, data, device, out, cleaned)
    verdicts = run.verdicts if reviewed is None else keep_verdicts(folder, scorer.graph, reviewed)
    table = audit_table(scorer, verdicts, run.request.seed)
    suspects, judged = table.filter(table["suspicion"] > threshold)["link"].to_numpy(), table["false"].count()
    if cleaned is not None and not judged:
        raise MargatError(
            f"{folder}: has no verdicts on these links, and without any the suspicion only orders them, so --cleaned "
            f"would cut true ones. Audit without --cleaned, fill in `false` for some rows of {out}, and pass a copy "
            "as --reviewed."
        )
    write_table(table.drop("link"), out)
    if cleaned is not None:
        write_table(rows_without(scorer.graph, suspects), cleaned)
    if json:
        return emit({"out": str(out), "edges": len(table), "suspect_edges": len(suspects), "reviewed": judged})
    say(f"All {len(table):,} links are ranked in {out}.")
    top = table.head(_SHOWN).drop("link", "false")
    say_table(top.columns, ([str(row[0]), str(row[1]), *row[2:]] for row in top.rows()), longest=300)
    if judged:
        say(f"{len(suspects):,} have a suspicion above {threshold:g}.")
        say(f"It has learned from {judged:,} verdicts, which the run keeps. Those links come last.")
    else:
        say(
            "With no verdicts the suspicion only orders the links. Fill in `false` for some, and pass the file as "
            "--reviewed."
        )


def page(folder: Path, data: GraphOptions, out: Path, show: list[str], device: str) -> str:
    from margat.report.links import render

    return render(*open_inputs(folder, data, device, out), show=show)


def routes(folder: Path, data: GraphOptions, token: str | None, device: str) -> "FastAPI":
    from margat.server.links import new_link_app

    return new_link_app(*open_links(folder, data, device), token)

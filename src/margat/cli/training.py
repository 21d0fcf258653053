"""`train` and `tune`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from margat.cli import links, options
from margat.cli.options import GraphOptions, settings_of, with_graph_options
from margat.cli.output import emit, headline, say, say_metrics, say_table, tell, tell_notes
from margat.cli.questions import question_lines, rule_text
from margat.errors import MargatError

if TYPE_CHECKING:
    from margat.estimators.estimator import NodeEstimator
    from margat.reading.dataset import Dataset
    from margat.run.run import Run

_MOST_UNCHANGING = 20
_MANY_LABELS = 10_000
Out = Annotated[Path, typer.Option(metavar="RUN", help="The folder for the trained model.")]


def _loaded(data: GraphOptions, params: dict[str, Any]) -> "Dataset":
    from margat import NodeClassifier
    from margat._workers import warnings_of_first

    NodeClassifier(**params)  # which checks the arguments before the graph loads
    with warnings_of_first():
        return data.load(params["seed"])


def _estimator(dataset: "Dataset", params: dict[str, Any]) -> "NodeEstimator":
    """The one that the graph's labels call for."""
    from margat import NodeClassifier, NodeRegressor
    from margat._workers import is_first
    from margat.analysis.summary import summarise
    from margat.tasks import Numbers, task_for

    if (tables := dataset.database.tables) is not None and tables.labels is not None and tables.labels.doubt:
        raise MargatError(tables.labels.doubt)
    if is_first():
        summary, doubts = summarise(dataset), dataset.doubts
        about = summary["question"]
        tell("\n".join(question_lines(about, has_classes=bool(summary["classes"]))) if about else headline(summary))
        tell_notes([note for note in summary["warnings"] if note not in doubts])  # training stops at those
    return (NodeRegressor if task_for(dataset.examples.labels) is Numbers else NodeClassifier)(**params)


def _about_text(run: "Run") -> list[str]:
    """With many labels, the words alone do nearly as well."""
    from margat.features.sentences.files import SUGGESTED

    if run.encoder is None or run.split is None or run.encoder.meanings or not run.encoder.text_columns:
        return []
    if (labels := len(run.split.nodes)) > _MANY_LABELS:
        return []
    return [
        f"Column {run.encoder.text_columns[0][1]!r} is text, and {labels:,} labels teach little about its words. A "
        f"pretrained model may do better: pip install 'margat[text]', and train with --set text_model={SUGGESTED}"
    ]


def _conclude(run: "Run | None", out: Path, json: bool, **more: Any) -> None:
    """Of several workers, only the first has a run."""
    from margat.run.scoring import to_print

    if run is None:
        return
    metrics = to_print(run.metrics)
    tell_notes(run.findings.notes + _about_text(run))
    if json:
        facts = {"run": str(out), "finished": run.finished, "epochs": len(run.history), "best_epoch": run.best_epoch}
        facts |= {"refitted": run.refit is not None, "inputs": run.findings.model_dump()}
        if run.trial is not None:
            facts["trial"] = run.trial.model_dump()
        if run.periods is not None:
            facts["question"] = run.periods.model_dump()
        if (aside := run.trust.aside) is not None:
            facts["screening"] = {"edges": len(aside.ends), "evidence": aside.evidence}
        if run.trust.judges:
            facts["wrong_links"] = {name: judge.share for name, judge in run.trust.judges.items()}
        return emit(
            {"metrics": metrics, **facts, "members": run.members(), "settings": run.settings.model_dump(), **more}
        )
    say_metrics(run, metrics)
    if run.periods is not None:
        say(rule_text(run.periods.model_dump(), metrics))
    if len(members := run.members()) > 1:
        say()
        say_table(["member", "weight", f"validation {run.settings.metric}"], (list(each.values()) for each in members))
    if run.trial is not None:
        say(run.trial.sentence)
    findings = run.findings
    if findings.shares and run.schema is not None:
        say(f"The trees' gain comes from {findings.with_shares(list(findings.shares))}.")
    if findings.unchanging:
        say(f"Taken never to have changed: {findings.with_shares(findings.unchanging, _MOST_UNCHANGING)}.")
    if run.refit is not None:
        say("For later rows, the model was refitted on every label. The scores come from before that.")
    saved = f"epoch {run.best_epoch} of {len(run.history)}" if run.history else "the model"
    say(f"Saved {saved} in {out}. Next: margat predict {out} --out predictions.csv")


@with_graph_options
def train(
    data: GraphOptions,
    out: Out,
    model: options.Model = None,
    preset: options.Preset = "default",
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run's checkpoint, if it has one.")] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train a model, and save it as a run."""
    from margat.run.folder import check_free

    params = {"preset": preset, "seed": seed, "device": device, **settings_of(model, config, assignments)}
    if "RANK" not in os.environ:  # before the graph loads. Several workers must agree, which comes later.
        check_free(out, resume=resume, overwrite=overwrite)
    dataset = _loaded(data, params)
    if data.is_for_links(dataset):
        return links.train(dataset, out, params, resume=resume, overwrite=overwrite, json=json)
    estimator = _estimator(dataset, params)
    try:
        estimator.fit(dataset, progress=True, out=out, resume=resume, overwrite=overwrite)
    except KeyboardInterrupt:
        if estimator._fitted is not None:
            _conclude(estimator._fitted, out, json)
            tell("Interrupted. The best model so far is saved; the same command with --resume goes on.")
        raise typer.Exit(130) from None
    _conclude(estimator._fitted, out, json)


@with_graph_options
def tune(
    data: GraphOptions,
    out: Out,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Stop at this many trials in all; 30 if no time is given.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long. The first trial always ends.")
    ] = None,
    model: options.Model = None,
    preset: options.Preset = "default",
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Search for settings on validation scores, and save the best model as a run. Run it again to go on."""
    params = {"preset": preset, "seed": seed, "device": device, **settings_of(model, config, assignments)}
    dataset = _loaded(data, params)
    if data.is_for_links(dataset):
        raise MargatError("Links have no search for settings. Use `margat train`.")
    estimator = _estimator(dataset, params)
    estimator.tune(dataset, out, trials=trials, minutes=minutes, overwrite=overwrite, progress=True)
    _conclude(estimator._run, out, json, trials=estimator.trials_)

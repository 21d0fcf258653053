"""`train` and `tune`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from margat.cli import options
from margat.cli.options import GraphOptions, request_of, with_graph_options
from margat.cli.output import emit, headline, say, say_metrics, tell, tell_notes

Out = Annotated[Path, typer.Option(metavar="RUN", help="The folder for the trained model.")]


def _describe(graph: Any) -> None:
    from margat.analysis.summary import summarise

    summary = summarise(graph)
    tell(headline(summary))
    tell_notes(summary["warnings"])


def _announce(trainer: Any) -> None:
    from margat.kernels.backends import backend_name
    from margat.training.memory import capacity, full_batch_bytes

    settings, model = trainer.settings, trainer.model
    needed = full_batch_bytes(trainer.batches.inputs.graph, settings, model.task.classes)
    how = (
        f"in sampled batches of {settings.batch_size:,} with fan-out {list(settings.fanout)}"
        if settings.batch_size
        else "full-batch"
    )
    tell(
        f"Training {settings.model} {how}, on the {backend_name(next(model.network.parameters()))} kernels. A "
        "full batch "
        f"needs about {needed / 1e9:,.2f} of this device's {capacity(model.device) / 1e9:.0f} GB."
    )
    if trainer.progress.epoch or trainer.progress.step:
        tell(f"Resuming after epoch {trainer.progress.epoch}, step {trainer.progress.step}.")


def _conclude(run: Any, out: Path, json: bool, **more: Any) -> None:
    model = run.model
    if json:
        facts = {
            "run": str(out),
            "finished": run.finished,
            "epochs": len(model.history),
            "best_epoch": model.best_epoch,
        }
        return emit({"metrics": run.metrics, **facts, "settings": asdict(model.settings), **more})
    say_metrics(run.metrics)
    say(
        f"Saved epoch {model.best_epoch} of {len(model.history)} in {out}. Next: margat predict {out} --out "
        "predictions.csv"
    )


@with_graph_options
def train(
    data: GraphOptions,
    out: Out,
    model: options.Model = "cgat",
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
    request = request_of(model, preset, config, assignments)

    from margat.classifier.resumable import check_free, train_into
    from margat.training.fit import device_named
    from margat.training.ranks import joined, restarts

    resume = resume or restarts() > 0
    with joined(device_named(device)) as ranks:
        if ranks.size == 1:  # before the graph loads. Several ranks must agree, which comes later.
            check_free(out, resume=resume, overwrite=overwrite)
        graph = data.load(seed)
        if ranks.rank == 0:
            _describe(graph)
        run = train_into(
            out, graph, preset, request, seed, ranks, resume=resume, overwrite=overwrite, announce=_announce
        )
    if run is not None:
        _conclude(run, out, json)
        if not run.finished:
            tell("Interrupted. The best model so far is saved; the same command with --resume goes on.")
            raise typer.Exit(130)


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
    model: options.Model = "cgat",
    preset: options.Preset = "default",
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Search for settings on validation scores, and save the best model as a run. Run it again to go on."""
    request = request_of(model, preset, config, assignments)

    from margat.training.fit import device_named
    from margat.tuning import Search

    graph = data.load(seed)
    _describe(graph)
    search = Search(graph, out, preset, request, seed, device_named(device))
    run, count = search.run(trials or (30 if minutes is None else None), minutes, overwrite=overwrite, tell=tell)
    _conclude(run, out, json, trials=count)

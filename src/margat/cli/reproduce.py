"""`reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from margat.cli.options import Json
from margat.cli.output import emit, say, tell

_NAMES = (
    "The paper's: classification, ablation, ablation-noise, robustness, depth, top-k, smoothing, selection, or paper "
    "for all those. The default preset's: accuracy, noise, ingredients, tuning, audit, sampling."
)


def reproduce(
    experiment: Annotated[str, typer.Argument(help=_NAMES, show_default=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for tables, figures and rows.")],
    seeds: Annotated[int | None, typer.Option(min=1, help="How many seeds, counted from 0.")] = None,
    datasets: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Only these, joined by commas.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="One seed, one data set and two epochs: a check, not a result.")
    ] = False,
    json: Json = False,
) -> None:
    """Run an experiment, and write its table, figure and rows. Run it again to go on after an interruption."""
    from margat.reproduce.catalogue import reproduce as run

    names = [name.strip().lower() for given in datasets or [] for name in given.split(",")]
    tables = run(experiment, out, seeds, names, quick=quick, tell=tell)
    if json:
        return emit({"out": str(out), "tables": {name: table.to_dicts() for name, table in tables.items()}})
    for name in tables:
        say((out / f"{name}.md").read_text(encoding="utf-8"))

"""Runs an experiment by name, and writes its table, figure and rows."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import polars as pl

from margat import _files
from margat.analysis.smoothing import lazy_walk
from margat.errors import MargatError, choices
from margat.reproduce import plots, tables
from margat.reproduce.experiment import Experiment, Point
from margat.reproduce.paper import PAPER
from margat.reproduce.robust import ROBUST
from margat.reproduce.trials import Ledger, Trial, dataset

EXPERIMENTS = PAPER | ROBUST
_COMPANIONS = {"paper": list(PAPER), "depth": ["depth", "curves"]}  # figure 3 comes from the same runs
_QUICK = {"epochs": 2, "hidden": 32, "heads": 2}  # the default's shape, so that few kernels are compiled
_WALK_STEPS = 16


def _shortened(trial: Trial) -> Trial:
    extra = "tune:0" if trial.extra.startswith("tune") else trial.extra
    return replace(trial, request=trial.request | _QUICK, extra=extra)


def points_of(experiment: Experiment, seeds: int | None, datasets: list[str], *, quick: bool) -> list[Point]:
    names = (
        [name for name in experiment.datasets if name in datasets]
        if datasets
        else experiment.datasets[: 1 if quick else None]
    )
    points = [
        point
        for name in names
        for seed in range(seeds or (1 if quick else experiment.seeds))
        for point in experiment.points(name, seed)
    ]
    if quick:
        return [point._replace(trial=_shortened(point.trial)) for point in points]
    return points


def _walk_cells(name: str) -> pl.DataFrame:
    curves = zip(("Measured", "Theorem 3's bound"), lazy_walk(dataset(name, 0).encoded, _WALK_STEPS), strict=True)
    cell = {"panel": "Lazy walk's distance from its limit", "dataset": name, "seeds": 1}
    return pl.DataFrame(
        [
            {**cell, "series": series, "x": float(step), "mean": round(value, 3)}
            for series, values in curves
            for step, value in enumerate(values, 1)
        ]
    )


def write_results(name: str, rows: pl.DataFrame, out: Path) -> pl.DataFrame:
    experiment, cells = EXPERIMENTS[name], tables.summary(rows)
    if name == "smoothing":
        cells = pl.concat([cells, *map(_walk_cells, rows["dataset"].unique())], how="diagonal_relaxed")
    flat = rows.with_columns(pl.col("value").cast(pl.List(pl.String)).list.join(" ")).drop("curve")
    _files.write(out / f"{name}-rows.csv", flat.write_csv())
    _files.write(out / f"{name}.csv", cells.write_csv())
    _files.write(out / f"{name}.md", tables.markdown(cells, experiment.x_name))
    _files.write(out / f"{name}.png", plots.figure(cells, experiment))
    return cells


def reproduce(
    name: str, out: Path, seeds: int | None, datasets: list[str], *, quick: bool, tell: Callable[[str], None]
) -> dict[str, pl.DataFrame]:
    """Each experiment's cells. Trials that `out` already holds are not run again."""
    if name not in (known := [*EXPERIMENTS, "paper"]):
        raise MargatError(f"There is no experiment {name!r}. {choices(name, known)}")
    parts = _COMPANIONS.get(name, [name])
    offered = dict.fromkeys(each for part in parts for each in EXPERIMENTS[part].datasets)
    if unknown := [each for each in datasets if each not in offered]:
        raise MargatError(f"The experiment {name} doesn't use {unknown[0]!r}. {choices(unknown[0], offered)}")
    ledger, written = Ledger(out), {}
    for part in parts:
        points, rows = points_of(EXPERIMENTS[part], seeds, datasets, quick=quick), {}
        trials = {repr(point.trial): point for point in points}
        for number, (key, point) in enumerate(trials.items(), 1):
            tell(f"{part} {number}/{len(trials)}: {point.trial.dataset}, {point.series}, seed {point.trial.seed}")
            rows[key] = ledger.row(point.trial)
        if points:
            written[part] = write_results(
                part, tables.seed_rows((point, rows[repr(point.trial)]) for point in points), out
            )
    return written

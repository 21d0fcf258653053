"""From an experiment's rows to its table. The manual's tables come from here too."""

import json
from collections.abc import Iterable
from typing import Any

import polars as pl

from margat.reproduce.experiment import Point

DATASET_NAMES = {
    "ppi": "PPI (labels rebuilt)",
    "amazon-photo": "Amazon Photo",
    "chameleon-filtered": "Chameleon, filtered",
}
_NOT_PERCENT = ("loss", "spread", "trials")
_CELL = ["panel", "dataset", "series", "x"]
_MOST_COLUMNS = 8


def dataset_name(name: str) -> str:
    return DATASET_NAMES.get(name, name.capitalize())


def seed_rows(results: Iterable[tuple[Point, dict[str, Any]]]) -> pl.DataFrame:
    """A row for each point, with its settings and its data's checksum. A curve's values are a list."""
    rows = []
    for point, row in results:
        measured, scale = row[point.measure], 1 if point.measure in _NOT_PERCENT else 100
        values = [round(scale * value, 6) for value in (measured if isinstance(measured, list) else [measured])]
        cell = {
            "panel": point.panel,
            "dataset": row["dataset"],
            "series": point.series,
            "x": point.x,
            "rival": point.rival,
        }
        facts = {name: row[name] for name in ("seed", "train_on", "val", "best_epoch", "epochs", "data")}
        rows.append(
            {
                **cell,
                "measure": point.measure,
                "value": values,
                "curve": isinstance(measured, list),
                **facts,
                "settings": json.dumps(row["settings"]),
            }
        )
    return pl.DataFrame(
        rows, schema_overrides={"x": pl.Float64, "value": pl.List(pl.Float64)}, infer_schema_length=None
    )


def summary(rows: pl.DataFrame) -> pl.DataFrame:
    """The mean and standard deviation over seeds of each cell. A curve runs as far as all its seeds do."""
    rows = rows.with_columns(standing=pl.col("val").mean().over(*_CELL, "rival"))
    rows = rows.filter(pl.col("rival") == pl.col("rival").sort_by("standing", "rival").last().over(_CELL))
    rows = rows.with_columns(pl.col("value").list.head(pl.col("value").list.len().min().over(_CELL)))
    rows = rows.with_columns(step=pl.int_ranges(1, pl.col("value").list.len() + 1)).explode("value", "step")
    rows = rows.with_columns(x=pl.when("curve").then("step").otherwise("x"))
    cells = rows.group_by(_CELL, maintain_order=True).agg(
        mean=pl.col("value").mean(), std=pl.col("value").std(), seeds=pl.len(), chosen=pl.first("rival")
    )
    return cells.with_columns(pl.col("mean", "std").round_sig_figs(6))


def _text(cell: dict[str, Any], *, small: bool) -> str:
    form = ".3g" if small else ".1f"
    return format(cell["mean"], form) + (
        "" if cell["std"] is None else " ± " + format(cell["std"], ".2g" if small else form)
    )


def _grid(title: str, cells: pl.DataFrame, column: str, x_name: str) -> str:
    keys = cells[column].unique(maintain_order=True).to_list()
    if column == "x":
        keys.sort()
        if len(keys) > _MOST_COLUMNS:  # a curve: show doublings
            keys = [key for key in keys if int(key).bit_count() == 1]
    small = title == "Trials" or "Training loss" in title or "istance" in title
    names = [
        dataset_name(key) if column == "dataset" else f"{x_name} {key:g}" if key == keys[0] else f"{key:g}"
        for key in keys
    ]
    lines = [[title, *names, "Seeds"], ["---", *["---:"] * (len(keys) + 1)]]
    for (series,), group in cells.group_by("series", maintain_order=True):
        by_key = {cell[column]: cell for cell in group.to_dicts()}
        counts = [str(by_key[key]["seeds"]) for key in keys if key in by_key]
        lines.append(
            [
                series,
                *(_text(by_key[key], small=small) if key in by_key else "" for key in keys),
                counts[0] if len(set(counts)) == 1 else ", ".join(counts),
            ]
        )
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


def markdown(cells: pl.DataFrame, x_name: str) -> str:
    """Mean ± standard deviation, a table for each panel."""
    grids = []
    for (panel,), group in cells.group_by("panel", maintain_order=True):
        if group["x"].null_count():
            grids.append(_grid(panel, group, "dataset", x_name))
            continue
        for (dataset,), part in group.group_by("dataset", maintain_order=True):
            grids.append(_grid(", ".join(filter(None, (panel, dataset_name(dataset)))), part, "x", x_name))
    return "\n".join(grids)

"""Trials that are kept a line each, so that a long benchmark can resume, or be shared by several processes."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from harness import HERE

FOLDER = Path(os.environ.get("MARGAT_TRIALS", HERE / "trials"))


def once(benchmark: str, measure: Callable[..., dict[str, Any]], **key: Any) -> None:
    """Store `measure(**key)`, unless that has been done."""
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / f"{benchmark}.jsonl"
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    if not any(key.items() <= row.items() for row in rows):
        line = json.dumps(key | measure(**key))
        with path.open("a") as file:
            print(line, file=file)


def finished(benchmark: str) -> pl.DataFrame:
    """All trials so far. They are also written beside the results."""
    rows = pl.read_ndjson(FOLDER / f"{benchmark}.jsonl", infer_schema_length=None)
    rows = rows.sort(rows.columns[:3])
    rows.write_csv(HERE / "results" / f"{benchmark}-rows.csv", float_precision=4)
    return rows


def mean_text(values: pl.Series, scale: float = 100, digits: int = 1) -> str:
    values = values.drop_nulls() * scale
    if len(values) < 2:
        return "".join(f"{value:.{digits}f}" for value in values)
    return f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"

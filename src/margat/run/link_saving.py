"""A run that predicts links, on disk."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from margat._arrays import under
from margat.errors import MargatError
from margat.legacy.questions import with_aggregates
from margat.links.columns import Topics
from margat.links.graph import LinkGraph
from margat.links.ranker import Ranker
from margat.links.verdicts import with_verdicts
from margat.run.files import Manifest, read_run, reading, write_run
from margat.run.folder import locked
from margat.run.link_run import LinkRun


class _Links(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    directed: bool
    spans: list[float] = Field(min_length=4, max_length=4)
    repeats: bool
    loops: bool = False
    learned_until: float | None


class _Manifest(Manifest):
    links: _Links


def save_link_run(run: LinkRun, path: Path) -> None:
    """The caller has `locked` the folder."""
    arrays = {f"topics.{name}": each for name, each in run.topics.arrays().items()}
    for prefix, ranker in (("ranker", run.ranker), ("refit", run.refit)):
        arrays |= {f"{prefix}.{name}": each for name, each in ranker.state().items()}
    weights = safetensors.numpy.save({name: np.asarray(each, order="C") for name, each in arrays.items()})
    links = _Links(**{name: getattr(run, name) for name in _Links.model_fields})
    write_run(path, run, _Manifest, {"links": links}, {"weights": weights}, {"verdicts": run.verdicts})


def load_link_run(path: Path, device: str) -> LinkRun:
    fields, parts = read_run(path)
    if "links" not in fields:
        raise MargatError(
            f'{path}: this run predicts no links. Train one with --predict-links, or with --predict "list(COLUMN)".'
        )
    with reading(path):
        if fields["format_version"] == 3:
            fields = fields | {"tables": with_aggregates(fields["tables"])}
        manifest, arrays = _Manifest.model_validate(fields), safetensors.numpy.load(parts["weights"])
        base = manifest.base_fields(json.loads(parts["encoder"]) if "encoder" in parts else None, device)
        topics = Topics.restored(under("topics.", arrays))
        ranker, refit = (
            Ranker.restored(under(prefix, arrays), base["settings"], topics.basis.shape[1], device)
            for prefix in ("ranker.", "refit.")
        )
        verdicts = pl.read_parquet(parts["verdicts"]) if "verdicts" in parts else None
        return LinkRun(**base, **dict(manifest.links), topics=topics, ranker=ranker, refit=refit, verdicts=verdicts)


def keep_verdicts(path: Path, graph: LinkGraph, reviewed: Path) -> pl.DataFrame:
    """Add to those of the saved run, and return them all. It is read again, since another audit may have added some."""
    with locked(path):
        run = load_link_run(path, "cpu")
        run.verdicts = with_verdicts(graph, run.verdicts, reviewed)
        save_link_run(run, path)
    return run.verdicts

"""A run that predicts rows, on disk."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from margat._arrays import under
from margat.config import Settings
from margat.database.luck import Luck
from margat.database.split import Split
from margat.errors import MargatError
from margat.features.drift import DataSummary
from margat.features.scales import Scales
from margat.features.scaling import Scaler
from margat.legacy.questions import with_aggregates
from margat.legacy.runs import run_of_format_1, with_future_dates_hidden
from margat.legacy.settings import completed_settings
from margat.legacy.tables import with_edge_list_marked
from margat.legacy.trees import with_inputs
from margat.models.blend import Blend, Member, predictors_for
from margat.models.leaks import Findings
from margat.models.predictor import Blueprint
from margat.run.files import Manifest, read_run, reading, write_run
from margat.run.run import Refit, Run
from margat.run.scoring import Validation
from margat.targets.choice import target_of
from margat.targets.periods import Periods
from margat.tasks import TASKS
from margat.training.trial import Trial
from margat.trust.trust import Trust


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Member(_Strict):
    kind: str
    weight: float
    score: float | None = None
    copies: int = Field(1, ge=1, le=100)
    changes: dict[str, Any] = {}


class _Numbering(_Strict):
    """The fields of a `Split` besides its nodes."""

    rows: int = 0
    marks: tuple[str, ...] = ()
    tested_from: float | None = None


class _Manifest(Manifest):
    directed: bool | None
    task: dict[str, Any]
    cosine: tuple[float, float]
    kinds: int = 0
    members: list[_Member]
    data: DataSummary | None = None
    offsets: list[float] = Field([])
    screening: str = ""  # the evidence on which edges were set aside
    no_validation_score: str = Validation.why_not
    folds_test: bool = False
    refit_after: float | None = None
    findings: Findings = Findings()
    periods: Periods | None = None
    trial: Trial | None = None
    numbering: _Numbering = _Numbering()
    digests: dict[str, str]
    finished: bool
    best_epoch: int
    history: list[dict[str, int | float | None]]


def _states(blend: Blend, prefix: str) -> dict[str, Any]:
    return {
        f"{prefix}.{place}.{number}.{name}": value
        for place, member in enumerate(blend.members)
        for number, each in enumerate(member.copies)
        for name, value in each.state().items()
    }


def _parts(run: Run) -> dict[str, bytes]:
    """The arrays, and the descriptions of what the predictors read."""
    states = _states(run.blend, "members") | (_states(run.refit.blend, "refit") if run.refit else {})
    states |= {f"trust.{name}": value for name, value in run.trust.state().items()}
    descriptions = {name: value for name, value in states.items() if isinstance(value, list | dict)}
    arrays = {name: value for name, value in states.items() if name not in descriptions}
    for role, scaler in (("nodes", run.scales.nodes), ("edges", run.scales.edges)):
        if scaler is not None:
            arrays |= {f"{role}.{name}": value for name, value in vars(scaler).items()}
    if run.nonconformity is not None:
        arrays["nonconformity"] = run.nonconformity
    if run.validation.luck is not None:
        arrays |= {f"luck.{name}": array for name, array in run.validation.luck._asdict().items()}
    parts = {"weights": safetensors.numpy.save({name: np.asarray(each, order="C") for name, each in arrays.items()})}
    return parts | {"inputs": json.dumps(descriptions).encode()} if descriptions else parts


def save_run(run: Run, path: Path) -> None:
    """The caller has `locked` the folder."""
    split, aside, members = run.split, run.trust.aside, zip(run.members(), run.blend.members, strict=True)
    as_they_are = ("directed", "data", "findings", "periods", "trial", "digests", "finished", "best_epoch", "history")
    fields = {name: getattr(run, name) for name in as_they_are} | {
        "task": {"kind": run.task.kind, **run.task.model_dump()},
        "cosine": run.scales.cosine,
        "kinds": run.scales.kinds,
        "members": [_Member(**row, copies=len(member.copies), changes=member.changes) for row, member in members],
        "offsets": run.blend.offsets,
        "screening": "" if aside is None else aside.evidence,
        "no_validation_score": run.validation.why_not,
        "folds_test": run.validation.stands_for_test,
        "refit_after": run.refit.after if run.refit else None,
    }
    if split is not None:
        fields["numbering"] = _Numbering(rows=split.rows, marks=split.marks, tested_from=split.tested_from)
    frames = {"split": None if split is None else split.nodes, **run.trust.frames()}
    write_run(path, run, _Manifest, fields, _parts(run), frames)


def _scaler(state: dict[str, np.ndarray]) -> Scaler:
    scale = state["scale"]
    return Scaler(state["shift"].reshape(scale.shape), scale, bool(state["unit_rows"]))


def load_run(path: Path, device: str) -> Run:
    fields, parts = read_run(path)
    if "links" in fields:
        raise MargatError(
            f"{path}: this run predicts links. Use recommend, predict --pairs, evaluate, explain, audit, report or "
            "serve; in Python, LinkPredictor.load."
        )
    with reading(path):
        version = fields["format_version"]
        arrays = safetensors.numpy.load(parts["weights"]) | json.loads(parts.get("inputs", "{}"))
        encoder = json.loads(parts["encoder"]) if "encoder" in parts else None
        if version == 1:
            fields, arrays, encoder = run_of_format_1(fields, arrays, encoder)
        elif version == 3:
            fields = with_future_dates_hidden(fields)
        if version in (2, 3):
            fields = fields | {"tables": with_aggregates(with_edge_list_marked(fields["tables"]))}
        manifest, split = _Manifest.model_validate(fields), None
        if "split" in parts:
            split = Split(pl.read_parquet(parts["split"]), **dict(manifest.numbering))
        run = _assembled(manifest, arrays, encoder, split, device)
        run.trust = Trust.restored(under("trust.", arrays), parts, manifest.screening)
        return run


def _member(saved: _Member, blueprint: Blueprint, states: list[dict[str, Any]], device: str) -> Member:
    own = blueprint._replace(settings=Settings.model_validate(blueprint.settings.model_dump() | saved.changes))
    copies = [predictors_for(own.settings)[saved.kind].restored(own, state, device) for state in states]
    return Member(copies, saved.changes)


def _assembled(
    manifest: _Manifest, arrays: dict[str, Any], encoder: dict[str, Any] | None, split: Split | None, device: str
) -> Run:
    edges = under("edges.", arrays)
    scales = Scales(
        _scaler(under("nodes.", arrays)), _scaler(edges) if edges else None, manifest.cosine, manifest.kinds
    )
    task = TASKS[manifest.task.pop("kind")].model_validate(manifest.task)
    blueprint = Blueprint(Settings.model_validate(completed_settings(manifest.settings)), task, scales)
    if not manifest.members or "labels or split" not in manifest.digests:
        raise ValueError("it lacks its members or its checksums")
    if len(manifest.offsets) not in (0, task.outputs) or not any(member.weight for member in manifest.members):
        raise ValueError("its blend doesn't suit its members")

    base = manifest.base_fields(encoder, device)
    target_of(manifest.tables)  # which defines the statistics that are its own

    def state(prefix: str) -> dict[str, Any]:
        if manifest.format_version < 4:
            return with_inputs(under(prefix, arrays), manifest.tables, base["encoder"], task.input_width)
        return under(prefix, arrays)

    def blend(prefix: str) -> Blend:
        members = [
            _member(member, blueprint, [state(f"{prefix}.{place}.{copy}.") for copy in range(member.copies)], device)
            for place, member in enumerate(manifest.members)
        ]
        return Blend(members, [member.weight for member in manifest.members], manifest.offsets)

    luck = Luck(**found) if (found := under("luck.", arrays)) else None
    return Run(
        **base,
        scales=scales,
        split=split,
        task=task.checked_on(len(arrays["nonconformity"])) if "nonconformity" in arrays else task,
        blend=blend("members"),
        refit=None if manifest.refit_after is None else Refit(blend("refit"), manifest.refit_after),
        findings=manifest.findings,
        validation=Validation(luck, manifest.no_validation_score, manifest.folds_test),
        periods=manifest.periods,
        trial=manifest.trial,
        directed=manifest.directed,
        digests=manifest.digests,
        history=manifest.history,
        best_epoch=manifest.best_epoch,
        finished=manifest.finished,
        member_scores=[member.score for member in manifest.members],
        data=manifest.data,
        nonconformity=arrays.get("nonconformity"),
    )

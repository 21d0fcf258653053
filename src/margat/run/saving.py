"""A run on disk: JSON, Parquet and safetensors, so that loading runs no code.

The other files are named by their checksum and written first. Replacing `run.json` is then the one
step that switches a folder from an old run to a new one.
"""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

import margat
from margat import _files
from margat._arrays import under
from margat.config import Request, Settings
from margat.database.aside import SetAside
from margat.database.split import Split
from margat.errors import MargatError
from margat.features.drift import DataSummary
from margat.features.encoder import Encoder
from margat.features.scales import Scales
from margat.features.scaling import Scaler
from margat.legacy.runs import run_of_format_1, run_of_format_2
from margat.models.blend import Blend, Member, predictors_for
from margat.models.leaks import Findings
from margat.models.predictor import Blueprint
from margat.models.rules import Periods
from margat.run.folder import CHECKPOINT, MANIFEST, PART
from margat.run.run import Refit, Run
from margat.tables.schemas.schema import Schema
from margat.tasks import TASKS
from margat.training.trial import Trial

FORMAT_VERSION = 3
_SUFFIXES = {"weights": ".safetensors", "encoder": ".json", "split": ".parquet", "aside": ".parquet"}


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


class _Manifest(_Strict):
    model_config = ConfigDict(allow_inf_nan=True)

    format_version: int
    margat_version: str
    files: dict[str, str]
    preset: str
    seed: int
    request: dict[str, Any]
    settings: dict[str, Any]
    tables: Schema | None
    directed: bool | None
    task: dict[str, Any]
    cosine: tuple[float, float]
    kinds: int = 0
    members: list[_Member]
    data: DataSummary | None = None
    offsets: list[float] = []
    screening: str = ""  # the evidence on which edges were set aside
    refit_after: float | None = None
    findings: Findings = Findings()
    periods: Periods | None = None
    trial: Trial | None = None
    numbering: _Numbering = _Numbering()
    source: dict[str, str | int | list[str]]
    digests: dict[str, str]
    finished: bool
    best_epoch: int
    metrics: dict[str, dict[str, Any]]
    history: list[dict[str, int | float | None]]


def _file_name(part: str, content: bytes) -> str:
    return f"{part}-{hashlib.sha256(content).hexdigest()[:16]}{_SUFFIXES[part]}"


def _tensors(blend: Blend, prefix: str) -> dict[str, torch.Tensor]:
    """Copies, since two blends may share a member, and safetensors refuses shared memory."""
    return {
        f"{prefix}.{place}.{number}.{name}": tensor.cpu().clone(memory_format=torch.contiguous_format)
        for place, member in enumerate(blend.members)
        for number, each in enumerate(member.copies)
        for name, tensor in each.state().items()
    }


def _parts(run: Run) -> dict[str, bytes]:
    tensors = _tensors(run.blend, "members") | (_tensors(run.refit.blend, "refit") if run.refit else {})
    for role, scaler in (("nodes", run.scales.nodes), ("edges", run.scales.edges)):
        if scaler is not None:
            tensors |= {f"{role}.{name}": torch.tensor(value) for name, value in vars(scaler).items()}
    if run.nonconformity is not None:
        tensors["nonconformity"] = torch.tensor(run.nonconformity)
    parts = {"weights": safetensors.torch.save(tensors)}
    if run.encoder is not None:
        parts["encoder"] = json.dumps(vars(run.encoder)).encode()
    frames = {
        "split": None if run.split is None else run.split.nodes,
        "aside": None if run.aside is None else run.aside.ends,
    }
    for part, frame in frames.items():
        if frame is not None:
            frame.write_parquet(content := io.BytesIO())
            parts[part] = content.getvalue()
    return parts


def save_run(run: Run, path: Path) -> None:
    """The caller has `locked` the folder."""
    parts = _parts(run)
    manifest = _Manifest(
        format_version=FORMAT_VERSION,
        margat_version=margat.__version__,
        files={part: _file_name(part, content) for part, content in parts.items()},
        preset=run.request.preset,
        seed=run.request.seed,
        request=run.request.overrides,
        settings=run.settings.model_dump(),
        tables=run.schema,
        directed=run.directed,
        task={"kind": run.task.kind, **run.task.model_dump()},
        cosine=run.scales.cosine,
        kinds=run.scales.kinds,
        members=[
            _Member(**row, copies=len(member.copies), changes=member.changes)
            for row, member in zip(run.members(), run.blend.members, strict=True)
        ],
        data=run.data,
        offsets=run.blend.offsets,
        screening="" if run.aside is None else run.aside.evidence,
        numbering=_Numbering()
        if run.split is None
        else _Numbering(rows=run.split.rows, marks=run.split.marks, tested_from=run.split.tested_from),
        refit_after=run.refit.after if run.refit else None,
        findings=run.findings,
        periods=run.periods,
        trial=run.trial,
        source=run.source,
        digests=run.digests,
        finished=run.finished,
        best_epoch=run.best_epoch,
        metrics=run.metrics,
        history=run.history,
    )
    for part, content in parts.items():
        _files.write(path / manifest.files[part], content)
    _files.write(path / MANIFEST, json.dumps(manifest.model_dump(exclude_defaults=True), indent=1))
    for file in path.iterdir():
        if PART.fullmatch(file.name) and file.name not in manifest.files.values():
            file.unlink()


class _NewerError(MargatError):
    pass


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _NewerError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        cause = f"{type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise MargatError(f"{path}: the run is damaged ({cause}). Restore it from a copy, or train again.") from None


def _read_part(path: Path, part: str, name: str) -> bytes:
    if not PART.fullmatch(name) or name != _file_name(part, content := (path / name).read_bytes()):
        raise ValueError(f"{name} fails its checksum")
    return content


def _scaler(state: dict[str, torch.Tensor]) -> Scaler:
    scale = state["scale"].numpy()
    return Scaler(state["shift"].numpy().reshape(scale.shape), scale, bool(state["unit_rows"]))


def load_run(path: Path, device: torch.device) -> Run:
    if not (path / MANIFEST).is_file():
        remedy = "Give the folder that `margat train --out` wrote."
        if (path / CHECKPOINT).exists():
            remedy = "Finish it with `margat train ... --resume`."
        raise MargatError(f"{path}: there is no {MANIFEST} here, so this is no finished run. {remedy}")
    with _reading(path):
        fields = json.loads((path / MANIFEST).read_bytes())
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise _NewerError(
                f"{path}: a newer margat wrote this run (format {version}; this one reads up to {FORMAT_VERSION}). "
                "Upgrade margat."
            )
        parts = {part: _read_part(path, part, name) for part, name in fields["files"].items()}
        tensors = safetensors.torch.load(parts["weights"])
        encoder = json.loads(parts["encoder"]) if "encoder" in parts else None
        if version == 1:
            fields, tensors, encoder = run_of_format_1(fields, tensors, encoder)
        elif version == 2:
            fields = run_of_format_2(fields)
        manifest, split = _Manifest.model_validate(fields), None
        if "split" in parts:
            split = Split(pl.read_parquet(parts["split"]), **dict(manifest.numbering))
        run = _assembled(manifest, tensors, None if encoder is None else Encoder(**encoder), split, device)
        if "aside" in parts:
            run.aside = SetAside(pl.read_parquet(parts["aside"]), manifest.screening)
        return run


def _member(saved: _Member, blueprint: Blueprint, tensors: dict[str, torch.Tensor], device: torch.device) -> Member:
    own = blueprint._replace(settings=Settings.model_validate(blueprint.settings.model_dump() | saved.changes))
    copies = [
        predictors_for(own.settings)[saved.kind].restored(own, under(f"{copy}.", tensors), device)
        for copy in range(saved.copies)
    ]
    return Member(copies, saved.changes)


def _assembled(
    manifest: _Manifest,
    tensors: dict[str, torch.Tensor],
    encoder: Encoder | None,
    split: Split | None,
    device: torch.device,
) -> Run:
    edges = under("edges.", tensors)
    scales = Scales(
        _scaler(under("nodes.", tensors)), _scaler(edges) if edges else None, manifest.cosine, manifest.kinds
    )
    task = TASKS[manifest.task.pop("kind")].model_validate(manifest.task)
    blueprint = Blueprint(Settings.model_validate(manifest.settings), task, scales)
    if not manifest.members or "labels or split" not in manifest.digests:
        raise ValueError("it lacks its members or its checksums")
    if len(manifest.offsets) not in (0, task.outputs) or not any(member.weight for member in manifest.members):
        raise ValueError("its blend doesn't suit its members")

    def blend(prefix: str) -> Blend:
        members = [
            _member(member, blueprint, under(f"{prefix}.{place}.", tensors), device)
            for place, member in enumerate(manifest.members)
        ]
        return Blend(members, [member.weight for member in manifest.members], manifest.offsets)

    return Run(
        request=Request.of(manifest.preset, manifest.seed, **manifest.request),
        settings=blueprint.settings,
        schema=manifest.tables,
        encoder=encoder,
        scales=scales,
        split=split,
        task=task,
        blend=blend("members"),
        refit=None if manifest.refit_after is None else Refit(blend("refit"), manifest.refit_after),
        findings=manifest.findings,
        periods=manifest.periods,
        trial=manifest.trial,
        directed=manifest.directed,
        source=manifest.source,
        digests=manifest.digests,
        history=manifest.history,
        best_epoch=manifest.best_epoch,
        finished=manifest.finished,
        metrics=manifest.metrics,
        member_scores=[member.score for member in manifest.members],
        data=manifest.data,
        nonconformity=tensors["nonconformity"].numpy() if "nonconformity" in tensors else None,
    )

"""The files of a run: JSON, Parquet and safetensors, so that loading runs no code.

The parts are named by their checksum and written first. Replacing `run.json` is then the one step that switches a
folder from an old run to a new one.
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
from pydantic import BaseModel, ConfigDict, ValidationError

import margat
from margat import _files
from margat.config import Request, Settings
from margat.errors import MargatError
from margat.features.encoder import Encoder
from margat.legacy.settings import completed_settings
from margat.run.base import BaseRun
from margat.run.folder import MANIFEST, PART, check_finished
from margat.tables.schemas.schema import Schema

FORMAT_VERSION = 4
_SUFFIXES = {"weights": ".safetensors", "encoder": ".json", "inputs": ".json"}  # any other part is Parquet


class Manifest(BaseModel):
    """What `run.json` holds for any kind of run."""

    model_config = ConfigDict(extra="forbid")

    format_version: int
    margat_version: str
    files: dict[str, str]
    preset: str
    seed: int
    request: dict[str, Any]
    settings: dict[str, Any]
    tables: Schema | None
    source: dict[str, str | int | list[str]]
    metrics: dict[str, dict[str, Any]]

    def base_fields(self, encoder: dict[str, Any] | None, device: str) -> dict[str, Any]:
        """Those of a `BaseRun`."""
        return {
            "request": Request.of(self.preset, self.seed, **self.request),
            "settings": Settings.model_validate(completed_settings(self.settings)),
            "schema": self.tables,
            "encoder": None if encoder is None else Encoder(**encoder, device=device),
            "source": self.source,
            "metrics": self.metrics,
        }


def _file_name(part: str, content: bytes) -> str:
    return f"{part}-{hashlib.sha256(content).hexdigest()[:16]}{_SUFFIXES.get(part, '.parquet')}"


def _checksum(fields: dict[str, Any]) -> str:
    """Of all but where the training graph lies, which a user may correct."""
    return hashlib.sha256(json.dumps(fields | {"source": None}, sort_keys=True).encode()).hexdigest()[:16]


def write_run(
    path: Path,
    run: BaseRun,
    kind: type[Manifest],
    fields: dict[str, Any],
    parts: dict[str, bytes],
    frames: dict[str, pl.DataFrame | None],
) -> None:
    """The caller has `locked` the folder. `fields` are those that this `kind` of manifest adds."""
    parts = dict(parts)
    if run.encoder is not None:
        parts["encoder"] = json.dumps(run.encoder.state).encode()
    for part, frame in frames.items():
        if frame is not None:
            frame.write_parquet(content := io.BytesIO())
            parts[part] = content.getvalue()
    manifest = kind(
        format_version=FORMAT_VERSION,
        margat_version=margat.__version__,
        files={part: _file_name(part, content) for part, content in parts.items()},
        preset=run.request.preset,
        seed=run.request.seed,
        request=run.request.overrides,
        settings=run.settings.model_dump(),
        tables=run.schema,
        source=run.source,
        metrics=run.metrics,
        **fields,
    )
    for part, written in parts.items():
        _files.write(path / manifest.files[part], written)
    fields = json.loads(json.dumps(manifest.model_dump(exclude_defaults=True)))
    _files.write(path / MANIFEST, json.dumps(fields | {"checksum": _checksum(fields)}, indent=1))
    for file in path.iterdir():
        if PART.fullmatch(file.name) and file.name not in manifest.files.values():
            file.unlink()


class _NewerError(MargatError):
    pass


@contextmanager
def reading(path: Path) -> Iterator[None]:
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


def read_run(path: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest's fields as they were written, and the parts."""
    check_finished(path)
    with reading(path):
        fields = json.loads((path / MANIFEST).read_bytes())
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise _NewerError(
                f"{path}: a newer margat wrote this run (format {version}; this one reads up to {FORMAT_VERSION}). "
                "Upgrade margat."
            )
        if fields.pop("checksum", None) != _checksum(fields) and version > 2:
            raise ValueError(f"{MANIFEST} fails its checksum")
        return fields, {part: _read_part(path, part, name) for part, name in fields["files"].items()}

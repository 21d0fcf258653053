"""A run on disk: JSON and safetensors, so that loading runs no code.

The other files are named by their checksum and written first. Replacing `run.json` is then the one
step that switches a folder from an old run to a new one.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

import margat
from margat import _files
from margat.classifier.run import Run
from margat.config import Settings
from margat.errors import MargatError
from margat.features.scaling import Scaler
from margat.training.inputs import Scales
from margat.training.model import Model, Task, build_network

FORMAT_VERSION = 1
MANIFEST, CHECKPOINT, _LOCK = "run.json", "checkpoint.safetensors", ".lock"
_PART = re.compile(r"(weights-[0-9a-f]{16}\.safetensors|encoder-[0-9a-f]{16}\.json)")
_PLAIN = ("preset", "seed", "request", "classes", "source", "columns", "digests", "finished", "metrics")


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other writers out of the folder. The lock ends with the process, however that ends."""
    from filelock import FileLock, Timeout

    created, lock = not path.exists(), FileLock(path / _LOCK, timeout=0)
    try:
        with _files.explained(path):
            path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise MargatError(
                    f"{path}: another run is writing to this folder. Wait for it, or choose another --out."
                ) from None
        for draft in path.glob(f".*{_files.PARTIAL}"):  # left by a killed run
            with suppress(OSError):
                draft.unlink()
        yield
    finally:
        if lock.is_locked:
            if created and [file.name for file in path.iterdir()] == [_LOCK]:  # nothing was written
                with suppress(OSError):
                    (path / _LOCK).unlink()
                    path.rmdir()
            lock.release()


def _name(stem: str, suffix: str, content: bytes) -> str:
    return f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"


def save_run(run: Run, path: Path) -> None:
    """The caller has `claimed` the folder."""
    model, scales = run.model, run.model.scales
    tensors = {f"network.{name}": x.cpu().contiguous() for name, x in model.network.state_dict().items()}
    for role, scaler in (("nodes", scales.nodes), ("edges", scales.edges)):
        if scaler is not None:
            tensors |= {f"{role}.{name}": torch.tensor(value) for name, value in vars(scaler).items()}
    parts = {"weights": (".safetensors", safetensors.torch.save(tensors))}
    if run.encoder is not None:
        parts["encoder"] = (".json", json.dumps(vars(run.encoder)).encode())
    files = {stem: _name(stem, *part) for stem, part in parts.items()}
    for stem, (_, content) in parts.items():
        _files.write(path / files[stem], content)
    manifest = {
        "format_version": FORMAT_VERSION,
        "margat_version": margat.__version__,
        "files": files,
        "settings": asdict(model.settings),
        "task": asdict(model.task),
        "cosine": scales.cosine,
        "mix": model.mix,
        "best_epoch": model.best_epoch,
        **{name: getattr(run, name) for name in _PLAIN},
        "history": model.history,
    }
    _files.write(path / MANIFEST, json.dumps(manifest, indent=1))
    for file in path.iterdir():
        if _PART.fullmatch(file.name) and file.name not in files.values():
            file.unlink()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _NewerError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise MargatError(f"{path}: the run is damaged ({cause}). Restore it from a copy, or train again.") from None


class _NewerError(MargatError):
    pass


def read_manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        remedy = (
            "Finish it with `margat train ... --resume`."
            if (path / CHECKPOINT).exists()
            else "Give the folder that `margat train --out` wrote."
        )
        raise MargatError(f"{path}: there is no {MANIFEST} here, so this is no finished run. {remedy}")
    with _reading(path):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise _NewerError(
                f"{path}: a newer margat wrote this run (format {manifest['format_version']}; this one reads up to "
                f"{FORMAT_VERSION}). Upgrade margat."
            )
        return manifest


def _part(path: Path, stem: str, name: str) -> bytes:
    if not _PART.fullmatch(name) or name != _name(stem, Path(name).suffix, content := (path / name).read_bytes()):
        raise ValueError(f"{name} fails its checksum")
    return content


def load_run(path: Path, device: torch.device) -> Run:
    manifest = read_manifest(path)
    with _reading(path):
        parts = {stem: _part(path, stem, name) for stem, name in manifest["files"].items()}
        tensors, encoder = safetensors.torch.load(parts["weights"]), None
        if "encoder" in parts:
            from margat.features.encoder import Encoder

            encoder = Encoder(**json.loads(parts["encoder"]))

        def scaler(role: str) -> Scaler:
            shift, scale, unit_rows = (tensors.pop(f"{role}.{name}") for name in ("shift", "scale", "unit_rows"))
            return Scaler(shift.numpy().reshape(scale.shape), scale.numpy(), bool(unit_rows))

        (mean, spread), (graph_weight, own_weight) = (map(float, manifest["cosine"]), map(float, manifest["mix"]))
        scales = Scales(scaler("nodes"), scaler("edges") if "edges.scale" in tensors else None, (mean, spread))
        settings, task = Settings(**manifest["settings"]), Task(**manifest["task"])
        if len(manifest["classes"]) != task.classes:
            raise ValueError("its class names don't match its outputs")
        with torch.random.fork_rng(devices=[]):
            network = build_network(settings, scales, task)
        network.load_state_dict({name.removeprefix("network."): x for name, x in tensors.items()})
        model = Model(
            settings,
            task,
            scales,
            network.to(device).eval(),
            (graph_weight, own_weight),
            manifest["history"],
            manifest["best_epoch"],
        )
        return Run(model, encoder=encoder, **{name: manifest[name] for name in _PLAIN})

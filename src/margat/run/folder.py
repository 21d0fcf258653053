"""A run's folder: the files that mark its state, and the lock that keeps two writers apart."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from margat import _files
from margat.errors import MargatError

MANIFEST, CHECKPOINT, _LOCK = "run.json", "checkpoint.safetensors", ".lock"
PART = re.compile(r"(weights|encoder|inputs|split|aside|known|verdicts)-[0-9a-f]{16}\.\w+")


def is_run_file(name: str) -> bool:
    return name in (MANIFEST, CHECKPOINT) or PART.fullmatch(name) is not None


def check_finished(path: Path) -> None:
    if not (path / MANIFEST).is_file():
        remedy = "Give the folder that `margat train --out` wrote."
        if (path / CHECKPOINT).exists():
            remedy = "Finish it with `margat train ... --resume`."
        raise MargatError(f"{path}: there is no {MANIFEST} here, so this is no finished run. {remedy}")


def check_free(path: Path, *, resume: bool, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise MargatError(f"{path}: is a file, and a run is a folder. Choose another --out.")
    if not (resume or overwrite):
        if (path / CHECKPOINT).exists():
            raise MargatError(f"{path}: holds an unfinished run. Pass --resume to go on with it, or --overwrite.")
        if (path / MANIFEST).exists():
            raise MargatError(f"{path}: already holds a finished run. Choose another --out, or pass --overwrite.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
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
                    f"{path}: another run is writing to this folder. Wait for it, or choose another --out. "
                    f"If none is, remove {path / _LOCK}."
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


def predicted_by(path: Path) -> Literal["rows", "links"]:
    """Loading a folder that is no run says what is wrong with it."""
    with suppress(OSError, ValueError, TypeError):
        if "links" in json.loads((path / MANIFEST).read_bytes()):
            return "links"
    return "rows"

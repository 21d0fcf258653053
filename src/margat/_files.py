"""Writes that leave either the old file or the whole new one."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from margat.errors import MargatError

PARTIAL = ".partial"


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except OSError as error:
        # Some libraries give the cause only as text.
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "No space left" in str(error):
            raise MargatError(
                f"{path}: the disk is full. Earlier files are whole; free some space and try again."
            ) from error
        raise MargatError(f"{path}: can't be written ({error.strerror or error}). Choose another place.") from error


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a place for a file or folder, which takes the name `path` once the block ends well."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
        with explained(path):
            yield path
        return
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with explained(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            for file in draft.iterdir() if draft.is_dir() else [draft]:
                _sync(file)
            os.replace(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def write(path: Path, content: bytes | str) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)

"""Writes that leave either the old file or the whole new one, and the checksum that shows later damage."""

import errno
import glob
import os
import shutil
import stat
import tempfile
import uuid
import zlib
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


def _sync_folder(path: Path) -> None:
    """So that a rename outlasts a power cut. Windows, and some file systems, can't."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_writable(path: Path) -> None:
    """Before any long work."""
    if _is_stream(path):
        return
    with explained(path), tempfile.TemporaryFile(dir=next(each for each in path.resolve().parents if each.exists())):
        pass


def _is_stream(path: Path) -> bool:
    """A pipe or a device."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _draft(folder: Path, name: str) -> Path:
    return folder / f".{name}.{uuid.uuid4().hex[:8]}{PARTIAL}"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a place for a file, which takes the name `path` once the block ends well. A link is written through."""
    if _is_stream(path):
        with explained(path):
            yield path
        return
    target = path.resolve()
    draft = _draft(target.parent, target.name)
    try:
        with explained(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_file():  # before any content, which may be private
                draft.touch(stat.S_IRUSR | stat.S_IWUSR)
            yield draft
            _sync(draft)
            if target.is_file():
                shutil.copymode(target, draft)
            os.replace(draft, target)
            _sync_folder(target.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


def drafts_of_folder(path: Path) -> list[Path]:
    """What a killed `atomic_folder` left behind."""
    pattern = f".{glob.escape(path.resolve().name)}.????????{PARTIAL}"
    return [*path.resolve().parent.glob(pattern), *path.glob(pattern)]


@contextmanager
def atomic_folder(path: Path, last: str) -> Iterator[Path]:
    """The same for a folder of files. One that exists may be a mount point, so its files move in, `last` at the end."""
    target, exists = path.resolve(), path.exists()
    for stale in drafts_of_folder(path):
        shutil.rmtree(stale, ignore_errors=True)
    draft = _draft(target if exists else target.parent, target.name)
    try:
        with explained(path):
            draft.mkdir(parents=True)
            yield draft
            for file in sorted(draft.iterdir(), key=lambda file: file.name == last):
                _sync(file)
                if exists:
                    os.replace(file, target / file.name)
            if not exists:
                _sync_folder(draft)
                os.replace(draft, target)
            _sync_folder(draft.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def checksum(path: Path) -> int:
    """CRC-32, which is several times as quick as SHA-256, and enough against accidents."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def write(path: Path, content: bytes | str) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)

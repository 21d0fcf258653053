"""Where texts' vectors are kept. A vector tells much of its text, so none outlives the process unless the user asks."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from margat.errors import MargatError, warn
from margat.features.sentences.files import Pin

_FOLDER = "MARGAT_TEXT_CACHE"
_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, is_cut INTEGER)"

_keeps = ContextVar("keeps", default=True)
_one_at_a_time = threading.Lock()


@contextmanager
def nothing_kept() -> Iterator[None]:
    """Inside, this thread's texts leave no trace, in a file or in the process."""
    token = _keeps.set(False)
    try:
        yield
    finally:
        _keeps.reset(token)


def _with_table(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.executescript(f"{_TABLE}; BEGIN IMMEDIATE; COMMIT")  # which shows that it can be written
    return connection


@cache
def _of_this_process(pin: Pin, process: int) -> sqlite3.Connection:
    """In a temporary file that has no name. A forked child may not use its parent's."""
    return _with_table(sqlite3.connect("", check_same_thread=False))


def _in_folder(pin: Pin, folder: Path) -> sqlite3.Connection | None:
    """SQLite's file, which a kill or a second run can't spoil. Only its owner may read it."""
    path = folder / f"{hashlib.sha256((pin.digest + pin.prefix).encode()).hexdigest()[:32]}.sqlite"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        return _with_table(sqlite3.connect(path, timeout=600))
    except (OSError, sqlite3.Error) as error:
        warn(f"{path}: can't be used ({error}), so no vector is kept. Name another folder in {_FOLDER}.")
        return None


@contextmanager
def kept_vectors(pin: Pin) -> Iterator[sqlite3.Connection]:
    """A database with the table `vectors`."""
    folder = os.environ.get(_FOLDER)
    try:
        if not _keeps.get():
            with closing(_with_table(sqlite3.connect(":memory:"))) as connection:
                yield connection
        elif folder and (named := _in_folder(pin, Path(folder).expanduser())):
            with closing(named):
                yield named
        else:
            with _one_at_a_time:
                yield _of_this_process(pin, os.getpid())
    except sqlite3.Error as error:
        raise MargatError(
            f"The texts' vectors can't be kept ({error}). Name a folder with room in {_FOLDER}."
        ) from None

"""Limits on input. They lie far above real use, and stop a wrong file before it fills the memory."""

import zipfile
from pathlib import Path

from margat._memory import total_bytes
from margat.errors import MargatError

FIELD_LENGTH = 1_000_000  # characters
LINE_LENGTH = 1 << 26  # bytes
COLUMNS = 50_000
ROWS_AT_ONCE = 4_000_000  # of a question's tables. More are read in slices.
_LEAST_BYTES = 150  # of memory for each row that is loaded, however narrow
CLASSES = 10_000
FEATURE_INDEX = 10_000_000
UNPACKED_BYTES = 1 << 38
UNPACKED_RATIO = 500  # applies beyond the free allowance
_FREE_BYTES = 1 << 27


def check_unpacked(name: str, packed: int, unpacked: int) -> None:
    if unpacked > min(UNPACKED_BYTES, max(_FREE_BYTES, UNPACKED_RATIO * packed)):
        raise MargatError(
            f"{name}: unpacks to more than the limit of {UNPACKED_RATIO} times its size, or of "
            f"{UNPACKED_BYTES >> 30} GiB. If it is the right file, unpack it yourself first."
        )


def check_archive(name: str, path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_unpacked(name, path.stat().st_size, sum(entry.file_size for entry in archive.infolist()))


def check_line(name: str, line: bytes) -> None:
    if len(line) >= LINE_LENGTH and b"\r" not in line:
        raise MargatError(f"{name}: a line is longer than the limit of {LINE_LENGTH >> 20} MiB. Is it a table?")


def check_columns(name: str, count: int) -> None:
    if count > COLUMNS:
        raise MargatError(
            f"{name}: has {count:,} columns, and the limit is {COLUMNS:,}. Pass wide data with --features."
        )


def check_rows(name: str, count: int) -> None:
    """Before a table is loaded whole."""
    if count > ROWS_AT_ONCE and count > (most := total_bytes() // _LEAST_BYTES):
        raise MargatError(
            f"{name}: has {count:,} rows, and the limit for this machine's memory is {most:,}. Only a question's "
            "tables are read in slices. Give fewer rows."
        )

"""Turns a file, however it was packed or encoded, into plain UTF-8."""

import bz2
import codecs
import gzip
import lzma
import math
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from margat.errors import MargatError
from margat.tables import limits

_BLOCK = 1 << 22
_TELLING_LINES = 200
_PACKINGS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NAME_IT = "Name its encoding, as in --encoding shift_jis, gbk or cp1251, or save it as UTF-8."


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def blocks(path: Path, name: str, start: int = 0) -> Iterator[bytes]:
    """The file from byte `start` on, in pieces that end where a line does."""
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(_BLOCK):
            rest = file.readline(limits.LINE_LENGTH)
            limits.check_line(name, rest)
            yield block + rest


def unpacked(path: Path, name: str, scratch: Path) -> Path:
    """The file, or an unpacked copy of it."""
    start = head(path, 10)
    unpack = next((opener for magic, opener in _PACKINGS.items() if re.match(magic, start)), None)
    if unpack is None:
        return path
    result, packed_size, row = scratch / "unpacked", path.stat().st_size, 1
    try:
        with unpack(path) as packed, result.open("wb") as out:
            while block := packed.read1(_BLOCK):  # `read` would lose what comes just before a cut
                out.write(block)
                row += block.count(b"\n")
                limits.check_unpacked(name, packed_size, out.tell())
    except EOFError:
        place = "" if b"\0" in head(result, 4096) else f" in row {row}"  # only text has rows to count
        raise MargatError(f"{name}: the packed data is cut short{place}. Copy or pack the file again.") from None
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError):
        raise MargatError(f"{name}: the packed data is damaged. Copy or pack the file again.") from None
    return result


def _telling_lines(path: Path, name: str) -> list[bytes]:
    """The first lines that are not ASCII, however far down they lie."""
    block = next((block for block in blocks(path, name) if not block.isascii()), b"")
    return list(islice((line for line in block.splitlines() if not line.isascii()), _TELLING_LINES))


def _check_western(lines: list[bytes], name: str) -> None:
    """Nearly any bytes pass for Windows-1252. But its accents stand among plain letters, unlike other scripts."""
    runs = [len(run) for line in lines for run in re.findall(rb"[\x80-\xff]+", line)]
    if 2 * sum(run for run in runs if run > 3) > sum(runs):
        raise MargatError(f"{name}: is not UTF-8, and doesn't look like Western text (cp1252) either. {_NAME_IT}")


def _encoding(path: Path, name: str) -> str:
    start = head(path, 4096)
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:2]
    lines = [] if wide else _telling_lines(path, name)
    sample = head(path, _BLOCK) if wide else b"".join(lines[:1])
    # Tables are not prose, so the library's bar for odd text is lifted, and valid UTF-8 always comes first.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_WIDE if wide else _NARROW, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise MargatError(f"{name}: this is not text in a usual encoding, nor Parquet, Arrow or xlsx. {_NAME_IT}")
    if "\0" in str(match) or (b"\0" in start and not wide):
        raise MargatError(f"{name}: holds NUL bytes, so it is not text. Remove them, or save the table as UTF-8 CSV.")
    if not sample:
        return "ascii"
    if match.encoding == "cp1252":
        _check_western(lines, name)
    return "utf_8_sig" if match.encoding == "utf_8" and match.bom else match.encoding


def as_utf8(path: Path, name: str, scratch: Path, encoding: str | None, notes: list[str]) -> Path:
    """The file, or a copy, as UTF-8 with no byte-order mark."""
    in_place = False
    if encoding is None:
        encoding = _encoding(path, name)
        if encoding == "ascii":
            return path
        in_place = encoding == "utf_8"  # it is only checked, since a copy may not fit the disk
        if encoding == "cp1252":
            notes.append(f"{name} is not UTF-8, so it was read as Windows-1252. If it is not, pass --encoding.")
    result, row = scratch / "decoded", 1
    try:
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as source, result.open("wb") as copy:
            while text := source.read(_BLOCK):
                rest = source.readline(limits.LINE_LENGTH)
                # Files joined end to end repeat their byte-order mark.
                block = (text + rest).replace("\ufeff", "").encode()
                limits.check_line(name, rest.encode())
                row += block.count(b"\n")
                if not in_place:
                    copy.write(block)
    except LookupError:
        raise MargatError(f"--encoding is {encoding!r}, which names no text encoding. Try utf-8 or cp1251.") from None
    except UnicodeEncodeError as error:  # at the first byte that was escaped
        row += error.object.count("\n", 0, error.start)
        if error.end == len(error.object):
            raise MargatError(
                f"{name}: the file ends in the middle of a character, in row {row}. Copy or export it again."
            ) from None
        shown = encoding.upper().replace("_", "-").removesuffix("-SIG")
        raise MargatError(f"{name}: row {row} is not valid {shown}. {_NAME_IT}") from None
    except UnicodeError:
        raise MargatError(f"{name}: the text is not valid {encoding}. {_NAME_IT}") from None
    return path if in_place else result

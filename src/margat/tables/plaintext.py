"""Turns a text file, however it was packed or encoded, into plain UTF-8."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from margat.errors import MargatError
from margat.tables import limits

_BLOCK = 1 << 22
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            yield block


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def unpacked(path: Path, name: str, scratch: Path) -> Path:
    if head(path, 2) != b"\x1f\x8b":
        return path
    result, size = scratch / "unpacked", 0
    try:
        with gzip.open(path) as packed, result.open("wb") as out:
            while block := packed.read(_BLOCK):
                size += out.write(block)
                limits.check_unpacked(name, path.stat().st_size, size)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise MargatError(f"{name}: the gzip data is cut short or damaged. Copy or pack the file again.") from None
    return result


def _encoding(path: Path, name: str) -> str:
    start = head(path, 4096)
    if found := next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None):
        return found
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 8, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    if b"\0" in start:
        raise MargatError(f"{name}: this is not text, Parquet, Arrow or xlsx. Save the table as one of those.")
    decoder, lines, accented = codecs.getincrementaldecoder("utf-8")(), 1, False
    try:
        for block in blocks(path):
            accented |= not decoder.decode(block).isascii()
            lines += block.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        if accented or not before.isascii():
            row = lines + before.count(b"\n")
            raise MargatError(
                f"{name}: row {row} is not UTF-8, though earlier text is. Save it all as UTF-8."
            ) from None
        return "cp1252"
    return "utf-8"


def as_utf8(path: Path, name: str, scratch: Path, notes: list[str]) -> Path:
    """The file, or a copy, as UTF-8 with no byte-order mark."""
    encoding = _encoding(path, name)
    if encoding != "utf-8":
        source, path = path, scratch / "decoded"
        try:
            with path.open("w", encoding="utf-8", newline="") as out:
                out.writelines(codecs.iterdecode(blocks(source), encoding))
        except UnicodeError:
            raise MargatError(f"{name}: the text is neither UTF-8 nor valid {encoding}. Save it as UTF-8.") from None
        if encoding == "cp1252":
            notes.append(f"{name} is not UTF-8, so it was read as Windows-1252.")
    return path


def contains(path: Path, name: str, patterns: list[bytes]) -> bool:
    """Whether any pattern occurs in the file. This also enforces the limit on a line's length."""
    found, tail, unbroken = False, b"", 0
    for block in blocks(path):
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        if unbroken >= limits.LINE_LENGTH:
            raise MargatError(
                f"{name}: a line is longer than the limit of {limits.LINE_LENGTH >> 20} MiB. Is it a table?"
            )
        text, tail = tail + block, block[-2:]
        found = found or any(re.search(pattern, text) for pattern in patterns)
    return found

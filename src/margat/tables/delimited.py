"""Splits CSV, TSV and whitespace-separated text into cells, whatever the separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from margat.errors import MargatError
from margat.tables import limits, plaintext

ROW = "\0row"  # the column that holds each row's line in its file
SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # on a tie, those less likely inside a value win
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 22, 300


def _rows(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    if separator == SPACES:
        lines = (re.sub(r"\s+#\s.*", "", line).strip().replace("\t", " ") for line in lines)
    # The limit is the process's, and only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.FIELD_LENGTH + 1))
    # Without tabs, a space may follow the separator before an opening quote.
    reader, line = (csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=strict), 1)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise _BadQuoteError(line, "field limit" in str(error)) from None


class _BadQuoteError(Exception):
    pass


def _is_comment(cells: list[str], width: int) -> bool:
    """An id may start with #, so a row that fits the table is a comment only if a space follows."""
    first = cells[0].lstrip()
    return first.startswith(("#", "%")) and (len(cells) != width or first[1:2] in ("", " ", "#", "%"))


def _sniff(text: str) -> tuple[str, int]:
    """The separator that gives the most rows the same number of cells, and that number."""
    candidates: Iterable[str] = _SEPARATORS
    if declared := re.match(r'"?sep=(.)', text):
        candidates = (declared[1],)
    best = (0.0, ",", 1)
    for separator in candidates:
        rows = [
            cells for _, cells in islice(_rows(io.StringIO(text, newline=""), separator, strict=False), _SAMPLE_ROWS)
        ]
        counts = [len(cells) for cells in rows if not cells[0].startswith(("#", "%"))] or list(map(len, rows))
        split = [count for count in counts if count > 1]
        if not split:
            continue
        usual, agreeing = max(Counter(split).items(), key=lambda item: item[::-1])
        fit = (agreeing + len(split)) / 2 / len(counts)
        if separator == SPACES:  # spaces occur in values too, so they need a clear case
            fit = agreeing / len(counts) - 0.3
        if fit > max(best[0], 0.3):
            # Rows may leave out their last, empty cells. The header doesn't.
            best = (fit, separator, max(usual, split[0] if separator != SPACES else 0))
    return best[1:]


def _rewrite(path: Path, name: str, separator: str, width: int, out: Path) -> None:
    """Write the cells again as regular CSV, each row behind its line number."""
    with path.open(encoding="utf-8", newline="") as source, out.open("w", encoding="utf-8", newline="") as target:
        writer, started = csv.writer(target, lineterminator="\r\n"), False
        try:
            for line, cells in _rows(source, separator, strict=True):
                if len(cells) == 1 and cells[0].startswith("```"):  # pasted from Markdown
                    continue
                if cells[0].startswith(("#", "%", "sep=")):
                    if not started and (header := _commented_header(cells, width)):
                        writer.writerow([line, *header])
                    if _is_comment(cells, width) or (cells[0].startswith("sep=") and not started):
                        continue
                if len(cells) > width and any(map(str.strip, cells[width:])):
                    if not started and separator == SPACES:
                        continue  # a title
                    raise MargatError(
                        f"{name}: row {line} has {len(cells)} cells, but the table has {width} columns. "
                        f"Put quotes round any value that contains {separator!r}."
                    )
                started = started or len(cells) >= width
                writer.writerow([line, *cells[:width], *[""] * (width - len(cells))])
        except _BadQuoteError as error:
            line, long = error.args
            cause = f"a value beyond the limit of {limits.FIELD_LENGTH:,} characters, or " * long
            raise MargatError(
                f"{name}: row {line} has {cause}a quote that is not closed where its value ends. Close it, and "
                'write a quote inside a value as "".'
            ) from None


def _commented_header(cells: list[str], width: int) -> list[str] | None:
    """A comment that might name the columns, as in `# source target`, marked so by its #."""
    names = cells[1:] if cells[0].strip() == "#" and len(cells) > width else cells
    if len(names) != width or not _is_comment(cells, width):
        return None
    return ["\0" + names[0].lstrip("#% "), *names[1:]]


def read_cells(path: Path, name: str, scratch: Path) -> tuple[pl.LazyFrame, str]:
    """All cells as text, beside `ROW`, and the separator. `path` holds plain UTF-8."""
    # Polars reads a regular file directly. Anything with room for doubt goes through Python's reader.
    irregular = plaintext.contains(path, name, [b'"', b"\n#", b"\n%", b"\r[^\n]"])
    text = plaintext.head(path, _SAMPLE_BYTES).decode(errors="ignore")
    if not text.strip():
        raise MargatError(f"{name}: the file is empty.")
    separator, width = _sniff(text)
    limits.check_columns(name, width)
    columns = [f"column_{number + 1}" for number in range(width)]
    options: dict[str, Any] = {"has_header": False, "glob": False}
    first = text.partition("\n")[0]
    irregular |= first.startswith(("#", "%", "sep=")) or first.count(separator) + 1 != width
    if not irregular and separator == SPACES:
        irregular = plaintext.contains(path, name, [b"\t", b"  ", b"\n ", b" #"])
    if not irregular:
        cells = pl.scan_csv(
            path, separator=separator, schema=dict.fromkeys(columns, pl.String), quote_char=None, **options
        )
        try:
            cells.select(pl.all().null_count()).collect(engine="streaming")  # fails on a row that is too long
            return cells.with_row_index(ROW, 1), separator
        except pl.exceptions.PolarsError:
            pass
    _rewrite(path, name, separator, width, regular := scratch / "regular")
    if regular.stat().st_size == 0:
        raise MargatError(f"{name}: the file holds only comments.")
    return pl.scan_csv(regular, schema={ROW: pl.UInt32, **dict.fromkeys(columns, pl.String)}, **options), separator

"""Numbers and truth values as people write them."""

import re

import polars as pl

from margat.tables.columns.types import DecimalMark
from margat.tables.formats.plain_values import MISSING

_MISSING = f"(?i)^({'|'.join(map(pl.escape_regex, sorted(MISSING)))})$"
_ALSO_CODES = {2: ["NA"], 3: ["NAN", "NAT", "NIL"]}  # by length
TRUTH = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"), 0.0),
}
_STYLES = {
    ".": r"^[+-]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?$",
}
_SHORT = 500  # values
_CLOCK = (
    r"(?i)^(?<sign>[+-])?(?:(?<days>\d+) days?,? )?(?<first>\d{1,3}):(?<second>[0-5]\d)(?::(?<third>[0-5]\d))?"
    r"(?<fraction>[.,]\d+)? ?(?<half>[ap]m)?$"
)


def without_missing(text: pl.Series) -> pl.Series:
    """With null for each of the usual spellings of a missing value."""
    missing = text.str.contains(_MISSING)
    return text.set(missing.fill_null(False), None) if missing.any() else text


def words_among_codes(values: pl.Series) -> list[str]:
    """The words for a missing value that are spelled as these values are: NA among US and DE, or NAN among airports."""
    others = without_missing(values).drop_nulls()
    if truth_values(others).count() == len(others):
        return []
    for length, words in _ALSO_CODES.items():
        if others.str.contains(f"^[A-Z]{{{length}}}$").sum() >= 0.8 * len(others):
            return words
    return []


def truth_values(text: pl.Series) -> pl.Series:
    """1, 0, or null for anything else."""
    return text.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=pl.Float64)


def any_match(text: pl.Series, pattern: str) -> bool:
    """Whether the pattern occurs in any value. A call to Polars costs more than searching a short column."""
    if len(text) > _SHORT:
        return bool(text.str.contains(pattern).any())
    return re.search(pattern, "\n".join(filter(None, text.to_list())), re.MULTILINE) is not None


def clock_seconds(text: pl.Series) -> pl.Series:
    """Seconds for a time of day or a length of time, or else null. 12:30 is in hours, and 1:26.572 in minutes."""
    parts = text.str.extract_groups(_CLOCK).struct.unnest()
    days, first, second, third = (pl.col(part).cast(pl.Float64, strict=False) for part in parts.columns[1:5])
    fraction = pl.col("fraction").str.replace(",", ".").cast(pl.Float64, strict=False)
    afternoon = pl.col("half").str.to_lowercase() == "pm"
    hours = (first % 12 + 12 * afternoon).fill_null(first) + 24 * days.fill_null(0)
    in_minutes = third.is_null() & fraction.is_not_null()
    whole = pl.when(in_minutes).then(60 * first + second).otherwise(3600 * hours + 60 * second + third.fill_null(0))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return parts.select(sign * (whole + fraction.fill_null(0))).to_series()


def numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Floats, or null for what is no number with this decimal mark."""
    if decimal == ".":
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count():
            return plain
    bare = (
        text.str.normalize("NFKC")
        .str.replace_all(r"[\p{Sc}%'’]|^=|\"|^(USD|EUR|GBP|CHF)|(USD|EUR|GBP|CHF)$", "")
        .str.strip_chars()
    )
    bare = bare.str.replace_all(r"\s(\d{3})", "$1").str.replace_all("[−–]", "-")
    bare = bare.str.replace(r"^\((.*)\)$", "-$1").str.replace(r"^(.*\d)-$", "-$1")
    valid = bare.str.contains(_STYLES[decimal] + r"|(?i)^[+-]?inf(inity)?$").fill_null(False)
    bare = bare.str.replace_all("," if decimal == "." else ".", "", literal=True).str.replace(",", ".", literal=True)
    values = bare.cast(pl.Float64, strict=False).set(~valid, None)
    values = (values / 100).zip_with(text.str.contains("%", literal=True).fill_null(False), values)
    return values.fill_null(clock_seconds(text)) if text.str.contains(":", literal=True).any() else values


def decimal_mark(text: pl.Series) -> DecimalMark | None:
    """The mark under which more of the values are numbers, if there is one."""
    text = text.filter(text.str.contains("[.,]"))
    if text.is_empty():
        return None
    dot, comma = (numbers(text, mark).null_count() for mark in ".,")
    return None if dot == comma else "." if dot < comma else ","

"""Numbers and truth values as people write them."""

import polars as pl

from margat.tables.formats import DecimalMark

MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "nat", "<na>", "#n/a", "#na",
     "\\n", "-", "--", "–", "—", "?", ".")
)  # fmt: skip
_TRUTH = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"), 0.0),
}
_STYLES = {
    ".": r"^[+-]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?$",
}


def without_missing(text: pl.Series) -> pl.Series:
    """With null for each of the usual spellings of a missing value."""
    missing = text.str.to_lowercase().is_in(MISSING).fill_null(False)
    return text.set(missing, None) if missing.any() else text


def truth_values(text: pl.Series) -> pl.Series:
    """1, 0, or null for anything else."""
    return text.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)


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
    return bare.cast(pl.Float64, strict=False).set(~valid, None) / (
        1 + 99 * text.str.contains("%", literal=True).cast(pl.Float64)
    )


def decimal_mark(text: pl.Series) -> DecimalMark | None:
    """The mark under which more of the values are numbers, if there is one."""
    text = text.filter(text.str.contains("[.,]"))
    if text.is_empty():
        return None
    dot, comma = (numbers(text, mark).null_count() for mark in ".,")
    return None if dot == comma else "." if dot < comma else ","

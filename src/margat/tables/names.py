"""Finds a column by the name that the user gave, or by the usual names for its role."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

_END_PAIRS = [
    ("source", "target"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("src", "trg"),
    ("from", "to"),
    ("source", "destination"),
    ("source", "dest"),
    ("origin", "destination"),
    ("start", "end"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("citing", "cited"),
    ("head", "tail"),
    ("u", "v"),
    ("id1", "id2"),
    ("node1", "node2"),
    ("nodea", "nodeb"),
    ("left", "right"),
]
END_NAMES = [(a + tail, b + tail) for a, b in _END_PAIRS for tail in ("", "id", "node", "nodeid")]
USUAL_NAMES = {
    "id": ("id", "nodeid", "node", "vertex", "vertexid"),
    "label": ("label", "labels", "class", "y", "target"),
    "split": ("split", "splits", "subset", "set", "partition", "fold", "mask"),
}


def thing_named(column: str) -> str:
    """What a column of ids names: "customer" for CustomerID or customer_no. Any other name stays as it is."""
    ending = r"[\s_.-]+(?i:id|key|no|nr|number)|(?<=[a-z])(?:ID|Id|Key|No|Nr|Number)"
    if (found := re.fullmatch(rf"(.*[^\W_])(?:{ending})", column)) is None:
        return column
    return re.sub(r"[\s_.-]+|(?<=[a-z])(?=[A-Z])", " ", found[1]).strip().lower()


def without_table(sql: str, table: str) -> str:
    """For a sentence that names the table anyway: "fee * 2" for `visits.fee * 2`. Quoted text stays as it is."""
    return re.sub(rf"""('[^']*'|"[^"]*")|(?<![\w.]){re.escape(table)}\.""", r"\1", sql)


def fold(text: str) -> str:
    """Text without regard to case, spacing at its ends, or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=1 << 16)  # wide tables are searched many times
def key(name: str) -> str:
    """A column's name, also without regard to spaces, separators, or a quote that guards a formula."""
    return re.sub(r"^'(?=[=+@-])|[\s_.:#\-\u200b\ufeff]+", "", fold(name))


def find(columns: Sequence[str], *names: str) -> str | None:
    """The column with the first of `names` that any has. An exact spelling wins."""
    for name in names:
        if name in columns:
            return name
        wanted = key(name)
        if alike := [column for column in columns if key(column) == wanted]:
            return min(alike, key=lambda column: fold(column) != fold(name))
    return None

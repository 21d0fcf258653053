"""TF-IDF for text in any script."""

import re
import string
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from margat.tables.names import fold

_MOST_TERMS = 30_000
_SHORT = 12  # words; shorter texts, such as names, are also cut into pieces of words
# Not \w, which would break words at the combining marks of Indic scripts.
_WORD = re.compile(f"[^\\s{re.escape(string.punctuation)}\u2010-\u2027\u3001-\u3011«»¿¡،।]+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def _words(text: str) -> list[str]:
    return _WORD.findall(fold(text))


def _terms_of(word: str, pieces: bool) -> list[str]:
    """The word and its pieces. A … marks where a piece was cut."""
    found = [word]
    for size in (1, 2) if _UNSPACED.search(word) else (3, 4) if pieces else ():
        last = len(word) - size
        found += ["…" * (at > 0) + word[at : at + size] + "…" * (at < last) for at in range(last + 1) if last]
    return found


def is_piece(term: str) -> bool:
    return "…" in term


def letters_of(term: str) -> str:
    return term.replace("…", "")


def _counts(lists: Iterable[list[str]], places: dict[str, int]) -> sparse.csr_array:
    """`[lists, places]`: how often each list has each item. An item that `places` lacks is added to it."""
    columns, pointer = list[int](), [0]
    for items in lists:
        columns += [places.setdefault(item, len(places)) for item in items]
        pointer.append(len(columns))
    parts = np.ones(len(columns), np.float32), np.array(columns, np.int32), np.array(pointer, np.int32)
    return sparse.csr_array(parts, shape=(len(pointer) - 1, len(places)))


def _term_counts(texts: list[str], pieces: bool, places: dict[str, int]) -> sparse.csr_array:
    """The same for the texts' terms. Each word is cut into pieces only once."""
    words: dict[str, int] = {}
    return _counts(map(_words, texts), words) @ _counts((_terms_of(word, pieces) for word in words), places)


def fit_text(texts: list[str], repeats: np.ndarray) -> dict[str, Any]:
    """`repeats` says how many rows have each text."""
    lengths, filled = np.array([len(text.split()) for text in texts]), np.array([text != "" for text in texts])
    pieces = bool(lengths @ repeats < _SHORT * max(1, filled @ repeats))
    places: dict[str, int] = {}
    found = _term_counts(texts, pieces, places)
    names = sorted(places)
    counts = np.bincount(found.indices, np.repeat(repeats, np.diff(found.indptr)), len(places))
    counts = counts[[places[name] for name in names]]
    common = np.argsort(-counts, kind="stable")[:_MOST_TERMS]
    kept = np.sort(common[counts[common] > 1])
    weights = 1 + np.log((1 + repeats.sum()) / (1 + counts[kept]))
    return {"pieces": pieces, "terms": [names[place] for place in kept], "weights": weights.round(4).tolist()}


def encode_text(texts: list[str], state: dict[str, Any]) -> sparse.csr_array:
    """Each row has length 1, unless it has no known term."""
    known = len(state["terms"])
    x = _term_counts(texts, state["pieces"], dict(zip(state["terms"], range(known), strict=True)))[:, :known]
    x.sort_indices()
    x.data = (1 + np.log(x.data)) * np.array(state["weights"], np.float32)[x.indices]
    rows = np.repeat(np.arange(len(texts)), np.diff(x.indptr))
    x.data /= np.sqrt(np.bincount(rows, x.data * x.data))[rows]
    return x

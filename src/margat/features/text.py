"""TF-IDF for text in any script."""

import re
import string
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from margat.tables.names import fold

_MOST_TERMS = 30_000
_SHORT = 12  # words; shorter texts, such as names, are also cut into pieces of words
# Not \w, which would break words at the combining marks of Indic scripts.
_WORD = re.compile(f"[^\\s{re.escape(string.punctuation)}\u2010-\u2027\u3001-\u3011«»¿¡،।]+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def terms(text: str, pieces: bool) -> list[str]:
    """A text's words and pieces of words. A … marks where a piece was cut."""
    found = []
    for word in _WORD.findall(fold(text)):
        found.append(word)
        for size in (1, 2) if _UNSPACED.search(word) else (3, 4) if pieces else ():
            last = len(word) - size
            found += ["…" * (at > 0) + word[at : at + size] + "…" * (at < last) for at in range(last + 1) if last]
    return found


def is_piece(term: str) -> bool:
    return "…" in term


def letters_of(term: str) -> str:
    return term.replace("…", "")


def fit_text(texts: list[str]) -> dict[str, Any]:
    from sklearn.feature_extraction.text import CountVectorizer

    pieces = bool(np.mean([len(text.split()) for text in texts if text] or 0) < _SHORT)
    counter = CountVectorizer(analyzer=partial(terms, pieces=pieces), binary=True)
    try:
        counts = np.bincount(counter.fit_transform(texts).indices)
    except ValueError:  # no text has a word
        return {"pieces": pieces, "terms": [], "weights": []}
    common = np.argsort(-counts, kind="stable")[:_MOST_TERMS]
    kept = np.sort(common[counts[common] > 1])
    weights = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
    return {
        "pieces": pieces,
        "terms": counter.get_feature_names_out()[kept].tolist(),
        "weights": weights.round(4).tolist(),
    }


def encode_text(texts: list[str], state: dict[str, Any]) -> sparse.csr_array:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    if not state["terms"] or not texts:
        return sparse.csr_array((len(texts), len(state["terms"])), dtype=np.float32)
    counter = CountVectorizer(
        analyzer=partial(terms, pieces=state["pieces"]), vocabulary=state["terms"], dtype=np.float32
    )
    counts = counter.transform(texts)
    counts.data = (1 + np.log(counts.data)) * np.array(state["weights"], np.float32)[counts.indices]
    return sparse.csr_array(normalize(counts))

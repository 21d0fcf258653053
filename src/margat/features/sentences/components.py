"""A text column's meaning: its vectors along their main directions. It stands beside the column's words."""

from typing import Any

import numpy as np
import polars as pl

from margat.features.sentences.files import Pin
from margat.features.sentences.vectors import vectors_of
from margat.tables.columns.parsing import Parser, as_text

_COMPONENTS, _MOST_FITTED = 64, 20_000
_LENGTH = 2.0  # of a usual row. Its words have a length of 1.
_AT_ONCE = 100_000


def texts_of(parser: Parser, name: str) -> pl.Series:
    return as_text(parser.table.values(name)).str.strip_chars().replace(["", "\\N"], None)


def fit_meaning(pin: Pin, texts: pl.Series, source: str, device: str) -> dict[str, Any] | None:
    """None if there are too few texts to tell any directions."""
    distinct = texts.drop_nulls().unique().sort()
    if len(distinct) < 3:
        return None
    vectors = vectors_of(pin, distinct.gather_every(1 + len(distinct) // _MOST_FITTED).to_list(), device)[0].astype(
        float
    )
    centre = vectors.mean(0)
    _, spreads, directions = np.linalg.svd(vectors - centre, full_matrices=False)
    count = min(_COMPONENTS, len(vectors) - 1)
    basis = directions[:count].T * _LENGTH / max(1e-9, np.sqrt(np.square(spreads[:count]).sum() / len(vectors)))
    return {
        "name": f"meaning of {source}",
        "type": "embedding",
        "source": source,
        "model": list(pin),
        "basis": basis.round(5).tolist(),
        "mean": (centre @ basis).round(5).tolist(),
    }


def encode_meaning(parser: Parser, name: str, state: dict[str, Any], device: str) -> np.ndarray:
    """An empty text has the mean, which is zero."""
    texts, basis = texts_of(parser, name), np.array(state["basis"], np.float32)
    distinct = texts.drop_nulls().unique(maintain_order=True)
    rows, cut = np.zeros((len(distinct) + 1, basis.shape[1]), np.float32), 0
    for start in range(0, len(distinct), _AT_ONCE):
        vectors, are_cut = vectors_of(Pin(*state["model"]), distinct[start : start + _AT_ONCE].to_list(), device)
        rows[start : start + len(vectors)] = vectors.astype(np.float32) @ basis - state["mean"]
        cut += int(are_cut.sum())
    if cut:
        parser.note(name, f"has {cut:,} texts that are too long for the text model, which reads only their start.")
    return rows[texts.replace_strict(distinct, range(len(distinct)), default=-1, return_dtype=pl.Int64).to_numpy()]

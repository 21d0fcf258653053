"""Turns one column into features. A fitted column is a plain dictionary, saved as JSON."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from margat._arrays import Matrix
from margat.database.blocks import Block
from margat.features.text import encode_text, fit_text
from margat.tables.columns.parsing import Parser, as_text, distinct_texts
from margat.tables.columns.types import ColumnFormat
from margat.tables.names import fold

Column = dict[str, Any]

_HEAVY_TAIL = 8  # interquartile ranges from the median
_FARTHEST = 12.0  # standard deviations; a new graph's outliers stop here
_NULL = "\\N"  # as databases export it; unlike "NA" or "none", it is never a category
_FOLDED_NULL = fold(_NULL)
_QUARTILES = np.array([0.25, 0.5, 0.75])


class EncodedColumn(NamedTuple):
    features: Matrix  # as a network reads them
    cells: np.ndarray | None = None  # of a column that `has_cells`, with NaN for an empty one
    imputed: int = 0  # how many values the features make up
    shared: np.ndarray | None = None  # each row's place among the features, if rows with the same cell share one

    @property
    def block(self) -> Block:
        return Block(self.features, self.shared)


def has_cells(state: Column) -> bool:
    """Whether its cells are kept as they are, beside its features. A row's own time is no input."""
    return state["type"] in ("number", "boolean", "date") and state.get("trend") != "none"


def fit_number(values: np.ndarray) -> Column:
    """NumPy's `percentile` and `std` are spelled out, since their overhead adds seconds to a very wide table."""
    known = np.sort(values[~np.isnan(values)])
    state: Column = {"missing": len(known) < len(values), "sparse": bool(np.count_nonzero(known) < 0.15 * len(known))}
    known = known if len(known) else np.zeros(1)
    low, middle, high = np.interp(_QUARTILES * (len(known) - 1), np.arange(len(known)), known).tolist()
    farthest = float(max(known[-1] - middle, middle - known[0]))
    spread = high - low or (float(np.median(np.abs(known[known != middle] - middle))) if farthest else 1.0)
    state |= {"median": middle, "spread": spread, "heavy": farthest > _HEAVY_TAIL * spread}
    if state["sparse"]:  # zeros stay zeros
        return state | {"mean": 0.0, "deviation": 1.0}
    squashed = _squash(known, state)
    mean = float(squashed.sum()) / len(known)
    variance = float(np.square(squashed - mean).sum()) / len(known)
    return state | {"mean": mean, "deviation": variance**0.5 or 1.0}


def _squash(values: np.ndarray, state: Column) -> np.ndarray:
    centred = (values - state["median"]) / state["spread"]
    centred[np.isnan(centred)] = 0
    return np.arcsinh(centred) if state["heavy"] else centred


def number_features(values: np.ndarray, state: Column) -> list[np.ndarray]:
    scaled = ((_squash(values, state) - state["mean"]) / state["deviation"]).clip(-_FARTHEST, _FARTHEST)
    return [scaled, np.isnan(values)] if state["missing"] else [scaled]


def original_numbers(features: np.ndarray, state: Column) -> np.ndarray:
    """Undoes `number_features`. A missing value comes back as the median."""
    squashed = features.astype(np.float64) * state["deviation"] + state["mean"]
    return (np.sinh(squashed) if state["heavy"] else squashed) * state["spread"] + state["median"]


def folded(values: pl.Series) -> pl.Series:
    """The category that each text is."""
    texts = [None if value is None else fold(value) for value in values.to_list()]
    return pl.Series(texts, dtype=pl.String).str.replace(r"^(-?\d+)\.0+$", "$1")


def _counted(parser: Parser, name: str) -> tuple[pl.Series, np.ndarray]:
    """A column's different texts, and how many rows have each."""
    texts, counts = as_text(parser.table.values(name)).value_counts()
    return texts, counts.to_numpy().astype(np.int64)


def fit_column(parser: Parser, name: str, form: ColumnFormat, most_categories: int) -> Column:
    kind = form.type
    state: Column = {"name": name, "type": kind}
    if kind == "number":
        return state | fit_number(parser.numbers(name, form.decimal)) | {"seconds": True}
    if kind == "boolean":
        return state | {"missing": bool(np.isnan(parser.booleans(name)).any())}
    if kind == "category":
        texts, counts = _counted(parser, name)
        totals = Counter[str]()
        for value, count in zip(folded(texts).to_list(), counts.tolist(), strict=True):
            if value not in (None, _FOLDED_NULL):
                totals[value] += count
        commonest = sorted(sorted(totals), key=totals.__getitem__, reverse=True)
        return state | {"values": sorted(commonest[:most_categories])}
    if kind == "text":
        texts, counts = _counted(parser, name)
        return state | fit_text(["" if text in (None, _NULL) else text for text in texts.to_list()], counts)
    vectors = parser.vectors(name, None)
    mean = np.nansum(vectors, 0) / np.isfinite(vectors).sum(0).clip(1)
    # One scale for all dimensions keeps the angles. Its length lies between one column's and all theirs.
    deviation = float(np.sqrt(np.nanmean(np.square(vectors - mean)))) * len(mean) ** 0.25
    return state | {"mean": mean.tolist(), "deviation": deviation or 1.0}


def source_of(state: Column) -> str:
    """The table's column that it is made from. A text's meaning has a name of its own."""
    return state["source" if "source" in state else "name"]


def _amounts(parser: Parser, name: str, form: ColumnFormat, state: Column) -> np.ndarray:
    column = parser.table.values(name)
    if "seconds" not in state and column.dtype in (pl.Time, pl.Duration):  # format 1 counted in the column's own unit
        return column.to_physical().cast(pl.Float64).to_numpy()
    return parser.numbers(name, form.decimal, form.strays)


def encode_column(parser: Parser, name: str, form: ColumnFormat, state: Column) -> EncodedColumn:
    kind = state["type"]
    if kind == "text":
        texts, shared = distinct_texts(parser.table.values(name))
        return EncodedColumn(encode_text([text or "" for text in texts.to_list()], state), shared=shared)
    if kind == "category":  # one that training never saw is all zeros
        texts, shared = distinct_texts(parser.table.values(name))
        cells = folded(texts)
        if parser.table.values(name).dtype.is_decimal():  # 0.10 is the category that was written 0.1
            shorter = cells.str.replace(r"(\.\d*[1-9])0+$", "$1")
            cells = cells.zip_with(cells.is_in(state["values"]).fill_null(True), shorter)
        codes = cells.cast(pl.Enum(state["values"]), strict=False).to_physical()
        known = codes.is_not_null().to_numpy()
        parts = (np.ones(known.sum(), np.float32), codes.drop_nulls().to_numpy(), np.r_[0, known.cumsum()])
        return EncodedColumn(sparse.csr_array(parts, shape=(len(codes), len(state["values"]))), shared=shared)
    if kind == "embedding":
        values = parser.vectors(name, len(state["mean"]))
        block = np.nan_to_num((values - state["mean"]) / state["deviation"]).clip(-_FARTHEST, _FARTHEST)
        return EncodedColumn(block.astype(np.float32), imputed=int(np.isnan(values).any(1).sum()))
    if kind == "boolean":
        values = parser.booleans(name)
        features = [np.nan_to_num(values).clip(-_FARTHEST, _FARTHEST)]
        if state["missing"]:
            features.append(np.isnan(values))
    else:
        values = _amounts(parser, name, form, state)
        features = number_features(values, state)
    block = np.array(features, np.float32).T
    thin = kind == "boolean" or state["sparse"]
    return EncodedColumn(sparse.csr_array(block) if thin else block, values, int(np.isnan(values).sum()))

"""Turns one column into features. A fitted column is a plain dictionary, saved as JSON."""

from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from margat._arrays import Matrix
from margat.features.text import encode_text, fit_text
from margat.tables.formats import ColumnFormat
from margat.tables.names import fold
from margat.tables.parsing import Parser, as_text

Column = dict[str, Any]

_HEAVY_TAIL = 8  # interquartile ranges from the median
_FARTHEST = 12.0  # standard deviations; a new graph's outliers stop here
_CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


def _fit_number(values: np.ndarray) -> Column:
    known = values[~np.isnan(values)]
    state: Column = {
        "missing": len(known) < len(values),
        "sparse": bool(len(known)) and bool((known == 0).mean() > 0.85),
    }
    known = known if len(known) else np.zeros(1)
    low, middle, high = np.percentile(known, (25, 50, 75))
    away = np.abs(known - middle)
    spread = high - low or (np.median(away[away > 0]) if away.any() else 1.0)
    state |= {"median": float(middle), "spread": float(spread), "heavy": bool(away.max() > _HEAVY_TAIL * spread)}
    squashed = _squash(known, state)
    if state["sparse"]:  # zeros stay zeros
        return state | {"mean": 0.0, "deviation": 1.0}
    return state | {"mean": float(squashed.mean()), "deviation": float(squashed.std()) or 1.0}


def _squash(values: np.ndarray, state: Column) -> np.ndarray:
    centred = np.nan_to_num((values - state["median"]) / state["spread"])
    return np.arcsinh(centred) if state["heavy"] else centred


def _number(values: np.ndarray, state: Column) -> list[np.ndarray]:
    scaled = ((_squash(values, state) - state["mean"]) / state["deviation"]).clip(-_FARTHEST, _FARTHEST)
    return [scaled, np.isnan(values)] if state["missing"] else [scaled]


def _folded(parser: Parser, name: str) -> pl.Series:
    text = as_text(parser.table.frame[name])
    values = text.drop_nulls().unique()
    folded = pl.Series([fold(value) for value in values], dtype=pl.String).str.replace(r"^(-?\d+)\.0+$", "$1")
    return text.replace(values, folded)


def fit_column(parser: Parser, name: str, form: ColumnFormat, most_categories: int) -> Column:
    kind = form.type
    state: Column = {"name": name, "type": kind}
    if kind == "number":
        return state | _fit_number(parser.numbers(name, form.decimal))
    if kind == "boolean":
        return state | {"missing": bool(np.isnan(parser.booleans(name)).any())}
    if kind.startswith("date"):
        days = parser.days(name, form.date_order)
        cycles = ["year", "week", "day"] if np.nansum(days % 1) else ["year", "week"]
        return state | _fit_number(days) | {"cycles": cycles}
    if kind == "category":
        counts = (
            _folded(parser, name)
            .drop_nulls()
            .alias("value")
            .value_counts()
            .sort("count", "value", descending=[True, False])
        )
        return state | {"values": sorted(counts["value"][:most_categories])}
    if kind == "text":
        return state | fit_text(as_text(parser.table.frame[name]).fill_null("").to_list())
    vectors = parser.vectors(name, None)
    mean = np.nansum(vectors, 0) / np.isfinite(vectors).sum(0).clip(1)
    # One scale for all dimensions keeps the angles. Its length lies between one column's and all theirs.
    deviation = float(np.sqrt(np.nanmean(np.square(vectors - mean)))) * len(mean) ** 0.25
    return state | {"mean": mean.tolist(), "deviation": deviation or 1.0}


def feature_names(state: Column) -> list[str]:
    name, kind = state["name"], state["type"]
    if kind in ("category", "text"):
        return [f"{name}: {value}" for value in state["values" if kind == "category" else "terms"]]
    if kind == "embedding":
        return [name] * len(state["mean"])
    names = [name, f"{name} is missing"] if state["missing"] else [name]
    return names + [name] * (2 * len(state.get("cycles", ())))


def encode_column(parser: Parser, name: str, form: ColumnFormat, state: Column) -> tuple[Matrix, int]:
    """The features of the table's column `name`, and how many values were imputed."""
    kind = state["type"]
    if kind == "text":
        return encode_text(as_text(parser.table.frame[name]).fill_null("").to_list(), state), 0
    if kind == "category":  # one that training never saw is all zeros
        codes = _folded(parser, name).cast(pl.Enum(state["values"]), strict=False).to_physical()
        known = codes.is_not_null().to_numpy()
        parts = (np.ones(known.sum(), np.float32), codes.drop_nulls().to_numpy(), np.r_[0, known.cumsum()])
        return sparse.csr_array(parts, shape=(len(codes), len(state["values"]))), 0
    if kind == "embedding":
        values = parser.vectors(name, len(state["mean"]))
        block = np.nan_to_num((values - state["mean"]) / state["deviation"]).clip(-_FARTHEST, _FARTHEST)
        return block.astype(np.float32), int(np.isnan(values).any(1).sum())
    if kind == "boolean":
        values = parser.booleans(name)
        features = [np.nan_to_num(values).clip(-_FARTHEST, _FARTHEST)]
        if state["missing"]:
            features.append(np.isnan(values))
    else:
        values = parser.numbers(name, form.decimal) if kind == "number" else parser.days(name, form.date_order)
        features = _number(values, state)
        for cycle in state.get("cycles", ()):
            angle = 2 * np.pi * values / _CYCLES[cycle]
            features += [np.nan_to_num(np.sin(angle)) / 2, np.nan_to_num(np.cos(angle)) / 2]
    block = np.stack(features, 1).astype(np.float32)
    thin = kind == "boolean" or state["sparse"]
    return sparse.csr_array(block) if thin else block, int(np.isnan(values).sum())

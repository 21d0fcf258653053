"""Dates as features. A row that is scored later lies beyond the training range, so no date is extrapolated."""

from typing import Literal

import numpy as np

from margat.features.columns import Column, EncodedColumn, fit_number, number_features

# What a date gives besides its place in the year, week and day: itself, its age at the row's own time, or nothing.
Trend = Literal["date", "age", "none"]

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


def runs_ahead(days: np.ndarray, train: np.ndarray, val: np.ndarray) -> bool:
    """Whether the validation rows lie after the training rows, where the date itself can't have been learned."""
    earlier, later = days[train & ~np.isnan(days)], days[val & ~np.isnan(days)]
    return bool(len(earlier) and len(later) and np.quantile(later, 0.25) > np.quantile(earlier, 0.9))


def fit_date(days: np.ndarray, now: np.ndarray | None, trend: Trend) -> Column:
    known = days[~np.isnan(days)]
    cycles = ["year", "week", "day"] if (known != np.floor(known)).any() else ["year", "week"]
    if trend == "none" and (not len(known) or np.ptp(known) < 2 * CYCLES["year"]):
        cycles.remove("year")  # it would be the date in disguise
    state = fit_number(days if now is None or trend != "age" else now - days) | {"cycles": cycles}
    if trend != "date":
        return state | {"trend": trend}
    return state | ({"latest": float(known.max())} if len(known) else {})


def encode_date(days: np.ndarray, now: np.ndarray | None, state: Column) -> EncodedColumn:
    trend = state.get("trend", "date")
    cells = now - days if now is not None and trend == "age" else days
    is_new = np.ones(len(days), bool)  # adjacent rows of a log often have one time, and then share their features
    is_new[1:] = (days[1:] != days[:-1]) | (cells[1:] != cells[:-1])
    features = number_features(np.minimum(cells[is_new], state.get("latest", np.inf)), state)
    if trend == "none":
        features[0] = np.zeros(len(features[0]))
    for cycle in state["cycles"]:
        angle = 2 * np.pi * days[is_new] / CYCLES[cycle]
        features += [np.nan_to_num(np.sin(angle)) / 2, np.nan_to_num(np.cos(angle)) / 2]
    block, shared = np.stack(features, 1, dtype=np.float32), np.cumsum(is_new, dtype=np.int32) - 1
    return EncodedColumn(block, None if trend == "none" else cells, int(np.isnan(days).sum()), shared)

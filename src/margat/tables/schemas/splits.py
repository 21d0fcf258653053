"""Splits that follow time. Each array has an entry per row, and a row with no label is in no part."""

from itertools import pairwise

import numpy as np

from margat.errors import MargatError
from margat.tables.split_names import TEST, TRAIN, VAL, parts_of

HELD_OUT = 0.1  # of the labelled rows, for validation and again for testing
_MOST_HELD_OUT = 0.25
_RARE_ROWS_WANTED = 10  # of the rarer class, in each part that is held out


def held_out_share(y: np.ndarray, count: int) -> float:
    """Of `count` labels like `y`. It grows where a tenth would hold too few of a rare class to give a score."""
    if y.ndim == 2 or y.dtype.kind == "f" or not len(y):
        return HELD_OUT
    sizes = np.unique(y, return_counts=True)[1]
    rate = sizes.min() / len(y)
    if len(sizes) != 2 or rate >= HELD_OUT:
        return HELD_OUT
    return float(np.clip(_RARE_ROWS_WANTED / (rate * count), HELD_OUT, _MOST_HELD_OUT))


def _latest(times: np.ndarray, among: np.ndarray, count: float, spared: int) -> np.ndarray:
    """Flags about `count` rows. Those of one time stay together, and the first `spared` times are never among them."""
    moments, sizes = np.unique(times[among], return_counts=True)
    if len(moments) <= spared:
        return np.zeros(len(times), bool)
    from_each_on = np.cumsum(sizes[::-1])[::-1]
    first = spared + int(np.abs(from_each_on[spared:] - count).argmin())
    return among & (times >= moments[first])


def _known_before(later: np.ndarray, times: np.ndarray, known_at: np.ndarray | None) -> np.ndarray:
    """Flags the rows whose labels were known before the first of the `later` ones was asked."""
    return (times if known_at is None else known_at) < times[later].min(initial=np.inf)


def draw_by_time(labelled: np.ndarray, times: np.ndarray, known_at: np.ndarray | None, share: float) -> np.ndarray:
    """The latest rows test, earlier ones validate and the rest train. The gaps between are the wait for a label."""
    count = share * labelled.sum()
    test = _latest(times, labelled, count, spared=2)
    earlier = labelled & ~test & _known_before(test, times, known_at)
    val = _latest(times, earlier, count, spared=1)
    train = earlier & ~val & _known_before(val, times, known_at)
    return parts_of(train, val, test)


def follows_time(parts: np.ndarray, times: np.ndarray) -> bool:
    """Whether no row is later than a row of a later part."""
    spans = [(times[rows].min(), times[rows].max()) for part in (TRAIN, VAL, TEST) if (rows := parts == part).any()]
    return all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


def without_late_labels(parts: np.ndarray, times: np.ndarray, known_at: np.ndarray | None) -> np.ndarray:
    """The user's own parts, less the labels that came too late. If none validates, the latest training rows do."""
    train, val, test = (parts == part for part in (TRAIN, VAL, TEST))
    if not train.any():
        return parts
    if not follows_time(parts, times):
        # All that precedes the test is split anew. If that is little, the split was never meant to follow time.
        earlier = (train | val) & (times <= times[test].min(initial=np.inf))
        if 2 * earlier.sum() < (train | val).sum():
            return parts
        train, val = earlier, np.zeros_like(val)
    if known_at is not None:
        in_time = _known_before(test, times, known_at)
        train, val = train & in_time, val & in_time
    if not val.any():
        val = _latest(times, train, HELD_OUT * train.sum(), spared=1)
        train = train & ~val
    if known_at is not None:
        train = train & _known_before(val, times, known_at)
    return parts_of(train, val, test)


def check_enough(parts: np.ndarray, labelled: np.ndarray, times: np.ndarray) -> None:
    """Of a split that was drawn by time. Only training needs it, so that any rows can be read to be scored."""
    if labelled.any() and (count := len(np.unique(times[labelled]))) < 3:
        raise MargatError(f"The labelled rows have {count} different times. A split by time needs 3.")
    if labelled.any() and not (parts == TRAIN).any():
        raise MargatError(
            "No label was known before the rows that validate, so none can train. Give a longer history, or check "
            "--label-delay."
        )

"""Reads the label and split columns.

Whatever shapes the model, such as the classes and their order, is decided from training rows alone.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import polars as pl

from margat.errors import MargatError
from margat.graph.interop import SPLIT_NAMES
from margat.graph.splits import SPLITS, labelled
from margat.tables import limits
from margat.tables.names import fold
from margat.tables.parsing import Parser, as_text

_NO_LABEL = frozenset(("na", "n/a", "nan", "null", "<na>", "#n/a", "\\n", "-", "?"))
_NO_SPLIT = _NO_LABEL | {"none", "unlabelled", "unlabeled", "unknown", "predict"}


def class_key(name: str) -> str:
    """What the spellings of one class have in common."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", fold(name))


def is_split(column: pl.Series) -> bool:
    values = column.drop_nulls().unique()
    return (
        column.dtype == pl.String
        and 0 < len(values) < 20
        and {fold(value) for value in values} - _NO_SPLIT <= set(SPLIT_NAMES)
    )


def read_split(parser: Parser, name: str) -> dict[str, np.ndarray]:
    text = as_text(parser.table.frame[name]).str.to_lowercase()
    parts = text.replace_strict({**SPLIT_NAMES, **dict.fromkeys(_NO_SPLIT, -1)}, default=None, return_dtype=pl.Int8)
    if parts.null_count() > text.null_count():
        remedy = f"Use train, val, test or nothing; or pass --ignore '{name}' to have a split drawn."
        raise parser.refuse(name, parts.is_null() & text.is_not_null(), "is not a split", remedy)
    return {f"{split}_mask": parts.fill_null(-1).to_numpy() == number for number, split in enumerate(SPLITS)}


def _order(name: str) -> tuple[bool, int, str]:
    number = re.fullmatch(r"-?\d{1,18}", name)
    return not number, int(name) if number else 0, name


def _classes(trained: Counter[str], others: Iterable[str], notes: list[str]) -> tuple[list[str], dict[str, int]]:
    """The class names, training's first, and each spelling's class number."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for name in sorted({*trained, *others}, key=lambda name: (-trained[name], len(name), name)):
        spellings[class_key(name)].append(name)
    keys = sorted(spellings, key=lambda key: (not trained[spellings[key][0]], _order(key)))
    for names in list(filter(lambda names: len(names) > 1, spellings.values()))[:10]:
        notes.append(f"The labels {', '.join(map(repr, names))} are one class, {names[0]!r}.")
    return [spellings[key][0] for key in keys], {
        name: number for number, key in enumerate(keys) for name in spellings[key]
    }


def _separator(counts: Counter[str]) -> str | None:
    """What joins several labels in a cell, if the same few recur in different combinations."""
    if counts and all(re.fullmatch(r"\[.*\]", name) for name in counts) and any("," in name for name in counts):
        return ","
    for separator in "|;,":
        pieces = Counter(piece.strip() for name in counts for piece in name.split(separator))
        joined = [name for name in counts if separator in name and not re.fullmatch(r"-?\d+,0+", name)]
        alone = sum(piece.strip() in counts for name in joined for piece in name.split(separator))
        if joined and (len(pieces) < len(counts) or (separator != "," and alone)):
            return separator
    return None


def _check_count(parser: Parser, name: str, count: int) -> None:
    if count > limits.CLASSES:
        raise MargatError(
            f"{parser.table.name}: column {name!r} has {count:,} classes, and the limit is {limits.CLASSES:,}. "
            "Is it the right column for --label?"
        )


def _many(
    parser: Parser, name: str, lists: pl.Series, train: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    pairs = pl.DataFrame({"label": lists, "train": train}).with_row_index("node").explode("label")
    pairs = pairs.with_columns(pl.col("label").str.strip_chars(" \t[]'\"")).filter(pl.col("label") != "")
    trained = Counter(dict(pairs.filter("train")["label"].value_counts().rows()))
    _check_count(parser, name, len(trained))
    names, number = _classes(trained, pairs["label"].unique(), notes)
    if (count := len({number[label] for label in trained})) < 2:
        count = len(names)  # nothing to train on, so these labels can only be for scoring
    if count < len(names):
        notes.append(
            f"{len(names) - count} labels, such as {names[count]!r}, occur on no training node and are left out."
        )
    y = np.zeros((len(lists), max(count, 2)), np.int8)
    columns = pairs["label"].replace_strict(number, return_dtype=pl.Int64).to_numpy()
    y[pairs["node"].to_numpy()[columns < count], columns[columns < count]] = 1
    y[lists.is_null().to_numpy()] = -1
    return y, [*names[:count], "", ""][: y.shape[1]]


def read_labels(
    parser: Parser, columns: list[str], kind: str | None, train: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """`y` and the class names. `kind` is "category" or "labels" to overrule the guess of one or many."""
    if len(columns) > 1:
        flags = np.stack([parser.booleans(name) for name in columns], 1)
        unlabelled = np.isnan(flags).all(1)
        for name, column in zip(columns, flags.T, strict=True):
            if (bad := ~np.isin(column, (0, 1)) & ~unlabelled).any():
                raise parser.refuse(name, bad, "is not 0 or 1", "Fill in all of a row's label columns, or none.")
        return np.where(unlabelled[:, None], -1, flags).astype(np.int8), columns

    name, column = columns[0], parser.table.frame[columns[0]]
    if column.dtype in (pl.List, pl.Array):
        return _many(parser, name, column.cast(pl.List(pl.String)), train, notes)
    if column.dtype.is_nested():
        raise MargatError(f"{parser.table.name}: column {name!r} holds records. Give a class, or a list of labels.")
    text = as_text(column)
    counts = Counter(dict(text.filter(train).drop_nulls().alias("label").value_counts().rows()))
    # Among codes such as EU and AS, NA is a class.
    codes = all(re.fullmatch("[A-Z]{2,5}", label) for label in counts if fold(label) not in _NO_LABEL)
    absent = text.str.to_lowercase().is_in(_NO_LABEL - {"na"} if codes else _NO_LABEL).fill_null(False) & (
        kind != "category"
    )
    if absent.any():
        notes.append(
            f"{absent.sum():,} labels such as {text.filter(absent)[0]!r} count as empty. --type '{name}=category' "
            "keeps them."
        )
        counts = Counter({label: count for label, count in counts.items() if label not in text.filter(absent).unique()})
        text = text.set(absent, None)
    if (
        len(counts) > 20
        and kind is None
        and sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", label)) for label in counts) > len(counts) / 2
    ):
        raise MargatError(
            f"{parser.table.name}: column {name!r} holds measurements, not classes. Choose another --label."
        )
    separator = None if kind == "category" else _separator(counts)
    if separator or kind == "labels":
        if separator and kind is None:
            notes.append(
                f"Column {name!r} holds several labels per node, joined by {separator!r}. --type "
                f"'{name}=category' keeps them whole."
            )
        return _many(
            parser, name, text.str.split(separator) if separator else text.str.extract_all("[^|;,]+"), train, notes
        )
    _check_count(parser, name, text.n_unique() - text.has_nulls())
    names, number = _classes(counts, text.drop_nulls().unique(), notes)
    if "-1" in names and len(names) > 2:
        notes.append(f"-1 in column {name!r} is a class. To leave a node unlabelled, leave its cell empty.")
    return text.replace_strict(number, default=-1, return_dtype=pl.Int64).fill_null(-1).to_numpy().copy(), names


def label_copies(parser: Parser, columns: Iterable[str], y: np.ndarray, train: np.ndarray) -> list[str]:
    """The columns whose few values all but give away the training labels."""
    rows = np.flatnonzero(train & labelled(y))[:20_000]
    if y.ndim == 2 or len(rows) < 4:
        return []
    sizes = np.unique(y[rows], return_counts=True)[1]
    frame, found = parser.table.frame, []
    for name in columns:
        values = frame[name].gather(rows)
        if len(sizes) <= values.n_unique() <= min(len(rows) // 2, 3 * len(sizes) + 1):
            cases = pl.DataFrame({"value": values, "label": y[rows]}).group_by("value", "label").len()
            explained = cases.group_by("value").agg(pl.col("len").max())["len"].sum()
            if len(rows) - explained < 0.03 * (len(rows) - sizes.max()):
                found.append(name)
    return found


def renumbered(y: np.ndarray, names: list[str], known: list[str], *, many: bool) -> tuple[np.ndarray, list[str]]:
    """A new graph's labels in the numbering of a model's `known` classes, with any others after those."""
    number = {class_key(name): place for place, name in enumerate(known)}
    everything = known + [name for name in names if class_key(name) not in number]
    number = {class_key(name): place for place, name in enumerate(everything)}
    places = np.array([number[class_key(name)] for name in names])
    if y.ndim == 1 and not many:
        return np.where(y >= 0, places[y], -1), everything
    if not many:
        raise MargatError("The graph has several labels per node, but the model was trained on one.")
    result = np.zeros((len(y), len(everything)), np.int8)
    result[:, places] = y if y.ndim == 2 else y[:, None] == np.arange(len(names))
    result[~labelled(y)] = -1
    return result[:, : len(known)], known

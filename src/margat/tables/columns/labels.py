"""Reads the label and split columns.

Whatever shapes the model, such as the classes and their order, is decided from training rows alone.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from margat._arrays import too_varied_for_classes
from margat.errors import MargatError
from margat.tables import limits
from margat.tables.columns.numbers import numbers, words_among_codes
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.columns.types import DecimalMark, LabelFormat
from margat.tables.formats.plain_values import MISSING
from margat.tables.names import fold, key
from margat.tables.split_names import SPLIT_NAMES, SPLITS

_NO_LABEL = frozenset(("na", "n/a", "nan", "null", "<na>", "#n/a", "\\n", "-", "?"))
_NO_SPLIT = _NO_LABEL | {"none", "unlabelled", "unlabeled", "unknown", "predict"}
_UNSURE = re.compile(  # as `key` spells them
    r"(un|not)(known|label+ed|classified|determined|defined|assigned|specified|available)|unk|missing|tbd|nolabel"
)
_NEGATIVE_MARK, _NINES = r"-(1|9+)", r"99+"
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Labels:
    y: np.ndarray  # as `Graph.y`
    classes: list[str] | None  # None for numbers
    format: LabelFormat
    class_type: str = "text"  # or "integer" or "boolean"
    doubt: str | None = None  # why the user must say whether these are numbers or classes
    unsure: str | None = None  # why they must say whether a label means "unlabelled"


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
    text = as_text(parser.table.values(name)).str.to_lowercase()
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
    all_lists = all(re.fullmatch(r"\[.*\]", name) for name in counts) and any("," in name for name in counts)
    if all_lists or any(re.fullmatch(r"""\[(['"]).*\1\]""", name) for name in counts):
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


def _many(parser: Parser, name: str, lists: pl.Series, train: np.ndarray, form: LabelFormat) -> Labels:
    notes = parser.notes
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
    return Labels(y, [*names[:count], "", ""][: y.shape[1]], form)


def _flag_columns(parser: Parser, columns: list[str]) -> Labels:
    flags = np.stack([parser.booleans(name) for name in columns], 1)
    unlabelled = np.isnan(flags).all(1)
    for name, column in zip(columns, flags.T, strict=True):
        if (bad := ~np.isin(column, (0, 1)) & ~unlabelled).any():
            raise parser.refuse(name, bad, "is not 0 or 1", "Fill in all of a row's label columns, or none.")
    return Labels(np.where(unlabelled[:, None], -1, flags).astype(np.int8), columns, LabelFormat(type="labels"))


def _numbers(parser: Parser, name: str, mark: DecimalMark | None = None, doubt: str | None = None) -> Labels:
    mark = mark or parser.decimal_mark(name)
    return Labels(np.array(parser.numbers(name, mark)), None, LabelFormat(type="number", decimal=mark), doubt=doubt)


def _guessed_numbers(parser: Parser, name: str, counts: Counter[str]) -> Labels | None:
    """The labels as numbers, if their values are amounts rather than names."""
    values = pl.Series(list(counts), dtype=pl.String)
    parsed = max((numbers(values, mark).drop_nulls() for mark in ".,"), key=len)
    if not counts or len(parsed) < 0.9 * len(values):
        return None
    fractions = (parsed != parsed.round()).any()
    several = _separator(counts) is not None  # as in 1,2
    if fractions and len(counts) > (_FEW_CLASSES if several else min(_FEW_CLASSES, counts.total() / 2)):
        return _numbers(parser, name)
    if too_varied_for_classes(np.array(list(counts.values()))):
        doubt = (
            f"{parser.table.name}: column {name!r} holds {len(counts):,} different whole numbers in "
            f"{counts.total():,} labelled rows. Pass --type '{name}=number' to predict a number, or "
            f"--type '{name}=category' if they are classes."
        )
        return _numbers(parser, name, doubt=doubt)
    if not several and (fractions or len(counts) > _FEW_CLASSES):
        parser.notes.append(
            f"Column {name!r} is read as {len(counts):,} classes. To predict a number, pass --type '{name}=number'."
        )
    return None


def _missing_words(counts: Counter[str]) -> list[str]:
    """The usual spellings that mean "unlabelled"."""
    is_class = "NA" in words_among_codes(pl.Series(list(counts), dtype=pl.String))
    return sorted(_NO_LABEL - {"na"} if is_class else _NO_LABEL)


def without_labels(parser: Parser, columns: list[str], unwanted: list[str]) -> Parser:
    """The table with the values that `--missing-label` names emptied."""
    keys, frame = set(map(class_key, unwanted)), parser.table.frame.clone()
    for name in columns:
        column = parser.table.values(name)
        text = as_text(column)
        absent = text.is_in([value for value in text.drop_nulls().unique() if class_key(value) in keys])
        emptied = pl.select(pl.when(~absent).then(column)).to_series()
        frame.replace_column(frame.get_column_index(name), emptied.alias(name))
    return Parser(replace(parser.table, frame=frame), parser.decimal, parser.notes)


def _unsure_class(classes: list[str]) -> str | None:
    """A class that may mean "unlabelled". One of only two can't, and a number must stand apart from the others."""
    if len(classes) < 3:
        return None
    for label in classes:
        if _UNSURE.fullmatch(key(label)) or fold(label) in MISSING - {"none", "nil", "na", "nat"}:
            return label
    keys = {class_key(label): label for label in classes}
    negative = [each for each in keys if each.startswith("-")]
    if len(negative) == 1 and re.fullmatch(_NEGATIVE_MARK, negative[0]):
        return keys[negative[0]]
    long = [each for each in keys if len(each) > 1]
    return keys[long[0]] if len(long) == 1 and re.fullmatch(_NINES, long[0]) else None


def _unsure_number(y: np.ndarray) -> str | None:
    """Such as -999, where it recurs and no other number is negative."""
    negative = y[y < 0]
    if len(negative) < 2 or np.ptp(negative) > 0:
        return None
    label = f"{negative[0]:.0f}"
    return label if float(label) == negative[0] and re.fullmatch(_NEGATIVE_MARK, label) else None


def _rows_of_zeros(parser: Parser, name: str, y: np.ndarray) -> str | None:
    counts = y.sum(1)
    if counts.max(initial=0) != 1 or counts.all():
        return None
    row = parser.table.row(int(np.argmax(counts == 0)))
    return (
        f"{parser.table.name}: no row has two labels, and {np.sum(counts == 0):,} have only zeros (first: row "
        f"{row}). If those are unlabelled, empty their cells. If they have no label, pass --type '{name}=labels'."
    )


def unsure_label(parser: Parser, name: str, labels: Labels) -> str | None:
    """What the user must settle, if a label may mean "unlabelled"."""
    if labels.y.ndim == 2 and name in (labels.classes or ()):  # a column for each label
        return _rows_of_zeros(parser, name, labels.y)
    if "NA" in (labels.classes or ()):
        parser.note(name, "has the class 'NA', among codes like it. If it means unlabelled, pass --missing-label NA.")
    label = _unsure_number(labels.y) if labels.classes is None else _unsure_class(labels.classes)
    if label is None:
        return None
    return (
        f"{parser.table.name}: column {name!r} has the label {label!r}, which may mean that a row is unlabelled. "
        f"If so, pass --missing-label '{label}'. If it is a real label, pass --type '{name}={labels.format.type}'."
    )


def _training_counts(text: pl.Series, train: np.ndarray) -> Counter[str]:
    return Counter(dict(text.filter(train).drop_nulls().alias("label").value_counts().rows()))


def _class_type(column: pl.Series, names: list[str], parser: Parser) -> str:
    """A text file has no types, so there the spelling decides."""
    if column.dtype == pl.String and parser.table.separator is None:
        return "text"
    if all(name.lower() in ("true", "false") for name in names):
        return "boolean"
    return "integer" if all(re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.0+)?", name) for name in names) else "text"


def _label_text(parser: Parser, name: str, missing: list[str]) -> pl.Series:
    text = as_text(parser.table.values(name))
    absent = text.str.to_lowercase().is_in(missing).fill_null(False)
    if not absent.any():
        return text
    parser.notes.append(
        f"{absent.sum():,} labels such as {text.filter(absent)[0]!r} count as empty. --type '{name}=category' "
        "keeps them."
    )
    return text.set(absent, None)


def _from_text(parser: Parser, name: str, text: pl.Series, form: LabelFormat, train: np.ndarray) -> Labels:
    if form.type == "labels":
        lists = text.str.split(form.separator) if form.separator else text.str.extract_all("[^|;,]+")
        return _many(parser, name, lists, train, form)
    _check_count(parser, name, text.n_unique() - text.has_nulls())
    counts = _training_counts(text, train)
    names, number = _classes(counts, text.drop_nulls().unique(), parser.notes)
    y = text.replace_strict(number, default=-1, return_dtype=pl.Int64).fill_null(-1).to_numpy().copy()
    return Labels(y, names, form, _class_type(parser.table.values(name), list(counts), parser))


def read_labels(parser: Parser, columns: list[str], form: LabelFormat, train: np.ndarray) -> Labels:
    """Several columns, or a column of lists, are several labels in any format."""
    if len(columns) > 1:
        return _flag_columns(parser, columns)
    name, column = columns[0], parser.table.values(columns[0])
    if column.dtype in (pl.List, pl.Array):
        return _many(parser, name, column.cast(pl.List(pl.String)), train, LabelFormat(type="labels"))
    if column.dtype.is_nested():
        raise MargatError(f"{parser.table.name}: column {name!r} holds records. Give a class, or a list of labels.")
    if form.type == "number":
        return _numbers(parser, name, form.decimal)
    missing = _missing_words(_training_counts(as_text(column), train)) if form.missing is None else form.missing
    text, separator = _label_text(parser, name, missing), form.separator
    if form.type == "labels" and separator is None:  # they came as lists or as columns before
        separator = _separator(_training_counts(text, train))
    return _from_text(parser, name, text, LabelFormat(type=form.type, separator=separator, missing=missing), train)


def infer_labels(parser: Parser, columns: list[str], chosen: str | None, train: np.ndarray) -> Labels:
    """In the format that their cells show. `chosen` is the user's `--type` for the column."""
    name, column = columns[0], parser.table.values(columns[0])
    if len(columns) > 1 or column.dtype.is_nested():
        return read_labels(parser, columns, LabelFormat(type="labels"), train)
    if chosen == "number":
        return _numbers(parser, name)
    if chosen == "category":
        return read_labels(parser, columns, LabelFormat(type="category", missing=[]), train)
    missing = _missing_words(_training_counts(as_text(column), train))
    text = _label_text(parser, name, missing)
    counts = _training_counts(text, train)
    if chosen is None and (measured := _guessed_numbers(parser, name, counts)):
        return measured
    separator = _separator(counts)
    if separator and chosen is None:
        parser.notes.append(
            f"Column {name!r} holds several labels per node, joined by {separator!r}. --type "
            f"'{name}=category' keeps them whole."
        )
    are_several = separator is not None or chosen == "labels"
    form = LabelFormat(type="labels" if are_several else "category", separator=separator, missing=missing)
    return _from_text(parser, name, text, form, train)

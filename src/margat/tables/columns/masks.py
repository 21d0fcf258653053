"""A split that comes as one column of flags for each part, as PyTorch Geometric and DGL keep it."""

import re

import numpy as np

from margat.tables.columns.numbers import truth_values
from margat.tables.columns.parsing import Parser
from margat.tables.names import key
from margat.tables.split_names import SPLIT_NAMES, SPLITS

_PART = "|".join(name for name in SPLIT_NAMES if name.isalpha())
_NAME = re.compile(rf"^(?:is|in|mask)?({_PART})(?:mask|set)?\d*$")


def may_be_mask(name: str) -> bool:
    return _NAME.fullmatch(key(name)) is not None


def _holds_flags(parser: Parser, name: str) -> bool:
    return truth_values(parser.text(name).drop_nulls()).null_count() == 0


def mask_columns(parser: Parser, free: list[str]) -> list[str]:
    """The columns that are masks. Without the word "mask", it takes flags for training and for another part."""
    named = list(filter(may_be_mask, free))
    certain = [name for name in named if "mask" in key(name)]
    flags = [name for name in named if name in certain or _holds_flags(parser, name)]
    parts = set(map(_part, flags))
    return flags if "train" in parts and len(parts) > 1 else certain


def _part(name: str) -> str:
    return SPLITS[SPLIT_NAMES[_NAME.sub(r"\1", key(name), count=1)]]


def read_masks(parser: Parser, columns: list[str]) -> dict[str, np.ndarray]:
    """`train_mask` and the others. Of several columns for one part, as in several splits, the first is used."""
    used: dict[str, str] = {}
    for name in sorted(columns, key=key):
        used.setdefault(_part(name), name)
    masks = {part: np.zeros(parser.table.frame.height, bool) for part in SPLITS}
    remedy = f"Correct it, or pass --ignore '{','.join(columns)}' to have a split drawn."
    for part, name in used.items():
        flags = np.nan_to_num(parser.booleans(name))
        if (bad := ~np.isin(flags, (0, 1))).any():
            raise parser.refuse(name, bad, "is not true or false", remedy)
        if (shared := np.any(list(masks.values()), 0) & (flags == 1)).any():
            raise parser.refuse(name, shared, "puts the node in a second part of the split", remedy)
        masks[part] = flags == 1
    if "train" not in used:
        masks["train"] = ~masks["val"] & ~masks["test"]
    listed = ", ".join(map(repr, used.values()))
    parser.notes.append(f"{parser.table.name}: the split comes from the masks {listed}.")
    return {f"{part}_mask": mask for part, mask in masks.items()}

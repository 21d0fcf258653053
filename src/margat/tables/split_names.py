"""The words for the three parts of a split."""

import numpy as np

SPLITS = ("train", "val", "test")
MASKS = tuple(f"{name}_mask" for name in SPLITS)
TRAIN, VAL, TEST, NO_PART = 0, 1, 2, -1
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trn", "tr"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development", "eval"), 1),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "hold-out", "held-out"), 2),
}


def parts_of(train_mask: np.ndarray, val_mask: np.ndarray, test_mask: np.ndarray) -> np.ndarray:
    """Each row's part. One that is flagged twice is in the earlier part, so that it never tests what it taught."""
    return np.select([train_mask, val_mask, test_mask], list(np.array([TRAIN, VAL, TEST], np.int8)), np.int8(NO_PART))


def masks_of(parts: np.ndarray) -> dict[str, np.ndarray]:
    return {name: parts == part for part, name in enumerate(MASKS)}

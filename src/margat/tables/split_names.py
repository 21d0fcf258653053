"""The words for the three parts of a split."""

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trn", "tr"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development", "eval"), 1),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "hold-out", "held-out"), 2),
}

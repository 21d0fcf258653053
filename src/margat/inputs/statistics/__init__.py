"""Each file holds one family of statistics: how each is computed, its sentence, its rows, and where it is offered."""

from margat.inputs.statistics import aggregates, counts, doubts, labels, timing

__all__ = ["aggregates", "counts", "doubts", "labels", "timing"]

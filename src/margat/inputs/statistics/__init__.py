"""Each file holds one family of statistics: how each is computed, its sentence, its rows, and where it is offered."""

from margat.inputs.statistics import aggregates, answers, counts, labels, rhythm, timing

__all__ = ["aggregates", "answers", "counts", "labels", "rhythm", "timing"]

"""The statistics that are measured in a question's own windows. Each file holds one family, as in `inputs`."""

from margat.targets.question.statistics import answers, formula, picks, rhythm, variety

__all__ = ["answers", "formula", "picks", "rhythm", "variety"]

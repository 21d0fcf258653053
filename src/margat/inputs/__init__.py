"""What the trees read: each `Input` describes one number, and `compute` works out any list of them."""

from margat.inputs import statistics  # noqa: F401, which defines them all
from margat.inputs.evaluation import compute, mapped
from margat.inputs.input import Input

__all__ = ["Input", "compute", "mapped"]

"""Learns from linked data whose links can't all be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from margat.errors import MargatError, MargatWarning

if TYPE_CHECKING:
    from margat import nn
    from margat.datasets.public import load_dataset
    from margat.estimators.backtesting import backtest
    from margat.estimators.classifier import NodeClassifier
    from margat.estimators.conversion import convert
    from margat.estimators.cross_validation import cross_validate
    from margat.estimators.link_predictor import LinkPredictor
    from margat.estimators.regressor import NodeRegressor
    from margat.reading.graph import Graph
    from margat.reading.sources import read_graph

__version__ = "0.3.0"
__all__ = [
    "Graph",
    "LinkPredictor",
    "MargatError",
    "MargatWarning",
    "NodeClassifier",
    "NodeRegressor",
    "backtest",
    "convert",
    "cross_validate",
    "load_dataset",
    "nn",
    "read_graph",
]

# Loaded on first use, so that `margat --help` needs no PyTorch and `margat.nn` no Polars.
_HOMES = {
    "Graph": "margat.reading.graph",
    "LinkPredictor": "margat.estimators.link_predictor",
    "NodeClassifier": "margat.estimators.classifier",
    "NodeRegressor": "margat.estimators.regressor",
    "backtest": "margat.estimators.backtesting",
    "convert": "margat.estimators.conversion",
    "cross_validate": "margat.estimators.cross_validation",
    "load_dataset": "margat.datasets.public",
    "read_graph": "margat.reading.sources",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("margat.nn")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'margat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

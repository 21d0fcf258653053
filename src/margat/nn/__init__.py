"""Graph attention layers and the margin losses, for your own PyTorch training loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from margat.nn.margin import MarginLoss

if TYPE_CHECKING:
    from margat.nn.cgat import CGATConv
    from margat.nn.custom import CustomAttentionConv
    from margat.nn.gat import GATConv, GATv2Conv

__all__ = ["CGATConv", "CustomAttentionConv", "GATConv", "GATv2Conv", "MarginLoss"]

# Loaded on first use: the public layers import PyTorch Geometric, which training and prediction don't need.
_MODULES = {"CGATConv": "cgat", "CustomAttentionConv": "custom", "GATConv": "gat", "GATv2Conv": "gat"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'margat.nn' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"margat.nn.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)

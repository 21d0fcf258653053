"""Graph attention layers and the margin losses, for your own PyTorch training loop."""

from margat.nn.cgat import CGATConv
from margat.nn.gat import GATConv, GATv2Conv
from margat.nn.margin import MarginLoss

__all__ = ["CGATConv", "GATConv", "GATv2Conv", "MarginLoss"]

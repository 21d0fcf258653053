"""Estimates of memory, to choose between full-batch and sampled training."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from margat.config import Settings
from margat.graph import Graph

DECOY_LEVELS = 8  # from none up to the `decoys` setting; a full batch keeps a graph for each
PART_NODES = 2000  # small graphs are packed into steps of about this size


def capacity(device: torch.device) -> int:
    """Bytes in all. Not those free now, or the same command could train differently twice."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    import psutil

    total = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    return total


def full_batch_bytes(graph: Graph, settings: Settings, outputs: int, device: torch.device) -> int:
    """A rough upper estimate, from the tensors that a step keeps for its backward pass."""
    nodes, entries = graph.topology.num_nodes, graph.topology.adjacency.num_edges
    features = 24 * graph.x.nnz if sparse.issparse(graph.x) else 12 * nodes * (graph.x.shape[1] or 200)
    attr = 0 if graph.edge_attr is None else graph.edge_attr.shape[1]
    kinds = len(graph.topology.kinds) if settings.relations else 0
    attr += 2 * kinds + (4 if settings.relations else 0)
    variants = DECOY_LEVELS * (1 + settings.decoys / 2) if settings.decoys else 1
    kept = variants * entries * (24 + 24 * settings.constrained + 20 * settings.evidence + 8 * attr)
    per_layer: float = nodes * 4 * (9 * settings.hidden * settings.heads + 128)
    per_layer += (entries * (1 + settings.decoys) + nodes * settings.negatives) * 20 * settings.heads
    per_layer += min(entries, nodes * 2 * kinds) * 4 * 6 * settings.hidden * settings.heads  # a message per kind
    step = settings.layers * per_layer + 32 * nodes * outputs
    if graph.graph_id is not None:  # only a few graphs at a time
        largest = max(int(np.bincount(graph.graph_id).max()) * (settings.graphs_per_step or 1), PART_NODES)
        step *= min(1, largest / nodes)
    return int(features + kept + step)

"""How much memory there is, what a full batch would take of it, and arrays that would take too much."""

import os
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

from margat._files import explained
from margat._memory import total_bytes
from margat.config import Settings
from margat.database import Database

DECOY_LEVELS = 8  # from none up to the `decoys` setting; a full batch keeps a graph for each
PART_NODES = 2000  # small graphs are packed into steps of about this size


def capacity(device: str) -> int:
    """This rank's share of all the bytes. Not of those free now, or the same command could train differently twice."""
    if device.startswith("cuda"):
        import torch

        return torch.cuda.get_device_properties(device).total_memory
    return total_bytes() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def large_zeros(*shape: int) -> np.ndarray:
    """Of float32: in a temporary file if they would take much of the memory."""
    size = 4 * int(np.prod(shape))
    if size <= capacity("cpu") // 64:
        return np.zeros(shape, np.float32)
    with explained(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
        # Writing to a mapped file that the disk has no room for kills the process, so the room is taken now.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


def full_batch_bytes(database: Database, settings: Settings, outputs: int, device: str) -> int:
    """A rough upper estimate, from the tensors that a step keeps for its backward pass."""
    import torch

    from margat.kernels.backends import backend_name

    nodes, entries = database.topology.num_nodes, len(database.topology.edge_ids)
    features = 24 * database.x.nnz if sparse.issparse(database.x) else 12 * nodes * (database.x.shape[1] or 200)
    attr = 0 if database.edge_attr is None else database.edge_attr.shape[1]
    kinds = len(database.topology.kinds) if settings.relations else 0
    attr += 2 * kinds + (4 if settings.relations else 0)
    variants = DECOY_LEVELS * (1 + settings.decoys / 2) if settings.decoys else 1
    kept = variants * entries * (24 + 24 * settings.constrained + 20 * settings.evidence + 8 * attr)
    per_layer: float = nodes * 4 * (9 * settings.hidden * settings.heads + 128)
    per_layer += (entries * (1 + settings.decoys) + nodes * settings.negatives) * 20 * settings.heads
    per_layer += min(entries, nodes * 2 * kinds) * 4 * 6 * settings.hidden * settings.heads  # a message per kind
    if backend_name(torch.empty(0, device=device)) == "reference":  # which keeps every message
        channels = settings.hidden + (settings.scorer_hidden or settings.hidden)
        per_layer += entries * (1 + settings.decoys) * 4 * 3 * channels * settings.heads
    step = settings.layers * per_layer + 32 * nodes * outputs
    if database.graph_id is not None:  # only a few graphs at a time
        largest = max(int(np.bincount(database.graph_id).max()) * (settings.graphs_per_step or 1), PART_NODES)
        step *= min(1, largest / nodes)
    return int(features + kept + step)

"""A trainer's whole state as one safetensors file, and what must match for it to be resumed."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from scipy import sparse

from margat.errors import MargatError
from margat.graph import Graph
from margat.training.loop import Progress, Trainer

FORMAT_VERSION = 1


def digest(*arrays: Any) -> str:
    state = hashlib.sha256()
    for array in arrays:
        for part in (array.indptr, array.indices, array.data) if sparse.issparse(array) else (array,):
            if part is not None:
                state.update(repr(part.shape).encode())
                state.update(np.ascontiguousarray(part).reshape(-1).data)
    return state.hexdigest()[:32]


def label_digest(graph: Graph) -> str:
    return digest(graph.train_mask, graph.val_mask, graph.y[graph.train_mask | graph.val_mask])


def data_digests(graph: Graph) -> dict[str, str]:
    """Of all that training reads, which leaves out the test labels."""
    return {
        "node features": digest(graph.x),
        "edges": digest(graph.edge_index, np.array(graph.directed), graph.graph_id),
        "edge features": digest(graph.edge_attr),
        "labels or split": label_digest(graph),
    }


def identity(trainer: Trainer, digests: dict[str, str]) -> dict[str, Any]:
    return json.loads(
        json.dumps({"data": digests, "settings": {**asdict(trainer.settings), "seed": trainer.batches.seed}})
    )


def check_same(before: dict[str, Any], now: dict[str, Any], place: str) -> None:
    # Settings adapt to the data, so other data is the difference to name first.
    differences = [f"the {part} changed" for part, value in before["data"].items() if now["data"][part] != value] or [
        f"{name} was {value} and is now {now['settings'].get(name)}"
        for name, value in before["settings"].items()
        if now["settings"].get(name) != value
    ]
    if differences:
        raise MargatError(
            f"{place}: can't resume, as {'; '.join(differences)}. Undo that, or start anew with --overwrite."
        )


def _text(value: Any) -> torch.Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def _checksum(tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    return _text(digest(*(tensors[name].numpy() for name in sorted(tensors))))


def dump(trainer: Trainer, who: dict[str, Any]) -> bytes:
    """The random state is in here too: every draw derives from the seed, the epoch and the step."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in trainer.tensors().items()}
    tensors["state"] = _text({"format_version": FORMAT_VERSION, "identity": who, "progress": vars(trainer.progress)})
    return safetensors.torch.save({**tensors, "checksum": _checksum(tensors)})


def restore(trainer: Trainer, who: dict[str, Any], content: bytes, place: str) -> None:
    try:
        tensors = safetensors.torch.load(content)
        if not torch.equal(tensors.pop("checksum"), _checksum(tensors)):
            raise ValueError("wrong checksum")
        state = json.loads(tensors["state"].numpy().tobytes())
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise MargatError(f"{place}: the checkpoint is damaged ({error}). Start anew with --overwrite.") from None
    if state["format_version"] > FORMAT_VERSION:
        raise MargatError(f"{place}: a newer margat wrote this checkpoint. Upgrade margat.")
    check_same(state["identity"], who, place)
    trainer.restore(tensors, Progress(**state["progress"]))

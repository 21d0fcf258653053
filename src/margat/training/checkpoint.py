"""A trainer's whole state as one safetensors file, and what must match for it to be resumed."""

import json
from typing import Any

import safetensors
import safetensors.torch
import torch

from margat.config import Settings
from margat.errors import MargatError
from margat.graph.digests import digest
from margat.training.job import Job
from margat.training.loop import Progress, Trainer

FORMAT_VERSION = 2

# Format 1 kept Adam's state by each weight's place. This was the order of a layer's weights, and of what followed.
_FORMAT_1_ORDER = (
    "conv.bias conv.att conv.att_src conv.att_dst conv.att_edge conv.offset conv.lin.weight conv.lin_l.weight "
    "conv.lin_l.bias conv.lin_r.weight conv.lin_r.bias conv.lin_source.weight conv.lin_target.weight "
    "conv.lin_target.bias conv.lin_edge.weight skip.weight skip.bias "
    "head.weight head.bias own.first.weight own.first.bias own.second.weight own.second.bias"
)


def identity(digests: dict[str, str], settings: Settings, seed: int) -> dict[str, Any]:
    return {"data": digests, "settings": {**settings.model_dump(mode="json"), "seed": seed}}


def _identity_of(job: Job) -> dict[str, Any]:
    return identity(job.digests, job.settings, job.seed)


def check_same(before: dict[str, Any], now: dict[str, Any], place: str) -> None:
    # Settings adapt to the data, so other data is the difference to name first.
    differences = [f"the {part} changed" for part, value in now["data"].items() if before["data"][part] != value]
    if not differences:
        differences = [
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


def dump(trainer: Trainer) -> bytes:
    """The random state is in here too: every draw derives from the seed, the epoch and the step."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in trainer.tensors().items()}
    state = {
        "format_version": FORMAT_VERSION,
        "identity": _identity_of(trainer.job),
        "progress": vars(trainer.progress),
    }
    tensors["state"] = _text(state)
    return safetensors.torch.save({**tensors, "checksum": _checksum(tensors)})


def _format_1_place(name: str) -> tuple[float, int]:
    order = _FORMAT_1_ORDER.split()
    if not name.startswith("layers."):
        return float("inf"), order.index(name)
    _, layer, weight = name.split(".", 2)
    return int(layer), order.index(weight)


def _upgraded(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The tensors of format 1, under today's names."""
    weights = sorted((name.partition("/")[2] for name in tensors if name.startswith("weights/")), key=_format_1_place)
    upgraded = {}
    for name, tensor in tensors.items():
        group, weight, *rest = name.split("/")
        weight = weights[int(weight)] if group == "adam" else weight
        upgraded["/".join([group, weight if weight.startswith("own.") else f"network.{weight}", *rest])] = tensor
    return upgraded


class Checkpoint:
    def __init__(self, content: bytes, place: str) -> None:
        try:
            tensors = safetensors.torch.load(content)
            if not torch.equal(tensors.pop("checksum"), _checksum(tensors)):
                raise ValueError("wrong checksum")
            state = json.loads(tensors.pop("state").numpy().tobytes())
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise MargatError(f"{place}: the checkpoint is damaged ({error}). Start anew with --overwrite.") from None
        self.place, self.version, self._state = place, state["format_version"], state
        if self.version > FORMAT_VERSION:
            raise MargatError(f"{place}: a newer margat wrote this checkpoint. Upgrade margat.")
        self._tensors = _upgraded(tensors) if self.version == 1 else tensors

    @property
    def settings(self) -> dict[str, Any]:
        return self._state["identity"]["settings"]

    def check(self, job: Job) -> None:
        check_same(self._state["identity"], _identity_of(job), self.place)

    def restore(self, trainer: Trainer) -> None:
        self.check(trainer.job)
        trainer.restore(self._tensors, Progress(**self._state["progress"]))

"""A trainer's whole state as one safetensors file."""

import json
from typing import Any

import safetensors
import safetensors.torch
import torch

from margat.database.digests import digest
from margat.errors import MargatError
from margat.legacy.checkpoints import tensors_of_format_1
from margat.training.identity import identity_of
from margat.training.loop import Trainer
from margat.training.progress import Progress

FORMAT_VERSION = 4


def _text(value: Any) -> torch.Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def _checksum(tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    return _text(digest(*(tensors[name].numpy() for name in sorted(tensors))))


def dump(trainer: Trainer) -> bytes:
    """The random state is in here too: every draw derives from the seed, the epoch and the step."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in trainer.tensors().items()}
    state = {
        "format_version": FORMAT_VERSION,
        "identity": identity_of(trainer.job.plan),
        "progress": vars(trainer.progress),
    }
    tensors["state"] = _text(state)
    return safetensors.torch.save({**tensors, "checksum": _checksum(tensors)})


class Checkpoint:
    def __init__(self, content: bytes, place: str) -> None:
        try:
            tensors = safetensors.torch.load(content)
            if not torch.equal(tensors.pop("checksum"), _checksum(tensors)):
                raise ValueError("wrong checksum")
            state = json.loads(tensors.pop("state").numpy().tobytes())
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise MargatError(f"{place}: the checkpoint is damaged ({error}). Start anew with --overwrite.") from None
        self.version, self._state = state["format_version"], state
        if self.version > FORMAT_VERSION:
            raise MargatError(f"{place}: a newer margat wrote this checkpoint. Upgrade margat.")
        self._tensors = tensors_of_format_1(tensors) if self.version == 1 else tensors

    @property
    def identity(self) -> dict[str, Any]:
        return self._state["identity"]

    def restore(self, trainer: Trainer) -> None:
        trainer.restore(self._tensors, Progress(**self._state["progress"]))

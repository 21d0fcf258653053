"""This process's place among those that `torchrun` started."""

import gc
import os
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.numpy

from margat.errors import MargatError, MargatWarning

_JOINING = 1800  # seconds

Part = TypeVar("Part")


def device_named(name: object) -> str:
    """Under `torchrun`, "cuda" is this rank's own GPU."""
    if str(name) == "cpu":
        return "cpu"
    import torch

    own = f"cuda:{os.environ['LOCAL_RANK']}" if str(name) == "cuda" and "LOCAL_RANK" in os.environ else str(name)
    try:
        probe = torch.ones(1, device=own)
        probe.add(1).cpu()  # some devices exist by name alone
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise MargatError(f"The device {own!r} is not available to PyTorch here ({cause}). Use cpu.") from None
    return str(probe.device)


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    device: str = "cpu"

    def sum(self, values: np.ndarray) -> np.ndarray:
        """It may overwrite `values`."""
        if self.size == 1:
            return values
        import torch

        shared = torch.from_numpy(values).to(self.device)
        torch.distributed.all_reduce(shared)
        return shared.cpu().numpy()

    def any(self, flag: bool) -> bool:
        return flag if self.size == 1 else bool(self.sum(np.array(float(flag))))

    def _from(self, owner: int, content: bytes) -> bytes:
        size = int(self.sum(np.array(len(content) if self.rank == owner else 0)))
        if self.size == 1 or size == 0:
            return content[:size]
        import torch

        buffer = torch.frombuffer(bytearray(content if self.rank == owner else size), dtype=torch.uint8).to(self.device)
        torch.distributed.broadcast(buffer, owner)
        return content if self.rank == owner else buffer.cpu().numpy().tobytes()

    def from_first(self, content: bytes) -> bytes:
        """The first rank's bytes, so that only it needs to see the run's folder."""
        return self._from(0, content)

    def in_turns(
        self, parts: Sequence[Part], compute: Callable[[Part], Sequence[np.ndarray]]
    ) -> Iterator[Sequence[np.ndarray]]:
        """Each part's arrays, in order and on every rank. The ranks take turns to compute them."""
        if self.size == 1:
            yield from map(compute, parts)
            return
        for start in range(0, len(parts), self.size):
            own = compute(parts[start + self.rank]) if start + self.rank < len(parts) else ()
            content = safetensors.numpy.save({str(place): np.ascontiguousarray(each) for place, each in enumerate(own)})
            for owner in range(min(self.size, len(parts) - start)):
                arrays = safetensors.numpy.load(self._from(owner, content))
                yield [arrays[str(place)] for place in range(len(arrays))]

    def by_first(self, compute: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
        """For what all ranks must agree on to the last bit, though their processors may differ."""
        return next(self.in_turns([None], lambda _: compute()))


ALONE = Ranks()


def is_first() -> bool:
    """Whether this process is alone or the first of several. It is known before they have joined."""
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK", "0") == "0"


def warnings_of_first() -> AbstractContextManager[object]:
    """Around work that all ranks do alike, so that each warning shows once."""
    return nullcontext() if is_first() else warnings.catch_warnings(action="ignore", category=MargatWarning)


def restarts() -> int:
    """How often `torchrun` has restarted this agent's workers after a failure of its own."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def _fresh_name(store: Any, rank: int, size: int) -> str:
    """One that all ranks of this attempt agree on, and no earlier attempt used.

    The store outlives a restart, and each agent counts restarts in its own way. So every other rank asks under a
    random word, and the first rank answers each word that it sees until all have confirmed.
    """
    word = uuid.uuid4().hex
    if rank:
        store.set(f"asks/{rank}", word)
        name = store.get(f"answer/{word}").decode()
        store.set(f"confirmed/{name}/{rank}", "")
        return name
    deadline = time.monotonic() + _JOINING
    while not store.check([f"confirmed/{word}/{other}" for other in range(1, size)]):
        if time.monotonic() > deadline:
            raise MargatError("Some of the job's workers never joined it. See their own output for the cause.")
        for other in range(1, size):
            store.set(f"answer/{store.get(f'asks/{other}').decode()}", word)
        time.sleep(0.02)
    return word


@contextmanager
def joined(device: str) -> Iterator[Ranks]:
    """Join the other ranks, if this process is one of several."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Ranks(device=device)
        return
    import torch
    from torch import distributed

    if device.startswith("cuda"):
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        torch.cuda.set_device(device)
    store, rank, size = next(distributed.rendezvous("env://"))
    distributed.init_process_group(
        "nccl" if device.startswith("cuda") else "gloo",
        store=distributed.PrefixStore(_fresh_name(store, rank, size), store),
        rank=rank,
        world_size=size,
        timeout=timedelta(hours=6),  # the others wait while the first rank fits the trees
    )
    try:
        yield Ranks(rank, size, device)
        distributed.barrier()
    finally:
        # A finished trainer still holds the group. Gloo's threads abort the process if they outlive Python.
        gc.collect()
        distributed.destroy_process_group()

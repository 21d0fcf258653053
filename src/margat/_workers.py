"""Shares work among the processes that `torchrun` started, so that the models need know nothing of them.

Inside `joined`, every worker runs the same code on the same data. A long pass goes through `in_turns`, which deals out
its parts and gives every worker all the results. Outside, or with one process, that is a plain loop.
"""

import gc
import os
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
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


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    device: str = "cpu"  # through which the workers exchange arrays


_ALONE = Place()
_place: ContextVar[Place] = ContextVar("place", default=_ALONE)


def place() -> Place:
    """This worker's, among those that have `joined`. Only the code that deals out a batch's rows needs it."""
    return _place.get()


@contextmanager
def at(own: Place) -> Iterator[None]:
    token = _place.set(own)
    try:
        yield
    finally:
        _place.reset(token)


def summed(values: np.ndarray) -> np.ndarray:
    """Over the workers. It may overwrite `values`."""
    if place().size == 1:
        return values
    import torch

    shared = torch.from_numpy(values).to(place().device)
    torch.distributed.all_reduce(shared)
    return shared.cpu().numpy()


def on_any(flag: bool) -> bool:
    return bool(summed(np.array(float(flag))))


def _from(owner: int, content: bytes) -> bytes:
    rank, size, device = place()
    length = int(summed(np.array(len(content) if rank == owner else 0)))
    if size == 1 or length == 0:
        return content[:length]
    import torch

    buffer = torch.frombuffer(bytearray(content if rank == owner else length), dtype=torch.uint8).to(device)
    torch.distributed.broadcast(buffer, owner)
    return content if rank == owner else buffer.cpu().numpy().tobytes()


def from_first(act: Callable[[], bytes]) -> bytes:
    """The first worker acts, and all get its result or its error. So only it needs to see the run's folder."""
    result = problem = b""
    is_acting = place().rank == 0
    try:
        with at(_ALONE):
            result = act() if is_acting else b""
    except MargatError as error:
        problem = str(error).encode()
    if problem := _from(0, problem):
        raise MargatError(problem.decode())
    return _from(0, result)


def in_turns(parts: Sequence[Part], compute: Callable[[Part], Sequence[np.ndarray]]) -> Iterator[Sequence[np.ndarray]]:
    """Each part's arrays, in order and on every worker. The workers take turns, and each computes its part alone."""
    rank, size, _ = place()
    if size == 1:
        yield from map(compute, parts)
        return
    for start in range(0, len(parts), size):
        with at(_ALONE):
            own = compute(parts[start + rank]) if start + rank < len(parts) else ()
        content = safetensors.numpy.save({str(number): np.ascontiguousarray(each) for number, each in enumerate(own)})
        for owner in range(min(size, len(parts) - start)):
            arrays = safetensors.numpy.load(_from(owner, content))
            yield [arrays[str(number)] for number in range(len(arrays))]


def by_first(compute: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """For what all workers must agree on to the last bit, though their processors may differ."""
    return next(in_turns([None], lambda _: compute()))


def is_first() -> bool:
    """Whether this process is alone or the first of several. It is known before they have joined."""
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK", "0") == "0"


def warnings_of_first() -> AbstractContextManager[object]:
    """Around work that all workers do alike, so that each warning shows once."""
    return nullcontext() if is_first() else warnings.catch_warnings(action="ignore", category=MargatWarning)


def restarts() -> int:
    """How often `torchrun` has restarted this agent's workers after a failure of its own."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def _fresh_name(store: Any, rank: int, size: int) -> str:
    """One that all workers of this attempt agree on, and no earlier attempt used.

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
def joined(device: str) -> Iterator[None]:
    """Join the other workers, if this process is one of several."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield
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
        with at(Place(rank, size, device)):
            yield
        distributed.barrier()
    finally:
        # A finished trainer still holds the group. Gloo's threads abort the process if they outlive Python.
        gc.collect()
        distributed.destroy_process_group()

"""Training into a run's folder, with checkpoints, alone or as one of several ranks."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from margat import _files
from margat.classifier.run import Run
from margat.classifier.saved import CHECKPOINT, MANIFEST, claimed, load_run, read_manifest, save_run
from margat.errors import MargatError
from margat.graph import Graph
from margat.training import checkpoint
from margat.training.display import progress_bar
from margat.training.fit import prepare, train
from margat.training.loop import Trainer
from margat.training.ranks import Ranks

_SOONEST = 1.0  # seconds between checkpoints
_OVERHEAD = 0.02  # the share of the time that they may take


def check_free(path: Path, *, resume: bool, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise MargatError(f"{path}: is a file, and a run is a folder. Choose another --out.")
    if not (resume or overwrite):
        if (path / CHECKPOINT).exists():
            raise MargatError(f"{path}: holds an unfinished run. Pass --resume to go on with it, or --overwrite.")
        if (path / MANIFEST).exists():
            raise MargatError(f"{path}: already holds a finished run. Choose another --out, or pass --overwrite.")


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event, so that the step can end whole. A second one interrupts at once."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return

    def handle(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    before = signal.signal(signal.SIGINT, handle)
    try:
        yield asked
    finally:
        signal.signal(signal.SIGINT, before or signal.SIG_DFL)


def _from_first(ranks: Ranks, act: Callable[[], bytes]) -> bytes:
    """The first rank acts, and all get its result or its error."""
    try:
        message = b"+" + act() if ranks.rank == 0 else b""
    except MargatError as error:
        message = b"!" + str(error).encode()
    message = ranks.from_first(message)
    if message.startswith(b"!"):
        raise MargatError(message[1:].decode())
    return message[1:]


def train_into(
    path: Path, graph: Graph, preset: str, request: dict[str, Any], seed: int, ranks: Ranks, *, resume: bool,
    overwrite: bool, announce: Callable[[Trainer], None],
) -> Run | None:  # fmt: skip
    """Only the first rank touches the folder, and only it gets the run. Ctrl-C gives an unfinished one."""
    first, trainer = ranks.rank == 0, prepare(graph, preset, request, seed, ranks)
    digests = checkpoint.data_digests(graph)
    who = checkpoint.identity(trainer, digests)

    due = 0.0  # when to write the next checkpoint

    def begin() -> bytes:
        stack.enter_context(claimed(path))
        check_free(path, resume=resume, overwrite=overwrite)
        if resume and (path / CHECKPOINT).exists():
            return (path / CHECKPOINT).read_bytes()
        if resume and not overwrite and (path / MANIFEST).exists():
            run = load_run(path, ranks.device)
            before = {"data": run.digests, "settings": {**read_manifest(path)["settings"], "seed": run.seed}}
            checkpoint.check_same(before, who, str(path))
            return b"done" * run.finished
        return b""

    def save() -> None:
        nonlocal due
        start = time.monotonic()
        if first:
            _files.write(path / CHECKPOINT, checkpoint.dump(trainer, who))
        due = time.monotonic() + max(_SOONEST, (time.monotonic() - start) / _OVERHEAD)

    def after_step() -> bool:
        update()
        if time.monotonic() > due:
            save()
        return ranks.any(interrupt.is_set())

    with ExitStack() as stack:
        state = _from_first(ranks, begin)
        if state == b"done":
            return load_run(path, ranks.device) if first else None
        if state:
            checkpoint.restore(trainer, who, state, str(path))
        if first:
            announce(trainer)
        interrupt = stack.enter_context(deferred_interrupt())
        with progress_bar(trainer, shown=first) as update:
            save()
            train(trainer, after_step)
        if not first:
            return None
        save()
        run = Run.concluded(trainer, graph, preset, request, digests)
        save_run(run, path)
        if run.finished:
            (path / CHECKPOINT).unlink()
        return run

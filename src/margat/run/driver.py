"""Runs a network's training steps, with progress, checkpoints and Ctrl-C."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from margat import _files, _workers
from margat.run.folder import CHECKPOINT
from margat.run.interrupt import deferred_interrupt
from margat.training.progress import Progress

if TYPE_CHECKING:
    from margat.training.checkpoint import Checkpoint
    from margat.training.loop import Trainer

_SOONEST = 1.0  # seconds between checkpoints
_OVERHEAD = 0.02  # the share of the time that they may take


class TrainingDriver:
    """It keeps what the run must know of the steps. It loads PyTorch only once it is given a trainer."""

    def __init__(
        self, folder: Path | None, start: "Checkpoint | None", watch: Callable[["Trainer"], None] | None, *, shown: bool
    ) -> None:
        self.folder, self.start, self.watch, self.shown = folder, start, watch, shown
        self.progress = Progress()
        self.finished = True
        self.interrupted = False
        self.announces = True
        self._due = 0.0  # when to write the next checkpoint

    def _save(self, trainer: "Trainer") -> None:
        from margat.training import checkpoint

        if self.folder is not None and _workers.place().rank == 0:
            start = time.monotonic()
            _files.write(self.folder / CHECKPOINT, checkpoint.dump(trainer))
            self._due = time.monotonic() + max(_SOONEST, (time.monotonic() - start) / _OVERHEAD)

    def __call__(self, trainer: "Trainer") -> None:
        from margat.training.display import announce, progress_bar

        if self.start is not None:
            self.start.restore(trainer)
        if self.shown and self.announces:
            announce(trainer)
        with deferred_interrupt() as interrupt, progress_bar(trainer, shown=self.shown) as update:
            self._save(trainer)
            for _ in trainer.run():
                update()
                if time.monotonic() > self._due:
                    self._save(trainer)
                if self.watch is not None:
                    self.watch(trainer)
                self.interrupted = _workers.on_any(interrupt.is_set())
                if self.interrupted:
                    break
            self._save(trainer)
        self.progress = self.progress if self.progress.history else trainer.progress  # the first trainer's
        self.finished = trainer.done

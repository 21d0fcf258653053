"""A progress bar for training, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from margat.training.loop import Trainer

_LINE_EVERY = 10  # seconds, where there is no terminal to draw on


def _status(trainer: Trainer) -> str:
    progress = trainer.progress
    best = f", best validation {trainer.settings.metric} {progress.best[0]:.3f}" if progress.history else ""
    step = f", step {progress.step}/{trainer.batches.steps}" if trainer.batches.steps > 1 else ""
    return f"Epoch {progress.epoch}{step}{best}"


@contextmanager
def progress_bar(trainer: Trainer, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step."""
    from rich.console import Console
    from rich.progress import Progress

    console, last = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not (shown and console.is_terminal)) as bar:
        task = bar.add_task("Training")

        def update() -> None:
            nonlocal last
            progress, settings = trainer.progress, trainer.settings
            end = min(settings.epochs, progress.best_epoch + settings.patience)
            bar.update(
                task,
                description=_status(trainer),
                total=end,
                completed=progress.epoch + progress.step / trainer.batches.steps,
            )
            if shown and not console.is_terminal and time.monotonic() - last > _LINE_EVERY:
                last = time.monotonic()
                print(_status(trainer), file=sys.stderr)

        yield update

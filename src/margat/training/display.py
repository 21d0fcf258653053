"""How training goes, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from margat import _progress
from margat.kernels.backends import backend_name
from margat.training.loop import Trainer
from margat.training.memory import capacity, full_batch_bytes


def announce(trainer: Trainer) -> None:
    settings, progress = trainer.settings, trainer.progress
    backend, device = backend_name(next(trainer.networks.parameters())), trainer.job.plan.device
    if settings.history:
        text = f"on up to {settings.history} earlier rows per link, on the {backend} kernels."
    else:
        how = "full-batch"
        if settings.batch_size:
            how = f"in sampled batches of {settings.batch_size:,} with fan-out {list(settings.fanout)}"
        needed = full_batch_bytes(trainer.job.encoded.database, settings, trainer.task.outputs, device) / 1e9
        text = (
            f"{how}, on the {backend} kernels. A full batch needs about {needed:,.2f} of this "
            f"device's {capacity(device) / 1e9:.0f} GB."
        )
    _progress.erase()
    print(f"Training {settings.model} {text}", file=sys.stderr)
    if progress.epoch or progress.step:
        print(f"Resuming after epoch {progress.epoch}, step {progress.step}.", file=sys.stderr)


def _status(trainer: Trainer) -> str:
    progress = trainer.progress
    loss = f", validation loss {progress.history[-1]['val_loss']:.3f}" if progress.history else ""
    step = f", step {progress.step}/{trainer.batches.steps}" if trainer.batches.steps > 1 else ""
    return f"Epoch {progress.epoch}{step}{loss}"


@contextmanager
def progress_bar(trainer: Trainer, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step."""
    with _progress.shown(shown), _progress.step(_status(trainer)) as current:

        def update() -> None:
            progress, settings = trainer.progress, trainer.settings
            current.text, current.total = (
                _status(trainer),
                min(settings.epochs, progress.best_epoch + settings.patience),
            )
            current.done = progress.epoch + progress.step / trainer.batches.steps

        yield update

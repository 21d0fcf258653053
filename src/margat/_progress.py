"""Signs of life on standard error: a line that updates in a terminal, and a plain one now and then elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_FIRST_LINE, _LINE_EVERY, _TICK, _BETWEEN_KERNELS = 2.0, 10.0, 0.25, 1.0  # seconds


@dataclass(eq=False)
class Step:
    text: str
    total: float = 0
    done: float = 0
    start: float = field(default_factory=time.monotonic)
    due: float = _FIRST_LINE  # its age at its next plain line

    def __str__(self) -> str:
        share = f", {min(1, self.done / self.total):.0%}" if self.total and self.done else ""
        return f"{self.text}{share} ({time.monotonic() - self.start:.0f} s)"


class _Compiler:
    """While kernels compile, that is shown in place of the step that waits for them."""

    def __init__(self) -> None:
        self._step: Step | None = None
        self._open: set[int] = set()
        self._ended = 0.0

    @property
    def step(self) -> Step | None:
        """It outlasts each kernel a little, since they come in runs."""
        return self._step if self._open or time.monotonic() - self._ended < _BETWEEN_KERNELS else None

    def begin(self, work: int) -> None:
        self._step = self.step or Step("Compiling kernels")
        self._open.add(work)

    def end(self, work: int) -> None:
        if work in self._open:
            self._ended = time.monotonic()
            self._open.remove(work)


compiler = _Compiler()
_steps: list[Step] = []  # the last is the innermost
_drawn = threading.Event()  # whether a terminal's last line is one of these


@contextmanager
def step(text: str, total: float = 0) -> Iterator[Step]:
    """Name the work inside. The caller may raise `done` towards `total`, or change the `text`."""
    _steps.append(current := Step(text, total))
    try:
        yield current
    finally:
        _steps.remove(current)


def erase() -> None:
    """Call this before printing anything else."""
    if _drawn.is_set():
        _drawn.clear()
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _show() -> None:
    compiling = compiler.step
    ages = {each: time.monotonic() - each.start for each in (*_steps, compiling) if each}
    current = next((compiling or each for each in reversed(ages) if ages[each] >= _FIRST_LINE), None)
    if current is None:
        erase()
    elif sys.stderr.isatty():
        print(f"\r\x1b[K{str(current)[:79]}", end="", file=sys.stderr, flush=True)
        _drawn.set()
    elif ages[current] >= current.due:
        print(current, file=sys.stderr, flush=True)
        for each, age in ages.items():
            each.due = age + _LINE_EVERY if age >= _FIRST_LINE or each is current else each.due


@contextmanager
def shown(wanted: bool = True) -> Iterator[None]:
    """Inside, any step that takes over two seconds is shown."""
    if not wanted or any(thread.name == __name__ for thread in threading.enumerate()):
        yield
        return
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_TICK):
            _show()

    (watcher := threading.Thread(target=watch, name=__name__, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        erase()

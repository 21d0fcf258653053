"""No wait is silent."""

import re
import sys
import time

import pytest
from numba.extending import overload

from margat import _jit, _progress


@pytest.fixture(autouse=True)
def _nothing_compiled_lately(monkeypatch):
    monkeypatch.setattr(_progress, "compiler", _progress._Compiler())


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_step_is_shown_and_a_short_one_is_not(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(_progress, "_FIRST_LINE", 30)
    monkeypatch.setattr(_progress, "_TICK", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with _progress.shown(), _progress.step("Reading", 4) as long, _progress.step("Quick"):
        long.done, long.start, err = 1, long.start - 31, ""
        for _ in range(1000):
            time.sleep(0.01)
            if "Reading" in (err := err + capsys.readouterr().err):
                break
    err += capsys.readouterr().err
    assert re.search(r"Reading, 25% \(\d+ s\)", err) and "Quick" not in err
    assert err.endswith("\r\x1b[K") if is_terminal else (err.count("\n") == 1 and "\x1b" not in err)


def test_compiling_is_shown_in_place_of_the_step_that_waits_for_it(monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_FIRST_LINE", 30)
    monkeypatch.setattr(_progress, "_BETWEEN_KERNELS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)

    def show(_):
        _progress._show()
        return lambda _: 1

    overload(show)(show)  # which Numba calls while it compiles

    with _progress.step("Counting", 4) as waiting:
        waiting.start -= 31
        assert _jit._Kernel(lambda: show(0), targetoptions={"nopython": True})() == 1
        assert re.fullmatch(r"(\r\x1b\[KCompiling kernels \(\d+ s\))+", capsys.readouterr().err)
        _progress._show()
        assert re.fullmatch(r"\r\x1b\[KCounting \(\d+ s\)", capsys.readouterr().err)  # with no 0%
    _progress.erase()

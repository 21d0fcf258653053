"""No wait is silent."""

import re
import sys
import time

import pytest

from margat import _progress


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

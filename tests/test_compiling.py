"""A first run compiles no more than it needs."""

import numpy as np
from numba.core import event

from margat import _jit


def uncached(function):
    return _jit._Kernel(function, targetoptions={"nopython": True})


def compiled_by(call):
    with event.install_recorder("numba:compile") as recorder:
        result = call()
    return result, [each.data["dispatcher"].py_func for _, each in recorder.buffer if each.is_start]


def test_a_kernel_is_compiled_once_for_all_the_integers_that_another_gives_it():
    twice = uncached(lambda number: 2 * number)
    total = uncached(lambda narrow, wide: twice(1) + twice(2) + twice(narrow[0]) + twice(wide))
    result, functions = compiled_by(lambda: total(np.array([-(2**31)], np.int32), 2**40))
    assert result == 6 - 2**32 + 2**41
    assert functions == [total.py_func, twice.py_func]
    assert twice(4) == 8  # Python can still call it

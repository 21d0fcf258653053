"""What only Triton's interpreter can check without a GPU. `test_backends.py` runs this beside `test_kernels.py`."""

import pytest
import torch
from triton.runtime import interpreter

from margat.kernels import gpu, selfcheck
from margat.nn import GATConv

patch_language, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
patched = {}


def patch_once(function):
    """The interpreter patches the language anew whenever a kernel calls a function, which is most of its time."""
    if function.__module__ not in patched:
        patched[function.__module__] = patch_language(function)
    return patched[function.__module__]


def launch_afresh(*arguments, **options):
    patched.clear()  # each launch undoes its patches as it ends
    return launch(*arguments, **options)


interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh
# It would work out whether each sum of integers overflows, and drop the answer unless it is debugging.
interpreter.interpreter_builder.options = interpreter.InterpreterOptions(sanitize_overflow=False)


def test_the_first_use_check_passes_on_sound_kernels_and_catches_wrong_ones(monkeypatch):
    check, right = selfcheck.triton_works.__wrapped__, gpu.forward
    monkeypatch.setattr(gpu.walk, "FEW_EDGES", 0)
    assert check(torch.device("cpu"))
    monkeypatch.setattr(gpu, "forward", lambda call, inputs: right(call._replace(slope=0.25), inputs))
    with pytest.warns(UserWarning, match="AssertionError: Tensor-likes are not close"):
        assert not check(torch.device("cpu"))


def test_a_layer_on_the_triton_kernels_compiles_as_one_graph(monkeypatch):
    conv, inputs = GATConv(2, 3, 2), (torch.randn(4, 2), torch.tensor([[0, 1, 2], [1, 1, 3]]))

    def step(layer):
        return torch.autograd.grad(layer(*inputs).sin().sum(), list(conv.parameters()))

    compiled = step(torch.compile(conv, fullgraph=True, backend="aot_eager"))
    monkeypatch.setenv("MARGAT_BACKEND", "reference")
    torch.testing.assert_close(compiled, step(conv))

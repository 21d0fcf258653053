"""The private names of PyTorch that margat uses, and the public ways round them."""

import re

import torch
from helpers import ROOT
from torch.autograd import forward_ad

from margat import _borrowed, nn


def test_every_private_name_is_still_there_and_is_used_through_one_module():
    assert nn.GATConv and not _borrowed.MISSING
    sources = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py")}
    users = {name for name, text in sources.items() if re.search(r"\b(torch|forward_ad)(\.\w+)*\._[a-zA-Z]", text)}
    assert users == {"_borrowed.py", "product.py"}  # which asks first


def test_each_public_way_agrees_with_its_private_name():
    seen = []

    def look(x):
        private = _borrowed.transforms_are_active(), _borrowed.in_dual_level()
        seen.append(private)
        assert _borrowed.probe_transforms() == private[0]
        assert private[0] or _borrowed.probe_dual_level() == private[1]
        return x.sum()

    class Inside(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            seen.append((_borrowed.forward_mode_is_enabled(), _borrowed.probe_forward_mode()))
            return x.clone()

        @staticmethod
        def backward(context, grad):
            seen.append((_borrowed.is_batched(grad), _borrowed.probe_batched(grad)))
            return grad

    look(x := torch.ones(2))
    torch.func.grad(look)(x)
    with forward_ad.dual_level():
        look(x)
    torch.autograd.functional.jacobian(Inside.apply, x, vectorize=True)
    assert seen == [(False, False), (True, False), (False, True), (False, False), (True, True)]
    assert _borrowed.probe_forward_mode() and not _borrowed.probe_batched(x)
    assert _borrowed.probe_bfloat16() <= _borrowed.cpu_has_bfloat16()
    _borrowed.lerp_in_turn([x], [torch.zeros(2)], 0.25)
    assert x.tolist() == [0.75, 0.75]

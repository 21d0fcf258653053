"""Compares the Triton kernels with the reference on a tiny graph, before a GPU first uses them."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from margat.errors import warn
from margat.graph import Adjacency
from margat.kernels import fused, reference
from margat.kernels.call import AttentionCall, Inputs
from margat.kernels.dropout import Dropout

_NODES, _HEADS, _CHANNELS = 6, 2, 5


def _compare(device: torch.device) -> None:
    from margat.kernels import gpu

    random = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=random, dtype=torch.float32).to(device).requires_grad_()

    adjacency = Adjacency.from_edges(
        torch.randint(_NODES, (2, 120), generator=random).to(device), _NODES, _NODES, loops=False
    )
    nodes, row = (_NODES, _HEADS, _CHANNELS), (1, _HEADS, _CHANNELS)
    values, bias, source, target, att = draw(*nodes), draw(*row), draw(*nodes), draw(*nodes), draw(*row)
    inputs = Inputs(values, bias, source=source, target=target, att=att, offset=draw(1, _HEADS))
    call = AttentionCall(adjacency, 0.2, 3, Dropout(0.25, torch.tensor(7, device="cpu")))
    upstream = draw(*nodes), draw(adjacency.num_edges, _HEADS) / 10
    expected = reference.attention(adjacency, inputs.scorer(call.slope), values, bias, call.top_k, call.dropout)
    wanted = [x for x in inputs if x is not None]
    ours, theirs = (
        (*out, *torch.autograd.grad(out[:2], wanted, upstream))
        for out in (fused.Attention.apply(gpu, call, *inputs), expected)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@cache
def triton_works(device: torch.device) -> bool:
    try:
        # A thread of its own is free of the caller's autocast, inference mode and no_grad.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_compare, device).result()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        warn(
            f"The Triton kernels don't work on {device} ({type(error).__name__}: {cause}). The slower reference "
            "operations serve instead."
        )
        return False
    return True

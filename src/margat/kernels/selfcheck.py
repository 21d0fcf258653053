"""Compares the Triton kernels with the reference on a tiny graph, before a GPU first uses them."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from margat.errors import warn
from margat.graph import Adjacency
from margat.kernels import fused, reference
from margat.kernels.call import AttentionCall, Inputs
from margat.kernels.dropout import Dropout

_NODES, _HEADS, _CHANNELS, _FEATURES = 6, 2, 5, 2


def _compare(device: torch.device) -> None:
    from margat.kernels import gpu

    random = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=random, dtype=torch.float32).to(device).requires_grad_()

    edges = torch.randint(_NODES, (2, 320), generator=random)
    edges[1, :300] = 0  # a hub
    adjacency = Adjacency.from_edges(edges.to(device), _NODES, _NODES, loops=False)
    nodes, row, count = (_NODES, _HEADS, _CHANNELS), (1, _HEADS, _CHANNELS), adjacency.num_edges
    call = AttentionCall(adjacency, 0.2, 3, Dropout(0.25, torch.tensor(7, device="cpu")))
    additive = Inputs(att=draw(*row), att_target=draw(*row), edge=draw(count, _HEADS))
    pair = Inputs(
        source=draw(*nodes),
        target=draw(*nodes),
        att=draw(*row),
        edge=draw(count, _FEATURES),
        edge_weight=draw(_FEATURES, _HEADS, _CHANNELS),
        offset=draw(1, _HEADS),
    )
    for scorer in (additive, pair):
        values, bias = draw(*nodes), draw(*row)
        inputs = scorer._replace(values=values, bias=bias)
        upstream = draw(*nodes), draw(count, _HEADS) / 10
        expected = reference.attention(adjacency, inputs.scorer(call.slope), values, bias, call.top_k, call.dropout)
        wanted = [x for x in inputs if x is not None]
        ours, theirs = (
            (*out, *torch.autograd.grad(out[:2], wanted, upstream))
            for out in (fused.Attention.apply(gpu, call, *inputs), expected)
        )
        # Loose enough for a reference whose products use TensorFloat-32.
        torch.testing.assert_close(ours, theirs, rtol=2e-2, atol=2e-2)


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

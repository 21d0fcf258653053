"""Compares the Triton kernels with the reference on a small graph, before a GPU first uses them."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import ModuleType

import torch

from margat.errors import warn
from margat.graph.adjacency import Adjacency
from margat.kernels import fused, reference
from margat.kernels.call import AttentionCall, Inputs
from margat.kernels.dropout import Dropout
from margat.kernels.pairs import Margins

_NODES, _HEADS, _CHANNELS = 6, 2, 5


def _compare(device: torch.device) -> None:
    from margat.kernels import gpu

    random = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=random, dtype=torch.float32).to(device).requires_grad_()

    edges = torch.randint(_NODES, (2, gpu.walk.FEW_EDGES + 400), generator=random)
    edges[:, 100:] = torch.tensor([[0], [1]])  # a hub at each end
    adjacency = Adjacency.from_edges(edges.to(device), _NODES, _NODES, loops=False)
    nodes, row = (_NODES, _HEADS, _CHANNELS), (1, _HEADS, _CHANNELS)
    values, bias, source, target, att = draw(*nodes), draw(*row), draw(*nodes), draw(*nodes), draw(*row)
    pair = Inputs(values, bias, source=source, target=target, att=att, offset=draw(1, _HEADS))
    additive = Inputs(values, bias, att=att, att_target=draw(*row))
    call = AttentionCall(adjacency, 0.2, 3, Dropout(0.25, torch.tensor(7, device="cpu")))
    known, negatives, upstream = torch.ones(_NODES, dtype=torch.bool, device=device), draw(_NODES, _HEADS), draw(*nodes)
    relations = reference.sort_edges(adjacency, known, adjacency.sources % 2 == 0, None)
    margins = Margins(adjacency, relations, 1.0, 1.0, 0.5, 0.25, True)

    def with_gradients(inputs: Inputs, out: tuple[torch.Tensor, ...], losses: ModuleType) -> tuple[torch.Tensor, ...]:
        loss = losses.margin_loss(out[1], negatives, known.byte(), margins)
        wanted = [x for x in (*inputs, negatives) if x is not None]
        return *out, loss, *torch.autograd.grad(loss + (out[0] * upstream).sum(), wanted)

    for inputs in (pair, additive):
        expected = reference.attention(adjacency, inputs.scorer(call.slope), values, bias, call.top_k, call.dropout)
        ours = with_gradients(inputs, fused.Attention.apply(gpu, call, *inputs)[:3], gpu.margins)
        torch.testing.assert_close(ours, with_gradients(inputs, expected, reference), rtol=2e-3, atol=2e-3)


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

"""Compiles, with no GPU, each kernel as the launchers would call it. `test_backends.py` runs this."""

import torch
import triton
from test_kernels import SCORERS, problem, random_adjacency
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from margat import kernels
from margat.kernels import dispatch, gpu

compiled = []


def compile_instead(kernel, *arguments, grid, warmup, **options):
    """The steps of Triton's own launcher, for an older and a newer chip in turn."""
    target = GPUTarget("cuda", (80, 90)[len(compiled) % 2], 32)
    backend = make_backend(target)
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*arguments, **options)
    settings, *signature = kernel._pack_args(backend, options, *bound)
    code = triton.compile(ASTSource(kernel, *signature), target, settings.__dict__).asm
    assert code["cubin"]
    assert "tt.atomic" not in code["ttir"]
    compiled.append(kernel.__name__)


JITFunction.run = compile_instead
dispatch.backend_name = lambda x: "triton"
small, with_hubs = random_adjacency(5, 5, 60), random_adjacency(5, 5, 9000)
cases = (small, torch.float16, 2, 0), (small, torch.bfloat16, 2, 3), (with_hubs, torch.float32, 0, 3)
for kind, (adjacency, dtype, edge_dim, top_k) in zip(SCORERS, cases, strict=True):
    inputs, dropout = problem(kind, adjacency, 3, 7, edge_dim, dtype), kernels.Dropout.draw(0.1 * top_k)
    kernels.attention(adjacency, *inputs, top_k=top_k, dropout=dropout)[0].sum().backward()

scores, flags = torch.randn(60, 3), torch.ones(60, dtype=torch.bool)
margins = kernels.Margins(small, kernels.sort_edges(small, flags[:5], flags), 1, 1, 0.2, 0.2, True)
gpu.margins.margin_loss(scores, scores[:10], flags[:10].byte(), margins)
gpu.negatives.draw_negatives(gpu.negatives.column_sums(small, scores), 5, 2, small, torch.arange(5), torch.arange(5))
assert set(compiled) == {"_forward", "_by_target", "_by_source", "_edge_backward", "_aggregate", "_margins", "_draw"}

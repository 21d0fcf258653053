"""Compiles, with no GPU, each kernel as the launchers would call it. `test_backends.py` runs this."""

import torch
import triton
from test_kernels import SCORERS, problem, random_adjacency
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from margat import kernels
from margat.kernels import dispatch
from margat.kernels.gpu import attention, scores, segments, softmax

TYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16", torch.int32: "i32", torch.int64: "i64"}
calls = {}


def record(kernel, *arguments, grid, warmup, num_warps=4, **options):
    given, signature, constants = dict(zip(kernel.arg_names, arguments, strict=False)) | options, {}, {}
    for parameter in kernel.params:
        value = given[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif isinstance(value, torch.Tensor):
            signature[parameter.name] = "*" + TYPES[value.dtype]
        elif value == 1 and not parameter.do_not_specialize:  # as Triton's own launcher treats it
            signature[parameter.name], constants[parameter.name] = "constexpr", 1
        else:
            signature[parameter.name] = "i32"
    calls[repr((kernel.__name__, signature, constants))] = kernel, signature, constants, num_warps


JITFunction.run = record
dispatch.backend_name = lambda x: "triton"
adjacency = random_adjacency(5, 5, 600)
for kind, dtype, edge_dim, top_k in zip(
    [*SCORERS, "gatv2"],
    (torch.float16, torch.bfloat16, torch.float32, torch.float32),
    (2, 2, 2, 0),
    (0, 3, 3, 0),
    strict=True,
):
    out, _, _ = kernels.attention(
        adjacency,
        *problem(kind, adjacency, 3, 7, edge_dim, dtype),
        top_k=top_k,
        dropout=kernels.Dropout.draw(0.1 * top_k),
    )
    out.sum().backward()

helpers = {"_better", "_hidden", "_through"}
defined = {
    name
    for module in (attention, scores, segments, softmax)
    for name, value in vars(module).items()
    if isinstance(value, JITFunction) and name[0] == "_"
}
assert {call[0].__name__ for call in calls.values()} == defined - helpers
for kernel, signature, constants, warps in calls.values():
    for capability in (80, 90):
        compiled = triton.compile(
            ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32), {"num_warps": warps}
        )
        assert compiled.asm["cubin"]
        assert "tt.atomic" not in compiled.asm["ttir"]

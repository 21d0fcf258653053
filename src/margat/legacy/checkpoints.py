"""The tensors of a checkpoint of format 1."""

import torch

# Format 1 kept Adam's state by each weight's place. This was the order of a layer's weights, and of what followed.
_FORMAT_1_ORDER = (
    "conv.bias conv.att conv.att_src conv.att_dst conv.att_edge conv.offset conv.lin.weight conv.lin_l.weight "
    "conv.lin_l.bias conv.lin_r.weight conv.lin_r.bias conv.lin_source.weight conv.lin_target.weight "
    "conv.lin_target.bias conv.lin_edge.weight skip.weight skip.bias "
    "head.weight head.bias own.first.weight own.first.bias own.second.weight own.second.bias"
)


def _format_1_place(name: str) -> tuple[float, int]:
    order = _FORMAT_1_ORDER.split()
    if not name.startswith("layers."):
        return float("inf"), order.index(name)
    _, layer, weight = name.split(".", 2)
    return int(layer), order.index(weight)


def tensors_of_format_1(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Under today's names."""
    weights = sorted((name.partition("/")[2] for name in tensors if name.startswith("weights/")), key=_format_1_place)
    upgraded = {}
    for name, tensor in tensors.items():
        group, weight, *rest = name.split("/")
        weight = weights[int(weight)] if group == "adam" else weight
        upgraded["/".join([group, weight if weight.startswith("own.") else f"network.{weight}", *rest])] = tensor
    return upgraded

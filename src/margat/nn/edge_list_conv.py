"""The `forward` of the public layers, which takes a graph as PyTorch Geometric's layers do."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from margat import _borrowed, kernels
from margat.errors import MargatError, warn
from margat.graph.adjacency import Adjacency
from margat.graph.tracing import needs_plain_operations
from margat.kernels import reference
from margat.nn.attention import AttentionConv, Projected, Trace
from margat.nn.edge_list import EdgeList, FillValue, as_matrix, entries_of
from margat.nn.linear import is_unaltered, split_heads
from margat.nn.message_passing import FLOWS, LayerBase

Nodes = Tensor | tuple[Tensor, Tensor | None]


def _in_reentrant_checkpoint() -> bool:
    """Such a checkpoint runs its function inside an autograd `Function`, which turns both modes of AD off."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled():
        return False
    return not _borrowed.forward_mode_is_enabled() and not torch.is_inference_mode_enabled()


def _fits(sizes: Sequence[int], wanted: Sequence[int | None]) -> bool:
    if len(sizes) != len(wanted):
        return False
    return all(expected is None or size == expected for size, expected in zip(sizes, wanted, strict=True))


class EdgeListConv(AttentionConv, LayerBase):
    """A public layer: it takes edge lists and sparse matrices, and answers to PyTorch Geometric's tools."""

    def __init__(self, *sizes: Any, add_self_loops: bool, fill_value: FillValue, **options: Any) -> None:
        if options.get("flow", FLOWS[0]) not in FLOWS:
            raise MargatError(f"flow must be 'source_to_target' or 'target_to_source', not {options['flow']!r}.")
        super().__init__(*sizes, **options)
        self.add_self_loops, self.fill_value = add_self_loops, fill_value

    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Map `[nodes, in_channels]`, or a pair for sources and targets, to the targets' outputs.

        With `return_attention_weights`, the result is `out, (edge_index, weights)`.
        """
        source, target = (x, x) if isinstance(x, Tensor) else x
        if not isinstance(edge_index, Tensor):
            raise MargatError(f"edge_index must be a [2, edges] tensor or a sparse tensor, not {type(edge_index)}.")
        layout = edge_index.layout
        if layout == torch.strided:
            edges = self._edges(source, target, edge_index, size, reverse=self.flow != FLOWS[0])
        else:
            given, values = entries_of(edge_index)
            edges = self._edges(source, target, given, (edge_index.shape[1], edge_index.shape[0]), reverse=False)
            if edge_attr is None and values.dim() > 1:
                edge_attr = values

        edge = None if edge_attr is None else self._edge_features(edges, edge_attr)
        if self._needs_messages():
            out, trace = self._pass_messages(source, target, edges, edge, from_matrix=layout != torch.strided)
        else:
            out, trace = self._attend(source, target, edges.adjacency, edge, self._sorted_mask(edges))
        if self._watched:
            # Past `Module.__setattr__`, which is slow enough to count on a small graph.
            self.__dict__["_trace"], self.__dict__["_checkpointed"] = trace, _in_reentrant_checkpoint()
        if self.res is not None and target is not None:
            out = out + self.res(target)
        if not return_attention_weights:
            return out
        weights = self._used_weights(trace)
        if layout != torch.strided:
            return out, (as_matrix(edges.adjacency, weights, layout), weights)
        return out, (edges.listed(), edges.sorted_to_listed(weights))

    def _attend(
        self, source: Tensor, target: Tensor | None, adjacency: Adjacency, edge: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Trace]:
        return self._propagate(self._project_both(source, target, adjacency), adjacency, edge, mask)

    def _project_both(self, source: Tensor, target: Tensor | None, adjacency: Adjacency) -> Projected:
        """Targets without features get rows of zeros."""
        projected = self._project(source, target)
        if target is not None:
            return projected
        return projected._replace(target=projected.source.new_zeros(adjacency.num_targets, *projected.source.shape[1:]))

    def _edges(
        self, source: Tensor, target: Tensor | None, given: Tensor, size: tuple[int, int] | None, *, reverse: bool
    ) -> EdgeList:
        for nodes in (source,) if target is None or target is source else (source, target):
            if nodes.dim() != 2:
                raise MargatError(
                    f"x must have shape [nodes, features], not {list(nodes.shape)}. "
                    "Join a batch of graphs into one, as torch_geometric.data.Batch does."
                )
        if given.device != source.device:
            raise MargatError(f"x is on {source.device} but edge_index is on {given.device}. Move one of them.")
        sources = targets = source.shape[0]
        if target is None and size is not None and size[1] is not None:
            targets = size[1]
        elif target is not None and target is not source:
            targets = target.shape[0]
        if size is not None and not _fits((sources, targets), size):
            raise MargatError(f"size is {tuple(size)}, but there are {sources} sources and {targets} targets.")
        adjacency = kernels.adjacency_of(
            given.flip(0) if reverse else given, sources, targets, loops=self.add_self_loops
        )
        return EdgeList(given, adjacency, self.add_self_loops)

    def _edge_features(self, edges: EdgeList, attr: Tensor) -> Tensor | None:
        """`attr` as the scorer takes it, in the adjacency's order."""
        if self.edge_dim is None:
            if not torch.compiler.is_compiling():
                warn(f"{type(self).__name__} ignores the edge features that it was given. Make it with edge_dim.")
            return None
        attr = attr.unsqueeze(1) if attr.dim() == 1 else attr
        count = edges.given.shape[1]
        features = None if self.edge_dim == -1 else self.edge_dim
        if not torch.jit.is_tracing() and not _fits(attr.shape, (count, features)):
            raise MargatError(f"edge_attr must have shape [{count}, {self.edge_dim}], not {list(attr.shape)}.")
        lin_edge = getattr(self, "lin_edge", None)
        if lin_edge is None or is_unaltered(lin_edge):  # then the kernels need only its weight
            return edges.given_to_sorted(attr, self.fill_value)
        return split_heads(edges.listed_to_sorted(lin_edge(edges.given_to_listed(attr, self.fill_value))), self.heads)

    def _sorted_mask(self, edges: EdgeList) -> Tensor | None:
        """As in PyTorch Geometric, a mask has a value per listed edge, or else per given edge."""
        mask = self._explainer_mask()
        if mask is None:
            return None
        if mask.shape == edges.listed().shape[1:]:
            return edges.listed_to_sorted(mask)
        if mask.shape != edges.given.shape[1:]:
            raise MargatError(f"The edge mask has shape {list(mask.shape)}, for {edges.given.shape[1]} edges.")
        return edges.given_to_sorted(mask.unsqueeze(1), 1.0).squeeze(1)

    def _used_weights(self, trace: Trace) -> Tensor:
        """The weights after dropout, with their gradients."""
        if trace.scores.requires_grad or needs_plain_operations():
            return trace.dropout.apply(reference.normalise(trace.adjacency, trace.scores, self.top_k or 0))
        return trace.dropout.apply(trace.weights)

    def _pass_messages(
        self, source: Tensor, target: Tensor | None, edges: EdgeList, edge: Tensor | None, *, from_matrix: bool
    ) -> tuple[Tensor, Trace]:
        """As `_attend`, through PyTorch Geometric's own `propagate`."""
        adjacency = edges.adjacency
        projected = self._project_both(source, target, adjacency)
        scores = kernels.score(adjacency, self._scorer(projected, edge))
        weights = reference.normalise(adjacency, scores, self.top_k or 0)
        dropout = self._draw_dropout()
        alpha = edges.sorted_to_listed(dropout.apply(weights))
        listed, nodes = edges.listed(), (projected.values, projected.target)
        if self.flow != FLOWS[0]:
            nodes = nodes[::-1]
            listed = listed.flip(0) if from_matrix else listed
        out = self._join_heads(self.propagate(listed, x=nodes, alpha=alpha))  # type: ignore[operator]
        trace = Trace(self, projected, adjacency, edge, scores, weights.detach(), dropout)
        return self._narrowed(out, projected.values), trace

"""What makes a layer one of PyTorch Geometric's, where that is installed.

Its explainers and `to_hetero` look for `MessagePassing` modules, and reach into them through masks and hooks.
"""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from margat.errors import MargatError

FLOWS = ("source_to_target", "target_to_source")
_SUMS = ("add", "sum")
_MESSAGE_STEPS = ("propagate", "message", "explain_message", "aggregate", "update")
_EDGE_STEPS = ("edge_updater", "edge_update")
_OWN_SCORER = "To score edges your own way, use margat.nn.CustomAttentionConv."


def _overridden(cls: type, base: type, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if getattr(cls, name, None) is not getattr(base, name, None)]


class Standalone(nn.Module):
    """Stands in for `MessagePassing` where PyTorch Geometric is not installed."""

    def __init__(self, *, aggr: str = "add", flow: str = FLOWS[0]) -> None:
        super().__init__()
        if aggr not in _SUMS:
            raise MargatError(f"aggr={aggr!r} needs PyTorch Geometric. Install it, or use 'add'.")
        self.flow = flow

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if names := _overridden(cls, Standalone, _EDGE_STEPS):
            raise TypeError(f"{cls.__name__}.{names[0]} would never be called. {_OWN_SCORER}")
        if names := _overridden(cls, Standalone, _MESSAGE_STEPS):
            raise TypeError(f"{cls.__name__}.{names[0]} is called only where PyTorch Geometric is installed.")

    def _needs_messages(self) -> bool:
        return False

    def _explainer_mask(self) -> Tensor | None:
        return None


try:
    from torch_geometric.nn import MessagePassing
except (ImportError, AttributeError):  # it is absent, or needs a name that this PyTorch has dropped
    if not TYPE_CHECKING:
        LayerBase = Standalone
else:

    class LayerBase(MessagePassing):
        """A `MessagePassing` module that builds its messages only when something asks to see them."""

        _overrides_messages = False

        def __init__(self, *, aggr: Any = "add", **options: Any) -> None:
            super().__init__(aggr, node_dim=0, **options)

        def __init_subclass__(cls) -> None:
            super().__init_subclass__()
            if names := _overridden(cls, LayerBase, _EDGE_STEPS):
                raise TypeError(f"{cls.__name__}.{names[0]} would never be called. {_OWN_SCORER}")
            cls._overrides_messages = bool(_overridden(cls, LayerBase, _MESSAGE_STEPS))

        def __setstate__(self, state: dict[str, Any]) -> None:
            if "inspector" not in state:  # pickled by a layer that was no `MessagePassing` module
                LayerBase.__init__(self)
                state = {**self.__dict__, **state, "_modules": {**self._modules, **state["_modules"]}}
            super().__setstate__(state)

        def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
            """PyTorch Geometric would generate code here, which only TorchScript needs."""

        def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
            return x_j * alpha.unsqueeze(-1)

        def register_edge_update_forward_hook(self, hook: Any) -> Any:
            raise MargatError("These layers have no edge_update to hook. Pass return_attention_weights=True.")

        register_edge_update_forward_pre_hook = register_edge_update_forward_hook

        def _needs_messages(self) -> bool:
            """Whether a hook, an override or an aggregation other than the sum must see each edge's message."""
            return bool(
                self._overrides_messages
                or self.aggr not in _SUMS
                or self._propagate_forward_pre_hooks
                or self._propagate_forward_hooks
                or self._message_forward_pre_hooks
                or self._message_forward_hooks
                or self._aggregate_forward_pre_hooks
                or self._aggregate_forward_hooks
                or "message" in self.__dict__
                or (self._explain and "explain_message" in self.__dict__)
            )

        def _explainer_mask(self) -> Tensor | None:
            """The factor that an explainer has set on each edge's message."""
            if not self._explain:
                return None
            if self._edge_mask is None:
                raise MargatError("The layer's `explain` is on, but no explainer has given it an edge mask.")
            return self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask

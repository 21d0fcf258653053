"""The settings for links."""

from margat.config.presets import Request
from margat.config.settings import Settings, validated
from margat.errors import MargatError

_DEFAULTS = {
    "text_model": None,
    "model": "cgat",
    "trees": True,
    "hidden": 32,
    "heads": 2,
    "scorer_hidden": 8,
    "top_k": 8,
    "history": 16,
    "epochs": 16,
    "patience": 3,
    "learning_rate": 0.004,
    "weight_decay": 0.01,
    "dropout": 0.3,
}


def link_settings(request: Request) -> Settings:
    if request.preset != "default":
        raise MargatError(f"Links have no preset {request.preset!r}. Leave it out.")
    if others := [name for name in request.overrides if name not in _DEFAULTS]:
        raise MargatError(f"The setting {others[0]} doesn't apply to links. These do: {', '.join(_DEFAULTS)}.")
    if (model := request.overrides.get("model", "cgat")) in ("gcn", "sage"):
        raise MargatError(f"Links have no model {model!r}. Choose cgat, gat, gatv2, mlp or trees.")
    return validated(_DEFAULTS | ({} if model == "cgat" else {"trees": False, "top_k": None}) | request.overrides)

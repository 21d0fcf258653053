"""Turns a preset, a model and the user's own settings into `Settings`."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from margat.config.default import Profile, default_preset
from margat.config.settings import Settings, checked
from margat.errors import MargatError, choices

PRESETS = ("default", "paper-cora", "paper-citeseer", "paper-pubmed", "paper-ppi")

# What a baseline lacks, unless the user asks for it.
_BASELINE = {
    "structure_weight": 0.0,
    "boundary_weight": 0.0,
    "top_k": None,
    "evidence": False,
    "decoys": 0.0,
    "own_path": False,
    "self_training": 0.0,
    "label_inputs": False,
    "min_epochs": 1,
}


@cache
def _paper() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("paper.toml").read_text(encoding="utf-8"))


def check_request(model: str, preset: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own settings, with the model among them."""
    if preset not in PRESETS:
        raise MargatError(f"There is no preset {preset!r}. {choices(str(preset), PRESETS)}")
    return checked({"model": model, **overrides})


def resolve(preset: str, request: Mapping[str, Any], profile: Profile) -> Settings:
    request = checked(request)
    model, tuned = request["model"], {}
    if preset == "default":
        values = default_preset(profile)
        if len(request.get("fanout", ())) > 1:
            values["layers"] = len(request["fanout"])
    else:
        values = {name: value for name, value in _paper()[preset].items() if not isinstance(value, dict)}
        tuned = _paper()[preset].get(model, {})
        values["metric"] = "micro_f1" if profile.multi_label else "accuracy"
    return Settings(**{**values, **({} if model == "cgat" else _BASELINE), **tuned, **request})

"""Turns a preset, a model and the user's own settings into `Settings`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from margat.config.default import Profile, best_preset, default_preset
from margat.config.settings import MODELS, Settings, plain, validated
from margat.errors import MargatError, choices

PRESETS = ("default", "best", "paper-cora", "paper-citeseer", "paper-pubmed", "paper-ppi")

_NOT_OF_THE_NETWORK = {"model", "metric", "text_model", "calibrate", "class_weights"}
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
    "closing_steps": 0,
    "relations": False,
    "trees": False,
    "propagation": False,
    "screening": False,
}


@cache
def _paper() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("paper.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Request:
    """What the user asked for. It becomes `Settings` once the graph is known."""

    preset: str
    seed: int
    overrides: dict[str, Any]  # the settings that the user chose
    base: dict[str, Any] | None = None  # the settings of an earlier release's work that goes on, in the preset's place

    @classmethod
    def of(cls, preset: str = "default", seed: Any = 0, /, **overrides: Any) -> "Request":
        if preset not in PRESETS:
            raise MargatError(f"There is no preset {preset!r}. {choices(str(preset), PRESETS)}")
        if type(plain(seed)) is not int or not 0 <= seed < 2**63:
            raise MargatError(f"The seed is {seed!r}. Make it a whole number of at least 0.")
        chosen = {name: value for name, value in overrides.items() if name != "model" or value is not None}
        return cls(preset, int(seed), validated(chosen).model_dump(exclude_unset=True))

    def overridden(self, settings: Mapping[str, Any]) -> "Request":
        return replace(Request.of(self.preset, self.seed, **{**self.overrides, **settings}), base=self.base)

    def _model(self, profile: Profile) -> str:
        """Where the trees are the usual model, the network trains only if a preset or a setting is for it."""
        asks_for_network = self.preset != "default" or not set(self.overrides) <= _NOT_OF_THE_NETWORK
        return self.overrides.get("model", "cgat" if asks_for_network else profile.usual_model)

    def resolve(self, profile: Profile) -> Settings:
        model = self._model(profile)
        if self.base is not None:
            return validated({**self.base, **self.overrides})
        if self.preset in ("default", "best"):
            preset = best_preset if self.preset == "best" else default_preset
            values, tuned = preset(profile, {"model": model, **self.overrides}), {}
            if len(self.overrides.get("fanout", ())) > 1:
                values["layers"] = len(self.overrides["fanout"])
        else:
            paper = _paper()[self.preset]
            values = {name: value for name, value in paper.items() if name not in MODELS}
            values["metric"] = profile.paper_metric
            tuned = paper.get(model, {})
        settings = validated(
            {**values, **({} if model == "cgat" else _BASELINE), **tuned, "model": model, **self.overrides}
        )
        if len(settings.fanout) not in (1, settings.layers):
            raise MargatError(
                f"fanout lists {len(settings.fanout)} numbers, but there are {settings.layers} layers. Give one each."
            )
        if settings.closing_steps and not profile.can_close:
            raise MargatError("closing_steps needs one undated graph and one class per node. Leave it at 0.")
        return settings

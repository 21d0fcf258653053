"""Every setting, under the one name that it has in TOML, `--set` and Python."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from margat.errors import MargatError, choices

MODELS = ("cgat", "gat", "gatv2", "gcn", "sage", "mlp")
METRICS = {
    "accuracy": "accuracy",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
}


def _setting(default: Any, expected: str, accepts: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    return field(default=default, metadata={"rule": (expected, accepts, convert)})


def _is_whole(value: Any, low: int, high: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high


def _whole(default: int | None, low: int = 1, high: int = 2**31 - 1) -> Any:
    """A default of None also allows None."""
    return _setting(
        default,
        f"a whole number from {low} to {high:,}" + ", or none" * (default is None),
        lambda value: (default is None and value in (None, "none")) or _is_whole(value, low, high),
        lambda value: None if value in (None, "none") else int(value),
    )


def _number(default: float, below: float = math.inf) -> Any:
    return _setting(
        default,
        "a number of at least 0" + f" and below {below:g}" * (below < math.inf),
        lambda value: isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < below,
        float,
    )


def _flag(default: bool) -> Any:
    return _setting(default, "true or false", lambda value: isinstance(value, bool), bool)


def _choice(*names: str) -> Any:
    return _setting(names[0], "one of " + ", ".join(names), lambda value: value in names, str)


def _fanouts(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


@dataclass(frozen=True)
class Settings:
    """These defaults are the paper's plain method. docs/settings.md describes each."""

    model: str = _choice(*MODELS)
    layers: int = _whole(2, high=256)
    hidden: int = _whole(32, high=4096)
    heads: int = _whole(1, high=256)
    scorer_hidden: int | None = _whole(None, high=4096)
    top_k: int | None = _whole(None, low=0)
    readout: str = _choice("linear", "attention")
    activation: str = _choice("elu", "relu")
    residual: bool = _flag(False)
    shortcuts: bool = _flag(False)
    own_path: bool = _flag(False)
    evidence: bool = _flag(False)
    label_inputs: bool = _flag(False)
    scaling: str = _choice("auto", "words", "rows", "columns", "none")

    structure_weight: float = _number(1.0)
    boundary_weight: float = _number(1.0)
    structure_margin: float = _number(0.2)
    boundary_margin: float = _number(0.2)
    negatives: int = _whole(2, high=1024)
    negative_sampling: str = _choice("importance", "uniform")
    label_overlap: float = _number(0.5, below=1.001)

    epochs: int = _whole(1000)
    min_epochs: int = _whole(1)
    patience: int = _whole(100)
    metric: str = _choice(*METRICS)
    learning_rate: float = _number(0.005)
    weight_decay: float = _number(0.0005)
    dropout: float = _number(0.5, below=1)
    input_dropout: float = _number(0.5, below=1)
    attention_dropout: float = _number(0.0, below=1)
    decoys: float = _number(0.0, below=100)
    self_training: float = _number(0.0)
    averaging: float = _number(0.0, below=1)
    class_weights: bool = _flag(False)
    calibrate: bool = _flag(False)
    precision: str = _choice("float32", "bfloat16")

    batch_size: int | None = _whole(None, low=0)
    fanout: tuple[int, ...] = _setting(
        (10,),
        "a number of neighbours, or -1 for all, or a list with one per layer",
        lambda value: bool(_fanouts(value)) and all(_is_whole(n, -1, 2**31 - 1) and n for n in _fanouts(value)),
        lambda value: tuple(map(int, _fanouts(value))),
    )
    graphs_per_step: int | None = _whole(None)

    def __post_init__(self) -> None:
        for name, value in checked(vars(self)).items():
            object.__setattr__(self, name, value)
        if len(self.fanout) not in (1, self.layers):
            raise MargatError(
                f"fanout lists {len(self.fanout)} numbers, but there are {self.layers} layers. Give one each."
            )

    @property
    def attends(self) -> bool:
        return self.model in ("cgat", "gat", "gatv2")

    @property
    def constrained(self) -> bool:
        return self.attends and self.structure_weight + self.boundary_weight > 0


_RULES = {entry.name: entry.metadata["rule"] for entry in fields(Settings)}


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    result = {}
    for name, value in values.items():
        if name not in _RULES:
            raise MargatError(f"There is no setting {name!r}. {choices(name, _RULES)}")
        expected, accepts, convert = _RULES[name]
        if not accepts(value):
            raise MargatError(f"The setting {name} is {value!r}. Make it {expected}.")
        result[name] = convert(value)
    return result


def check_seed(seed: Any) -> int:
    if not _is_whole(seed, 0, 2**63 - 1):
        raise MargatError(f"The seed is {seed!r}. Make it a whole number of at least 0.")
    return int(seed)

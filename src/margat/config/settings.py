"""Every setting, under the one name that it has in TOML, `--set` and Python."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from margat.errors import MargatError, choices

Model = Literal["cgat", "gat", "gatv2", "gcn", "sage", "mlp", "trees"]
Metric = Literal["accuracy", "micro_f1", "macro_f1", "roc_auc", "pr_auc", "rmse", "mae", "r2"]
MODELS: tuple[str, ...] = get_args(Model)

_LARGEST = 2**31 - 1


def plain(value: Any) -> Any:
    """NumPy's scalars and arrays as Python's, and the word "none" of TOML files as None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, str) and value == "none" else value


def _name(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else plain(value)


def _whole(default: int | None, low: int = 1, high: int = _LARGEST) -> Any:
    expected = f"a whole number from {low} to {high:,}"
    return Field(default, ge=low, le=high, description=f"{expected}, or none" if default is None else expected)


def _number(default: float, below: float | None = None) -> Any:
    expected = "a number of at least 0" if below is None else f"a number of at least 0 and below {below:g}"
    return Field(default, ge=0, lt=below, allow_inf_nan=False, description=expected)


Whole = Annotated[int, BeforeValidator(plain)]
OptionalWhole = Annotated[int | None, BeforeValidator(plain)]
Number = Annotated[float, BeforeValidator(plain)]
Flag = Annotated[bool, BeforeValidator(plain), Field(description="true or false")]


class Settings(BaseModel):
    """These defaults are the paper's plain method. docs/settings.md describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    model: Model = "cgat"
    layers: Whole = _whole(2, high=256)
    hidden: Whole = _whole(32, high=4096)
    heads: Whole = _whole(1, high=256)
    scorer_hidden: OptionalWhole = _whole(None, high=4096)
    top_k: OptionalWhole = _whole(None, low=0)
    readout: Literal["linear", "attention"] = "linear"
    activation: Literal["elu", "relu"] = "elu"
    residual: Flag = False
    shortcuts: Flag = False
    own_path: Flag = False
    evidence: Flag = False
    label_inputs: Flag = False
    relations: Flag = False
    trees: Flag = False
    tree_folds: Flag = False
    propagation: Flag = False
    screening: Flag = False
    history: OptionalWhole = _whole(None, high=1024)
    text_model: Annotated[str | None, BeforeValidator(_name)] = Field(
        None, min_length=1, description="a name on Hugging Face, or a folder"
    )
    scaling: Literal["auto", "words", "rows", "columns", "none"] = "auto"

    structure_weight: Number = _number(1.0)
    boundary_weight: Number = _number(1.0)
    structure_margin: Number = _number(0.2)
    boundary_margin: Number = _number(0.2)
    negatives: Whole = _whole(2, high=1024)
    negative_sampling: Literal["importance", "uniform"] = "importance"
    label_overlap: Number = _number(0.5, below=1.001)
    label_tolerance: Number = _number(0.5)

    epochs: Whole = _whole(1000)
    min_epochs: Whole = _whole(1)
    patience: Whole = _whole(100)
    epoch_steps: OptionalWhole = _whole(None)
    trial: Whole = _whole(0, low=0)
    closing_steps: Whole = _whole(0, low=0)
    min_gain: Number = _number(0.0, below=1)
    metric: Metric = "accuracy"
    learning_rate: Number = _number(0.005)
    weight_decay: Number = _number(0.0005)
    dropout: Number = _number(0.5, below=1)
    input_dropout: Number = _number(0.5, below=1)
    attention_dropout: Number = _number(0.0, below=1)
    decoys: Number = _number(0.0, below=100)
    self_training: Number = _number(0.0)
    averaging: Number = _number(0.0, below=1)
    class_weights: Flag = False
    calibrate: Flag = False
    folds: Whole = _whole(1, high=100)
    minutes: Number = _number(0.0)
    precision: Literal["float32", "bfloat16"] = "float32"

    batch_size: OptionalWhole = _whole(None, low=0)
    fanout: tuple[Whole, ...] = Field(
        (10,), description="a number of neighbours, or -1 for all, or a list with one per layer"
    )
    max_neighbours: OptionalWhole = _whole(None)
    graphs_per_step: OptionalWhole = _whole(None)

    @field_validator("fanout", mode="before")
    @classmethod
    def _as_tuple(cls, value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, list | tuple) else (value,)

    @field_validator("fanout")
    @classmethod
    def _counts_neighbours(cls, counts: tuple[int, ...]) -> tuple[int, ...]:
        if not counts or not all(count == -1 or 1 <= count <= _LARGEST for count in counts):
            raise ValueError("no count of neighbours")
        return counts

    @property
    def attends(self) -> bool:
        return self.model in ("cgat", "gat", "gatv2")

    @property
    def has_trees(self) -> bool:
        return self.trees or self.model == "trees"

    @property
    def constrained(self) -> bool:
        return self.attends and self.structure_weight + self.boundary_weight > 0


def validated(values: Mapping[str, Any]) -> Settings:
    """`values` as settings, or a message about the first that is wrong."""
    try:
        return Settings.model_validate(dict(values))
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
    if name not in Settings.model_fields:
        raise MargatError(f"There is no setting {name!r}. {choices(name, Settings.model_fields)}")
    field = Settings.model_fields[name]
    expected = field.description or "one of " + ", ".join(get_args(field.annotation))
    raise MargatError(f"The setting {name} is {values[name]!r}. Make it {expected}.")

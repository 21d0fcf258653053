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
    """These defaults are the paper's plain method. The manual's page of settings is made from the docstrings."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    model: Model = "cgat"
    """The kind of network, or `trees` for boosted trees alone. The default is `cgat`, or for a question `trees`."""
    layers: Whole = _whole(2, high=256)
    """How many layers read a node's neighbours. Each one reaches a link further."""
    hidden: Whole = _whole(32, high=4096)
    """The channels of each attention head. A model without attention is `hidden` times `heads` wide."""
    heads: Whole = _whole(1, high=256)
    """The attention heads of each layer."""
    scorer_hidden: OptionalWhole = _whole(None, high=4096)
    """The hidden channels, for each head, of the small network with which C-GAT scores an edge."""
    top_k: OptionalWhole = _whole(None, low=0)
    """How many of its best edges a node keeps in each head. With `none` or 0, it keeps all."""
    readout: Literal["linear", "attention"] = "linear"
    """With `attention`, the last layer gives the classes. With `linear`, a linear map follows that layer."""
    activation: Literal["elu", "relu"] = "elu"
    """The function between layers."""
    residual: Flag = False
    """Each layer adds a linear map of the node's own input."""
    shortcuts: Flag = False
    """The middle layers add their result to their input, which lets a network be deep."""
    own_path: Flag = False
    """A second network, which reads no edges, trains alongside and joins the blend."""
    evidence: Flag = False
    """An edge is also scored by its ends' similarity, their shared neighbours and their degrees."""
    label_inputs: Flag = False
    """The network reads the known labels of a node's neighbours."""
    relations: Flag = False
    """The network is told each edge's kind, direction, number of repeats and age."""
    trees: Flag = False
    """Boosted trees join the blend. They read a row's columns, and summaries of the rows that are linked to it."""
    tree_folds: Flag = False
    """The trees train five times, on folds of the training and validation labels, and are averaged."""
    propagation: Flag = False
    """Label propagation, which spreads the known labels along the edges, joins the blend."""
    screening: Flag = False
    """Training first looks for wrong links, and the model guards against those that it finds."""
    history: OptionalWhole = _whole(None, high=1024)
    """For dated rows or a question, how many earlier rows the network reads through each link."""
    text_model: Annotated[str | None, BeforeValidator(_name)] = Field(
        None, min_length=1, description="a name on Hugging Face, or a folder"
    )
    """A pretrained sentence model that reads the text columns."""
    scaling: Literal["auto", "words", "rows", "columns", "none"] = "auto"
    """How the network's features are scaled: by TF-IDF (`words`), to unit length (`rows`), or by standardising each
    (`columns`). `auto` takes `words` for counts of words, unless a row's length tells its class, and else
    `columns`."""

    structure_weight: Number = _number(1.0)
    """The weight of the loss that makes neighbours score above other nodes. It is the paper's λ_g."""
    boundary_weight: Number = _number(1.0)
    """The weight of the loss that makes neighbours of a node's own class score above the others (λ_b)."""
    structure_margin: Number = _number(0.2)
    """By how much a neighbour should outscore a node that is no neighbour (ζ_g)."""
    boundary_margin: Number = _number(0.2)
    """By how much a neighbour of the same class should outscore one of another (ζ_b)."""
    negatives: Whole = _whole(2, high=1024)
    """How many nodes that are not its neighbours are drawn for each node in each layer."""
    negative_sampling: Literal["importance", "uniform"] = "importance"
    """Whether those are drawn in proportion to the attention that they receive, or all alike."""
    label_overlap: Number = _number(0.5, below=1.001)
    """With several labels to a node, the Jaccard index from which two nodes count as one class."""
    label_tolerance: Number = _number(0.5)
    """When a number is predicted, two nodes count as one class within this many standard deviations."""

    epochs: Whole = _whole(1000)
    """The most epochs for which the network trains."""
    min_epochs: Whole = _whole(1)
    """The weights of an earlier epoch are not kept, unless training ends sooner."""
    patience: Whole = _whole(100)
    """Training stops after this many epochs without a better validation score."""
    epoch_steps: OptionalWhole = _whole(None)
    """The most batches in an epoch. With `none`, an epoch is a whole pass."""
    trial: Whole = _whole(0, low=0)
    """After every so many epochs, a network that adds nothing to the trees may be stopped. With 0, it never is."""
    closing_steps: Whole = _whole(0, low=0)
    """How many last steps learn from the validation labels too. With 0, the network takes no such steps."""
    min_gain: Number = _number(0.0, below=1)
    """A better score resets `patience` only if it closes this share of the gap to a perfect one."""
    metric: Metric = "accuracy"
    """The validation score that chooses the model. `rmse`, `mae` and `r2` are for numbers."""
    learning_rate: Number = _number(0.005)
    """Adam's learning rate."""
    weight_decay: Number = _number(0.0005)
    """An L2 penalty on the weights."""
    dropout: Number = _number(0.5, below=1)
    """The dropout on hidden layers."""
    input_dropout: Number = _number(0.5, below=1)
    """The dropout on the features."""
    attention_dropout: Number = _number(0.0, below=1)
    """The dropout on the attention weights."""
    decoys: Number = _number(0.0, below=100)
    """The most random edges that a step mixes in for each real one, so that the network learns to ignore such edges."""
    self_training: Number = _number(0.0)
    """The weight of a loss for disagreeing with the averaged model on nodes that have no training label."""
    averaging: Number = _number(0.0, below=1)
    """The decay of a running average of the weights, which is the model that is kept. With 0, there is none."""
    class_weights: Flag = False
    """Each class is weighted by the square root of its rarity."""
    calibrate: Flag = False
    """The blend's weights are fitted on the validation labels, which calibrates its probabilities."""
    folds: Whole = _whole(1, high=100)
    """Above 1, the training and validation labels are cut into this many folds. A copy of the model trains without
    each fold, and the copies are averaged."""
    minutes: Number = _number(0.0)
    """Above 0, a deeper network and a wider one join the blend, for as long as this time lasts."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The number format of the network. `bfloat16` applies only where the processor has it."""

    batch_size: OptionalWhole = _whole(None, low=0)
    """The training nodes in each step, over all workers. With 0, a step takes the whole graph. With `none`, margat
    chooses by the memory that is there."""
    fanout: tuple[Whole, ...] = Field(
        (10,), description="a number of neighbours, or -1 for all, or a list with one per layer"
    )
    """How many neighbours a batch samples for each node. A list begins with the first layer."""
    max_neighbours: OptionalWhole = _whole(None)
    """On a whole graph, a training step reads at most about this many of a node's edges, and validation twice as
    many. Prediction reads them all."""
    graphs_per_step: OptionalWhole = _whole(None)
    """In a collection of graphs that are not sampled, how many graphs go into each step."""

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

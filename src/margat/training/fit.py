"""From a graph and a request to a trained, calibrated model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from margat.config import Settings, resolve
from margat.data.origin import origin_of
from margat.errors import MargatError, warn
from margat.graph import Graph
from margat.training.batches import SampledNeighbours, WholeGraphs
from margat.training.calibration import calibrate
from margat.training.hints import Hints
from margat.training.inference import Outputs, outputs, probabilities
from margat.training.inputs import Inputs, Scales, node_matrix
from margat.training.loop import Trainer, seed_torch
from margat.training.memory import capacity, full_batch_bytes
from margat.training.model import Model, Task, build_network
from margat.training.profile import length_tells_class, profile, task_of, training_masks
from margat.training.ranks import Ranks

_BATCH_SIZE = 1024
_FULL_BATCH_SHARE = 1 / 3  # of the memory


def device_named(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        return torch.ones(1, device=device).add(1).cpu().new_empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError):
        raise MargatError(f"The device {str(name)!r} is not available to PyTorch here. Use cpu.") from None


def has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Plan(NamedTuple):
    settings: Settings
    task: Task
    labels: np.ndarray  # -1 outside the training nodes
    val: np.ndarray  # the nodes that validate


def plan(graph: Graph, preset: str, request: Mapping[str, Any], seed: int, device: torch.device) -> Plan:
    """The one place where training labels are read. All that follows sees only this copy."""
    train, val = training_masks(graph, seed)
    labels = np.array(graph.y)
    labels[~train] = -1
    task = task_of(labels[train])
    measured = profile(graph, labels, task)
    settings = resolve(preset, request, measured)
    size = settings.batch_size
    if size is None:
        too_large = full_batch_bytes(graph, settings, task.classes) > _FULL_BATCH_SHARE * capacity(device)
        size = _BATCH_SIZE * (too_large or "fanout" in request)
    settings = resolve(preset, {**request, "batch_size": size}, replace(measured, batch_size=size))
    encoder = origin_of(graph).encoder
    if settings.scaling == "auto" and encoder is not None and encoder.scaled:
        settings = replace(settings, scaling="none")
    elif settings.scaling == "auto" and length_tells_class(graph.x, labels):
        settings = replace(settings, scaling="columns")
    if settings.precision == "bfloat16" and device.type == "cpu" and not has_bfloat16():
        warn("This CPU has no bfloat16 instructions, so training uses float32.")
        settings = replace(settings, precision="float32")
    return Plan(settings, task, labels, val)


def prepare(graph: Graph, preset: str, request: Mapping[str, Any], seed: int, ranks: Ranks) -> Trainer:
    settings, task, labels, val = plan(graph, preset, request, seed, ranks.device)
    if labels.ndim == 1 and len(lonely := np.flatnonzero(np.bincount(labels[labels >= 0]) == 1)):
        names = [graph.classes[number] if graph.classes else str(number) for number in lonely[:5]]
        warn(
            f"{len(lonely)} classes have only one training node, too few to learn from: {', '.join(map(repr, names))}."
        )
    x = node_matrix(graph)
    scales = Scales.fit(graph, x, settings)
    with torch.random.fork_rng(devices=[]):
        seed_torch(torch.device("cpu"), seed)
        model = Model(settings, task, scales, build_network(settings, scales, task).to(ranks.device))
    kind = SampledNeighbours if settings.batch_size else WholeGraphs
    hints = Hints.of(labels, graph.train_mask, task.classes) if settings.label_inputs else None
    return Trainer(model, kind(Inputs(graph, scales, settings, x, hints), labels, val, seed, ranks), graph.y[val])


def train(trainer: Trainer, after_step: Callable[[], bool] | None = None) -> None:
    """Run to the end, or until `after_step` returns True. The caller's random state is left alone."""
    device = trainer.model.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        for _ in trainer.run():
            if after_step is not None and after_step():
                break


def conclude(trainer: Trainer) -> tuple[Model, np.ndarray]:
    """The best model, calibrated, and its probabilities for the training graph."""
    model, val = trainer.result(), np.flatnonzero(trainer.batches.val)
    inputs = trainer.batches.inputs
    result = outputs(model, inputs)
    if model.settings.calibrate:
        held_out = Outputs(result.logits[val], None if result.own is None else result.own[val])
        model.mix = calibrate(held_out, trainer.val_labels, model.task)
    if inputs.hints and inputs.graph.train_mask[val].any():  # training nodes validated; from now on they are shown
        result = outputs(model, model.inputs(inputs.graph))
    return model, probabilities(model, result)


def fit(
    graph: Graph, preset: str, request: Mapping[str, Any], seed: int, device: str = "cpu"
) -> tuple[Model, np.ndarray]:
    trainer = prepare(graph, preset, request, seed, Ranks(device=device_named(device)))
    train(trainer)
    return conclude(trainer)

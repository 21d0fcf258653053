"""The member that reads the graph: C-GAT, or one of the baselines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from margat._arrays import distinct_with_places
from margat.config import Settings
from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.models import layerwise
from margat.models.neighbourhood import Neighbourhood, affordable_fanouts, edge_weights_of
from margat.models.own import OwnFeatures
from margat.models.predictor import Blueprint, Driver, EdgeWeights, Internals, Predictor
from margat.nn.network import JointNetworks, Network, OwnPath
from margat.nn.state import load_arrays, state_arrays
from margat.training.batches import SampledNeighbours, WholeGraphs
from margat.training.blocks import edge_width
from margat.training.job import Job, Plan
from margat.training.loop import Trainer, seed_torch


def _input_width(blueprint: Blueprint) -> int:
    settings, task, scales = blueprint
    return len(scales.nodes.scale) + (task.input_width if settings.label_inputs else 0)


def _new_network(blueprint: Blueprint) -> Network:
    settings, task, scales = blueprint
    return Network(settings, _input_width(blueprint), task.outputs, edge_width(scales, settings), scales.kinds)


def new_trainer(job: Job, rival: np.ndarray | None = None) -> Trainer:
    blueprint, settings = Blueprint(job.plan.settings, job.plan.task, job.encoded.scales), job.plan.settings
    with torch.random.fork_rng(devices=[]):
        seed_torch(torch.device("cpu"), job.plan.seed)
        network = _new_network(blueprint)
        own = OwnPath(settings, _input_width(blueprint), job.plan.task.outputs) if settings.own_path else None
    batches = SampledNeighbours(job) if settings.batch_size else WholeGraphs(job)
    return Trainer(job, JointNetworks(network, own, settings.input_dropout), batches, rival)


def rival_outputs(fitted: Sequence[Predictor], job: Job) -> np.ndarray | None:
    """For the network's trial: what the trees say of the validation examples."""
    if not (job.plan.settings.trial and fitted):
        return None
    return fitted[0].predict(job.with_validation_labels, job.val)


def trained(trainer: Trainer, drive: Driver) -> Any:
    """The trainer's networks, at their best. The caller's random state is left alone."""
    device = trainer.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        drive(trainer)
    return trainer.result()


def for_refit(plan: Plan, settings: Settings, epochs: int) -> Plan:
    """The last epoch is kept, so one example will do to validate: it shows only whether training diverges."""
    fixed = dict.fromkeys(("epochs", "min_epochs", "patience"), max(1, epochs)) | {"own_path": False}
    return replace(plan, settings=settings.model_copy(update=fixed))


class GraphNetwork(Predictor):
    kind = "network"

    def __init__(self, network: Network, settings: Settings, epochs: int = 0) -> None:
        self.network, self.settings, self.epochs = network, settings, epochs
        self.reads_labels = settings.label_inputs

    @classmethod
    def fit(
        cls,
        database: EncodedDatabase,
        train: Examples,
        val: Examples,
        plan: Plan,
        drive: Driver,
        fitted: Sequence[Predictor] = (),
    ) -> list[Predictor]:
        if plan.settings.model == "trees":
            return []
        job = Job(database, train, val, plan)
        trainer = new_trainer(job, rival_outputs(fitted, job))
        members = cls._members(trained(trainer, drive), job, trainer.progress.best_epoch)
        members[0].failed_trial = trainer.failed_trial
        for member in members:
            member.luck = trainer.luck(member.kind)
        if (networks := trainer.closed_result()) is not None:
            for member, closed in zip(members, cls._members(networks, job, trainer.progress.best_epoch), strict=True):
                member.closed = closed
        return members

    @classmethod
    def _members(cls, networks: Any, job: Job, epochs: int) -> list[Predictor]:
        """Of some `JointNetworks`."""
        plan = job.plan
        members: list[Predictor] = [cls(networks.network, plan.settings, epochs)]
        if networks.own is not None:
            blueprint = Blueprint(plan.settings, plan.task, job.encoded.scales)
            members.append(OwnFeatures.restored(blueprint, state_arrays(networks.own), plan.device))
        return members

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> Predictor:
        return self.fit(database, train, train[np.arange(1)], for_refit(plan, self.settings, self.epochs), drive)[0]

    def _outputs(
        self, encoded: EncodedDatabase, nodes: np.ndarray | None, internals: Internals | None = None
    ) -> np.ndarray:
        """With the labels that `encoded` shows, even a node's own."""
        if nodes is not None:
            fanouts = affordable_fanouts(encoded.database, nodes, self.settings.layers)
            reads_every_neighbour = max(fanouts) < 0
            if reads_every_neighbour:
                return Neighbourhood(self.network, self.settings, encoded, nodes, fanouts).outputs().numpy()
        outputs = layerwise.predict(self.network, self.settings, encoded, internals).numpy()
        return outputs if nodes is None else outputs[nodes]

    @torch.no_grad()
    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        wanted, places = distinct_with_places(examples.rows)
        if len(wanted) == database.database.num_nodes:
            outputs = self._outputs(database, None, internals)
            for half in database.label_halves():
                outputs[half] = self._outputs(database.hiding(half), None)[half]
            return outputs[places]
        outputs = self._outputs(database, wanted)
        for half in database.label_halves():
            if len(shown := np.flatnonzero(np.isin(wanted, half))):
                outputs[shown] = self._outputs(database.hiding(half), wanted[shown])
        return outputs[places]

    @torch.no_grad()
    def embed(self, encoded: EncodedDatabase) -> np.ndarray:
        """Each node's last hidden layer. As in `predict`, no node's own label is among its inputs."""

        def hidden(encoded: EncodedDatabase) -> np.ndarray:
            layers: list[np.ndarray] = []
            self._outputs(encoded, None, Internals(layers.append))
            gives_outputs = self.settings.readout == "attention" and len(layers) > 1
            return layers[-2 if gives_outputs else -1][: encoded.database.num_nodes]

        vectors = hidden(encoded)
        for half in encoded.label_halves():
            vectors[half] = hidden(encoded.hiding(half))[half]
        return vectors

    def reads_labels_of(self, encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
        return encoded.seen_from(node).known_labels.shown[others] & self.settings.label_inputs

    def edge_weights(self, encoded: EncodedDatabase, node: int, most_edges: int) -> EdgeWeights:
        return edge_weights_of(self.network, self.settings, encoded.seen_from(node), node, most_edges)

    def state(self) -> dict[str, np.ndarray]:
        return state_arrays(self.network)

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, np.ndarray], device: str) -> Self:
        with torch.random.fork_rng(devices=[]):
            network = _new_network(blueprint)
        load_arrays(network, state)
        return cls(network.to(device).eval(), blueprint.settings)

"""The network's member for dated tables. It reads an example's cells, the trees' best inputs, and its recent rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from margat._arrays import under
from margat.config import Settings
from margat.database import Examples
from margat.database.links import OTHER_LINKS
from margat.database.luck import Luck
from margat.errors import MargatError
from margat.features.encoded import EncodedDatabase
from margat.features.quantiles import Quantiles
from margat.features.recent_rows import RecentRows, Rows, RowsRead
from margat.inputs import Input, compute, mapped
from margat.inputs.input import as_json, from_json
from margat.kernels import reference
from margat.models.input_lists import typical_values
from margat.models.linear import Linear, main_output
from margat.models.network import for_refit, rival_outputs, trained
from margat.models.predictor import Blueprint, Driver, EdgeWeights, Internals, Predictor
from margat.models.tree_problem import tree_problem
from margat.models.trees import BoostedTrees, selection_for
from margat.nn.history import HistoryAttention, HistoryInputs, Opinions
from margat.nn.network import Block
from margat.nn.state import load_arrays, state_arrays
from margat.tasks import Task
from margat.training.history import CHUNK, Cells, HistoryBatches, joined_rows, network_inputs
from margat.training.job import Job, Plan
from margat.training.loop import Trainer, seed_torch

_SUMMARIES = 48  # of the trees' inputs, by their gain
_MOST_TRAINING, _MOST_VALIDATION = 200_000, 6000  # examples


def _thinned(examples: Examples, most: int, seed: int) -> Examples:
    if len(examples) <= most:
        return examples
    return examples[np.sort(np.random.default_rng(seed).choice(len(examples), most, replace=False))]


@dataclass(frozen=True)
class _Reader:
    """How tables become the network's inputs."""

    task: Task
    settings: Settings
    inputs: list[Input]  # the trees', or an example's own cells if there are none
    rows: RowsRead
    own: Quantiles
    summarised: Quantiles
    typical: np.ndarray  # each input's median in training
    scales: np.ndarray  # the `span` and the `unit` of `RecentRows`
    start: Linear | None  # a question's rule. On a long tail, the network errs far less when it only corrects that.

    @property
    def used_summaries(self) -> np.ndarray:
        """Their places among the `inputs`."""
        places = self.summarised.places
        return places if self.start is None else np.union1d(places, self.start.places)

    def recent_rows(self, encoded: EncodedDatabase) -> RecentRows:
        layers = 0 if self.settings.model == "mlp" else self.settings.layers
        span, unit = self.scales.tolist()
        most = self.settings.history or 0
        return RecentRows(encoded.database, encoded.known_labels, self.rows, span, unit, most, layers)

    def cells(self, values: np.ndarray) -> Cells:
        start = torch.zeros(len(values), self.task.outputs)
        if self.start is not None:
            start[:, main_output(self.task)] = torch.from_numpy(self.start.predict(values))
        return Cells(self.own.of(values), self.summarised.of(values), start)

    def all_cells(self, encoded: EncodedDatabase, examples: Examples) -> Cells:
        used = np.union1d(self.own.places, self.used_summaries)

        def side_by_side(values: np.ndarray) -> np.ndarray:
            wide = np.zeros((len(values), len(self.inputs)), np.float32)
            wide[:, used] = values
            return torch.cat(self.cells(wide), 1).numpy()

        inputs = [self.inputs[place] for place in used]
        joined = mapped(side_by_side, inputs, encoded.database, examples, encoded.known_labels)
        return Cells(*torch.from_numpy(joined).split([self.own.width, self.summarised.width, self.task.outputs], 1))


def _fitted_reader(job: Job, trees: BoostedTrees | None) -> _Reader:
    encoded, train, _, plan = job
    database = encoded.database
    if trees is None or trees.sample is None:
        selection = selection_for(encoded, train, plan)
        inputs, gains = selection.offers.of_own_row(), np.zeros(len(selection.offers.own))
        x = compute(inputs, database, train[np.arange(0, len(train), 1 + len(train) // 5000)])
    else:
        (selection, x, _), inputs, gains = trees.sample, trees.inputs, trees.gains
    is_own = np.array([not each.way for each in inputs], bool)
    own, summaries = np.flatnonzero(is_own), np.flatnonzero(~is_own)
    best = summaries[np.argsort(-gains[summaries], kind="stable")[:_SUMMARIES]]
    assert database.links.times is not None and train.time is not None
    dated = [database.links.times.at, *(each.times.at for each in database.links.relations if each.times)]
    first = min(times.min(initial=np.inf, where=np.isfinite(times)) for times in dated)
    sizes = np.ones(1) if database.measures is None else np.abs(database.measures[:, 0])
    scales = np.array([max(train.time.max() - first, 0) or 1, np.nanmean(sizes) or 1])
    start = None if trees is None else trees.start
    return _Reader(
        plan.task,
        plan.settings,
        inputs,
        selection.offers.rows_read(selection.paths),
        Quantiles.fit(x, own),
        Quantiles.fit(x, best),
        typical_values(x),
        scales,
        start,
    )


def _usual_outputs(task: Task, labels: np.ndarray) -> Tensor:
    """Adam's steps are small, and would take long to reach a rare class's odds."""
    return torch.tensor(tree_problem(task, labels, labels[:0]).constant, dtype=torch.float32).clamp(-8, 8)


@dataclass(frozen=True)
class HistoryNetwork(Predictor):
    kind = "network"

    reader: _Reader
    network: HistoryAttention
    widths: list[int]  # of each way's rows
    epochs: int = 0
    failed_trial: bool = False
    luck: Luck | None = None

    @property
    def reads_labels(self) -> bool:  # type: ignore[override]
        return self.reader.rows.labels and self.reader.settings.model != "mlp"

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
        job = Job(database, train, _thinned(val, _MOST_VALIDATION, plan.seed), plan)
        trees = next((each for each in fitted if isinstance(each, BoostedTrees)), None)
        return [cls._trained(_fitted_reader(job, trees), job, drive, rival_outputs(fitted, job))]

    @classmethod
    def _trained(cls, reader: _Reader, job: Job, drive: Driver, rival: np.ndarray | None) -> Self:
        plan, job = job.plan, job._replace(train=_thinned(job.train, _MOST_TRAINING, job.plan.seed))
        both, recent = job.encoded.examples(np.r_[job.train.rows, job.val.rows]), reader.recent_rows(job.encoded)
        widths = [rows.values.shape[1] for rows in recent.of(both[np.arange(1)])]
        with torch.random.fork_rng(devices=[]):
            seed_torch(torch.device("cpu"), plan.seed)
            network = HistoryAttention(
                plan.settings, reader.own.width, reader.summarised.width, widths, plan.task.outputs
            )
        if reader.start is None:
            network.bias.data = _usual_outputs(plan.task, job.train.labels)
        batches = HistoryBatches(job, recent, reader.all_cells(job.encoded, both))
        trainer = Trainer(job, Opinions(network), batches, rival)
        network = trained(trainer, drive).network
        return cls(reader, network, widths, trainer.progress.best_epoch, trainer.failed_trial, trainer.luck("network"))

    def refitted(self, database: EncodedDatabase, train: Examples, plan: Plan, drive: Driver) -> Predictor:
        plan = for_refit(plan, self.reader.settings, self.epochs)
        return self._trained(self.reader, Job(database, train, train[np.arange(1)], plan), drive, None)

    def on_device(self, cells: Cells, ways: list[Rows]) -> tuple[HistoryInputs, Block]:
        if [rows.values.shape[1] for rows in ways] != self.widths:
            raise MargatError(OTHER_LINKS)
        x, block = network_inputs(cells, ways, attends=self.reader.settings.attends)
        return x.to(self.network.bias.device), block.to(self.network.bias.device)

    def _chunks(self, encoded: EncodedDatabase, examples: Examples) -> Iterator[tuple[HistoryInputs, Block]]:
        recent, cells = self.reader.recent_rows(encoded), self.reader.all_cells(encoded, examples)
        for part in np.split(np.arange(len(examples)), range(CHUNK, len(examples), CHUNK)):
            yield self.on_device(cells.at(part), recent.of(examples[part]))

    @torch.no_grad()
    def predict(self, database: EncodedDatabase, examples: Examples, internals: Internals | None = None) -> np.ndarray:
        if not len(examples):
            return np.empty((0, self.reader.task.outputs), np.float32)
        return torch.cat([self.network(*chunk)[0].mean(0).cpu() for chunk in self._chunks(database, examples)]).numpy()

    @torch.no_grad()
    def embed(self, encoded: EncodedDatabase) -> np.ndarray:
        """The last opinion's last hidden layer."""
        chunks = self._chunks(encoded, encoded.examples())
        return torch.cat([self.network.hidden(*chunk)[0][-1].cpu() for chunk in chunks]).numpy()

    def reads_labels_of(self, encoded: EncodedDatabase, node: int, others: np.ndarray) -> np.ndarray:
        rows = joined_rows(self.reader.recent_rows(encoded).of(encoded.examples(np.array([node]))), 1)
        return np.isin(others, rows.nodes[rows.has_label])

    @torch.no_grad()
    def edge_weights(self, encoded: EncodedDatabase, node: int, most_edges: int) -> EdgeWeights:
        """Those of the rows that the graph has edges from. A row that was reached by several ways has their sum."""
        settings, topology, example = self.reader.settings, encoded.topology, encoded.examples(np.array([node]))
        ways = self.reader.recent_rows(encoded).of(example)
        trace = self.network(*self.on_device(self.reader.all_cells(encoded, example), ways))[1]
        pointer, sources = topology.neighbours.arrays()
        entries = slice(pointer[node], pointer[node + 1])
        is_row = (sources[entries, None] == joined_rows(ways, 1).nodes).astype(np.float32)
        if trace is None:
            weights, kept = np.ones((len(is_row), 1), np.float32), np.ones((len(is_row), 1), bool)
            note = f"This {settings.model} model has no attention here: all rows weigh the same."
        else:
            selected = reference.select(trace.adjacency, trace.scores, settings.top_k or max(1, len(trace.scores)))
            weights, kept = is_row @ trace.weights.cpu().numpy() + 1e-9, is_row @ ~selected.cpu().numpy() == 0
            note = "The network attends to older rows too. The weights are shares among those that are listed."
        weights, kept = (np.tile(each, (settings.layers, 1, 1)) for each in (weights / weights.sum(0), kept))
        return EdgeWeights(sources[entries], weights, kept, topology.edge_ids[entries], [note])

    def state(self) -> dict[str, Any]:
        reader = self.reader
        arrays = {"inputs": as_json(reader.inputs), "rows": as_json(reader.rows, RowsRead)}
        arrays |= {"typical": reader.typical, "scales": reader.scales}
        for name, part in (("own", reader.own), ("summarised", reader.summarised), ("start", reader.start)):
            arrays |= {f"{name}.{each.name}": getattr(part, each.name) for each in (fields(part) if part else ())}
        weights = {f"network.{name}": array for name, array in state_arrays(self.network).items()}
        return arrays | weights | {"widths": np.array(self.widths, np.int64)}

    @classmethod
    def restored(cls, blueprint: Blueprint, state: dict[str, Any], device: str) -> Self:
        settings, task, _ = blueprint
        own, summarised = (Quantiles(**under(f"{name}.", state)) for name in ("own", "summarised"))
        start = Linear(**found) if (found := under("start.", state)) else None
        inputs, rows, widths = from_json(state["inputs"]), from_json(state["rows"], RowsRead), state["widths"].tolist()
        reader = _Reader(task, settings, inputs, rows, own, summarised, state["typical"], state["scales"], start)
        with torch.random.fork_rng(devices=[]):
            network = HistoryAttention(settings, own.width, summarised.width, widths, task.outputs)
        load_arrays(network, under("network.", state))
        return cls(reader, network.to(device).eval(), widths)

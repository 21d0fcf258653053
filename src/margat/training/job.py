"""From a graph and a request to all that a predictor is fitted on. No test label gets past this module."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from margat._arrays import Matrix, labelled, only_labels_of
from margat._ranks import Ranks
from margat.config import Profile, Request, Settings
from margat.config.default import FEW_LABELS
from margat.errors import MargatError, warn
from margat.features.dates import validates_later
from margat.features.encoded import EncodedGraph, node_matrix
from margat.features.label_inputs import LabelInputs
from margat.features.scales import Scales
from margat.features.scaling import is_bag_of_words, sample_step
from margat.features.structure import STRUCTURE_NAMES
from margat.graph import Graph
from margat.graph.aside import SetAside, without_edges
from margat.graph.digests import data_digests
from margat.graph.graph import changed
from margat.graph.holdout import draw_folds, draw_split
from margat.graph.past import upto_horizon
from margat.graph.topology import Topology
from margat.tasks import Task, task_for
from margat.training.kinds import StandIns
from margat.training.memory import capacity, full_batch_bytes
from margat.training.screening import screen

_BATCH_SIZE = 1024
_FULL_BATCH_SHARE = 1 / 3  # of the memory
_MOST_VALIDATION = 50_000
_TELLING = 0.2  # the share of the variance that the classes explain


@dataclass(frozen=True)
class Job:
    encoded: EncodedGraph  # whose graph has the training labels alone
    settings: Settings
    task: Task
    val: np.ndarray  # flags the nodes that validate
    val_labels: np.ndarray  # of those nodes
    seed: int
    ranks: Ranks
    digests: dict[str, str]  # of the data, to tell whether it is the same when training resumes
    aside: SetAside | None = None  # the edges that `encoded` lacks

    @property
    def labels(self) -> np.ndarray:
        return self.encoded.graph.y

    def all_labels(self) -> np.ndarray:
        """Those that train, and those that validate."""
        y = self.labels.copy()
        y[self.val] = self.val_labels
        return y

    def folds(self) -> list["Job"]:
        """The job itself, or one that validates on each fold of all its labels."""
        if self.settings.folds == 1:
            return [self]
        y, graph, jobs = self.all_labels(), self.encoded.graph, list[Job]()
        for val in filter(np.any, draw_folds(y, labelled(y), graph.graph_id, self.settings.folds, self.seed)):
            train = self.task.learnable(y) & ~val
            blind = changed(graph, y=only_labels_of(y, train), train_mask=train, val_mask=val)
            encoded = replace(self.encoded, graph=blind, known_labels=LabelInputs(blind.y, train, self.task.as_inputs))
            jobs.append(replace(self, encoded=encoded, val=val, val_labels=y[val], seed=self.seed + len(jobs)))
        return jobs


def has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _training_masks(graph: Graph, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The labelled nodes that train, and those that validate."""
    train, val = graph.train_mask & labelled(graph.y), graph.val_mask & labelled(graph.y)
    if not train.any():
        raise MargatError("No training node has a label. Check the label and split columns, or y and train_mask.")
    if not val.any():
        train, val, _ = draw_split(graph.y, train, graph.graph_id, seed, test=False)
        val = val if val.any() else train
    if val.sum() > _MOST_VALIDATION:  # more would slow each epoch and tell no more
        val = val & (np.random.default_rng(seed).random(len(val)) < _MOST_VALIDATION / val.sum())
    return train, val


def _reach(topology: Topology) -> int:
    """The edges from the table to predict to the farthest table that it can hear from."""
    reached, hops = {0}, 0
    while True:
        heard = {kind.source_type for kind in topology.kinds if kind.target_type in reached}
        if not topology.directed:
            heard |= {kind.target_type for kind in topology.kinds if kind.source_type in reached}
        if heard <= reached:
            return hops
        reached, hops = reached | heard, hops + 1


def _labelled_pairs(graph: Graph) -> np.ndarray:
    """Pairs of nodes to predict that are linked, directly or through a node of another table."""
    topology = graph.topology
    if not topology.typed:
        return graph.edge_index
    rows = topology.adjacency.rows(0, graph.num_nodes)
    known, targets = np.pad(labelled(graph.y), (0, topology.num_nodes - graph.num_nodes)), rows.targets.numpy()
    sources = StandIns(topology, known, graph.num_nodes).of(rows.sources.numpy(), targets, np.random.default_rng(0))
    return np.stack([sources, targets])[:, sources < graph.num_nodes]


def _profile(graph: Graph, task: Task, val: np.ndarray) -> Profile:
    known, homophily = labelled(graph.y), task.homophily(_labelled_pairs(graph), graph.y)
    return Profile(
        train_nodes=int(known.sum()),
        features=graph.x.shape[1] or len(STRUCTURE_NAMES),
        outputs=task.outputs,
        homophily=1.0 if homophily is None else homophily[1],
        collection=graph.graph_id is not None,
        graphs=1 if graph.graph_id is None else len(np.unique(graph.graph_id[known])),
        linked=graph.links is not None,
        typed=graph.topology.typed,
        dated=graph.topology.timed or validates_later(graph, known, val),
        featureless=not graph.x.shape[1],
        labels=int((known | val).sum()),
        edges=graph.num_edges,
        degree=float(graph.topology.in_degree.mean()),
        reach=_reach(graph.topology),
        **task.profile(graph.y[known]),
    )


def _length_tells_class(x: Matrix, classes: np.ndarray | None) -> bool:
    """Whether the classes of a bag of words differ much in length, which scaling rows to length 1 would hide."""
    if classes is None:
        return False
    known = np.flatnonzero(labelled(classes))[:: sample_step(x)]
    if not is_bag_of_words(rows := x[known]):
        return False
    lengths = np.log1p(np.asarray((rows != 0).sum(1)).ravel())
    _, groups, sizes = np.unique(classes[known], return_inverse=True, return_counts=True)
    if len(lengths) <= len(sizes):
        return False
    group_means = np.bincount(groups, lengths) / sizes
    within = np.square(lengths - group_means[groups]).sum() / (len(lengths) - len(sizes))
    return bool(within < (1 - _TELLING) * lengths.var(ddof=1) - 1e-12)


def _settings(graph: Graph, task: Task, val: np.ndarray, request: Request, ranks: Ranks) -> Settings:
    """Every setting, with nothing left to choose. `graph` has the training labels alone."""
    profile = _profile(graph, task, val)
    settings = request.resolve(profile)
    if settings.metric not in task.metrics:
        raise MargatError(f"The metric {settings.metric} doesn't suit these labels. Use {', '.join(task.metrics)}.")
    if settings.label_inputs and graph.topology.timed:
        raise MargatError("With --time, labels reach the model through --label-delay. Leave label_inputs off.")
    if (settings.screening or settings.propagation) and not profile.plain:
        raise MargatError("screening and propagation need one undated graph, one kind of edge and one class per node.")
    if settings.folds > 1 and profile.dated:
        raise MargatError("Folds would learn from later rows and score earlier ones. Leave folds at 1.")
    size = settings.batch_size
    if size is None:
        needed = full_batch_bytes(graph, settings, task.outputs, ranks.device)
        too_large = ranks.any(needed > _FULL_BATCH_SHARE * capacity(ranks.device))
        size = _BATCH_SIZE if too_large or "fanout" in request.overrides else 0
    settings = request.overridden({"batch_size": size}).resolve(replace(profile, batch_size=size))

    changes = {}
    if settings.scaling == "auto" and graph.encoder is not None and graph.encoder.scaled:
        changes["scaling"] = "none"
    elif settings.scaling == "auto" and _length_tells_class(graph.x, task.groups(graph.y)):
        changes["scaling"] = "columns"
    if settings.precision == "bfloat16" and ranks.device.type == "cpu" and not has_bfloat16():
        warn("This CPU has no bfloat16 instructions, so training uses float32.")
        changes["precision"] = "float32"
    return settings.model_copy(update=changes)


def _job(graph: Graph, request: Request, ranks: Ranks, digests: dict[str, str]) -> Job:
    train, val = _training_masks(graph, request.seed)
    task = task_for(graph.y).fit(graph, graph.y[train])
    blind = changed(graph, y=only_labels_of(graph.y, train))
    settings = _settings(blind, task, val, request, ranks)
    if settings.folds > 1 and graph.split_drawn and (train | val).sum() < FEW_LABELS:
        val = val | graph.test_mask  # each label then tests the model that didn't learn from it
    x = node_matrix(blind)
    known = LabelInputs(blind.y, train, task.as_inputs)
    encoded = EncodedGraph.of(blind, x, Scales.fit(blind, x, settings), known, label_inputs=settings.label_inputs)
    return Job(encoded, settings, task, val, graph.y[val], request.seed, ranks, digests)


def prepare_job(graph: Graph, request: Request, ranks: Ranks | None = None) -> Job:
    graph, ranks = upto_horizon(graph.as_arrays()), ranks or Ranks()
    job = _job(graph, request, ranks, data_digests(graph))
    if job.settings.folds == 1 and not (graph.val_mask & labelled(graph.y)).any():
        if (job.val & labelled(job.labels)).any():
            warn("There are too few labels to hold any out, so the training nodes choose the epoch.")
        else:
            warn(f"No validation node has a label, so {job.val.sum():,} training nodes choose the epoch instead.")
    if not job.settings.screening or (finding := screen(job.encoded, job.all_labels(), job.val)) is None:
        return job
    # The preset adapts again, since the false edges may have misled it.
    screened = _job(without_edges(graph, finding.edges), request, ranks, job.digests)
    return replace(screened, aside=SetAside.of(graph, finding.edges, finding.evidence))

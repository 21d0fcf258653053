"""From a database, its examples and a request to all that a predictor is fitted on. No test label gets past here."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from margat import _workers
from margat._arrays import Matrix, labelled
from margat.config import Profile, Request, Settings
from margat.config.default import FEW_LABELS
from margat.database import Database, Examples
from margat.database.holdout import draw_folds, draw_split
from margat.errors import MargatError, warn
from margat.features.encoded import EncodedDatabase, node_matrix
from margat.features.label_inputs import LabelInputs
from margat.features.scales import Scales
from margat.features.scaling import is_bag_of_words, sample_step
from margat.features.structure import STRUCTURE_WIDTH
from margat.graph.topology import Topology
from margat.tables.schemas.splits import check_enough
from margat.tables.split_names import TEST, TRAIN, VAL
from margat.targets.choice import target_of
from margat.targets.target import Target
from margat.tasks import Task
from margat.training.memory import capacity, full_batch_bytes
from margat.training.stand_ins import StandIns

_BATCH_SIZE = 1024
_FULL_BATCH_SHARE = 1 / 3  # of the memory
_MOST_VALIDATION = 50_000
_TELLING = 0.2  # the share of the variance that the classes explain. Lengths gained two points on Chameleon.


@dataclass(frozen=True)
class Plan:
    """How to fit, with nothing left to choose."""

    settings: Settings
    task: Task
    seed: int
    device: str
    digests: dict[str, str]  # of the data, to tell whether it is the same when training resumes
    target: Target
    scores_later_rows: bool  # than any that it trains on
    is_whole: bool  # whether it trains on the very database that it will score, and not on that as it once stood


class Job(NamedTuple):
    encoded: EncodedDatabase  # which shows the labels of `train` alone
    train: Examples
    val: Examples
    plan: Plan

    @property
    def labels(self) -> np.ndarray:
        """Those that train, by row."""
        return self.encoded.known_labels.labels

    @property
    def validates(self) -> np.ndarray:
        """A flag per row."""
        return np.isin(np.arange(len(self.labels)), self.val.rows)

    @property
    def with_validation_labels(self) -> EncodedDatabase:
        """Which shows those of `val` too, if the trees learn from them. No member shows a row its own."""
        if not self.plan.settings.tree_folds:
            return self.encoded
        task, examples = self.plan.task, self.train.joined(self.val)
        shown = LabelInputs.of(examples[task.learnable(examples.labels)], len(self.labels), task.as_inputs)
        return replace(self.encoded, known_labels=shown)

    def folds(self) -> list["Job"]:
        """The job itself, or one that validates on each fold of all its labels."""
        plan, graph_id = self.plan, self.encoded.database.graph_id
        if plan.settings.folds == 1:
            return [self]
        examples, jobs = self.train.joined(self.val), list[Job]()
        graphs, everyone = None if graph_id is None else graph_id[examples.rows], np.ones(len(examples), bool)
        for val in filter(np.any, draw_folds(examples.labels, everyone, graphs, plan.settings.folds, plan.seed)):
            train = examples[plan.task.learnable(examples.labels) & ~val]
            shown = LabelInputs.of(train, len(self.labels), plan.task.as_inputs)
            encoded = replace(self.encoded, known_labels=shown)
            jobs.append(Job(encoded, train, examples[val], replace(plan, seed=plan.seed + len(jobs))))
        return jobs


def has_bfloat16() -> bool:
    import torch

    from margat import _borrowed

    return torch.backends.mkldnn.is_available() and _borrowed.cpu_has_bfloat16()


def _train_and_val(database: Database, examples: Examples, seed: int) -> tuple[np.ndarray, np.ndarray]:
    train, val = examples.flags(TRAIN), examples.flags(VAL)
    if not train.any():
        late = "" if examples.known_at is None else " that was known before the validation nodes"
        raise MargatError(
            f"No training node has a label{late}. Check the label and split columns, or y and train_mask."
        )
    if not val.any():
        train, val, _ = draw_split(examples.labels, train, database.graph_id, seed, test=False)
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


def _labelled_pairs(database: Database, y: np.ndarray) -> np.ndarray:
    """Pairs of nodes to predict that are linked, directly or through a node of another table."""
    topology = database.topology
    if not topology.typed:
        return database.edge_index
    pointer = topology.neighbours.pointer[: database.num_nodes + 1]
    targets = np.repeat(np.arange(database.num_nodes), np.diff(pointer))
    known = np.pad(labelled(y), (0, topology.num_nodes - database.num_nodes))
    stand_ins = StandIns(topology, known, database.num_nodes)
    sources = stand_ins.of(topology.neighbours.sources[: pointer[-1]], targets, np.random.default_rng(0))
    return np.stack([sources, targets])[:, sources < database.num_nodes]


def _profile(database: Database, task: Task, y: np.ndarray, val: np.ndarray, *, later: bool) -> Profile:
    known, target = labelled(y), target_of(database.schema)
    # Only the network for whole graphs asks how alike the neighbours are.
    homophily = None if target.least_history else task.homophily(_labelled_pairs(database, y), y)
    profile = Profile(
        train_nodes=int(known.sum()),
        features=database.features.shape[1] or STRUCTURE_WIDTH,
        outputs=task.outputs,
        homophily=1.0 if homophily is None else homophily[1],
        collection=database.graph_id is not None,
        graphs=1 if database.graph_id is None else len(np.unique(database.graph_id[known])),
        linked=database.topology.typed or database.topology.history is not None,
        typed=database.topology.typed,
        dated=later,
        usual_model=target.usual_model,
        featureless=not database.features.shape[1],
        labels=int((known | val).sum()),
        edges=database.num_edges,
        degree=float(database.topology.in_degree.mean()),
        reach=_reach(database.topology),
        **task.profile(y[known]),
    )
    return replace(profile, of_target=target.defaults(profile))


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


def _settings(
    database: Database, task: Task, y: np.ndarray, profile: Profile, request: Request, device: str
) -> Settings:
    """Every setting, with nothing left to choose. `y` has the training labels alone."""
    settings, target = request.resolve(profile), target_of(database.schema)
    if settings.metric not in task.metrics:
        raise MargatError(f"The metric {settings.metric} doesn't suit these labels. Use {', '.join(task.metrics)}.")
    if settings.label_inputs:
        target.check_can("label_inputs")
    if settings.propagation and not profile.plain:
        raise MargatError("propagation needs one undated graph, one kind of edge and one class per node.")
    if settings.screening and not profile.can_screen:
        raise MargatError("screening needs linked tables, or one undated graph with one class per node.")
    if settings.folds > 1 and profile.dated:
        raise MargatError("Folds would learn from later rows and score earlier ones. Leave folds at 1.")
    if settings.tree_folds and (profile.dated or profile.collection or profile.few):
        raise MargatError(f"tree_folds needs one undated graph with {FEW_LABELS} labels or more. Leave it off.")
    if settings.history:
        target.check_can("history")
    size = settings.batch_size
    if size is None and settings.model == "trees":
        size = 0
    elif size is None:
        needed = full_batch_bytes(database, settings, task.outputs, device)
        too_large = _workers.on_any(needed > _FULL_BATCH_SHARE * capacity(device))
        size = _BATCH_SIZE if too_large or "fanout" in request.overrides else 0
    settings = request.overridden({"model": settings.model, "batch_size": size}).resolve(
        replace(profile, batch_size=size)
    )

    changes: dict[str, Any] = {}
    if settings.folds > 1 or not settings.has_trees:
        changes["tree_folds"] = False
    if not target.can("audit"):
        changes["screening"] = False
    if target.least_history and not settings.history and request.base is None:  # an earlier release's work does without
        changes["history"] = target.least_history
    if settings.scaling == "auto" and database.encoder is not None and database.encoder.scaled:
        changes["scaling"] = "none"
    elif settings.scaling == "auto" and _length_tells_class(database.x, task.groups(y)):
        changes["scaling"] = "columns"
    if settings.precision == "bfloat16" and device == "cpu" and not has_bfloat16():
        warn("This CPU has no bfloat16 instructions, so training uses float32.")
        changes["precision"] = "float32"
    return settings.model_copy(update=changes)


def _job(
    database: Database, examples: Examples, request: Request, device: str, digests: dict[str, str], *, is_whole: bool
) -> Job:
    target = target_of(database.schema)
    later = target.scores_later_rows(examples)
    train, val = _train_and_val(database, examples, request.seed)
    task = target.task(examples[train]).for_metric(request.overrides.get("metric"), examples[train])
    shown = LabelInputs.of(examples[train], database.num_nodes, task.as_inputs)
    profile = _profile(database, task, shown.labels, val, later=later)
    settings = _settings(database, task, shown.labels, profile, request, device)
    if settings.folds > 1 and examples.drawn and (train | val).sum() < FEW_LABELS and not settings.screening:
        val = val | examples.flags(TEST)  # each label then tests the model that didn't learn from it
    x = node_matrix(database)
    scales = Scales.fit(database, x, examples[examples.part == TRAIN], settings)
    encoded = EncodedDatabase.of(database, x, scales, shown, label_inputs=settings.label_inputs)
    plan = Plan(settings, task, request.seed, device, digests, target, scores_later_rows=later, is_whole=is_whole)
    return Job(encoded, examples[train], examples[val], plan)


def _warn_of_split(examples: Examples, job: Job) -> None:
    if job.plan.settings.folds == 1 and not examples.flags(VAL).any():
        if np.isin(job.val.rows, job.train.rows).any():
            warn("There are too few labels to hold any out, so the training nodes choose the epoch.")
        else:
            warn(f"No validation node has a label, so {len(job.val):,} training nodes choose the epoch instead.")


def prepare_job(database: Database, examples: Examples, request: Request, device: str = "cpu") -> Job:
    """`examples` has one for each row of the table to predict."""
    if examples.drawn == "time" and examples.time is not None:
        check_enough(examples.part, examples.has_label, examples.time)
    target = target_of(database.schema)
    past, known = target.as_it_stood(database, examples)
    job = _job(past, known, request, device, target.digests(past, known), is_whole=past is database)
    _warn_of_split(examples, job)
    return job


def adapted(job: Job, database: Database, examples: Examples, request: Request) -> Job:
    """For the same plain graph with fewer edges. The preset adapts again, since the others may have misled it."""
    return _job(database, examples, request, job.plan.device, job.plan.digests, is_whole=job.plan.is_whole)

"""What no rule can prove: which columns a model leans on, and which of them may know the answer."""

from collections import Counter

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat._progress import step
from margat.database import Database
from margat.features.readable import LABELS, QUANTITY, Columns, Parent
from margat.models.blend import Blend
from margat.models.trees import BoostedTrees, TrainingSample, TreeInputs
from margat.tables.schemas.schema import Schema
from margat.tasks import Numbers, Task
from margat.training.job import Job

_FEWEST_ROWS, _MOST_ROWS = 50, 5000
_MOST_BINS = 32
_MOST_CHECKED, _CHECKED_PER_PARENT = 80, 4  # of the trees' inputs
# The share of the labels' variance that one input explains. On flights, the delay at departure explains 0.8 of that
# at arrival.
_GIVES_A_NUMBER, _GIVES_A_CLASS = 0.7, 0.9
_LEANS_ON = 0.25  # a share of the gain, for the columns of one table that are taken never to change
_MOST_WARNED, _MOST_NAMED = 10, 5


class Findings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    shares: dict[str, float] = {}  # of the trees' gain, by column or link, the greatest first
    unchanging: list[str] = []  # the columns that are taken never to have changed
    warnings: list[str] = []
    notes: list[str] = []

    def with_shares(self, names: list[str], most: int = _MOST_NAMED) -> str:
        """The first few of these columns, each with its share."""
        names = sorted(names, key=lambda name: -self.shares.get(name, 0))
        shown = [f"{name} ({self.shares.get(name, 0):.0%})" if self.shares else name for name in names[:most]]
        return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _name(parent: Parent, schema: Schema | None) -> str:
    table, column = parent
    if column == QUANTITY:
        return "the past answers"
    if column is None or column == LABELS:
        return f"links in {table}" if column is None else f"labels through {table}"
    if schema is None or table not in schema.tables:
        return column if table == "nodes" else f"{table}.{column}"
    if schema.tables[table].values:
        return table
    table = schema.tables[table].late_of or table
    return column if table == schema.main else f"{table}.{column}"


def _bins(values: np.ndarray) -> np.ndarray:
    """A number for each row. The empty ones have a bin of their own."""
    present, count = np.sort(values[~np.isnan(values)]), min(_MOST_BINS, len(values) // 10)
    distinct = np.unique(present)
    edges = distinct if len(distinct) <= count else present[:: -(-len(present) // count)]
    both_sides = np.searchsorted(edges, values, "right") + np.searchsorted(distinct[:1], values)
    return np.unique(np.where(np.isnan(values), -1, both_sides), return_inverse=True)[1]


def _explained(bins: np.ndarray, targets: np.ndarray) -> float:
    """The share of the `[rows, outputs]` targets' variance that lies between the bins, less what chance would give."""
    sizes, centred = np.bincount(bins), targets - targets.mean(0)
    between = sum((np.bincount(bins, column) ** 2 / sizes).sum() for column in centred.T)
    left = 1 - between / max(np.square(centred).sum(), 1e-12)
    return float(1 - left * (len(bins) - 1) / (len(bins) - len(sizes)))


def _marks_a_class(values: np.ndarray, labels: np.ndarray, task: Task) -> bool:
    """Whether the low, the high or the empty values hold half of a class that is no majority, and hardly others."""
    if isinstance(task, Numbers):
        return False
    bins = _bins(values)

    def from_each_end(counts: np.ndarray) -> np.ndarray:
        return np.r_[counts.cumsum(), counts[::-1].cumsum(), counts[1:].cumsum()]

    sizes = from_each_end(np.bincount(bins))
    for members in task.label_memberships(labels).T:
        hits = from_each_end(np.bincount(bins, members))
        at_most = sizes - hits + 2 * np.sqrt(sizes - hits) + 2  # others, with those that chance might have hidden
        if 0 < members.mean() <= 0.6 and ((hits >= members.sum() / 2) & (at_most < 0.05 * sizes)).any():
            return True
    return False


def _gives_every_answer(values: np.ndarray, labels: np.ndarray, task: Task) -> bool:
    bins = _bins(values)
    if isinstance(task, Numbers):
        whole = max(_explained(bins, each[:, None]) for each in (labels, task.targets(labels)))
        if whole <= _GIVES_A_NUMBER:
            return False
        # An input that only tells one giant from the rest explains much variance, and gives no answer.
        most = np.quantile(np.abs(labels[labels != 0]), 0.95)
        return _explained(bins, task.targets(labels.clip(-most, most))[:, None]) > _GIVES_A_NUMBER / 2
    return _explained(bins, task.label_memberships(labels).astype(np.float64)) > _GIVES_A_CLASS


def _giveaways(database: Database, schema: Schema, columns: Columns, labels: np.ndarray, task: Task) -> list[str]:
    found: list[str] = []
    for title, parent, values in zip(columns.names, columns.parents, columns.values.T, strict=True):
        name, table = _name(parent, schema), schema.tables.get(parent.table)
        of_peers = parent.column == LABELS or (parent.table == schema.main and f"{parent.table}." in title)
        # A question's own past, the columns that it is made of, and when its rows came, can only be what was known.
        if schema.question and (parent.column in (None, QUANTITY) or name in schema.question.formats):
            continue
        if name in found or (of_peers and database.is_plain):  # that neighbours are alike is a plain graph's point
            continue
        form = None if table is None else table.columns.get(parent.column or "")
        is_word = form is not None and form.type == "text"  # which may well name its topic
        if _gives_every_answer(values, labels, task) or (
            not (is_word or of_peers) and _marks_a_class(values, labels, task)
        ):
            found.append(name)
    kept = {_name(Parent(name, column), schema) for name, table in schema.tables.items() for column in table.keep}
    fresh = [name for name in found if name not in kept]
    if not fresh:
        return []
    listed = ", ".join(map(repr, fresh[:_MOST_WARNED]))
    return [
        f"{'Each of ' * (len(fresh) > 1)}{listed} all but gives the answer. If it is known only after the prediction "
        "is due, the scores are too good: ignore it, or say under `known_at` when it is known."
    ]


def _most_used(columns: Columns, gains: np.ndarray) -> Columns:
    """The few inputs of each parent that gain most, so that a parent with many can't hide another."""
    counts, places = Counter[Parent](), []
    for place in np.argsort(-gains)[: np.count_nonzero(gains)]:
        counts[columns.parents[place]] += 1
        if counts[columns.parents[place]] <= _CHECKED_PER_PARENT:
            places.append(place)
    return columns.only(np.array(places[:_MOST_CHECKED], np.int64))


def _unchanging(schema: Schema) -> dict[str, list[str]]:
    """By table: the columns of those with no time, and of those that describe what other rows link to."""
    linked_to = {target for table in schema.tables.values() if not table.late_of for target in table.links.values()}
    return {
        name: [f"{name}.{column}" for column in table.features if column != table.time]
        for name, table in schema.tables.items()
        if schema.timed and name != schema.main and (table.time is None or name in linked_to)
    }


def _sample_without_trees(job: Job) -> TrainingSample:
    train = job.train[np.arange(0, len(job.train), 1 + len(job.train) // _MOST_ROWS)]
    summaries = TreeInputs.choose(job.encoded, train, job.plan).summaries(job.encoded, job.plan.task)
    return TrainingSample(summaries.of(train), train.labels)


@step("Looking for leaks")
def examine(job: Job, blend: Blend) -> Findings:
    """Of a blend that has just been fitted. It reads the training examples alone."""
    database, schema = job.encoded.database, job.encoded.database.schema
    trees = next((each for member in blend.members for each in member.copies if isinstance(each, BoostedTrees)), None)
    totals, notes = Counter[str](), list[str]()
    if trees is not None and trees.sample is not None:
        (columns, labels), notes = trees.sample, trees.inputs.notes
        gains = trees.forest.gains(columns.values)
        for parent, gain in zip(columns.parents, gains, strict=True):
            totals[_name(parent, schema)] += gain
        columns = _most_used(columns, gains)
    elif schema is not None:
        columns, labels = _sample_without_trees(job)
    findings = Findings(
        shares={name: gain / totals.total() for name, gain in totals.most_common() if gain}, notes=notes
    )
    if schema is None:
        return findings
    warnings = _giveaways(database, schema, columns, labels, job.plan.task) if len(labels) >= _FEWEST_ROWS else []
    unchanging = _unchanging(schema)
    for table, names in unchanging.items():
        if (share := sum(findings.shares.get(name, 0) for name in names)) > _LEANS_ON:
            warnings.append(
                f"{share:.0%} of the model rests on columns of {table} that are taken never to have changed: "
                f"{findings.with_shares(names)}. One that was updated in place, as a total or a status is, tells the "
                "future: ignore it, or say under `known_at` when it is known."
            )
    every_name = [name for names in unchanging.values() for name in names]
    return findings.model_copy(update={"unchanging": every_name, "warnings": warnings})

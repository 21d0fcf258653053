"""What no rule can prove: which columns a model leans on, and which of them may know the answer."""

from collections import Counter

import numpy as np
from pydantic import BaseModel, ConfigDict

from margat._progress import step
from margat.inputs import Input, compute
from margat.models.blend import Blend
from margat.models.trees import BoostedTrees, TrainingSample, selection_for
from margat.tables.schemas.schema import Schema
from margat.tasks import Numbers, Task
from margat.training.job import Job, Plan

_FEWEST_ROWS, _MOST_ROWS = 50, 5000
_MOST_BINS = 32
_MOST_CHECKED, _CHECKED_PER_ORIGIN = 80, 4  # of the trees' inputs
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


def column_name(schema: Schema | None, table: str, column: str) -> str:
    """As the shares have it."""
    if schema is None or table not in schema.tables:
        return column if table == "nodes" else f"{table}.{column}"
    if schema.tables[table].values:
        return table
    table = schema.tables[table].late_of or table
    return column if table == schema.main else f"{table}.{column}"


def origin_of(input: Input, schema: Schema | None) -> str:
    """The column or the link that an input is made from."""
    if input.is_past_answer:
        return "the past answers"
    if input.reads_labels:
        return f"labels through {input.way[-1].link}"
    if input.column is None or input.is_learned:
        return f"links in {input.way[-1].link}"
    return column_name(schema, input.column.table, input.column.title)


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


def _giveaways(schema: Schema, columns: list[tuple[Input, np.ndarray]], labels: np.ndarray, plan: Plan) -> list[str]:
    task, found = plan.task, list[str]()
    for input, values in columns:
        name, cell = origin_of(input, schema), input.column
        of_peers = input.reads_labels or (bool(input.way) and cell is not None and cell.table == schema.main)
        if not plan.target.may_leak(input, name):
            continue
        if name in found or (of_peers and input.way[0].merged):  # that neighbours are alike is a plain graph's point
            continue
        is_word = cell is not None and cell.part in ("word", "meaning")  # which may well name its topic
        if _gives_every_answer(values, labels, task) or (
            not (is_word or of_peers) and _marks_a_class(values, labels, task)
        ):
            found.append(name)
    kept = {column_name(schema, name, column) for name, table in schema.tables.items() for column in table.keep}
    fresh = [name for name in found if name not in kept]
    if not fresh:
        return []
    listed = ", ".join(map(repr, fresh[:_MOST_WARNED]))
    return [
        f"{'Each of ' * (len(fresh) > 1)}{listed} all but gives the answer. If it is known only after the prediction "
        "is due, the scores are too good: ignore it, or say under `known_at` when it is known."
    ]


def _most_used(origins: list[str], gains: np.ndarray) -> list[int]:
    """The places of the few inputs of each origin that gain most, so that one with many can't hide another."""
    counts, places = Counter[str](), []
    for place in np.argsort(-gains)[: np.count_nonzero(gains)].tolist():
        counts[origins[place]] += 1
        if counts[origins[place]] <= _CHECKED_PER_ORIGIN:
            places.append(place)
    return places[:_MOST_CHECKED]


def _unchanging(schema: Schema) -> dict[str, list[str]]:
    """By table: the columns that are taken never to have changed."""
    tables = {name: schema.tables[name] for name in schema.unchanging_tables}
    return {
        name: [f"{name}.{column}" for column in table.features if column != table.time]
        for name, table in tables.items()
    }


def _sample_without_trees(job: Job) -> TrainingSample:
    train = job.train[np.arange(0, len(job.train), 1 + len(job.train) // _MOST_ROWS)]
    selection = selection_for(job.encoded, train, job.plan)
    values = compute(selection.inputs(), job.encoded.database, train, job.encoded.known_labels)
    return TrainingSample(selection, values, train.labels)


@step("Looking for leaks")
def examine(job: Job, blend: Blend) -> Findings:
    """Of a blend that has just been fitted. It reads the training examples alone."""
    schema = job.encoded.database.schema
    trees = next((each for member in blend.members for each in member.copies if isinstance(each, BoostedTrees)), None)
    totals, notes = Counter[str](), list[str]()
    if trees is not None and trees.sample is not None:
        (selection, values, labels), origins = trees.sample, [origin_of(each, schema) for each in trees.inputs]
        for origin, gain in zip(origins, trees.gains, strict=True):
            totals[origin] += gain
        columns = [(trees.inputs[place], values[:, place]) for place in _most_used(origins, trees.gains)]
        notes = selection.notes
    elif schema is not None:
        selection, values, labels = _sample_without_trees(job)
        columns = list(zip(selection.inputs(), values.T, strict=True))
    findings = Findings(
        shares={name: gain / totals.total() for name, gain in totals.most_common() if gain}, notes=notes
    )
    if schema is None:
        return findings
    warnings = _giveaways(schema, columns, labels, job.plan) if len(labels) >= _FEWEST_ROWS else []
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

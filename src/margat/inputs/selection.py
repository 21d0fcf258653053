"""Chooses, by how they go with the training labels, the features and the second links that a wide schema keeps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from margat._arrays import Matrix
from margat._progress import step
from margat.database import Database, Examples
from margat.database.index import Found, LinkIndex
from margat.features.cells import Feature, features_by_table
from margat.features.label_inputs import LabelInputs
from margat.inputs.evaluation import compute
from margat.inputs.input import Input
from margat.inputs.offers import MOST_SUMMARISED, Offers, Path
from margat.tasks import Task

# Limits on the trees' width, and so on their time.
_MOST_OWN = 400  # features of the table to predict
_MOST_COLUMNS = 600  # of summaries. Second links get half of that, however many the first links took.
_MOST_ROWS = 50_000  # on which features are chosen
_MOST_EXAMPLES = 2000  # on which links are
_MOST_NAMED = 8
_MOST_COMPONENTS = 16  # of a text's meaning
_MOST_LABEL_COLUMNS = 32  # with more, the neighbours' labels are not summarised


class Selection(NamedTuple):
    offers: Offers  # of the chosen features
    paths: list[Path]  # the second links to follow
    notes: list[str]  # on what was left out

    def inputs(self) -> list[Input]:
        return self.offers.inputs(self.paths)


def _relevance(x: Matrix, targets: np.ndarray) -> np.ndarray:
    """Each feature's greatest correlation with any of the targets."""
    if not len(targets):
        return np.zeros(x.shape[1])
    targets = (targets - targets.mean(0)) / targets.std(0).clip(1e-9)
    squares = x.multiply(x) if sparse.issparse(x) else np.square(x)
    variance = np.asarray(squares.mean(0)).ravel() - np.asarray(x.mean(0)).ravel() ** 2
    return np.abs(x.T @ targets).max(1, initial=0) / np.sqrt(variance.clip(1e-12))


def _thinned(found: Found) -> Found:
    return found.only(np.arange(len(found.rows)) % (1 + len(found.rows) // _MOST_ROWS) == 0)


def _linked_rows(database: Database, train: Examples, most_links: int) -> Iterator[tuple[LinkIndex, Found, np.ndarray]]:
    """A sample of the rows within so many links of the examples, and the example that each was reached from."""
    for first in database.links.indexes_from(0):
        near = _thinned(first.visible(train.rows, train.time))
        yield first, near, near.owners
        some = np.arange(0, len(near.rows), 1 + len(near.rows) // _MOST_EXAMPLES)
        for second in (each for each in database.links.indexes_from(first.other_type) if not each.against_the_flow):
            owners = near.owners[some]
            far = _thinned(second.some_rows(near.others[some], train[owners], _MOST_ROWS // _MOST_EXAMPLES))
            yield second, far, owners[far.owners]
            for third in database.links.indexes_from(second.other_type) if most_links > 2 else ():
                if third.relation is not second.relation:
                    some_far = np.arange(0, len(far.rows), 1 + len(far.rows) // (_MOST_ROWS // 5))
                    farther = _thinned(third.visible(far.others[some_far]))
                    yield third, farther, owners[far.owners[some_far]][farther.owners]


def _relevance_of_tables(
    offers: Offers, database: Database, train: Examples, targets: np.ndarray
) -> dict[str, np.ndarray]:
    """Of each table's features, to the targets of the examples that reach its rows by the most telling link."""
    links, merits = database.links, dict[str, np.ndarray]()
    for index, found, owners in _linked_rows(database, train, offers.most_links):
        rows = {links.tables[index.other_type].name: database.features[found.others]}
        if (table := index.relation.table) in links.values:
            rows[table] = links.values[table][index.relation.rows[found.rows]]
        for table, x in rows.items():
            merits[table] = np.maximum(merits.get(table, 0), _relevance(x, targets[owners]) / max(1, len(owners)))
    return merits


def _best(features: list[Feature], among: list[int], merit: np.ndarray | None, count: int) -> list[int]:
    ranked = among if merit is None else sorted(among, key=lambda number: -merit[features[number].place])
    return sorted(ranked[:count])


def _for_trees(features: list[Feature]) -> dict[int, Feature]:
    """By their places. Of a text's meaning, only the first components are worth splitting on."""
    return {
        number: each
        for number, each in enumerate(features)
        if each.cell.part != "meaning" or int(each.cell.value) < _MOST_COMPONENTS
    }


def _by_kind(offers: Offers, table: str, features: list[Feature]) -> list[tuple[list[int], int]]:
    """The places of the numbers and those of the flags, each with how many of them may be kept."""
    usable = {place: each for place, each in _for_trees(features).items() if offers.may_summarise(each)}
    numbers = [place for place, each in usable.items() if each.is_number]
    flags = [place for place, each in usable.items() if not each.is_number]
    return [(numbers, MOST_SUMMARISED), (flags, offers.most_flags(table))]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _left_out(table: str, features: list[Feature], chosen: list[int]) -> list[str]:
    used = {features[place].cell.column for place in chosen}
    names = dict.fromkeys(each.column["name"] for each in features if each.column and each.cell.column not in used)
    if not names:
        return []
    return [f"{table} is wide, so the trees leave out the columns that go least with the label: {_listed([*names])}."]


def _choose_features(
    offers: Offers, database: Database, train: Examples, targets: np.ndarray
) -> tuple[Offers, list[str]]:
    """`targets` are the labels of `train`, as numbers. There is a note on each table that loses a column."""
    (main, own), *others = features_by_table(database).items()
    sample = np.arange(0, len(train), 1 + len(train) // _MOST_ROWS)
    train, targets = train[sample], targets[sample].astype(np.float64)
    merits = {main: _relevance(database.features[train.rows], targets)}
    if any(len(places) > most for table, each in others for places, most in _by_kind(offers, table, each)):
        merits = _relevance_of_tables(offers, database, train, targets) | merits
    # A number may matter in ways that no correlation shows.
    own_merit = merits[main].copy()
    own_merit[[each.place for each in own if each.is_number]] += own_merit.max(initial=0)
    own_places = _best(own, list(_for_trees(own)), own_merit, _MOST_OWN)
    summarised, notes = {}, _left_out(main, own, own_places)
    for table, features in [(main, own), *others]:
        numbers, flags = (
            _best(features, among, merits.get(table), most) for among, most in _by_kind(offers, table, features)
        )
        summarised[table] = [features[place] for place in numbers + flags]
        if table != main and MOST_SUMMARISED in (len(numbers), len(flags)):
            notes += _left_out(table, features, numbers + flags)
    return replace(offers, own=[own[place] for place in own_places], summarised=summarised), notes


def _choose_paths(
    offers: Offers, database: Database, labels: LabelInputs, train: Examples, targets: np.ndarray
) -> tuple[list[Path], list[str]]:
    """The second links to follow, and a note on any others."""
    by_path = {path: offers.of_path(path) for path in offers.paths()}
    widths = {path: len(inputs) for path, inputs in by_path.items()}
    near = sum(len(offers.of_link(link)) for link in database.links.indexes_from(0))
    room = max(_MOST_COLUMNS - near, _MOST_COLUMNS // 2)
    if sum(widths.values()) <= room:
        return list(widths), []
    sample = np.arange(0, len(train), 1 + len(train) // _MOST_EXAMPLES)
    merits, targets = {}, targets[sample].astype(np.float64)
    for path, inputs in by_path.items():
        values = compute(inputs, database, train[sample], labels)
        present = ~np.isnan(values)
        values = np.where(present, values, 0).astype(np.float64)
        centred = (values - values.sum(0) / present.sum(0).clip(1)) * present
        merits[path] = _relevance(centred, targets).max(initial=0)
    chosen = []
    for path in sorted(widths, key=lambda path: -merits[path]):
        if room > 0:
            chosen.append(path)
            room -= widths[path]
    left = [" then ".join(link.name for link in path) for path in widths if path not in chosen]
    note = f"The schema is wide, so the trees leave out the paths that go least with the label: {_listed(left)}."
    return [path for path in widths if path in chosen], [note] if left else []


@step("Choosing the trees' inputs")
def select(
    offers: Offers, database: Database, labels: LabelInputs, train: Examples, task: Task, *, in_order: bool
) -> Selection:
    """`offers` have no columns yet. `in_order`, a row with no time may see only the labels of earlier rows."""
    targets = task.as_inputs(train.labels)
    offers, notes = _choose_features(offers, database, train, targets)
    if database.graph_id is None and task.input_width <= _MOST_LABEL_COLUMNS:  # a held-out graph has no labels to show
        label_filter = offers.filter_for_labels(have_times=train.known_at is not None, in_order=in_order)
        offers = replace(offers, label_filter=label_filter, label_width=task.input_width)
    offers = replace(offers, doubted={name: each.width for name, each in database.doubts.items()})
    paths, more = _choose_paths(offers, database, labels, train, targets)
    return Selection(offers, paths, notes + more)

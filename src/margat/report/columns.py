"""The columns whose cells a page may hold: those that matter to the model, and those that the user names."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from margat.analysis.graph_analysis import GraphAnalysis
from margat.analysis.linked_rows import LinkedRows
from margat.database import Database
from margat.errors import MargatError, choices
from margat.inputs import compute
from margat.inputs.book import RowBook
from margat.models.leaks import column_name
from margat.tables.names import find
from margat.tables.split_names import TEST
from margat.targets.choice import target_of

_LEAST_SHARE = 0.02
_FEW_VALUES = 30  # of a category. With more, they may name people.
_MOST_SHUFFLED, _MOST_ROWS = 6, 2000  # columns, each of which costs a prediction of that many rows
_CLEAR = 2.576  # standard errors, which chance exceeds once in 200


def named_columns(database: Database, names: str | Sequence[str]) -> set[tuple[str, str]]:
    """By table and column. A name is a column of any table, or `TABLE.COLUMN`."""
    tables, found = {} if database.tables is None else database.tables.tables, set[tuple[str, str]]()
    if database.schema is not None:
        tables = {name: tables[name] for name in database.schema.given_tables if name in tables}
    for name in [names] if isinstance(names, str) else names:
        matches = {
            (table, column)
            for table in tables
            for column in tables[table].columns
            if find([column, f"{table}.{column}"], name)
        }
        if not matches:
            known = dict.fromkeys(column for table in tables.values() for column in table.columns)
            remedy = choices(name, known) if known else "Give the tables that the graph was made from."
            raise MargatError(f"No table that was read has a column {name!r} (--show). {remedy}")
        found |= matches
    return found


def always_told(database: Database) -> set[tuple[str, str]]:
    """Besides ids and times: the dates of a timeline's rows, and the numbers that a question is about."""
    return set(LinkedRows(RowBook(database)).date_columns.items()) | target_of(database.schema).asked_numbers


def _shuffled(database: Database, table: str, places: list[int]) -> Database:
    """With the features at these `places` dealt at random among one table's rows."""
    x, number = database.x, [each.name for each in database.links.tables].index(table)
    order = np.arange(x.shape[0])
    np.random.default_rng(0).shuffle(order[database.links.starts[number] : database.links.starts[number + 1]])
    is_dealt = np.isin(np.arange(x.shape[1]), places)
    dealt, kept = (sparse.diags_array(flags.astype(np.float32)) for flags in (is_dealt, ~is_dealt))
    mixed = x[order] @ dealt + x @ kept
    return replace(database, features=mixed.sorted_indices() if sparse.issparse(mixed) else np.ascontiguousarray(mixed))


class _Trial:
    """Whether test labels are predicted worse once a column is shuffled. The others have shaped the model."""

    def __init__(self, analysis: GraphAnalysis) -> None:
        rows = np.flatnonzero(analysis.examples.flags(TEST))
        self.analysis, self.run = analysis, analysis.run
        self.examples = analysis.examples[rows[:: 1 + len(rows) // _MOST_ROWS]]

    @cached_property
    def _values(self) -> np.ndarray:
        return compute(self.run.used_inputs, self.analysis.database, self.examples, self.analysis.encoded.known_labels)

    def _outputs_without(self, table: str, column: str) -> np.ndarray | None:
        run, analysis = self.run, self.analysis
        if not run.blend.reads_inputs_alone:
            places = [each.place for each in analysis.database.encoder.features[table] if each.cell.column == column]
            shuffled = run.encoded(_shuffled(analysis.database, table, places), analysis.encoded.known_labels)
            return run.outputs(shuffled, self.examples.rows)
        # It is then enough to deal out the inputs that read its cells. A count of different values reads none.
        cells = [each.column for each in run.used_inputs]
        reads = [cell is not None and cell.key[:2] == (table, column) and cell.part != "code" for cell in cells]
        if not any(reads):
            return None
        values = np.where(reads, np.random.default_rng(0).permutation(self._values), self._values)
        return run.outputs_of_inputs(values, self.examples)

    def helps(self, table: str, column: str) -> bool:
        """By a paired test."""
        encoder, labels = self.analysis.database.encoder, self.examples.labels
        if encoder is None or table in encoder.edge_tables or not len(labels):
            return False
        if (without := self._outputs_without(table, column)) is None:
            return False
        before, after = (
            self.run.task.nonconformity(each, labels) for each in (self.analysis.outputs[self.examples.rows], without)
        )
        return bool((after - before).sum() > _CLEAR * np.linalg.norm(after - before))


def columns_that_matter(analysis: GraphAnalysis, shares: dict[str, float]) -> set[tuple[str, str]]:
    """By table and column. `shares` say how much the model rests on each.

    A model learns names and addresses by heart, and then seems to rest on them. So text must prove itself.
    """
    schema, tables = analysis.database.schema, analysis.database.tables
    if schema is None or tables is None or tables.given.chunked:
        return set()
    found, to_prove = set[tuple[str, str]](), list[tuple[float, str, str]]()
    for table, roles in schema.tables.items():
        for column, form in roles.features.items():
            if (share := shares.get(column_name(schema, table, column), 0)) < _LEAST_SHARE:
                continue
            if form.type == "text" or (
                form.type == "category" and tables.tables[table].values(column).n_unique() > _FEW_VALUES
            ):
                to_prove.append((share, table, column))
            else:
                found.add((table, column))
    greatest, trial = sorted(to_prove, reverse=True)[:_MOST_SHUFFLED], _Trial(analysis)
    return found | {(table, column) for _, table, column in greatest if trial.helps(table, column)}

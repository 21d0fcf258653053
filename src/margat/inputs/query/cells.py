"""A row's `Cell` in a query, as the encoder and the task make it."""

import math

from margat.features.cells import Cell
from margat.features.columns import Column
from margat.features.dates import CYCLES
from margat.inputs.query import readings
from margat.inputs.query.clock import DAY
from margat.inputs.query.tables import Row
from margat.inputs.query.terms import NotInSqlError, Term, call, coalesce, double, flag, is_empty, is_filled, when
from margat.inputs.query.trained import Trained
from margat.tables.columns.labels import class_key
from margat.tasks import Classes, Numbers
from margat.tasks.categorical import OTHER_SPELLING

_NOT_IN_SQL = {
    "word": "the words of {column}",
    "meaning": "what a text model makes of {column}",
    "dimension": "the vectors of {column}",
}


def _state(trained: Trained, cell: Cell) -> Column:
    if cell.read != "as it is":
        raise NotInSqlError("the inputs of a run from an earlier release", "Train it again.")
    if cell.part in _NOT_IN_SQL:
        what = _NOT_IN_SQL[cell.part].format(column=f"{cell.table}.{cell.column}")
        raise NotInSqlError(what, f"Train with --ignore '{cell.column}' for a run without them.")
    feature = trained.encoder.features_by_key.get(cell.key)
    if feature is None or feature.column is None:
        raise NotInSqlError(f"the input {cell}, which is in no table", "Train without --features.")
    return feature.column


def of_date(trained: Trained, cell: Cell, seconds: Term, row_time: Term) -> Term:
    trend = _state(trained, cell).get("trend", "date")
    if cell.part == "missing":
        return flag(is_empty(seconds))
    if cell.part in ("sine", "cosine"):
        angle = seconds / DAY * (2 * math.pi) / CYCLES[str(cell.value)]
        return coalesce(call("SIN" if cell.part == "sine" else "COS", angle) / 2, 0)
    return {"date": seconds / DAY, "age": (row_time - seconds) / DAY, "none": double(0)}[trend]


def cell_of(row: Row, cell: Cell) -> Term:
    """Of a row that exists."""
    trained, name = row.tables.trained, cell.column
    kind = _state(trained, cell)["type"]
    if kind == "date":
        return of_date(trained, cell, row.tables.date(row, name), row.times.at)
    if cell.part == "category":
        return flag(readings.is_among(row.read(name, readings.folded), [str(cell.value)], row.stored(name)))
    value = row.read(name, readings.truth if kind == "boolean" else readings.number)
    return {"cell": value, "missing": flag(is_empty(value))}[cell.part]


def _label(row: Row, reading: readings.Reading) -> Term:
    roles, tables = row.roles, row.tables
    if len(roles.label) != 1 or not isinstance(tables.trained.task, Classes | Numbers):
        raise NotInSqlError("other rows' labels where a row has several", "Train a run for each label.")
    if not roles.label_sources and roles.label[0] not in tables.trained.storage[row.table]:
        raise NotInSqlError("labels from a table of their own", "Put them in a column of the table to predict.")
    cell = tables.own_sql(row.table, roles.label[0]) if roles.label_sources else tables.cell(row.table, roles.label[0])
    return row.taken(reading(cell, row.stored(roles.label[0])), "its label")


def _number(row: Row) -> Term:
    value, missing = _label(row, readings.number), row.tables.schema.missing_label
    marks = [float(each) for each in missing if each.lstrip("-").replace(".", "", 1).isdecimal()]
    return when(~value.isin(*marks), value) if marks else value


def _is_of_classes(row: Row, names: list[str]) -> Term:
    label, task = _label(row, readings.folded), row.tables.trained.task
    assert isinstance(task, Classes)
    keys, own = [class_key(name) for name in names], set(map(class_key, task.classes))
    others = [OTHER_SPELLING[key] for key in keys if OTHER_SPELLING.get(key, key) not in own]
    return coalesce(readings.is_among(label, keys + others, row.stored(row.roles.label[0])), False)


def is_labelled(row: Row) -> Term:
    task = row.tables.trained.task
    return _is_of_classes(row, task.classes) if isinstance(task, Classes) else is_filled(_number(row))


def label_of(row: Row, cell: Cell) -> Term:
    """One of the numbers that stand for a label, which is empty where the row has none; or whether it has one."""
    task = row.tables.trained.task
    if cell.part == "labelled":
        return flag(is_labelled(row))
    if isinstance(task, Classes):
        return when(is_labelled(row), flag(_is_of_classes(row, [task.classes[int(cell.value)]])))
    value = _number(row)
    assert isinstance(task, Numbers)
    if cell.value:
        return when(is_filled(value), double(1))
    if (scale := task.transform).width is not None:
        value = call("ASINH", (value - scale.origin) / scale.width)
    return (value - scale.mean) / scale.deviation

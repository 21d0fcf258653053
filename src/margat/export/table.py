"""The table of a run's inputs: how it is made, what each column is worth, and predictions from it alone."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from margat.database import Examples
from margat.errors import MargatError
from margat.export.columns import AS_OF, InputColumn, input_columns, key_names
from margat.features.encoded import EncodedDatabase
from margat.inputs import Input, compute
from margat.run.run import Answers, Run
from margat.tables.columns.ids import id_text
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import Strays
from margat.tables.names import key
from margat.tables.split_names import NO_PART
from margat.tables.table import Table, read_table

_MICROSECONDS = 86_400e6  # in a day
_MOST_ROWS = 1000  # on which the shares are measured
_CHUNK = 1 << 17  # rows that are scored at a time
_NO_WORDS = Strays(most=0)
_OTHER_PARTS = {
    "network": ("a network", "--model trees"),
    "own": ("a network", "--model trees"),
    "propagation": ("labels that spread along the edges", "--set propagation=false"),
    "trees": ("a forest for each fold of the labels", "--set tree_folds=false"),
}


class InputTable(NamedTuple):
    frame: pl.DataFrame
    notes: list[str]


def check_inputs_suffice(run: Run) -> None:
    for _, predictor in run.blend.predictors:
        if not predictor.reads_inputs_alone:
            part, option = _OTHER_PARTS.get(predictor.kind, (f"a member {predictor.kind!r}", "--model trees"))
            raise MargatError(
                f"This run has {part}, which reads more than a table of inputs or SQL can give. Train with {option} "
                "for a run without it."
            )


def _day(run: Run) -> float | None:
    return None if run.schema is None else run.schema.ticks_per_day


def _answers_by_time(run: Run) -> bool:
    """Where its split was drawn by time, a row's time says which blend answers it. That holds for a snapshot too."""
    return run.refit is not None or (run.split is not None and run.split.tested_from is not None)


def _records(run: Run, inputs: list[Input], encoded: EncodedDatabase, rows: np.ndarray | None) -> np.ndarray:
    """Each example's time and inputs, in one array that slices of the entities can be joined by."""
    examples = encoded.examples(rows)
    records = np.zeros(len(examples), [("time", np.float64), ("values", np.float32, (len(inputs),))])
    times = examples.time if _answers_by_time(run) else run.target.asked_at(examples)
    records["time"] = np.nan if times is None else times
    records["values"] = compute(inputs, encoded.database, examples, encoded.known_labels)
    return records


def input_table(run: Run, source: Any, ids: Any = None, *, as_of: Any = None, all_labels: bool = False) -> InputTable:
    """The rows are those that `predict` would score."""
    if not run.blend.offered_inputs:
        raise MargatError("This run has no trees, and so no table of inputs. Train with --model trees.")
    columns = input_columns(run)
    work = partial(_records, run, [each.input for each in columns])
    keys, records, notes = run.answers(source, ids, as_of=as_of, all_labels=all_labels, work=work)
    times, day = pl.Series(AS_OF, records["time"], nan_to_null=True), _day(run)
    if day is not None:
        times = (times * (_MICROSECONDS / day)).round().cast(pl.Int64).cast(pl.Datetime("us"))
    values = [
        pl.Series(each.name, np.ascontiguousarray(cells), nan_to_null=True)
        for each, cells in zip(columns, records["values"].T, strict=True)
    ]
    return InputTable(keys.with_columns(*[times] * bool(times.count()), *values), notes)


def _opened(run: Run, columns: list[InputColumn], source: Any) -> Table:
    names = [*key_names(run.schema), AS_OF, *(each.name for each in columns)]
    return read_table(source, "inputs", set(map(key, names)), []).loaded()


def _column(table: Table, name: str) -> str:
    """Warehouses may give names in upper case."""
    if name in table.columns:
        return name
    if found := [each for each in table.columns if each.lower() == name]:
        return found[0]
    raise MargatError(
        f"{table.name}: lacks the column {name!r}, which the model reads. Make the table with `margat inputs`, or "
        "with its query, from this very run."
    )


def _values(columns: list[InputColumn], table: Table) -> np.ndarray:
    """`[rows, used inputs]`"""
    parser = Parser(table, ".")
    values = np.empty((table.frame.height, len(columns)), np.float32)
    for place, each in enumerate(columns):
        values[:, place] = parser.numbers(_column(table, each.name), ".", _NO_WORDS)
    return values


def _times(run: Run, table: Table) -> np.ndarray:
    """On the run's clock."""
    parser, name, day = Parser(table, "."), _column(table, AS_OF), _day(run)
    assert run.schema is not None
    times = parser.numbers(name, ".") if day is None else parser.days(name, zone=run.schema.zone) * day
    if (empty := np.isnan(times)).any():
        raise parser.refuse(name, empty, "is not a time", "Give each row the time that its inputs are of.")
    return times


def _keys(run: Run, table: Table) -> pl.DataFrame:
    names = key_names(run.schema)
    found = {name: each for name in names for each in table.columns if each.lower() == name.lower()}
    if not found:
        raise MargatError(f"{table.name}: lacks the column 'id', which tells whose each prediction is. Add it.")
    keys = {name: table.values(each) for name, each in found.items()}
    if "id" in keys and not keys["id"].dtype.is_integer():
        keys["id"] = id_text(table, found["id"])
    return pl.DataFrame(keys)


def answers_from(run: Run, source: Any) -> Answers:
    """`source` is a table of inputs: a frame or a path."""
    check_inputs_suffice(run)
    columns = input_columns(run)
    table = _opened(run, columns, source)
    keys, rows = _keys(run, table), np.arange(table.frame.height)
    examples = Examples(rows, None, np.full(len(rows), -1), None, np.full(len(rows), NO_PART, np.int8))
    if _answers_by_time(run) and len(rows):
        times, rounding = _times(run, table), (_day(run) or 0) / _MICROSECONDS  # of a time that was written out
        if run.split is not None:
            run.target.check_not_learned(replace(examples, time=np.sort(times) + rounding), run.split.tested_from)
        examples = replace(examples, time=times - rounding)
    outputs = [
        run.outputs_of_inputs(_values(columns, table.holding(table.frame[part])), examples[part])
        for part in np.array_split(rows, 1 + len(rows) // _CHUNK)
    ]
    return Answers(keys, np.concatenate(outputs), [])


def described(run: Run, source: Any) -> pl.DataFrame:
    """Each column of a table of inputs, with its sentence and its share of the model, the greatest first.

    The share is how far the outputs move, on a sample of the rows, when the column takes its usual value.
    """
    columns = input_columns(run)
    table = _opened(run, columns, source)
    values = _values(columns, table.holding(table.frame.gather_every(1 + table.frame.height // _MOST_ROWS)))
    effects = run.blends[-1].effects(run.used_inputs, values)
    return pl.DataFrame(
        {
            "column": pl.Series([each.name for each in columns], dtype=pl.String),
            "sentence": pl.Series([each.sentence for each in columns], dtype=pl.String),
            "share": effects / (effects.sum() or 1),
        }
    ).sort("share", descending=True, maintain_order=True)

"""`inputs`, and `predict --inputs`."""

from pathlib import Path
from typing import Annotated

import typer

from margat.cli.opening import IdList, Only, open_inputs
from margat.cli.options import (
    AllLabels,
    GraphOptions,
    Json,
    RunFolder,
    check_not_input,
    check_output,
    open_run,
    with_graph_options,
)
from margat.cli.output import emit, say, say_table, tell_notes
from margat.errors import MargatError
from margat.run.folder import predicted_by

_SHOWN = 10


def _write_query(folder: Path, dialect: str, as_of: str | None, out: Path, json: bool) -> None:
    from margat import _files
    from margat.export.query import query_text
    from margat.tables.formats.writing import check_destination

    check_destination(out, (".sql",))
    run = open_run(folder, "cpu")
    _files.write(out, query_text(run, dialect, as_of).encode())
    if json:
        return emit({"out": str(out), "inputs": len(run.used_inputs), "dialect": dialect})
    say(f"Wrote a query of {len(run.used_inputs):,} inputs to {out}.")


def _write_table(folder: Path, data: GraphOptions, only: Path | None, all_labels: bool, out: Path, json: bool) -> None:
    from margat.export.table import described, input_table
    from margat.tables.formats.writing import check_destination, write_table

    suffix = check_destination(out)
    beside = out.with_name(f"{out.name[: -len(suffix)]}-columns.csv")
    for path in (out, beside):
        check_not_input(path, only)
    run, dataset = open_inputs(folder, data, "cpu", out, beside)
    frame, notes = input_table(run, dataset, IdList(only, data.encoding)(run, dataset), all_labels=all_labels)
    columns = described(run, frame)
    tell_notes(notes)
    write_table(frame, out)
    write_table(columns, beside)
    if json:
        return emit({"out": str(out), "nodes": len(frame), "columns": columns.to_dicts(), "described": str(beside)})
    say(f"Wrote {len(columns):,} inputs of {len(frame):,} rows to {out}, and what each means to {beside}.")
    rows = [(name, f"{share:.1%}", sentence) for name, sentence, share in columns.head(_SHOWN).rows()]
    say_table(["column", "share", "sentence"], rows, longest=100)


@with_graph_options
def inputs(
    folder: RunFolder,
    data: GraphOptions,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file; or a .sql file.")],
    sql: Annotated[
        str | None, typer.Option(metavar="DIALECT", help="Write a query instead, for duckdb, postgres or spark.")
    ] = None,
    only: Only = None,
    all_labels: AllLabels = False,
    json: Json = False,
) -> None:
    """Write the table that the trees read, or one SQL query that gives it."""
    if predicted_by(folder) != "rows":
        raise MargatError(f"{folder}: this run predicts links, and its inputs can't be written out. Use recommend.")
    if sql is None:
        return _write_table(folder, data, only, all_labels, out, json)
    if data != GraphOptions(as_of=data.as_of) or only:
        raise MargatError("--sql reads the run alone. Leave out the tables, their options and --only.")
    _write_query(folder, sql, data.as_of, out, json)


def predict_inputs(folder: Path, table: Path, out: Path, coverage: float | None) -> int:
    """The result is how many predictions were written."""
    from margat.export.table import answers_from
    from margat.tables.formats.writing import write_table

    check_not_input(out, table)
    run = open_run(folder, "cpu")
    check_output(out, None, run, folder)
    write_table(predictions := run.predicted_table(answers_from(run, table), coverage), out)
    return len(predictions)

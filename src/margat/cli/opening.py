"""What every command that uses a trained run starts with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from margat.cli.options import GraphOptions, check_output, open_run
from margat.cli.output import tell_notes

if TYPE_CHECKING:
    from margat._ranks import Ranks
    from margat.reading.graph import Graph
    from margat.run.run import Prepared, Run

TableFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file.")]


def open_inputs(
    folder: Path, data: GraphOptions, device: str, *outputs: Path | None, scoring: bool = False
) -> tuple["Run", "Graph"]:
    from margat._ranks import warnings_of_first

    with warnings_of_first():
        run = open_run(folder, device)
        graph = data.load(run=run, ask=None if scoring else run.asking())
    for path in filter(None, outputs):
        check_output(path, graph, run, folder)
    return run, graph


def open_graph(
    folder: Path,
    data: GraphOptions,
    device: str,
    *outputs: Path | None,
    scoring: bool = False,
    all_labels: bool = False,
    ids: Callable[["Run", "Graph"], list[str]] | None = None,
) -> tuple["Run", "Prepared"]:
    """`ids` gives the rows that will be asked for, since a question makes an example for any entity that is named."""
    from margat._ranks import is_first, warnings_of_first

    run, graph = open_inputs(folder, data, device, *outputs, scoring=scoring)
    with warnings_of_first():
        ask = None if ids is None else run.asking(ids=ids(run, graph))
        prepared = run.read(graph, scoring=scoring, all_labels=all_labels, ask=ask)
    if is_first():
        tell_notes(prepared.database.notes)
    return run, prepared


@contextmanager
def sharing(device: str) -> Iterator["Ranks"]:
    """Under `torchrun`, the workers share what they do inside. Only the first should go on after it."""
    from margat._ranks import device_named, joined, warnings_of_first

    with joined(device_named(device)) as ranks, warnings_of_first():
        yield ranks

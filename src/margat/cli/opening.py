"""What every command that uses a trained run starts with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from margat.cli.options import GraphOptions, check_not_input, check_output, open_run
from margat.cli.output import tell_notes
from margat.errors import MargatError, warn

if TYPE_CHECKING:
    from margat.analysis.explain import Explainer
    from margat.reading.dataset import Dataset
    from margat.run.run import Prepared, Run

TableFile = Annotated[Path, typer.Option(metavar="FILE", help="The .csv, .tsv, .parquet or .xlsx file to write.")]
Only = Annotated[Path | None, typer.Option(metavar="IDS_FILE", help="Only the ids that this file lists.")]


class IdList:
    """The ids of `--only`, which are read once the run says what its ids are called."""

    def __init__(self, path: Path | None, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding
        self.ids: list[str] | None = None

    def __call__(self, run: "Run", dataset: "Dataset") -> list[str] | None:
        from margat.database.ids import id_series
        from margat.tables.schemas.id_list import read_ids

        if self.path is not None:
            column = run.target.id_column
            known = None if run.target.makes_labels else id_series(dataset.database)
            self.ids = read_ids(self.path, [column] if column else [], known, self.encoding)
        return self.ids


def open_inputs(
    folder: Path, data: GraphOptions, device: str, *outputs: Path | None, scoring: bool = False
) -> tuple["Run", "Dataset"]:
    from margat._workers import warnings_of_first

    with warnings_of_first():
        run = open_run(folder, device)
        dataset = data.load(run=run, ask=None if scoring else run.target.ask())
    for path in filter(None, outputs):
        check_output(path, dataset, run, folder)
    return run, dataset


def open_graph(
    folder: Path, data: GraphOptions, device: str, *outputs: Path | None, scoring: bool = False
) -> tuple["Run", "Prepared"]:
    from margat._workers import is_first, warnings_of_first

    run, dataset = open_inputs(folder, data, device, *outputs, scoring=scoring)
    with warnings_of_first():
        prepared = run.read(dataset, scoring=scoring)
    if is_first():
        tell_notes(prepared.database.notes)
    return run, prepared


def open_explainer(
    folder: Path,
    data: GraphOptions,
    device: str,
    *outputs: Path | None,
    all_labels: bool,
    ids: Callable[["Run", "Dataset"], list[str] | None],
) -> "Explainer":
    """`ids` gives the rows that will be asked for, since a question makes an example for any entity that is named."""
    from margat.analysis.explain import Explainer
    from margat.run.scoring import doubt_of_chance

    run, dataset = open_inputs(folder, data, device, *outputs)
    if doubt := doubt_of_chance(run.metrics):
        warn(doubt)
    explainer = Explainer.reading(run, dataset, run.target.ask(ids=ids(run, dataset)), all_labels=all_labels)
    tell_notes(explainer.prepared.database.notes)
    return explainer


@contextmanager
def sharing(device: str) -> Iterator[bool]:
    """Under `torchrun`, the workers share what they do inside. The result says whether this one goes on to write."""
    from margat._workers import device_named, is_first, joined, warnings_of_first

    with joined(device_named(device)), warnings_of_first():
        yield is_first()


def check_audit_files(outputs: list[Path | None], reviewed: Path | None = None) -> None:
    from margat.tables.formats.writing import check_destination

    paths = [path for path in outputs if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise MargatError("--out, --cleaned and --labels-out must name different files.")
    for path in paths:
        check_destination(path)
        check_not_input(path, reviewed)

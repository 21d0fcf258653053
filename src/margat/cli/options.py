"""The options that several commands share, and the graph that they name."""

import functools
import inspect
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from margat.datasets.names import NAMES
from margat.errors import MargatError, warn
from margat.run.folder import check_finished, is_run_file
from margat.tables.databases.urls import is_database_url
from margat.tables.formats.paths import file_of

if TYPE_CHECKING:
    from margat.reading.dataset import Dataset
    from margat.run.base import BaseRun
    from margat.run.run import Run
    from margat.tables.schemas.matched import Ask
    from margat.tables.schemas.options import Options

_FILES = ("nodes", "edges", "features", "labels")


def _option(flag: str, metavar: str | None, text: str, panel: str = "Tables") -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `margat train` wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Device = Annotated[str, typer.Option(help="Where the network runs: cpu, cuda, or another PyTorch device.")]
Seed = Annotated[int, typer.Option(min=0, help="Fixes every random choice, and the split if none is given.")]
Model = Annotated[
    str | None,
    typer.Option(help="cgat, gat, gatv2, gcn, sage, mlp or trees. By default cgat, and for a question trees."),
]
Preset = Annotated[str, typer.Option(help="default, best, paper-cora, paper-citeseer, paper-pubmed or paper-ppi.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="A file of settings to change.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
AllLabels = Annotated[bool, typer.Option("--all-labels", help="Let the model read validation and test labels.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a run that is already there.")]


@dataclass(frozen=True)
class GraphOptions:
    graph: Annotated[
        str | None,
        typer.Argument(
            metavar="GRAPH",
            help="One table, a schema.toml, a database's URL, a folder of tables, a store, or a data set.",
            show_default=False,
        ),
    ] = None
    nodes: Annotated[str | None, _option("--nodes", "FILE", "The table with a row for each node.")] = None
    edges: Annotated[
        list[str] | None, _option("--edges", "FILE", "The edge table. Repeat it for several kinds of edge.")
    ] = None
    features: Annotated[
        str | None, _option("--features", "FILE", "A .npy or .npz matrix, or a JSON map from id to indices.")
    ] = None
    labels: Annotated[str | None, _option("--labels", "FILE", "Labels in a table of their own, matched by id.")] = None
    id: Annotated[str | None, _option("--id", "COLUMN", "The column of the nodes' ids.")] = None
    label: Annotated[
        list[str] | None, _option("--label", "COLUMN", "The column to predict, or SQL. Repeat it for 0/1 columns.")
    ] = None
    missing_label: Annotated[
        list[str] | None, _option("--missing-label", "VALUE", "A label that means unlabelled. Repeatable.")
    ] = None
    split: Annotated[str | None, _option("--split", "COLUMN", "Marks each row as train, val or test.")] = None
    source: Annotated[str | None, _option("--source", "COLUMN", "The column of each edge's start.")] = None
    target: Annotated[str | None, _option("--target", "COLUMN", "The column of each edge's end.")] = None
    graph_id: Annotated[str | None, _option("--graph-id", "COLUMN", "Each node's graph, in a collection.")] = None
    ignore: Annotated[list[str] | None, _option("--ignore", "COLUMN", "Leave a column out. Repeatable.")] = None
    keep: Annotated[
        list[str] | None, _option("--keep", "COLUMN", "Read a column that looks like a copy of the label. Repeatable.")
    ] = None
    types: Annotated[
        list[str] | None,
        _option("--type", "COLUMN=TYPE", "Read as number, boolean, category, date, text or embedding."),
    ] = None
    decimal: Annotated[
        str | None, _option("--decimal", "MARK", "The decimal mark, where a file leaves it unclear.")
    ] = None
    encoding: Annotated[
        str | None, _option("--encoding", "NAME", "The text encoding, where it is none of the usual ones.")
    ] = None
    directed: Annotated[
        bool, _option("--directed", None, "A target reads its sources, but not the other way round.")
    ] = False
    drop_unknown_edges: Annotated[
        bool, _option("--drop-unknown-edges", None, "Skip the edges that name an unknown id.")
    ] = False
    link: Annotated[
        list[str] | None, _option("--link", "COLUMN[,COLUMN...]", "Link the rows that share a value. Repeatable.")
    ] = None
    edge_type: Annotated[str | None, _option("--edge-type", "COLUMN", "Make one kind of edge for each value.")] = None
    split_by: Annotated[
        str | None, _option("--split-by", "COLUMN", "Train on the earliest rows, and test on the latest.")
    ] = None
    time: Annotated[
        str | None, _option("--time", "COLUMN", "Each row's time, or false if the tables are a snapshot.")
    ] = None
    label_delay: Annotated[
        str | None, _option("--label-delay", "DURATION", "With --time: how long until a label is known, such as 30d.")
    ] = None
    table: Annotated[str | None, _option("--table", "NAME", "In a database or a folder, the table to predict.")] = None
    for_each: Annotated[
        str | None, _option("--for-each", "NAME", "What to ask about: a table, or one or more columns.", "Question")
    ] = None
    predict: Annotated[
        str | None,
        _option("--predict", "SQL", 'What to predict, as "count(*) = 0", "sum(price)" or "list(item)".', "Question"),
    ] = None
    within: Annotated[str | None, _option("--within", "DURATION", "How far ahead, such as 60d or 1mo.", "Question")] = (
        None
    )
    after: Annotated[str | None, _option("--after", "DURATION", "Start the window this much later.", "Question")] = None
    every: Annotated[
        str | None, _option("--every", "DURATION", "The step between the past times to learn from.", "Question")
    ] = None
    where: Annotated[
        str | None, _option("--where", "SQL", 'Ask only where the past fits, as "count(*) >= 2".', "Question")
    ] = None
    active_within: Annotated[
        str | None,
        _option("--active-within", "DURATION", "Ask only about entities with a row this recently.", "Question"),
    ] = None
    as_of: Annotated[str | None, _option("--as-of", "TIME", "Use only the rows from before this time.", "Question")] = (
        None
    )

    predict_links: Annotated[
        bool, _option("--predict-links", None, "Predict the edges themselves. They need no node table.", "Question")
    ] = False

    def _check_paths(self) -> None:
        """Before anything heavy is loaded, so that a mistyped name is refused at once."""
        for name in (self.nodes, *(self.edges or ()), self.features, self.labels):
            if name and name != "-" and not is_database_url(name) and not file_of(name).exists():
                raise MargatError(f"{name}: there is no such file. Check the path.")
        name = self.graph
        if name and name.lower() not in NAMES and not is_database_url(name) and not file_of(name).exists():
            raise MargatError(
                f"{name}: is no file, and neither a folder nor a data set ({', '.join(NAMES)}). Check the path."
            )

    def _options(self) -> "Options":
        from margat.tables.schemas.options import Options

        given = {name: value for name, value in asdict(self).items() if name not in ("graph", *_FILES)}
        return Options.of(**given | {"types": _pairs(self.types or [], "--type", "COLUMN=TYPE")})

    def _sources(self, run: "BaseRun | None") -> dict[str, Any]:
        if self.graph and (self.nodes or self.edges):
            raise MargatError("Both GRAPH and --nodes or --edges name a graph. Give one or the other.")
        is_for_links = self.predict_links or (run is not None and run.schema is not None and run.schema.links)
        if self.edges and not self.nodes and not is_for_links:
            raise MargatError("--edges needs --nodes. Give both, or pass --predict-links.")
        files = {role: getattr(self, role) for role in _FILES if getattr(self, role)}
        if self.graph:
            has_links = bool(self.link or self.for_each or self.predict or self.predict_links)
            return _graph_named(self.graph, has_links, run) | files
        if self.nodes or (self.edges and (run is None or "nodes" not in run.source)):
            return files
        if run is None or not run.source:
            cause = "No graph was named" if run is None else "This run was trained on a graph in memory"
            raise MargatError(f"{cause}. Give a data set, a folder or a store, or --nodes FILE --edges FILE.")
        for path in _paths(run.source | files | {"tables": []}):  # a schema may name other tables by now
            if not path.exists():
                raise MargatError(f"{path}: the run's training graph is no longer here. Name the graph after RUN.")
        return run.source | files

    def is_for_links(self, dataset: "Dataset") -> bool:
        """A public data set has labels, and its links are predicted only if the user says so."""
        return self.predict_links or not dataset.target.can("rows")

    def load(
        self, seed: int = 0, run: "BaseRun | None" = None, *, chunked: bool = False, ask: "Ask | None" = None
    ) -> "Dataset":
        """The graph. With a run, its schema applies, and its own graph is the default."""
        from margat.datasets.public import load_dataset
        from margat.reading import sources as reading

        sources, options = self._sources(run), self._options()
        if "dataset" in sources:
            reading.refuse_table_options(sources, options)
            return load_dataset(sources["dataset"], split=sources["split"]).dataset
        if run is None:
            return reading.infer(sources, options, seed, chunked=chunked)
        return run.load(sources, options, chunked=chunked, ask=ask)


def _graph_named(name: str, has_links: bool, run: "BaseRun | None") -> dict[str, Any]:
    """A folder that holds a graph wins over a data set of its name."""
    from margat.reading.sources import sources_for

    path = file_of(name)
    if sources := sources_for(name, None if run is None else run.schema):
        return sources
    if has_links and (path.is_file() or (path.is_dir() and any(path.rglob("*.parquet")))):
        return {"nodes": name}
    if name.lower() in NAMES:
        return {"dataset": name.lower(), "split": 0}
    if path.is_dir():
        raise MargatError(
            f"{name}: the folder needs linked tables, or a nodes.* and an edges.* file. Or pass --nodes and --edges."
        )
    raise MargatError(f"{name}: is one file, and a graph needs two. Pass --nodes FILE --edges FILE, or --link COLUMN.")


def _paths(sources: dict[str, Any]) -> list[Path]:
    given = [sources[role] for role in (*_FILES, "schema", "store", "tables") if role in sources]
    return [file_of(path) for each in given for path in (each if isinstance(each, list) else [each])]


def with_graph_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `GraphOptions` in place of the command's `data` parameter."""
    fields = inspect.signature(GraphOptions).parameters
    own = inspect.signature(command).parameters
    shown = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in (fields.values() if name == "data" else [own[name]])
    ]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        data = GraphOptions(**{name: arguments.pop(name) for name in fields})
        if "folder" in arguments:
            check_finished(arguments["folder"])
        data._check_paths()
        command(data=data, **arguments)

    wrapper.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return wrapper


def _pairs(items: list[str], flag: str, form: str) -> dict[str, str]:
    if bad := [item for item in items if "=" not in item]:
        raise MargatError(f"{flag} {bad[0]} has no '='. Write it as {flag} {form}.")
    return {key.strip(): value.strip() for key, _, value in (item.rpartition("=") for item in items)}


def _value(text: str) -> Any:
    for form in (text.lower(), f"[{text}]", "0" + text):  # as TOML, or a bare list, or .5
        try:
            return tomllib.loads(f"value = {form}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return "none" if text.lower() in ("none", "null") else text


def settings_of(model: str | None, config: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    """The user's own settings. `--set` wins over `--model`, and both over the file."""
    from margat.config.settings import validated

    settings: dict[str, Any] = {}
    if config is not None:
        try:
            settings = tomllib.loads(config.read_text(encoding="utf-8-sig"))
            validated(settings)
        except (OSError, ValueError) as error:
            raise MargatError(f"{config}: {getattr(error, 'strerror', None) or error}") from None
    if model is not None:
        settings["model"] = model
    settings |= {key: _value(text) for key, text in _pairs(assignments or [], "--set", "KEY=VALUE").items()}
    validated(settings)
    return settings


def open_run(path: Path, device: str) -> "Run":
    from margat._workers import device_named
    from margat.run.saving import load_run

    run = load_run(path, device_named(device))
    if not run.finished:
        warn(f"{path}: training was interrupted, so this is the best model up to then.")
    return run


def check_not_input(out: Path, *inputs: Path | None) -> None:
    files = [file_of(each) for each in inputs if each is not None]
    if out.exists() and any(file.exists() and out.samefile(file) for file in files):
        raise MargatError(f"{out}: is also read by this command. Choose another name for the output.")


def check_output(
    path: Path, dataset: "Dataset | None", run: "BaseRun | None" = None, folder: Path | None = None
) -> None:
    """Refuse to write over a file of the graph, of the one that the run was trained on, or of the run's `folder`."""
    if not path.exists():
        return
    files = [] if run is None else _paths(run.source)
    if dataset is not None:
        tables = dataset.database.tables
        files += [*_paths(dataset.source or {}), *map(file_of, () if tables is None else tables.given.files.values())]
    place = path.resolve()
    if any(each.exists() and (path.samefile(each) or each.resolve() in place.parents) for each in files):
        raise MargatError(f"{path}: is one of the graph's own files. Choose another name for the output.")
    if folder is not None and place.parent == folder.resolve() and is_run_file(place.name):
        raise MargatError(f"{path}: is one of the run's own files. Choose another name for the output.")

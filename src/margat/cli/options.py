"""The options that several commands share, and the graph that they name."""

import functools
import inspect
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from margat.errors import MargatError, warn


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Tables", show_default=False)


RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `margat train` wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, or another PyTorch device.")]
Seed = Annotated[int, typer.Option(min=0, help="Fixes every random choice, and the split if none is given.")]
Model = Annotated[str, typer.Option(help="cgat, gat, gatv2, gcn, sage or mlp.")]
Preset = Annotated[str, typer.Option(help="default, paper-cora, paper-citeseer, paper-pubmed or paper-ppi.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings that override the preset's.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting. Repeatable.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a run that is already there.")]


@dataclass(frozen=True)
class GraphOptions:
    graph: Annotated[
        str | None,
        typer.Argument(help="A data set's name, a folder with nodes.* and edges.*, or a store.", show_default=False),
    ] = None
    nodes: Annotated[str | None, _option("--nodes", "FILE", "The node table.")] = None
    edges: Annotated[str | None, _option("--edges", "FILE", "The edge table.")] = None
    features: Annotated[
        str | None, _option("--features", "FILE", "A .npy or .npz matrix, or a JSON map from id to indices.")
    ] = None
    id: Annotated[str | None, _option("--id", "COLUMN", "The nodes' ids.")] = None
    label: Annotated[
        list[str] | None, _option("--label", "COLUMN", "The labels. Repeat it for several 0/1 columns.")
    ] = None
    split: Annotated[str | None, _option("--split", "COLUMN", "Holds train, val, test or nothing.")] = None
    source: Annotated[str | None, _option("--source", "COLUMN", "Where each edge starts.")] = None
    target: Annotated[str | None, _option("--target", "COLUMN", "Where each edge ends.")] = None
    graph_id: Annotated[str | None, _option("--graph-id", "COLUMN", "Each node's graph, in a collection.")] = None
    ignore: Annotated[list[str] | None, _option("--ignore", "COLUMN", "Leave a column out. Repeatable.")] = None
    types: Annotated[
        list[str] | None,
        _option("--type", "COLUMN=TYPE", "number, boolean, category, date, text or embedding. Repeatable."),
    ] = None
    decimal: Annotated[
        str | None, _option("--decimal", "MARK", "The decimal mark, where a file leaves it unclear.")
    ] = None
    directed: Annotated[bool, _option("--directed", None, "Messages flow from source to target only.")] = False
    drop_unknown_edges: Annotated[
        bool, _option("--drop-unknown-edges", None, "Skip edges to ids that are no node.")
    ] = False

    def _columns(self) -> dict[str, Any]:
        given = {
            name: value
            for name, value in asdict(self).items()
            if value and name not in ("graph", "nodes", "edges", "features")
        }
        return given | ({"types": _pairs(self.types, "--type", "COLUMN=TYPE")} if self.types else {})

    def _source(self, seed: int, remembered: dict[str, Any] | None) -> dict[str, Any]:
        from margat.data.sources import name_source

        if self.graph and (self.nodes or self.edges):
            raise MargatError(f"Both {self.graph!r} and --nodes or --edges name a graph. Give one or the other.")
        if bool(self.nodes) != bool(self.edges):
            raise MargatError("--nodes and --edges go together. Give both.")
        if self.graph or self.nodes:
            return {
                **(name_source(self.graph) if self.graph else {"nodes": self.nodes, "edges": self.edges}),
                "seed": seed,
            }
        if not remembered:
            cause = "No graph was named" if remembered is None else "This run was trained on a graph in memory"
            raise MargatError(f"{cause}. Give a data set, a folder or a store, or --nodes FILE --edges FILE.")
        for role in ("nodes", "edges", "features", "store"):
            if role in remembered and not Path(remembered[role]).exists():
                raise MargatError(
                    f"{remembered[role]}: the run's training graph is no longer here. Name the graph after RUN."
                )
        return remembered

    def load(self, seed: int = 0, run: Any = None, sink: Any = None) -> Any:
        """The graph. With a run, its column options and encoder apply, and its own graph is the default."""
        from margat.data.sources import load_source

        source = self._source(run.source.get("seed", run.seed) if run else seed, run.source if run else None)
        columns = self._columns()
        if "nodes" not in source and (extra := [*columns, *["features"] * bool(self.features)]):
            flag = "--" + extra[0].removesuffix("s" * (extra[0] == "types")).replace("_", "-")
            raise MargatError(f"{flag} applies to tables, and this graph is a data set or a store. Leave it out.")
        if self.features:
            source = source | {"features": self.features}
        if run is None:
            return load_source(source, columns, sink=sink)
        if "nodes" in source and run.encoder is None:
            warn(
                "The run was not trained on tables, so these must encode to the very same features, in the same order."
            )
        return load_source(source, run.columns | columns, run.encoder, sink)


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


def request_of(model: str, preset: str, config: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    """The model and the user's settings. `--set` wins over the file."""
    from margat.config import check_request

    settings: dict[str, Any] = {}
    if config is not None:
        try:
            settings = tomllib.loads(config.read_text(encoding="utf-8-sig"))
            check_request("cgat", "default", settings)
        except (OSError, ValueError) as error:
            raise MargatError(f"{config}: {getattr(error, 'strerror', None) or error}") from None
    if model != "cgat":
        settings.pop("model", None)
    settings |= {key: _value(text) for key, text in _pairs(assignments or [], "--set", "KEY=VALUE").items()}
    return check_request(model, preset, settings)


def open_run(path: Path, device: str) -> Any:
    from margat.classifier.saved import load_run
    from margat.training.fit import device_named

    run = load_run(path, device_named(device))
    if not run.finished:
        warn(f"{path}: training was interrupted, so this is the best model up to then.")
    return run


def check_output(path: Path, graph: Any) -> None:
    """Refuse to write over one of the graph's own files."""
    source = graph._origin.source if graph._origin else {}
    if path.exists() and any(role in source and path.samefile(source[role]) for role in ("nodes", "edges", "features")):
        raise MargatError(f"{path}: is one of the graph's own files. Choose another name for the output.")

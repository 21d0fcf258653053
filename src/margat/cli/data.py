"""`inspect` and `convert`."""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from margat.cli.links import about_lines
from margat.cli.options import GraphOptions, Json, Seed, check_output, open_run, with_graph_options
from margat.cli.output import emit, headline, say, say_table, tell, tell_notes
from margat.cli.questions import question_lines, rule_text
from margat.errors import MargatError

if TYPE_CHECKING:
    from margat.reading.dataset import Dataset
    from margat.tables.schemas.schema import Schema

_MOST_ROWS = 40


def _account(lines: dict[str, Any]) -> str:
    """What became of a table's lines."""
    parts = [f"{lines['rows']:,} read as rows"]
    if lines["header"]:
        parts.append(f"{lines['header']} as the header")
    if lines["continued"]:
        parts.append(f"{lines['continued']:,} within values that hold line breaks")
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in lines["skipped"].items())
    parts.append(f"{sum(lines['skipped'].values()):,} skipped ({reasons})" if reasons else "none skipped")
    return f"{lines['file']}: {lines['lines']:,} lines: {', '.join(parts)}."


def _as_toml(content: dict[str, Any], folder: Path) -> str:
    """For a schema file that lies in this folder."""
    import tomlkit

    for entry in (entry for entry in content["tables"].values() if "file" in entry):
        entry["file"] = os.path.relpath(Path(entry["file"]).expanduser(), folder)
    return tomlkit.dumps(content)


def _content_of(dataset: "Dataset") -> dict[str, Any]:
    from margat.tables.schemas.schema_file import schema_content

    tables = dataset.database.tables
    if tables is None or tables.graphs is not None or tables.matrix is not None:
        raise MargatError("--schema-out describes tables alone: no store, data set, --graph-id or --features.")
    given = tables.given
    files = given.files or {role: file for role, file in (dataset.source or {}).items() if role in ("nodes", "edges")}
    return schema_content(tables.schema, files, given.database)


def _write_schema(content: dict[str, Any], path: Path) -> None:
    from margat import _files

    if path.suffix.lower() != ".toml":
        raise MargatError(f"{path}: name a file that ends in .toml.")
    _files.write(path, _as_toml(content, path.parent))
    tell(f"Wrote {path}.")


def _folders_schema(content: dict[str, Any], folder: str) -> str:
    """Without the columns' types, which are found again."""
    for entry in content["tables"].values():
        for detail in ("types", "ignore"):
            entry.pop(detail, None)
    return (
        f"# To keep and edit this schema, save it as {Path(folder, 'schema.toml')}.\n{_as_toml(content, Path(folder))}"
    )


def _show_unsettled_schema(data: GraphOptions, schema_out: Path | None) -> None:
    """Where a folder's tables can't be read as they were guessed, the user needs the guess to correct it."""
    from margat.reading.sources import given_tables

    sources = data._sources(None)
    if "folder" in sources and (draft := given_tables(sources, data._options()).draft) is not None:
        if schema_out is None:
            tell(_folders_schema(draft.model_dump(exclude_defaults=True), sources["folder"]))
        else:
            _write_schema(draft.model_dump(exclude_defaults=True), schema_out)


def _time_cell(table: dict[str, Any], schema: "Schema") -> str:
    if not table["time"]:
        return "taken never to change" if table["table"] in schema.unchanging_tables and not table["values"] else ""
    return table["time"] if table["table"] in schema.hides_later_rows else f"{table['time']} (hides no row)"


def _say_tables(tables: list[dict[str, Any]], schema: "Schema") -> None:
    rows = []
    for table in tables:
        links = [f"{link['column']} → {link['to']}: {link['matched']:,} matched" for link in table["links"]] or [""]
        rows.append([table["table"], table["rows"], table["as"], _time_cell(table, schema), links[0]])
        rows += [["", "", "", "", link] for link in links[1:]]
    say()
    say_table(["table", "rows", "as", "time", "links"], rows, longest=120)
    for table in tables:
        if table["future"]:
            say(f"{table['table']}: left out for lying in the future: {', '.join(table['future'])}.")
        if late := [f"{column} at {when}" for column, when in table["known_at"].items()]:
            say(f"{table['table']}: hidden until known: {', '.join(late)}.")


@with_graph_options
def inspect(
    data: GraphOptions,
    schema_out: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write the schema, to edit and to train from.")
    ] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Show how margat reads your data, and what it assumes."""
    from margat.analysis.summary import summarise, summarise_links
    from margat.targets.edge_figures import edge_figures

    try:
        dataset = data.load(seed)
    except MargatError:
        _show_unsettled_schema(data, schema_out)
        raise
    if schema_out is not None:
        check_output(schema_out, dataset)
        _write_schema(_content_of(dataset), schema_out)
    summary = summarise_links(dataset) if data.is_for_links(dataset) else summarise(dataset)
    if json:
        return emit(
            summary if "edges" in summary else summary | edge_figures(dataset.encoded, dataset.in_order_of_time)
        )
    if "links" in summary:
        say(about_lines(summary["links"]))
    elif about := summary["question"]:
        say("\n".join([*question_lines(about, has_classes=bool(summary["classes"])), rule_text(about)]))
    else:
        say(headline(summary))
    if "isolated_nodes" in summary:
        say(f"{summary['isolated_nodes']:,} nodes have no edge; {summary['self_loops']:,} edges are self-loops.")
    for lines in summary["lines"].values():
        say(_account(lines))

    if summary["tables"] and dataset.database.schema is not None and not dataset.database.schema.edge_lists:
        _say_tables(summary["tables"], dataset.database.schema)
    rows = [
        [", ".join(name) if isinstance(name, list) else name, role] for role, name in summary["roles"].items() if name
    ]
    kinds = defaultdict(list)
    for name, kind in summary["columns"].items():
        kinds[kind].append(name)
    for kind, names in kinds.items():
        rows += (
            [[name, kind] for name in names]
            if len(names) <= _MOST_ROWS
            else [[f"{names[0]} and {len(names) - 1:,} more", kind]]
        )
    rows += [
        [name if name.endswith(")") else f"{name} (edges)", kind] for name, kind in summary["edge_columns"].items()
    ]
    rows += [[name, f"ignored: {reason}"] for name, reason in list(summary["ignored"].items())[:_MOST_ROWS]]
    if rows:
        say()
        say_table(["column", "read as"], rows)
    if classes := sorted(summary["classes"].items(), key=lambda item: -item[1]):
        say()
        say_table(
            ["class", "nodes", "share"],
            ([name, count, f"{count / summary['labelled']:.1%}"] for name, count in classes[:_MOST_ROWS]),
        )
        if len(classes) > _MOST_ROWS:
            say(f"... and {len(classes) - _MOST_ROWS:,} smaller classes; --json lists all.")
    if summary["warnings"]:
        say()
    for warning in summary["warnings"]:
        say(f"Note: {warning}")
    if schema_out is None and (folder := (dataset.source or {}).get("folder")) and not data.features:
        say(f"\n{_folders_schema(_content_of(dataset), data.graph or folder)}")


def _say_rows(store: Path, counts: dict[str, int], json: bool) -> None:
    if json:
        return emit({"store": str(store), "rows": counts})
    say(f"{store} holds {', '.join(f'{count:,} rows of {name}' for name, count in counts.items())}.")


@with_graph_options
def convert(
    data: GraphOptions,
    out: Annotated[Path, typer.Option(metavar="STORE", help="The folder to create.")],
    like: Annotated[Path | None, typer.Option(metavar="RUN", help="Encode the features for this trained run.")] = None,
    append: Annotated[bool, typer.Option("--append", help="Add new rows to a store of a question's tables.")] = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Write a graph, or a question's tables, as a store, which opens quickly and may exceed the memory."""
    from margat.reading import table_stores
    from margat.reading.store import check_free

    if append:
        if not (rows := data.graph or data.nodes):
            raise MargatError("--append needs the new rows: a file, or a folder with a file for each table.")
        return _say_rows(out, table_stores.append(out, rows, data.encoding), json)
    check_free(out)
    run = None if like is None else open_run(like, "cpu")
    if run is not None and run.schema is not None:
        run.target.check_can("encoded store")
    elif table_stores.is_for_tables(data._sources(run), data._options()):
        return _say_rows(out, table_stores.build(out, data._sources(run), data._options()), json)
    from margat.estimators.conversion import write_store

    stored = write_store(data.load(seed, run, chunked=True), out, run).database
    tell_notes(stored.notes)
    if json:
        return emit({"store": str(out), "nodes": stored.num_nodes, "edges": stored.num_edges})
    say(f"Wrote {stored.num_nodes:,} nodes and {stored.num_edges:,} edges to {out}.")

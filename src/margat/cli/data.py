"""`inspect` and `convert`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from margat.cli.options import GraphOptions, Json, Seed, open_run, with_graph_options
from margat.cli.output import emit, headline, say, say_table, tell_notes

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


@with_graph_options
def inspect(data: GraphOptions, seed: Seed = 0, json: Json = False) -> None:
    """Show what margat understands of a graph."""
    from margat.analysis.summary import summarise

    summary = summarise(data.load(seed))
    if json:
        return emit(summary)
    say(headline(summary))
    say(f"{summary['isolated_nodes']:,} nodes have no edge; {summary['self_loops']:,} edges are self-loops.")
    for lines in summary["lines"].values():
        say(_account(lines))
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
    rows += [[f"{name} (edges)", kind] for name, kind in summary["edge_columns"].items()]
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


@with_graph_options
def convert(
    data: GraphOptions,
    out: Annotated[Path, typer.Option(metavar="STORE", help="The folder to create.")],
    like: Annotated[Path | None, typer.Option(metavar="RUN", help="Encode the features for this trained run.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Write a graph as a memory-mapped store, which opens at once and may exceed the memory."""
    from margat.estimators.conversion import write_store
    from margat.graph.store import check_free

    check_free(out)
    run = None if like is None else open_run(like, "cpu")
    graph = write_store(data.load(seed, run, chunked=True), out, run)
    tell_notes(graph.notes)
    if json:
        return emit({"store": str(out), "nodes": graph.num_nodes, "edges": graph.num_edges})
    say(f"Wrote {graph.num_nodes:,} nodes and {graph.num_edges:,} edges to {out}.")

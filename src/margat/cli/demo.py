"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer

from margat.cli.options import Json
from margat.cli.output import emit, say, tell
from margat.errors import MargatError

_MARK = "README.txt"
_ABOUT = "margat demo wrote this folder. The data is synthetic, generated from a seed, with some false edges planted.\n"


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("margat-demo"),
    json: Json = False,
) -> None:
    """Train, predict, audit and report on a small synthetic example. It needs no network."""
    ours = (out / _MARK).is_file() and (out / _MARK).read_bytes() == _ABOUT.encode()
    names = (_MARK, "nodes.csv", "edges.csv", "run", "predictions.csv", "audit.csv", "report.html")
    if not ours and (taken := [name for name in names if (out / name).exists()]):
        raise MargatError(f"{out}: already holds {taken[0]}, which the demo would replace. Choose another --out.")

    from margat import NodeClassifier, _files, read_graph
    from margat.analysis.audit import audit_edges
    from margat.analysis.report import render
    from margat.datasets.example import example_tables
    from margat.tables.writing import write_table

    nodes, edges, planted = example_tables()
    _files.write(out / _MARK, _ABOUT)
    write_table(nodes, out / "nodes.csv")
    write_table(edges, out / "edges.csv")
    tell(f"Wrote a synthetic example to {out}: {len(nodes):,} accounts and {len(edges):,} links. Training...")
    graph = read_graph(out / "nodes.csv", out / "edges.csv")
    model = NodeClassifier().fit(graph, progress=True)
    model.save(out / "run")
    analysis, metrics = model._analysis(graph, scoring=True), model._run.metrics
    write_table(model._run.table(analysis.graph, analysis.predictions), out / "predictions.csv")
    audit = audit_edges(analysis)
    write_table(audit.drop("edge"), out / "audit.csv")
    _files.write(out / "report.html", render(analysis, audit))

    count = int(planted.sum())
    found = int(planted[audit["edge"].to_numpy()[:count]].sum())
    if json:
        return emit({"out": str(out), "metrics": metrics, "planted_edges": count, "found_edges": found})
    say(
        f"Test accuracy on the synthetic example: {metrics['test']['accuracy']:.1%}. Predictions: "
        f"{out / 'predictions.csv'}"
    )
    say(f"{count} false links were planted. The audit found {found} of them in its top {count}: {out / 'audit.csv'}")
    say(f"Open {out / 'report.html'} in a browser, then try:\n  margat explain {out / 'run'} --node {graph.ids[0]}")

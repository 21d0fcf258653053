"""`demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from margat.cli.options import Json
from margat.cli.output import emit, say, tell
from margat.cli.questions import rule_text
from margat.errors import MargatError

_MARK = "README.txt"
_FILES = (
    "orders.csv leaving leaving.csv "
    "schema.toml nodes.csv edges.csv logins.csv run predictions.csv queue.csv audit.csv report.html"
)
_QUEUE = 20
_ABOUT = "margat demo wrote this folder. The data is synthetic, generated from a seed, with some false edges planted.\n"


def _ask_who_leaves(out: Path) -> tuple[dict[str, Any], list[str]]:
    """The scores, and what to say of them."""
    from margat import NodeClassifier, read_graph
    from margat.datasets.example import orders
    from margat.tables.formats.writing import write_table

    write_table(orders(), out / "orders.csv")
    graph = read_graph(out / "orders.csv", time="placed", for_each="customer", predict="count(*) = 0", within="30d")
    model = NodeClassifier().fit(graph, progress=True)
    model.save(out / "leaving")
    write_table(model.predict_table(graph), out / "leaving.csv")
    metrics, periods = model._run.metrics, model._run.periods
    assert periods is not None
    return metrics, [
        f"A question of {out / 'orders.csv'}. {periods.sentence}",
        rule_text(periods.model_dump(), metrics),
        f"Each customer's answer is in {out / 'leaving.csv'}.\n",
    ]


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("margat-demo"),
    json: Json = False,
) -> None:
    """Write example tables, train two models on them, and make a report. It downloads nothing."""
    ours = (out / _MARK).is_file() and (out / _MARK).read_bytes() == _ABOUT.encode()
    if not ours and (taken := [name for name in (_MARK, *_FILES.split()) if (out / name).exists()]):
        raise MargatError(f"{out}: already holds {taken[0]}, which the demo would replace. Choose another --out.")

    from margat import NodeClassifier, _files, read_graph
    from margat.analysis.audit import audit_table, edge_scores
    from margat.datasets.example import SCHEMA, example
    from margat.inputs.words import chance_text
    from margat.report.page import render
    from margat.run.scoring import to_print
    from margat.tables.formats.writing import write_table

    tables, planted = example()
    _files.write(out / _MARK, _ABOUT)
    question_metrics, answer = _ask_who_leaves(out)
    _files.write(out / "schema.toml", SCHEMA)
    for name, table in tables.items():
        write_table(table, out / f"{name}.csv")
    accounts, payments, logins = map(len, tables.values())
    tell(f"Wrote a synthetic example to {out}: {accounts:,} accounts, {payments:,} payments and {logins:,} logins.")
    graph = read_graph(out / "schema.toml")
    model = NodeClassifier().fit(graph, progress=True)
    model.save(out / "run")
    write_table(model.predict_table(graph), out / "predictions.csv")
    write_table(queue := model.review(graph, top=_QUEUE), out / "queue.csv")
    analysis, metrics = model._analysis(graph), model._run.metrics
    audit = audit_table(analysis, scores := edge_scores(analysis))
    write_table(audit.drop("edge"), out / "audit.csv")
    _files.write(out / "report.html", render(model._run, graph, scores))

    count = int(planted.sum())
    found = int(planted[audit.filter(table="payments")["edge"].to_numpy()[:count]].sum())
    if json:
        edges = {"planted_edges": count, "found_edges": found}
        return emit(
            {"out": str(out), "metrics": to_print(metrics), **edges, "question_metrics": to_print(question_metrics)}
        )
    for line in answer:
        say(line)
    first, score, reasons = queue.row(0)[:3]
    say(f"Test accuracy on who is a fraud: {metrics['test']['accuracy']:.1%}. See {out / 'predictions.csv'}.")
    say(f"The accounts to review are in {out / 'queue.csv'}.")
    say(f"The first is {first}, whose chance of being a fraud is {chance_text(score)}:")
    say(f"  {reasons}.")
    say(f"{count} false payments were planted. The audit found {found} of them in its top {count}: {out / 'audit.csv'}")
    say(f"Open {out / 'report.html'} in a browser, then try:\n  margat explain {out / 'run'} --node {first}")

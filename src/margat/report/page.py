"""Gathers the page's parts, in the order of its reader's questions. A large graph is sampled, and the page says so."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np

from margat._progress import step
from margat.analysis.audit import EdgeScores
from margat.analysis.explain import Explainer
from margat.analysis.graph_analysis import MOST_PLOTTED, GraphAnalysis
from margat.report import figures, lists, scores
from margat.report.columns import columns_that_matter, named_columns
from margat.report.template import data_name, filled
from margat.report.views import MOST_NEIGHBOURS, Views
from margat.run.run import Run
from margat.tasks import METRIC_NAMES, Numbers

_MOST_CLASSES, _MOST_TOPICS = 150, 10
_MOST_DATA_BYTES = 5 << 20
_WEIGHED, _WORK = 30, 15_000  # rows, and the work for each; see `Explainer`


def _title(run: Run) -> str:
    if run.target.sentence is not None:
        return run.target.sentence
    if run.schema is None or not (labels := run.schema.tables[run.schema.main].label):
        return "What is each node's " + ("value?" if isinstance(run.task, Numbers) else "label?")
    named = ", ".join(labels[:4]) + (f" and {len(labels) - 4} more" if len(labels) > 4 else "")
    return f"What is {named} for each {'node' if run.schema.main == 'nodes' else f'row of {run.schema.main}'}?"


def _what_matters(analysis: GraphAnalysis) -> dict[str, float]:
    """For a model with no trees: each column's or kind of link's share of the effects among some rows' reasons."""
    explainer, totals = Explainer(analysis.run, analysis.prepared), Counter[str]()
    nodes = np.random.default_rng(0).permutation(analysis.database.num_nodes)[:_WEIGHED]
    for found in explainer.explain(nodes, analysis.outputs[nodes], work=_WORK):
        for reason in explainer.reasons(found):
            totals[reason.topic] += abs(reason.effect)  # type: ignore[assignment]
    return {topic: total / totals.total() for topic, total in totals.most_common()}


def _data(views: Views) -> dict[str, Any]:
    """Of as many rows as fit, and at least those that the lists cite."""
    rows, made = views.rows(), {}
    with step("Describing the rows", len(rows)) as progress:
        for row in rows:
            made[row] = views.view(row)
            progress.done += 1
    while len(jinja2.utils.htmlsafe_json_dumps(data := views.data(made))) > _MOST_DATA_BYTES and len(made) > len(
        views.cited
    ):
        made = {row: made[row] for row in rows[: max(len(views.cited), len(made) // 2)]}
    return data


def _plots(analysis: GraphAnalysis, rows: np.ndarray) -> dict[str, str | None]:
    losses = {"Training, all terms": "loss", "Validation": "val_loss"}
    curves = {f"Validation {METRIC_NAMES[analysis.run.settings.metric]}": "val_score"}
    plots = {
        "loss": figures.image(figures.curves, analysis, losses),
        "score": figures.image(figures.curves, analysis, curves),
    }
    for plot, kind in figures.MISTAKE_PLOTS.items():
        suits = len(rows) and isinstance(analysis.task, kind)
        plots[plot.__name__] = figures.image(plot, analysis, rows) if suits else None
    for draw in (figures.attention, figures.smoothing, figures.embedding):
        plots[draw.__name__] = figures.image(draw, analysis) if analysis.hidden else None
    return plots


@step("Making the report")
def render(
    run: Run, source: Any, audit: EdgeScores | None = None, *, as_of: Any = None, show: Sequence[str] = ()
) -> str:
    """`audit` is the result of `edge_scores`, if the caller has it."""
    dataset = run.dataset_of(source)
    scoring = analysis = GraphAnalysis(run, run.read(dataset, scoring=True))
    # Scores and audits read training labels only. The queue and the nodes are as `review` and `explain` have them.
    if (ask := run.target.ask(as_of)) or (run.blend.reads_labels and dataset.examples.drawn):
        analysis = GraphAnalysis(run, run.read(dataset, ask=ask and replace(ask, slice=0)))
    named, shares = named_columns(analysis.database, show), run.findings.shares or _what_matters(analysis)
    views = Views(analysis, Explainer(run, analysis.prepared, named | columns_that_matter(scoring, shares)))
    fair = scoring.made_fair()
    split, rows = scores.scored_rows(fair)
    is_number, queue, labels, suspects = isinstance(run.task, Numbers), lists.queue(views), None, None
    misses = lists.misses(views, fair, rows) if is_number and split else None
    if run.target.can("audit"):
        labels, suspects = lists.doubtful_labels(views, scoring), lists.suspect_links(views, scoring, audit)
    data = _data(views)
    return filled(
        "report.html",
        title=_title(run),
        data_name=data_name(dataset.source),
        graph=analysis.given,
        periods=scores.by_period(fair),
        as_of=run.target.present_text(analysis.database),
        run=run,
        is_number=is_number,
        is_sample=dataset.slices > 1,
        answer=scores.answer(fair, split, rows) if split else None,
        members=scores.members(scoring),
        matters=list(shares.items())[:_MOST_TOPICS],
        queue=queue,
        misses=misses,
        labels=labels,
        suspects=suspects,
        plots=_plots(fair, rows),
        data=data,
        openable=sum(each is not None for each in data["predictions"][: len(data["views"])]),
        most={"plotted": MOST_PLOTTED, "classes": _MOST_CLASSES, "neighbours": MOST_NEIGHBOURS},
    )

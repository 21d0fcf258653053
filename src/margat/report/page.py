"""Gathers the page's parts, in the order of its reader's questions. It says where it leaves rows out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from margat._progress import step
from margat.analysis.explain import Explainer
from margat.analysis.graph_analysis import MOST_PLOTTED, GraphAnalysis
from margat.analysis.wording import Wording
from margat.reading.dataset import Dataset
from margat.report import figures, lists, scores, views
from margat.report.charts import COLOURS
from margat.report.columns import always_told, columns_that_matter, named_columns
from margat.report.page_data import PageData
from margat.report.template import data_name, filled
from margat.run.run import Run
from margat.tables.schemas.matched import Ask
from margat.tables.split_names import TEST, VAL
from margat.tasks import Numbers

if TYPE_CHECKING:
    from margat.analysis.audit import EdgeScores

_MOST_CLASSES, _MOST_TOPICS = 150, 10
_WEIGHED = 300  # rows


def _title(wording: Wording) -> str:
    task, noun, schema = wording.task, wording.noun, wording.book.schema
    if wording.target.sentence is not None:
        return wording.target.sentence
    if not isinstance(task, Numbers) and (chosen := task.class_of_interest(None)) is not None:
        name = wording.book.class_name(task, chosen)
        return f"Which {noun.many} {'have' if ' = ' in name else 'are labelled' if name.isdecimal() else 'are'} {name}?"
    labels = (schema and schema.tables[schema.main].label) or ["label"]
    if len(labels) > 1:
        return f"Which of {len(labels):,} labels do the {noun.many} have?"
    if " " in noun.one:
        return f"Which {labels[0]} do the {noun.many} have?"
    return f"What is the {labels[0]} of each {noun.one}?"


def _what_matters(analysis: GraphAnalysis) -> dict[str, float]:
    """For a model with no trees: each column's or kind of link's share of the effects among some rows' reasons."""
    explainer, totals = Explainer(analysis.run, analysis.prepared), Counter[str]()
    nodes = np.random.default_rng(0).permutation(analysis.database.num_nodes)[:_WEIGHED]
    for found in explainer.explain(nodes, analysis.outputs[nodes]):
        for reason in found.reasons:
            totals[reason.topic] += abs(reason.effect)  # type: ignore[assignment]
    return {topic: total / totals.total() for topic, total in totals.most_common()}


def _analyses(run: Run, dataset: Dataset, ask: Ask | None) -> tuple[GraphAnalysis, GraphAnalysis]:
    """Scores and audits read training labels only. The queue and the rows are as `review` and `explain` have them."""
    if ask is None and not (run.blend.reads_labels and dataset.examples.drawn):
        both = GraphAnalysis(run, run.read(dataset, scoring=True))
        return both, both
    present, scoring = run.read_both_ways(dataset, replace(ask, slice=0) if ask and dataset.slices > 1 else ask)
    scored = None if run.target.can("audit") else np.flatnonzero(scoring.examples.flags(VAL, TEST))
    return GraphAnalysis(run, scoring, scored), GraphAnalysis(run, present)


def _about_the_data(present: views.Views) -> dict[str, Any]:
    run, named = present.analysis.run, len(COLOURS) - 1
    names = [run.target.class_words(name)[:80] for name in run.task.group_names()[:named]]
    return {
        "opened": len(present.explained),
        "of": present.analysis.database.num_nodes,
        "noun": present.explainer.wording.noun.many,
        "main": run.target.subject_table,
        "palette": [*COLOURS, "#ffffff"],
        "legend": [*names, *[""] * (named - len(names)), "any other", "of another table"],
    }


@step("Making the report")
def render(
    run: Run, source: Any, audit: "EdgeScores | None" = None, *, as_of: Any = None, show: Sequence[str] = ()
) -> str:
    """`audit` is the result of `edge_scores`, if the caller has it."""
    ask, page = run.target.ask(as_of), PageData()
    dataset = run.dataset_of(source, ask)
    scoring, analysis = _analyses(run, dataset, ask)
    named, shares = named_columns(analysis.database, show), run.findings.shares or _what_matters(analysis)
    quoted = named | always_told(analysis.database) | columns_that_matter(scoring, shares)
    present, fair = views.Views(analysis, Explainer(run, analysis.prepared, quoted), page), scoring.made_fair()
    (split, rows), (ranked, in_order) = scores.scored_rows(fair), lists.waiting_first(analysis)
    present.open(in_order[: views.MOST_OPENED])
    is_number, queue = isinstance(run.task, Numbers), lists.queue(present, ranked)
    misses = labels = suspects = None
    if run.target.can("audit"):
        from margat.report import doubts  # which loads PyTorch

        labels, suspects = doubts.doubtful_labels(present, scoring), doubts.suspect_links(present, scoring, audit)
    scored = present
    if is_number and split:
        if scoring is not analysis:
            suffix = "" if run.target.makes_labels else "@scored"
            scored = views.Views(fair, Explainer(run, fair.prepared, quoted), page, suffix)
        misses = lists.misses(scored, rows)
    present.finish(views.MOST_OTHERS)
    if scored is not present:
        scored.finish(0)
    wording = present.explainer.wording
    return filled(
        "report.html",
        title=_title(wording),
        data_name=data_name(dataset.source),
        graph=analysis.given,
        noun=wording.noun,
        outcome=wording.outcome,
        class_words=run.target.class_words,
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
        plots=figures.plots(fair, rows),
        has_attention=analysis.attention is not None,
        data=page.whole() | _about_the_data(present),
        most={
            "plotted": MOST_PLOTTED,
            "classes": _MOST_CLASSES,
            "neighbours": views.MOST_NEIGHBOURS,
            "others": views.MOST_OTHERS,
        },
    )

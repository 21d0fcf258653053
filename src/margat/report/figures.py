"""The report's plots. Each is None where there is nothing to show."""

import numpy as np

from margat._arrays import labelled
from margat.analysis.graph_analysis import MOST_PLOTTED, GraphAnalysis
from margat.report.charts import COLOURS, GREY, Axis, Chart, Series
from margat.tasks import METRIC_NAMES, Numbers
from margat.tasks.categorical import Categorical

_MOST_ENTRIES = 500_000
_WORST = 100  # misses, that a sample of the points always has


def _curves(analysis: GraphAnalysis, fields: dict[str, str]) -> Chart | None:
    history, series = analysis.run.history[:: 1 + len(analysis.run.history) // 2000], list[Series]()
    for (name, field), colour in zip(fields.items(), COLOURS, strict=False):
        if values := [(row["epoch"], row[field]) for row in history if row.get(field) is not None]:
            x, y = np.array(values).T
            series.append(Series(x, y, "line" if len(x) > 1 else "dots", name, colour))
    if not series:
        return None
    every = np.concatenate([each.y for each in series])
    kept = Series([analysis.run.best_epoch] * 2, [every.min(), every.max()], "dotted", "Epoch kept", GREY)
    return Chart(Axis("Epoch", is_whole=True), Axis(), [*series, kept])


def _calibration(analysis: GraphAnalysis, rows: np.ndarray) -> Chart | None:
    if not len(rows) or not isinstance(analysis.task, Categorical):
        return None
    confidence, accuracy, share = analysis.task.reliability(analysis.examples.labels[rows], analysis.predictions[rows])
    series = [
        Series([0, 1], [0, 1], "dotted", colour=GREY),
        Series(confidence, accuracy, "dots", sizes=2 + 8 * share**0.5),
    ]
    return Chart(Axis("Confidence"), Axis("Share that is right"), series)


def _errors(analysis: GraphAnalysis, rows: np.ndarray) -> Chart | None:
    if not len(rows) or not isinstance(analysis.task, Numbers):
        return None
    worst = np.argsort(-np.abs(analysis.examples.labels[rows] - analysis.decided[rows]), kind="stable")
    others = np.random.default_rng(0).permutation(worst[_WORST:])
    rows = rows[np.r_[worst[:_WORST], others][:MOST_PLOTTED]]
    y, (predicted, low, high) = analysis.examples.labels[rows], analysis.predictions[rows].T
    inside, ends = (low <= y) & (y <= high), [y.min(), y.max()]
    series = [
        Series(predicted[inside], y[inside], "dots", "Within its interval"),
        Series(predicted[~inside], y[~inside], "dots", "Outside it", COLOURS[1]),
        Series(ends, ends, "dotted", colour=GREY),
    ]
    is_log = bool(y.min() > 0 and predicted.min() > 0 and y.max() > 100 * y.min())
    return Chart(Axis("Predicted", is_log=is_log), Axis("True", is_log=is_log), series)


def _attention(analysis: GraphAnalysis) -> Chart | None:
    if analysis.attention is None:
        return None
    import torch  # which the network has loaded

    y, task = analysis.examples.labels, analysis.task
    pointer, sources = analysis.database.topology.neighbours.arrays()
    entries = np.arange(0, len(sources), 1 + len(sources) // _MOST_ENTRIES)
    sources, targets = sources[entries], np.searchsorted(pointer, entries, "right") - 1
    predicted = np.maximum(sources, targets) < len(y)
    entries, sources, targets = entries[predicted], sources[predicted], targets[predicted]
    judged = labelled(y)[sources] & labelled(y)[targets] & (sources != targets)
    relative, series = analysis.attention[entries] * np.diff(pointer)[targets], []
    first, second = (torch.tensor(nodes, dtype=torch.int64) for nodes in (sources, targets))
    alike = task.alike(torch.tensor(task.targets(y)), first, second, analysis.run.settings).numpy()
    for name, chosen, colour in (("Labels alike", alike, COLOURS[0]), ("Labels unlike", ~alike, COLOURS[1])):
        if len(values := relative[judged & chosen]):
            heights, edges = np.histogram(values.clip(max=2.5), bins=40, range=(0, 2.5), density=True)
            outline = np.repeat(edges, 2), np.r_[0, np.repeat(heights, 2), 0]
            series.append(Series(*outline, "area", f"{name} (mean {values.mean():.2f})", colour))
    if not series:
        return None
    uniform = Series([1, 1], [0, max(each.y.max() for each in series)], "dotted", "Uniform", GREY)
    return Chart(Axis("Weight, as a multiple of the uniform one"), Axis(has_ticks=False), [*series, uniform])


def _smoothing(analysis: GraphAnalysis) -> Chart:
    layers = np.arange(1, len(analysis.spreads) + 1)
    series = [Series(layers, analysis.spreads, "line"), Series(layers, analysis.spreads, "dots", sizes=4)]
    return Chart(
        Axis("Layer", is_whole=True), Axis("Mean cosine distance between rows", (0, max(1, *analysis.spreads))), series
    )


def _embedding(analysis: GraphAnalysis) -> Chart:
    layers = analysis.hidden
    hidden = layers[-1] if layers[-1].shape[1] > 2 or len(layers) == 1 else layers[-2]
    left, sizes, _ = np.linalg.svd(hidden - hidden.mean(0), full_matrices=False)
    x, y = np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2].T
    classes = analysis.memberships[analysis.plotted].argmax(1).clip(max=len(COLOURS) - 1)
    names = [*map(analysis.run.target.class_words, analysis.task.group_names()[: len(COLOURS) - 1]), "any other"]
    series = [
        Series(x[classes == each], y[classes == each], "dots", names[each], COLOURS[each])
        for each in np.unique(classes)
    ]
    return Chart(Axis(has_ticks=False), Axis(has_ticks=False), series)


def plots(analysis: GraphAnalysis, rows: np.ndarray) -> dict[str, str | None]:
    """As data addresses. `rows` are those that were scored."""
    charts = {
        "loss": _curves(analysis, {"Training, all terms": "loss", "Validation": "val_loss"}),
        "score": _curves(analysis, {f"Validation {METRIC_NAMES[analysis.run.settings.metric]}": "val_score"}),
        "calibration": _calibration(analysis, rows),
        "errors": _errors(analysis, rows),
        "attention": _attention(analysis),
        "smoothing": _smoothing(analysis) if analysis.hidden else None,
        "embedding": _embedding(analysis) if analysis.hidden else None,
    }
    return {name: None if chart is None else chart.address() for name, chart in charts.items()}

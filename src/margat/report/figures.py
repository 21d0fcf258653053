"""The report's plots, as SVG images. An image can run no script, and the browser's fonts draw its text."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from margat._arrays import labelled
from margat.analysis.graph_analysis import MOST_PLOTTED, GraphAnalysis
from margat.tasks import Numbers
from margat.tasks.categorical import Categorical

COLOURS = ["#2563a8", "#e07b20", "#2e9b62", "#c8404a", "#8460b8", "#8c6246", "#d670b0", "#17a2b0", "#a3a51f", "#6b7280"]
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "margat",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "legend.frameon": False,
}
_MOST_ENTRIES = 500_000
_WORST = 100  # misses, that a sample of the points always has


def _short(name: str) -> str:
    name = re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", name)  # not allowed in XML
    return name if len(name) <= 18 else name[:17] + "…"


def image(draw: Callable[..., bool | None], *arguments: Any) -> str | None:
    """A data address, or None if `draw` found nothing to show and returned False."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure, content = Figure((4.8, 3.3), layout="constrained"), io.BytesIO()
        if draw(figure.subplots(), *arguments) is False:
            return None
        figure.savefig(content, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def curves(axes: Any, analysis: GraphAnalysis, series: dict[str, str]) -> bool:
    history = analysis.run.history[:: 1 + len(analysis.run.history) // 2000]
    for name, field in series.items():
        if values := [(row["epoch"], row[field]) for row in history if row.get(field) is not None]:
            axes.plot(*zip(*values, strict=True), label=name, marker="." if len(values) < 20 else None)
    axes.axvline(analysis.run.best_epoch, color="grey", linestyle=":", label="Epoch kept")
    axes.set(xlabel="Epoch")
    axes.legend()
    return bool(history)


def calibration(axes: Any, analysis: GraphAnalysis, rows: np.ndarray) -> None:
    assert isinstance(analysis.task, Categorical)
    confidence, accuracy, share = analysis.task.reliability(analysis.examples.labels[rows], analysis.predictions[rows])
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.scatter(confidence, accuracy, 12 + 400 * share, alpha=0.8, clip_on=False)
    axes.set(xlabel="Confidence", ylabel="Share that is right", xlim=(0, 1.03), ylim=(0, 1.05))


def errors(axes: Any, analysis: GraphAnalysis, rows: np.ndarray) -> None:
    worst = np.argsort(-np.abs(analysis.examples.labels[rows] - analysis.decided[rows]), kind="stable")
    others = np.random.default_rng(0).permutation(worst[_WORST:])
    rows = rows[np.r_[worst[:_WORST], others][:MOST_PLOTTED]]
    y, (predicted, low, high) = analysis.examples.labels[rows], analysis.predictions[rows].T
    inside = (low <= y) & (y <= high)
    for name, chosen in (("Within its interval", inside), ("Outside it", ~inside)):
        axes.scatter(predicted[chosen], y[chosen], 7, linewidths=0, alpha=0.6, rasterized=True, label=name)
    axes.plot([y.min(), y.max()], [y.min(), y.max()], color="grey", linestyle=":")
    if y.min() > 0 and predicted.min() > 0 and y.max() > 100 * y.min():
        axes.set(xscale="log", yscale="log")
    axes.set(xlabel="Predicted", ylabel="True")
    axes.legend()


# The plots of a model's mistakes, and the kinds of task that each suits.
MISTAKE_PLOTS = {calibration: Categorical, errors: Numbers}


def attention(axes: Any, analysis: GraphAnalysis) -> bool:
    if analysis.attention is None:
        return False
    y, task = analysis.examples.labels, analysis.task
    pointer, sources = analysis.database.topology.neighbours.arrays()
    entries = np.arange(0, len(sources), 1 + len(sources) // _MOST_ENTRIES)
    sources, targets = sources[entries], np.searchsorted(pointer, entries, "right") - 1
    predicted = np.maximum(sources, targets) < len(y)
    entries, sources, targets = entries[predicted], sources[predicted], targets[predicted]
    judged = labelled(y)[sources] & labelled(y)[targets] & (sources != targets)
    relative = analysis.attention[entries] * np.diff(pointer)[targets]
    first, second = (torch.tensor(nodes, dtype=torch.int64) for nodes in (sources, targets))
    alike = task.alike(torch.tensor(task.targets(y)), first, second, analysis.run.settings).numpy()
    for name, chosen in (("Labels alike", alike), ("Labels unlike", ~alike)):
        if len(values := relative[judged & chosen]):
            label = f"{name} (mean {values.mean():.2f})"
            axes.hist(values.clip(max=2.5), bins=40, range=(0, 2.5), density=True, alpha=0.6, label=label)
    axes.axvline(1, color="grey", linestyle=":", label="Uniform")
    axes.set(xlabel="Weight, as a multiple of the uniform one", yticks=[])
    axes.legend()
    return bool(judged.any())


def smoothing(axes: Any, analysis: GraphAnalysis) -> None:
    axes.plot(range(1, len(analysis.spreads) + 1), analysis.spreads, marker="o", clip_on=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Layer", ylabel="Mean cosine distance between nodes", ylim=(0, 1.05))


def embedding(axes: Any, analysis: GraphAnalysis) -> None:
    hidden = (
        analysis.hidden[-1] if analysis.hidden[-1].shape[1] > 2 or len(analysis.hidden) == 1 else analysis.hidden[-2]
    )
    left, sizes, _ = np.linalg.svd(hidden - hidden.mean(0), full_matrices=False)
    points = np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2]
    classes, names = analysis.memberships[analysis.plotted].argmax(1), analysis.task.group_names()
    colours = [COLOURS[min(number, len(COLOURS) - 1)] for number in classes]
    axes.scatter(*points.T, 7, colours, linewidths=0, alpha=0.7, rasterized=True)
    shown = [number for number in np.unique(classes) if number < len(COLOURS) - 1]
    marks = [axes.scatter([], [], 20, COLOURS[number]) for number in shown]
    axes.legend(marks, [_short(names[number]) for number in shown], loc="center left", bbox_to_anchor=(1, 0.5))
    axes.set(xticks=[], yticks=[])

"""The report's plots, as SVG images. An image can run no script, and the browser's fonts draw its text."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from margat.analysis.survey import Survey
from margat.graph.splits import labelled
from margat.training.metrics import reliability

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
_MOST_CLASSES = 15
_MOST_ENTRIES = 500_000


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


def curves(axes: Any, survey: Survey, series: dict[str, str]) -> bool:
    history = survey.model.history[:: 1 + len(survey.model.history) // 2000]
    for name, field in series.items():
        if values := [(row["epoch"], row[field]) for row in history if row.get(field) is not None]:
            axes.plot(*zip(*values, strict=True), label=name, marker="." if len(values) < 20 else None)
    axes.axvline(survey.model.best_epoch, color="grey", linestyle=":", label="Epoch kept")
    axes.set(xlabel="Epoch")
    axes.legend()
    return bool(history)


def confusion(axes: Any, survey: Survey, rows: np.ndarray) -> bool:
    if survey.model.task.multi_label:
        return False
    y, predicted = survey.graph.y[rows], survey.predicted[rows]
    shown = np.sort(np.argsort(-np.bincount(y, minlength=survey.model.task.classes), kind="stable")[:_MOST_CLASSES])
    counts = np.array([[np.count_nonzero(predicted[y == true] == guess) for guess in shown] for true in shown])
    shares, names = (
        counts / counts.sum(1, keepdims=True).clip(1),
        [_short(survey.classes[number]) for number in shown],
    )
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        if count:
            axes.text(
                column,
                row,
                count,
                ha="center",
                va="center",
                size=7,
                color="white" if shares[row, column] > 0.5 else "black",
            )
    axes.set_xticks(range(len(shown)), names, rotation=35, ha="right")
    axes.set(yticks=range(len(shown)), yticklabels=names, xlabel="Predicted", ylabel="True")
    return True


def calibration(axes: Any, survey: Survey, rows: np.ndarray) -> None:
    confidence, accuracy, share = reliability(survey.graph.y[rows], survey.probabilities[rows], survey.model.task)
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.scatter(confidence, accuracy, 12 + 400 * share, alpha=0.8, clip_on=False)
    axes.set(xlabel="Confidence", ylabel="Share that is right", xlim=(0, 1.03), ylim=(0, 1.05))


def attention(axes: Any, survey: Survey) -> bool:
    y, (pointer, sources) = survey.graph.y, survey.graph._edges.adjacency.arrays()
    if survey.attention is None or y.ndim == 2:
        return False
    entries = np.arange(0, len(sources), 1 + len(sources) // _MOST_ENTRIES)
    sources, targets = sources[entries], np.searchsorted(pointer, entries, "right") - 1
    judged = labelled(y)[sources] & labelled(y)[targets] & (sources != targets)
    relative = survey.attention[entries] * np.diff(pointer)[targets]
    for name, chosen in (("Within a class", y[sources] == y[targets]), ("Across classes", y[sources] != y[targets])):
        if len(values := relative[judged & chosen]):
            axes.hist(
                values.clip(max=2.5),
                bins=40,
                range=(0, 2.5),
                density=True,
                alpha=0.6,
                label=f"{name} (mean {values.mean():.2f})",
            )
    axes.axvline(1, color="grey", linestyle=":", label="Uniform")
    axes.set(xlabel="Weight, as a multiple of the uniform one", yticks=[])
    axes.legend()
    return bool(judged.any())


def smoothing(axes: Any, survey: Survey) -> None:
    axes.plot(range(1, len(survey.spreads) + 1), survey.spreads, marker="o", clip_on=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Layer", ylabel="Mean cosine distance between nodes", ylim=(0, 1.05))


def embedding(axes: Any, survey: Survey) -> None:
    hidden = survey.hidden[-1] if survey.hidden[-1].shape[1] > 2 or len(survey.hidden) == 1 else survey.hidden[-2]
    left, sizes, _ = np.linalg.svd(hidden - hidden.mean(0), full_matrices=False)
    points = np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2]
    classes = survey.probabilities[survey.plotted].argmax(1)
    colours = [COLOURS[min(number, len(COLOURS) - 1)] for number in classes]
    axes.scatter(*points.T, 7, colours, linewidths=0, alpha=0.7, rasterized=True)
    shown = [number for number in np.unique(classes) if number < len(COLOURS) - 1]
    marks = [axes.scatter([], [], 20, COLOURS[number]) for number in shown]
    axes.legend(marks, [_short(survey.classes[number]) for number in shown], loc="center left", bbox_to_anchor=(1, 0.5))
    axes.set(xticks=[], yticks=[])

"""An experiment's figure: a mean and a standard deviation for each cell."""

import io
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from margat.report.backtest import STYLE
from margat.report.charts import COLOURS
from margat.reproduce.experiment import Experiment
from margat.reproduce.tables import dataset_name

_MOST_COLUMNS = 4
_LONG_CURVE = 20


def _dots(axes: Any, cells: pl.DataFrame, experiment: Experiment) -> None:
    places = np.arange(len(cells))
    axes.errorbar(cells["mean"], places, xerr=cells["std"].fill_null(0), fmt="o", capsize=3)
    axes.set(yticks=places, yticklabels=cells["series"], xlabel=experiment.y_name, ylim=(len(cells) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)


def _lines(axes: Any, cells: pl.DataFrame, experiment: Experiment) -> None:
    for colour, ((series,), line) in zip(COLOURS, cells.group_by("series", maintain_order=True), strict=False):
        x, mean, std = line.sort("x").select("x", "mean", pl.col("std").fill_null(0)).to_numpy().T
        axes.plot(x, mean, color=colour, label=series, marker="o" if len(x) < _LONG_CURVE else None, markersize=4)
        axes.fill_between(x, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
    if (ticks := cells["x"].unique()).len() < _LONG_CURVE / 2:
        axes.set_xticks(ticks.to_list())
    axes.set(xlabel=experiment.x_name, ylabel=experiment.y_name)
    axes.grid(alpha=0.3)


def figure(cells: pl.DataFrame, experiment: Experiment) -> bytes:
    """A PNG, with a plot for each panel and data set."""
    groups = list(cells.group_by("dataset", "panel", maintain_order=True))
    panels = cells["panel"].n_unique()
    columns = min(_MOST_COLUMNS, panels if panels > 1 else len(groups))
    rows, content = -(-len(groups) // columns), io.BytesIO()
    keys: dict[frozenset[str], Any] = {}  # the first plot of each set of series
    with matplotlib.rc_context(STYLE):
        page = Figure((4.0 * columns + 0.6, 3.0 * rows), layout="constrained")
        for number, ((dataset, panel), group) in enumerate(groups, 1):
            axes = page.add_subplot(rows, columns, number)
            axes.set_title("\n".join(filter(None, (dataset_name(dataset), panel))), fontsize=10)
            if group["x"].null_count():
                _dots(axes, group, experiment)
            else:
                _lines(axes, group, experiment)
                keys.setdefault(frozenset(group["series"]), axes)
        for series, axes in keys.items():
            if len(keys) == 1:  # below the plots, where it hides no line
                page.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(series))
            else:
                axes.legend(fontsize=8)
        page.savefig(content, format="png", dpi=100, metadata={"Software": None})
    return content.getvalue()

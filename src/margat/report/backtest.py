"""The plot of a backtest."""

import io
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import polars as pl
from matplotlib.figure import Figure

from margat import _files
from margat.report.charts import COLOURS
from margat.tables.formats.writing import check_destination
from margat.tasks import METRIC_NAMES

PLOTS = (".png", ".svg")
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


def check_plot(path: Path) -> None:
    check_destination(path, PLOTS)


def write_plot(table: pl.DataFrame, title: str, path: Path) -> None:
    metrics = [metric for metric in METRIC_NAMES if metric in table.columns and metric != "coverage"]
    with matplotlib.rc_context(STYLE):
        figure, content = Figure((6.4, 1 + 2.4 * len(metrics)), layout="constrained"), io.BytesIO()
        figure.suptitle(textwrap.fill("".join(filter(str.isprintable, title[:300])), 85))
        for axes, metric in zip(figure.subplots(len(metrics), squeeze=False)[:, 0], metrics, strict=True):
            for name, column in (("The model", metric), ("The best plain rule", f"rule_{metric}")):
                if column in table.columns:
                    axes.plot(
                        table["time"].to_list(), table[column].cast(pl.Float64).to_numpy(), marker="o", label=name
                    )
            axes.set(xlabel="Predicted as of", ylabel=METRIC_NAMES[metric])
            axes.tick_params("x", rotation=30 * (len(table) > 6))
            axes.legend()
        figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    _files.write(path, content.getvalue())

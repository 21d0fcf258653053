"""Draws the README's picture from the stored rows of `margat reproduce noise`."""

from pathlib import Path

import matplotlib
import polars as pl
from matplotlib.figure import Figure

from margat.report.backtest import STYLE
from margat.reproduce.tables import summary

RESULTS = Path(__file__).parent / "results"
LINES = {  # each series of the experiment, with its name and colour in the picture
    "Default": ("margat", "#2166ac"),
    "GAT": ("GAT", "#b35806"),
    "Best MLP": ("no links", "#666666"),
}


def draw() -> None:
    rows = pl.read_csv(RESULTS / "noise-rows.csv").filter(panel="Random edges", dataset="cora")
    cells = summary(rows.with_columns(value=pl.concat_list("value"), curve=False))
    page = Figure((6.4, 3.0), layout="constrained")
    axes = page.add_subplot()
    for series, (name, colour) in LINES.items():
        x, mean, std = cells.filter(series=series).sort("x").select("x", "mean", "std").to_numpy().T
        axes.plot(x, mean, color=colour, marker="o", markersize=4)
        axes.fill_between(x, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
        axes.text(x[-1] + 0.05, mean[-1], f"{name}, {mean[-1]:.1f}%", color=colour, verticalalignment="center")
    axes.set(xlabel="Random false links added for each real one", ylabel="Test accuracy on Cora, %")
    axes.set(xticks=x, xlim=(-0.05, 2.5))
    axes.grid(axis="y", alpha=0.3)
    page.savefig(RESULTS / "false-links.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    with matplotlib.rc_context(STYLE):
        draw()

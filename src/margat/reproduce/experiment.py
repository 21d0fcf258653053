"""What an experiment consists of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from margat.reproduce.trials import Trial

MODEL_NAMES = {"mlp": "MLP", "gcn": "GCN", "sage": "GraphSAGE", "gat": "GAT", "gatv2": "GATv2", "cgat": "C-GAT"}


class Point(NamedTuple):
    """One seed's part in one cell of a table."""

    panel: str
    series: str
    x: float | None  # None in a table whose columns are the data sets
    trial: Trial
    measure: str = "test"  # a field of the trial's row; a list gives a point per element, at x = 1, 2, ...
    rival: str = ""  # of a cell's rivals, the one with the best mean validation score is reported


@dataclass(frozen=True)
class Experiment:
    summary: str
    datasets: tuple[str, ...]
    seeds: int
    points: Callable[[str, int], Iterator[Point]]  # for a data set and a seed
    x_name: str = ""
    y_name: str = "Test score, %"

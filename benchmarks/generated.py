"""Large graphs with power-law degrees and learnable classes."""

from pathlib import Path

import numpy as np
import polars as pl
from shapes import endpoints

CLASSES = 20


def write_graph(folder: Path, nodes: int, edges: int, train: int, features: int, suffix: str = "parquet") -> None:
    """`nodes.*` and `edges.*` with text ids, and `x.npy` if there are features. Most edges stay in a class."""
    random, y = np.random.default_rng(0), np.arange(nodes) % CLASSES
    source, target = (endpoints(nodes, edges, random, power_law=True) for _ in range(2))
    target = np.where(random.random(edges) < 0.7, target - target % CLASSES + source % CLASSES, target) % nodes
    ids = "user-" + pl.Series(random.permutation(nodes)).cast(pl.String)
    split = pl.Series(["train", "val", "test", None]).gather(
        np.digitize(random.permutation(nodes), [train, 1.1 * train, 1.3 * train])
    )
    table = pl.DataFrame({"id": ids, "label": "class " + pl.Series(y).cast(pl.String), "split": split})
    if features:
        x = random.standard_normal((nodes, features), np.float32)
        x[np.arange(nodes), y] += 1.5
        np.save(folder / "x.npy", x)
    else:
        table = table.with_columns(
            age=random.integers(18, 90, nodes),
            spend=random.lognormal(3, 1, nodes).round(2),
            country="c" + pl.Series(y % 7).cast(pl.String),
        )
    for name, frame in (
        ("nodes", table),
        ("edges", pl.DataFrame({"source": ids.gather(source), "target": ids.gather(target)})),
    ):
        getattr(frame, f"write_{suffix}")(folder / f"{name}.{suffix}")


if __name__ == "__main__":  # a process of its own, so that its memory counts toward no measurement
    import sys

    write_graph(Path(sys.argv[1]), *map(int, sys.argv[2:6]), *sys.argv[6:])

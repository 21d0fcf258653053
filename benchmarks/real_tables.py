"""Trains the default preset on tables as people have them. `MARGAT_DATA/tables` holds the files."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import publish, timed

import margat

MARGAT = [sys.executable, "-m", "margat"]


def cora_as_csv(folder: Path) -> float:
    """Cora with text ids in shuffled order, scored from the file that `predict` writes."""
    graph, random = margat.load_dataset("cora"), np.random.default_rng(0)
    ids = "paper-" + pl.Series(random.permutation(graph.num_nodes)).cast(pl.String)
    split = np.select([graph.train_mask, graph.val_mask], ["train", "val"], "test")
    nodes = pl.DataFrame({"id": ids, "label": "topic " + pl.Series(graph.y).cast(pl.String), "split": split})
    nodes = nodes.hstack(pl.DataFrame(graph.x.toarray().astype(int))).sample(fraction=1, shuffle=True, seed=0)
    nodes.write_csv(folder / "nodes.csv")
    source, target = graph.edge_index[:, random.permutation(graph.num_edges)]
    pl.DataFrame({"source": ids.gather(source), "target": ids.gather(target)}).write_csv(folder / "edges.csv")
    timed([*MARGAT, "train", folder, "--out", folder / "cora"])
    timed([*MARGAT, "predict", folder / "cora", "--out", folder / "out.csv"])
    tested = nodes.join(pl.read_csv(folder / "out.csv"), on="id").filter(split="test")
    return (tested["label"] == tested["prediction"]).mean()


if __name__ == "__main__":
    facebook, linqs = (Path(os.environ["MARGAT_DATA"], "tables", name) for name in ("facebook", "cora-linqs"))
    pages = [
        "--nodes",
        facebook / "facebook_target.csv",
        "--edges",
        facebook / "facebook_edges.csv",
        "--label",
        "page_type",
    ]
    graphs = {
        "Facebook pages, from their names": pages,
        "Facebook pages, with the JSON features": [*pages, "--features", facebook / "facebook.json"],
        "Cora from LINQS, with no header": ["--nodes", linqs / "cora.content.gz", "--edges", linqs / "cora.cites"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        scores = {"Cora as shuffled CSV, on the paper's split": cora_as_csv(Path(scratch))}
        for name, options in graphs.items():
            run = timed([*MARGAT, "train", *options, "--out", Path(scratch, "run"), "--overwrite", "--json"])
            scores[name] = json.loads(run.output)["metrics"]["test"]["accuracy"]
    publish("real-tables", [{"data": name, "test accuracy, %": 100 * score} for name, score in scores.items()])

"""The public data sets, by name."""

import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

from margat.datasets.download import fetch
from margat.datasets.planetoid import read_planetoid
from margat.errors import MargatError, choices
from margat.reading.graph import Graph
from margat.tables.split_names import SPLITS

ADDRESSES = {
    "planetoid": "https://github.com/kimiyoung/planetoid/raw/master/data/",
    "ppi": "https://data.dgl.ai/dataset/",
    "heterophilous": "https://github.com/yandex-research/heterophilous-graphs/raw/main/data/",
    "amazon": "https://github.com/shchur/gnn-benchmark/raw/master/data/npz/",
    "amazon-split": "https://github.com/LUOyk1999/tunedGNN/raw/main/medium_graph/data/",
}


def _file(dataset: str, publisher: str, name: str) -> Path:
    return fetch(dataset, name, ADDRESSES[publisher] + name)


def _planetoid(name: str, split: int) -> Graph:
    return read_planetoid(lambda part: _file(name, "planetoid", f"ind.{name}.{part}"))


def _heterophilous(name: str, split: int) -> Graph:
    with np.load(_file(name, "heterophilous", name.replace("-", "_") + ".npz")) as arrays:
        masks = {f"{part}_mask": arrays[f"{part}_masks"][split] for part in SPLITS}
        return Graph(arrays["node_features"], arrays["edges"].T, arrays["node_labels"], **masks)


def _amazon(name: str, split: int) -> Graph:
    with (
        np.load(_file(name, "amazon", "amazon_electronics_photo.npz")) as arrays,
        np.load(_file(name, "amazon-split", "amazon-photo_split.npz")) as parts,
    ):
        x, adjacency = (
            sparse.csr_array(
                tuple(arrays[f"{matrix}_{part}"] for part in ("data", "indices", "indptr")), arrays[f"{matrix}_shape"]
            )
            for matrix in ("attr", "adj")
        )
        return Graph(
            x,
            np.stack(adjacency.nonzero()),
            arrays["labels"],
            classes=arrays["class_names"],
            train_mask=parts["train"],
            val_mask=parts["valid"],
            test_mask=parts["test"],
        )


def _ppi(name: str, split: int) -> Graph:
    path = _file(name, "ppi", "ppi.zip")
    columns: dict[str, list[np.ndarray]] = {"feats": [], "labels": [], "graph_id": []}
    edges = []
    parts: list[int] = []
    try:
        with zipfile.ZipFile(path) as archive:
            for part, prefix in enumerate(("train", "valid", "test")):
                links = json.loads(archive.read(f"{prefix}_graph.json"))["links"]
                edges.append(np.array([(link["source"], link["target"]) for link in links]) + len(parts))
                for column, arrays in columns.items():
                    arrays.append(np.load(io.BytesIO(archive.read(f"{prefix}_{column}.npy"))))
                parts += [part] * len(columns["feats"][-1])
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise MargatError(f"{path}: not the PPI archive ({error}). Delete it and try again.") from None
    x, y, graph_id = map(np.concatenate, columns.values())
    train, val, test = (np.equal(parts, part) for part in range(3))
    return Graph(x, np.concatenate(edges).T, y, graph_id=graph_id, train_mask=train, val_mask=val, test_mask=test)


# Each data set's loader and its number of splits.
DATASETS: dict[str, tuple[Callable[[str, int], Graph], int]] = {
    **dict.fromkeys(("cora", "citeseer", "pubmed"), (_planetoid, 1)),
    "ppi": (_ppi, 1),
    "amazon-photo": (_amazon, 1),
    **dict.fromkeys(("minesweeper", "actor", "chameleon-filtered"), (_heterophilous, 10)),
}


def load_dataset(name: str, *, split: int = 0) -> Graph:
    """A public data set, from `MARGAT_DATA` or downloaded. `split` picks one of its given splits."""
    name = str(name).lower()
    if name not in DATASETS:
        raise MargatError(f"There is no data set {name!r}. {choices(name, DATASETS)}")
    load, splits = DATASETS[name]
    if split not in range(splits):
        raise MargatError(f"{name} has no split {split}. Use a number from 0 to {splits - 1}.")
    graph = load(name, split)
    graph.source = {"dataset": name, "split": split}
    return graph

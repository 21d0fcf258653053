"""Few labels on text, with and without a sentence model; and the speed of encoding beside sentence-transformers'."""

import sys
import time
import warnings
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from harness import publish
from linked_data import TABLES
from sentence_transformers import SentenceTransformer
from trials import finished, mean_text, once

import margat
from margat.features.sentences.files import SUGGESTED, folder_of, pinned
from margat.features.sentences.vectors import encoded_batches, loaded

FEW = 200  # labels, with which a text model trains on folds
CASES = [("m10", FEW), ("m10", 1000), ("m10", 5000), ("facebook", FEW)]
ON_FOLDS = "words, on folds"
WAYS = {"words alone": {}, ON_FOLDS: {"folds": 5}, "with the model": {"text_model": SUGGESTED}}


def tables(data: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The nodes have an id, a title and a label."""
    if data == "m10":
        return pl.read_parquet(TABLES / data / "nodes.parquet"), pl.read_parquet(TABLES / data / "edges.parquet")
    nodes = pl.read_csv(TABLES / data / "facebook_target.csv").select("id", title="page_name", label="page_type")
    return nodes, pl.read_csv(TABLES / data / "facebook_edges.csv", new_columns=["source", "target"])


def measure(data: str, labels: int, way: str, seed: int) -> dict[str, float]:
    """A fifth of the labels validate, and all other nodes test."""
    nodes, edges = tables(data)
    place = np.random.default_rng(seed).permutation(len(nodes))
    split = np.select([place < 0.8 * labels, place < labels], ["train", "val"], "test")
    graph = margat.read_graph(nodes.with_columns(split=split), edges, types={"title": "text", "label": "category"})
    model = margat.NodeClassifier(seed=seed, **WAYS[way]).fit(graph)
    return {"accuracy": model.score(graph)}


def speed() -> list[dict[str, Any]]:
    pin, texts = pinned(SUGGESTED), tables("m10")[0]["title"].drop_nulls().unique().sort().to_list()[::4]
    peer = SentenceTransformer(str(folder_of(pin)))
    ways = {"margat": lambda: list(encoded_batches(pin, texts)), "sentence-transformers": lambda: peer.encode(texts)}
    for model in (peer, loaded(pin)):
        model.encode(texts[:64])
    seconds = dict.fromkeys(ways, np.inf)
    for name, way in [*ways.items()] * 2:
        start = time.perf_counter()
        way()
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    speed_up = seconds["sentence-transformers"] / seconds["margat"]
    return [{"texts": len(texts), **{f"{name}, s": each for name, each in seconds.items()}, "speed-up": speed_up}]


def accuracy() -> list[dict[str, Any]]:
    for data, labels in CASES:
        for way, seed in product(WAYS, range(3)):
            if way != ON_FOLDS or labels == FEW:
                once("text", measure, data=data, labels=labels, way=way, seed=seed)
    rows, table = finished("text"), []
    for data, labels in CASES:
        scores = {way: mean_text(rows.filter(data=data, labels=labels, way=way)["accuracy"]) for way in WAYS}
        table.append({"data": data, "labels": labels} | scores)
    return table


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("accuracy", "speed"):
        publish(f"text-{name}", {"accuracy": accuracy, "speed": speed}[name]())

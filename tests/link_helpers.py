"""What the tests of links share."""

import contextlib
import datetime

import numpy as np
import polars as pl
import pytest
from helpers import clubs, command, pair_frame

from margat.database import Examples

START = datetime.datetime(2024, 1, 1)
NEXT = {"for_each": "customer", "predict": "list(product)", "time": "at", "within": "20d"}
TRAINING_LINKS = 2500


@contextlib.contextmanager
def quick_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("margat.links.sampling._FEWEST_DRAWN", 4000)
        patch.setattr("margat.run.link_training._TRAINING_LINKS", TRAINING_LINKS)
        patch.setattr("margat.links.ranker._MOST_ROUNDS", 60)
        yield


def purchases(customers=90, seed=0):
    """Each customer has a taste, which is one shelf of eight products, and buys from it again and again."""
    random, count = np.random.default_rng(seed), 25 * customers
    buyers = random.integers(customers, size=count)
    products = np.where(
        random.random(count) < 0.9, buyers % 6 * 8 + random.integers(8, size=count), random.integers(48, size=count)
    )
    return pl.DataFrame(
        {
            "customer": [f"c{each}" for each in buyers],
            "product": [f"p{each}" for each in products],
            "at": [START + datetime.timedelta(minutes=int(each)) for each in random.integers(200 * 1440, size=count)],
            "quantity": random.integers(-1, 9, size=count),
        }
    )


def inputs_of(model, source, pairs, time=None):
    scorer = model._run.read(source)
    ids = [scorer.graph.names(np.arange(scorer.graph.size)).cast(str).to_list()] * 2
    nodes = [
        np.array([names.index(name) for name in column])
        for names, column in zip(ids, zip(*pairs, strict=True), strict=True)
    ]
    found = scorer.reader.inputs(Examples.of_pairs(*nodes, None if time is None else np.full(len(pairs), time)))
    return dict(zip(found.names, found.x.T, strict=True))


def train_on_clubs(folder):
    """The clubs with 30 false links, as files; and a run that the command trained on them."""
    (nodes, edges), random = clubs(), np.random.default_rng(1)
    first = random.permutation(240)[:30]
    false = pair_frame(
        [f"n{each}" for each in first], [f"n{each}" for each in (first + random.integers(20, 100, 30)) % 240]
    )
    edges = pl.concat([edges.with_columns(false=False), false.with_columns(false=True)])
    nodes.write_csv(folder / "nodes.csv")
    edges.drop("false").with_columns(cost=edges["false"] * 1.5 + random.normal(size=len(edges))).write_csv(
        folder / "edges.csv"
    )
    files = "--nodes", folder / "nodes.csv", "--edges", folder / "edges.csv"
    said = command("train", *files, "--predict-links", "--set", "epochs=3", "--out", folder / "run")
    assert said.status == 0, said.err
    return folder, edges, said

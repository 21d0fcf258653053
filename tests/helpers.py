"""Small graphs with known answers, and ways to run the command."""

import contextlib
import datetime
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import polars as pl
import pytest
import tomlkit

import margat
from margat import cli
from margat.config import Request
from margat.inputs import compute
from margat.models.network import new_trainer
from margat.run.training import job_for

ROOT = Path(__file__).parent.parent
TOPICS = np.array(["art", "law", "sport"])


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextlib.contextmanager
def short_reports():
    """Its lists are then short enough to compare whole."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("margat.report.lists.MOST_LISTED", 4)
        yield


def communities(nodes=240, seed=0, degree=4, signal=1.0):
    """Features, edges and labels of three classes. Edges stay within a class, and features hint at it."""
    random = np.random.default_rng(seed)
    y = np.arange(nodes) % 3
    source = random.integers(nodes, size=degree * nodes)
    target = 3 * random.integers(nodes // 3, size=len(source)) + y[source]
    x = random.normal(size=(nodes, 8)).astype(np.float32)
    x[np.arange(nodes), y] += signal
    return x, np.stack([source, target])[:, source != target], y


def masks(nodes):
    part = np.arange(nodes) // 3 % 5
    return {"train_mask": part < 3, "val_mask": part == 3, "test_mask": part == 4}


def small_graph(nodes=240, seed=0, **options):
    return margat.Graph(*communities(nodes, seed), **masks(nodes), **options)


def collection(count=10):
    parts = [communities(60, seed, signal=2.0) for seed in range(count)]
    x, y = (np.concatenate([part[which] for part in parts]) for which in (0, 2))
    edges = np.concatenate([part[1] + 60 * number for number, part in enumerate(parts)], 1)
    return margat.Graph(x, edges, np.c_[y == 0, y != 1, x[:, 7] > 0], graph_id=np.arange(60 * count) // 60)


def circles(nodes=600, false=0.1, seed=0):
    """A graph of small circles that mostly share a class, and a flag for each edge that was planted at random."""
    random = np.random.default_rng(seed)
    y = np.where(random.random(nodes) < 0.95, np.arange(nodes) // 12, random.integers(3, size=nodes)) % 3
    x = random.normal(size=(nodes, 8)) + np.eye(8)[y]
    source = random.integers(nodes, size=4 * nodes)
    pairs = np.stack([source, source // 12 * 12 + random.integers(12, size=len(source))])
    real = margat.Graph(x, pairs[:, pairs[0] != pairs[1]]).edge_index
    planted = random.integers(nodes, size=(2, round(real.shape[1] * false / (1 - false))))
    graph = margat.Graph(x, np.c_[real, planted[:, planted[0] != planted[1]]], y, **masks(nodes))
    return graph, np.arange(graph.num_edges) >= real.shape[1]


def trainer_for(graph, preset="default", **settings):
    return new_trainer(job_for(graph.dataset, Request.of(preset, 0, **settings))[0])


def tree_inputs(model, source, *, all_labels=False, every_path=False):
    """Every number that a model's trees read, for every row. With `every_path`, those that they left out too."""
    run = model._run
    encoded = run.read(source, all_labels=all_labels).encoded
    trees = next(each.copies[0] for each in run.blend.members if each.kind == "trees")
    offers = trees.sample and trees.sample.selection.offers
    inputs = offers.inputs(offers.paths()) if every_path else trees.inputs
    values = compute(inputs, encoded.database, encoded.examples(), encoded.known_labels)
    return pl.DataFrame(values, list(map(str, inputs)), orient="row")


def finished(trainer):
    for _ in trainer.run():
        pass
    return trainer


def frames(nodes=240, seed=0):
    x, edges, y = communities(nodes, seed, signal=2.0)
    random, ids = np.random.default_rng(seed), pl.Series([f"n{number}" for number in range(nodes)])
    words = np.where(random.random(nodes) < 0.7, np.array(["paint", "court", "goal"])[y], "news")
    table = {
        "id": ids,
        "size": (x[:, 0].astype(float) * 10).round(2),
        "age": (x[:, 1].astype(float) * 10 + 40).round().astype(int),
        "colour": random.choice(["red", "green", "grün"], nodes),
        "title": [f"{word} w{random.integers(30)} w{random.integers(30)} today" for word in words],
        "label": TOPICS[y],
        "split": np.array(["train", "train", "train", "val", "test"])[np.arange(nodes) // 3 % 5],
    }
    links = pl.DataFrame({"source": ids.gather(edges[0]), "target": ids.gather(edges[1])})
    return pl.DataFrame(table), links.unique(maintain_order=True)


def write_tables(folder, tables=None):
    folder.mkdir(exist_ok=True)
    for name, frame in zip(("nodes", "edges"), tables or frames(), strict=True):
        frame.write_csv(folder / f"{name}.csv")
    return folder


def dense(x):
    return x.toarray() if hasattr(x, "toarray") else np.asarray(x)


def assert_same_graph(actual, expected):
    np.testing.assert_allclose(dense(actual.x), dense(expected.x), atol=1e-6)
    for name in ("ids", "edge_index", "y", "classes", "train_mask", "val_mask", "test_mask"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def command(*arguments):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as end:
        cli.run(list(map(str, arguments)))
    return Result(end.value.code, out.getvalue(), err.getvalue())


def python(*arguments, env=None, **options):
    """Run a new interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=500,
        **options,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def shop(accounts=300, seed=0):
    """Linked tables. A fraud's own columns say nothing: it sends larger payments, and shares a device with its ring."""
    random, start = np.random.default_rng(seed), datetime.datetime(2025, 1, 1)
    ids, fraud = pl.Series([f"a{number}" for number in range(accounts)]), np.arange(accounts) % 5 == 0
    sender, receiver = random.integers(accounts, size=(2, 5 * accounts))
    owner = np.repeat(np.arange(accounts), 2)
    device = np.where(
        fraud[owner] & (np.arange(len(owner)) % 2 == 0),
        -1 - owner // 25,
        random.integers(3 * accounts, size=len(owner)),
    )

    def dates(count):
        return [start + datetime.timedelta(hours=int(hours)) for hours in random.integers(9000, size=count)]

    return {
        "accounts": pl.DataFrame(
            {
                "account_id": ids,
                "age": random.integers(18, 80, accounts),
                "opened": dates(accounts),
                "is_fraud": fraud.astype(int),
                "split": np.array(["train", "train", "val", "test"])[np.arange(accounts) // 5 % 4],
            }
        ),
        "payments": pl.DataFrame(
            {
                "sender_id": ids.gather(sender),
                "receiver_id": ids.gather(receiver),
                "amount": (random.lognormal(3, 0.4, len(sender)) * (1 + fraud[sender])).round(2),
                "ts": dates(len(sender)),
            }
        ),
        "logins": pl.DataFrame({"account_id": ids.gather(owner), "device_id": [f"d{number}" for number in device]}),
    }


SHOP = {
    "accounts": {"id": "account_id", "label": "is_fraud", "time": False},
    "payments": {"time": "ts", "links": {"sender_id": "accounts", "receiver_id": "accounts"}},
    "logins": {"links": {"account_id": "accounts", "device_id": "device"}},
}


def schema_of(tables, roles=SHOP, **changes):
    """A schema as a dictionary. `changes` are added to the entries of the tables that they name."""
    return {"tables": {name: {"file": tables[name], **roles[name], **changes.get(name, {})} for name in roles}}


def write_schema(folder, tables, roles=SHOP):
    folder.mkdir(exist_ok=True)
    for name, frame in tables.items():
        frame.write_csv(folder / f"{name}.csv")
    (folder / "schema.toml").write_text(tomlkit.dumps(schema_of({name: f"{name}.csv" for name in tables}, roles)))
    return folder / "schema.toml"


def pair_frame(sources, targets):
    return pl.DataFrame({"source": sources, "target": targets}).cast(pl.String)


def clubs(count=240, size=12, seed=0):
    """Members of one club are often linked, and their names begin alike."""
    graph = nx.planted_partition_graph(count // size, size, 0.55, 0.0, seed=seed)
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("abcdefghijklmnop"), 7)) for _ in range(count // size)]
    names = [
        f"{words[node // size]} {random.choice(['north', 'south', 'club', 'old'])} {node}" for node in range(count)
    ]
    nodes = pl.DataFrame(
        {"id": [f"n{node}" for node in range(count)], "name": names, "noise": random.normal(size=count)}
    )
    return nodes, pair_frame(*([f"n{node}" for node in ends] for ends in zip(*graph.edges, strict=True)))

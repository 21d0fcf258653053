"""The two promises: the public interface only grows, and saved files keep opening.

`fixtures/interface.json` lists what has been released. Add to it; never change or remove an entry.
"""

import inspect
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl
import typer
from helpers import assert_same_graph, command

import margat
from margat import cli
from margat.config import MODELS, PRESETS, Settings
from margat.datasets.public import DATASETS
from margat.graph.store import open_store
from margat.reproduce.catalogue import EXPERIMENTS

FIXTURES = Path(__file__).with_name("fixtures")


def parameters(function):
    """Positional parameters with their places, since callers may rely on those."""
    return [
        ("" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{place}:")
        + each.name
        + ("" if each.default is each.empty else f"={each.default!r}")
        for place, each in enumerate(inspect.signature(function).parameters.values())
    ]


def interface(model, graph, folder, scratch):
    found = {
        "margat": margat.__all__,
        "margat.nn": margat.nn.__all__,
        "settings": [field.name for field in fields(Settings)],
        "choices": [*MODELS, *PRESETS, *DATASETS, *EXPERIMENTS],
        "Graph attributes": [name for name in dir(graph) if name[0] != "_"],
        "NodeClassifier attributes": [name for name in dir(model) if name[0] != "_"],
        "CGATConv weights": list(margat.nn.CGATConv(2, 2, edge_dim=1, residual=True).state_dict()),
        "explain columns": model.explain(graph, "n1").columns,
        "audit columns": model.audit(graph).columns,
        "audit_labels columns": model.audit_labels(graph).columns,
        "metrics": list(model.evaluate(graph)["test"]),
    }
    for function in (margat.read_graph, margat.load_dataset, margat.Graph, margat.NodeClassifier):
        found[function.__name__] = parameters(function)
    for owner in (margat.Graph, margat.NodeClassifier):
        found |= {
            f"{owner.__name__}.{name}": parameters(each)
            for name, each in inspect.getmembers(owner, inspect.isroutine)
            if name[0] != "_"
        }
    for name in margat.nn.__all__:
        found |= {
            name: parameters(getattr(margat.nn, name)),
            f"{name}.forward": parameters(getattr(margat.nn, name).forward),
        }
    for name, each in typer.main.get_command(cli.app).commands.items():
        found[f"margat {name}"] = [flag for option in each.params for flag in option.opts]
    tables = Path(graph._origin.source["nodes"]).parent
    for name, *arguments in (
        ("inspect", tables), ("train", tables, "--set", "epochs=1", "--out", scratch / "run"), ("evaluate", folder),
        ("explain", folder, "--node", "n1"), ("audit", folder, "--out", scratch / "a.csv"),
        ("predict", folder, "--out", scratch / "p.csv"), ("convert", tables, "--out", scratch / "store"),
    ):  # fmt: skip
        found[f"margat {name} --json"] = list(command(name, *arguments, "--json").json)
    return found


def test_the_public_interface_is_the_released_one(trained, tmp_path):
    assert interface(*trained, tmp_path) == json.loads((FIXTURES / "interface.json").read_text())


def test_a_run_of_format_1_gives_the_predictions_it_gave():
    graph = margat.read_graph(FIXTURES / "nodes.csv", FIXTURES / "edges.csv")
    expected = pl.read_csv(FIXTURES / "run-1-predictions.csv").select("^p_.*$").to_numpy()
    model = margat.NodeClassifier.load(FIXTURES / "run-1")
    np.testing.assert_allclose(model.predict_proba(graph), expected, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(open_store(FIXTURES / "store-1")), expected, atol=1e-4)


def test_a_store_of_format_1_holds_its_graph():
    stored, graph = open_store(FIXTURES / "store-1"), margat.read_graph(FIXTURES / "nodes.csv", FIXTURES / "edges.csv")
    assert_same_graph(stored, graph)
    np.testing.assert_allclose(stored.edge_attr, graph.edge_attr, atol=1e-6)

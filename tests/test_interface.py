"""A program written against a release keeps working.

`fixtures/release-*-interface.json` list what each release offered. Never change or remove an entry.
"""

import inspect
import json
import re
from pathlib import Path

import pytest
from helpers import command
from typer.main import get_command

import margat
from margat.cli import app

FIXTURES = Path(__file__).with_name("fixtures")
RELEASES = [json.loads(path.read_text()) for path in sorted(FIXTURES.glob("release-*-interface.json"))]
RELEASED = RELEASES[0]


def entries(pattern):
    return [
        pytest.param(name, listed, id=f"{number}-{name}")
        for number, release in enumerate(RELEASES, 1)
        for name, listed in release.items()
        if re.fullmatch(pattern, name)
    ]


def public(owner):
    return {name for name in dir(owner) if name[0] != "_"}


def callable_named(name):
    owner, *members = name.split(".")
    found = getattr(margat.nn if owner in margat.nn.__all__ else margat, owner)
    return getattr(found, members[0]) if members else found


@pytest.mark.parametrize(("name", "listed"), entries(r"[A-Z][\w.]+|read_graph|load_dataset|convert|cross_validate"))
def test_every_released_call_still_binds(name, listed):
    """An entry is `name`, `name=default`, or either after its position. New parameters must be optional."""
    now = inspect.signature(callable_named(name)).parameters
    released = [re.fullmatch(r"(?:(\d+):)?(\w+)(?:=(.*))?", entry).groups() for entry in listed]
    for position, parameter, default in released:
        if parameter in ("kwargs", "settings", "params", "options"):
            assert any(each.kind == each.VAR_KEYWORD for each in now.values())
            continue
        assert default is None or repr(now[parameter].default) == default
        if position is not None:
            assert list(now)[int(position)] == parameter and now[parameter].kind == now[parameter].POSITIONAL_OR_KEYWORD
    required = {each.name for each in now.values() if each.default is each.empty and each.kind != each.VAR_KEYWORD}
    assert required <= {parameter for _, parameter, _ in released}


def test_every_released_name_and_column_is_still_there(trained):
    model, graph, _ = trained
    now = {
        "margat": margat.__all__,
        "margat.nn": margat.nn.__all__,
        "settings": model.settings,
        "Graph attributes": public(graph),
        "NodeClassifier attributes": public(model),
        "CGATConv weights": margat.nn.CGATConv(2, 2, edge_dim=1, residual=True).state_dict(),
        "explain columns": model.explain(graph, "n1").columns,
        "audit columns": model.audit(graph).columns,
        "audit_labels columns": model.audit_labels(graph).columns,
        "metrics": model.evaluate(graph)["test"],
    }
    assert not {name: missing for name in now if (missing := set(RELEASED[name]) - set(now[name]))}


def test_every_released_choice_is_still_offered(tmp_path):
    for model in RELEASED["models"]:
        for preset in RELEASED["presets"]:
            assert margat.NodeClassifier(model, preset).get_params()["model"] == model
    with pytest.raises(margat.MargatError) as refusal:
        margat.load_dataset("?")
    assert set(RELEASED["data sets"]) <= set(re.findall(r"[\w-]+", str(refusal.value)))
    assert set(RELEASED["experiments"]) <= set(re.findall(r"[\w-]+", command("reproduce", "?", "--out", tmp_path).err))


@pytest.mark.parametrize(("name", "listed"), entries(r"margat \w+"))
def test_every_released_flag_is_still_there(name, listed):
    options = get_command(app).commands[name.split()[1]].params
    assert set(listed) <= {flag for option in options for flag in (*option.opts, *option.secondary_opts)} | {"--help"}


def test_every_released_json_field_is_still_there(trained, tables, tmp_path):
    run = trained[2]
    calls = {
        "inspect": [tables],
        "train": [tables, "--set", "epochs=1", "--out", tmp_path / "run"],
        "evaluate": [run],
        "explain": [run, "--node", "n1"],
        "audit": [run, "--out", tmp_path / "audit.csv"],
        "predict": [run, "--out", tmp_path / "predictions.csv"],
        "convert": [tables, "--out", tmp_path / "store"],
    }
    for name, arguments in calls.items():
        assert set(RELEASED[f"margat {name} --json"]) <= set(command(name, *arguments, "--json").json), name


def test_the_public_surface_grows_only_on_purpose():
    new = {"LinkPredictor", "NodeRegressor", "backtest", "convert", "cross_validate"}
    assert set(margat.__all__) - set(RELEASED["margat"]) == new
    shared = {"audit", "evaluate", "fit", "get_params", "load", "predict", "report", "save", "set_params", "settings"}
    assert public(margat.LinkPredictor) == shared | {"recommend", "set_output"}
    classifier = public(margat.NodeClassifier)
    added = classifier - set(RELEASED["NodeClassifier attributes"])
    like_sklearn = {"classes_", "get_params", "score", "set_output", "set_params"}
    assert added == like_sklearn | {"embed", "predict_table", "review", "tune"}
    assert public(margat.NodeRegressor) ^ classifier == {"classes", "classes_", "predict_proba", "predict_interval"}

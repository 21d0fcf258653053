"""What the manual shows keeps working.

`fixtures/interface.json` lists it. An entry goes, or changes, only with an upgrade step in the changelog.
"""

import inspect
import json
import re
from pathlib import Path

import pytest
from helpers import ROOT, command
from typer.main import get_command

import margat
from margat.cli import app

INTERFACE = json.loads((Path(__file__).with_name("fixtures") / "interface.json").read_text())
MANUAL = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])


def public(owner):
    return {name for name in dir(owner) if name[0] != "_"}


def callable_named(name):
    owner, *members = name.split(".")
    found = getattr(margat.nn if owner in margat.nn.__all__ else margat, owner)
    return getattr(found, members[0]) if members else found


def flags_of(name):
    options = get_command(app).commands[name].params
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts) if flag.startswith("--")}


@pytest.mark.parametrize("name", INTERFACE["calls"])
def test_every_call_still_binds(name):
    """An entry is `name`, `name=default`, or either after its position. New parameters must be optional."""
    now = inspect.signature(callable_named(name)).parameters
    listed = [re.fullmatch(r"(?:(\d+):)?(\*\*)?(\w+)(?:=(.*))?", entry).groups() for entry in INTERFACE["calls"][name]]
    for position, takes_any, parameter, default in listed:
        if takes_any:
            assert any(each.kind == each.VAR_KEYWORD for each in now.values())
            continue
        assert default is None or repr(now[parameter].default) == default
        if position is not None:
            assert list(now)[int(position)] == parameter and now[parameter].kind == now[parameter].POSITIONAL_OR_KEYWORD
    required = {each.name for each in now.values() if each.default is each.empty and each.kind != each.VAR_KEYWORD}
    assert required <= {parameter for _, _, parameter, _ in listed}


def test_the_public_calls_are_those_that_are_listed_and_the_manual_shows_each():
    estimators = (margat.NodeClassifier, margat.NodeRegressor, margat.LinkPredictor)
    methods = {
        f"{each.__name__}.{name}" for each in estimators for name in public(each) if callable(getattr(each, name))
    }
    functions = set(margat.__all__) - {"MargatError", "MargatWarning", "nn", "__version__"}
    assert methods | functions | set(margat.nn.__all__) <= set(INTERFACE["calls"])
    assert not [name for name in INTERFACE["calls"] if name.rpartition(".")[2] not in MANUAL]


@pytest.mark.parametrize("name", get_command(app).commands)
def test_a_commands_flags_are_those_that_are_listed(name):
    shared = INTERFACE["flags"]["GRAPH"] if "--nodes" in flags_of(name) else []
    assert flags_of(name) == {*INTERFACE["flags"][name], *shared}


def test_every_name_and_column_is_still_there(trained):
    model, graph, _ = trained
    now = {
        "settings": model.settings,
        "Graph attributes": public(graph),
        "NodeClassifier attributes": public(model),
        "CGATConv weights": margat.nn.CGATConv(2, 2, edge_dim=1, residual=True).state_dict(),
        "explain columns": model.explain(graph, "n1").columns,
        "audit columns": model.audit(graph).columns,
        "audit_labels columns": model.audit_labels(graph).columns,
        "metrics": model.evaluate(graph)["test"],
    }
    assert not {name: missing for name in now if (missing := set(INTERFACE["names"][name]) - set(now[name]))}


def test_every_choice_is_still_offered(tmp_path):
    choices = INTERFACE["choices"]
    for model in choices["models"]:
        for preset in choices["presets"]:
            assert margat.NodeClassifier(model, preset).get_params()["model"] == model
    with pytest.raises(margat.MargatError) as refusal:
        margat.load_dataset("?")
    assert set(choices["data sets"]) <= set(re.findall(r"[\w-]+", str(refusal.value)))
    assert set(choices["experiments"]) <= set(re.findall(r"[\w-]+", command("reproduce", "?", "--out", tmp_path).err))


def test_every_json_field_is_still_there(trained, tables, tmp_path):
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
        assert set(INTERFACE["json"][name]) <= set(command(name, *arguments, "--json").json), name

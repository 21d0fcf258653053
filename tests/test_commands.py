import csv
import shutil
import zipfile

import numpy as np
import optuna
import polars as pl
import pytest
from helpers import command, frames, python, write_tables
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from margat import NodeClassifier
from margat.cli.help import EXAMPLES
from margat.datasets.names import NAMES
from margat.datasets.public import DATASETS


def test_help_and_mistyped_names_load_no_pytorch():
    script = """
import sys, pytest
from margat.cli import app, run
for name in ["", *(each.callback.__name__ for each in app.registered_commands)]:
    with pytest.raises(SystemExit, match="0"):
        run([*name.split(), "--help"])
for line in ("train --epocs 3", "train absent.csv --out run", "inspect --nodes absent", "predict absent --out a.csv"):
    with pytest.raises(SystemExit, match="2"):
        run(line.split())
assert not {"torch", "polars", "numba", "numpy"} & set(sys.modules)
"""
    helps = python("-c", script).stdout
    assert (helps.count("Usage"), helps.count("Example")) == (18, 17)


def test_the_examples_in_the_help_name_real_options():
    for name, example in EXAMPLES.items():
        flags = [word for word in example.split() if word.startswith("--")]
        assert not set(flags) - set(command(name, "--help").out.partition("Example:")[0].split())
    assert set(NAMES) == set(DATASETS)


def test_a_run_remembers_its_columns_and_its_graph(monkeypatch, tmp_path):
    nodes, edges = frames()
    names = {"id": "who", "label": "topic", "split": "part", "source": "a", "target": "b"}
    write_tables(tmp_path / "data", (nodes.rename(names, strict=False), edges.rename(names, strict=False)))
    write_tables(
        tmp_path / "new",
        (frame.rename(names, strict=False).drop("topic", "part", "age", strict=False) for frame in frames(30, seed=1)),
    )
    (tmp_path / "settings.toml").write_text("epochs = 20\nhidden = 8\n")
    monkeypatch.chdir(tmp_path)
    options = [word for role, name in names.items() for word in (f"--{role}", name)]
    result = command(
        "train",
        "data",
        *options,
        "--ignore",
        "age",
        "--config",
        "settings.toml",
        "--set",
        "hidden=32",
        "--set",
        "top_k=none",
        "--out",
        "run",
        "--json",
    )
    assert (result.json["settings"]["hidden"], result.json["epochs"]) == (32, 20) and "240 nodes" in result.err
    monkeypatch.chdir("run")
    assert command("evaluate", ".", "--json").json["metrics"] == result.json["metrics"]
    assert command("predict", ".", "../new", "--out", "new.csv").status == 0 and len(pl.read_csv("new.csv")) == 30
    assert "nothing to score" in command("evaluate", ".", "../new").err
    shutil.rmtree(tmp_path / "data")
    assert "no longer here" in command("evaluate", ".").err


@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet), ("xlsx", pl.read_excel)]
)
def test_predictions_in_each_format(trained, tmp_path, suffix, read):
    model, graph, folder = trained
    assert command("predict", folder, "--out", path := tmp_path / f"out.{suffix}").status == 0
    table, expected = read(path), model.predict_proba(graph)
    assert table.columns == ["id", "prediction", "confidence", "p_art", "p_law", "p_sport"]
    assert table["id"].to_list() == graph.ids.tolist() and table["prediction"].to_list() == [
        model.classes[n] for n in expected.argmax(1)
    ]
    np.testing.assert_allclose(table[:, 2:].to_numpy(), np.c_[expected.max(1), expected], atol=1e-6)


def test_text_never_becomes_a_formula_and_other_ids_come_back_as_typed(tmp_path):
    ids = ["=1+1", "{=A1}", "@SUM(A1)", "-2+3", "-5", "007", "NA", "1234567890123456789", "http://example.org"]
    swap = {f"n{number}": name for number, name in enumerate(ids)} | {"art": "=2+2"}
    write_tables(tmp_path, (frame.with_columns(pl.col(pl.String).replace(swap)) for frame in frames()))
    command("train", tmp_path, "--out", tmp_path / "run", "--set", "epochs=30")
    for suffix in ("csv", "xlsx", "parquet"):
        assert command("predict", tmp_path / "run", "--out", tmp_path / f"out.{suffix}").status == 0
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[0] for row in rows[1:10]] == ["''=1+1", "{=A1}", "''@SUM(A1)", "''-2+3", *ids[4:]]
    assert rows[1][1] == "''=2+2"
    sheet = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet and b"hyperlink" not in sheet
    assert pl.read_parquet(tmp_path / "out.parquet")["id"].to_list()[:9] == ids


def test_inspect_counts_what_it_read(tmp_path):
    (tmp_path / "nodes.csv").write_text(
        "id,label,split,x,same\na,p,train,1.5,0\nb,p,train,2,0\nc,q,train,4,0\nd,,,3,0\n"
    )
    (tmp_path / "edges.csv").write_text("source,target,kind\na,b,u\nb,a,v\nb,c,u\n")
    summary = command("inspect", tmp_path, "--json").json
    expected = {
        "nodes": 4,
        "edges": 2,
        "merged_edges": 1,
        "isolated_nodes": 1,
        "classes": {"p": 2, "q": 1},
        "edges_within_class": 0.5,
    }
    assert summary.items() >= (expected | {"columns": {"x": "number"}, "edge_columns": {"kind": "category"}}).items()
    assert "ignored: it is the same in every row" in command("inspect", tmp_path).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere --out out", "neither a folder nor a data set"),
        ("train --out out", "No graph was named"),
        ("train --edges GRAPH --out out", "--edges needs --nodes"),
        ("train GRAPH --out out --set epoch=3", "Did you mean 'epochs'"),
        ("train GRAPH --out out --set epochs", "KEY=VALUE"),
        ("train GRAPH --out out --config absent.toml", "absent.toml"),
        ("train GRAPH --out out --label lable", "Did you mean 'label'"),
        ("train GRAPH --out out --ignore sise", "Did you mean 'size'"),
        ("train GRAPH --out out --type size=big", "category"),
        ("train cora --out out --label topic", "applies to tables"),
        ("predict GRAPH --out out.csv", "no finished run"),
        ("predict RUN --out out.doc", ".parquet"),
        ("explain RUN --node nobody", "No node has"),
        ("reproduce table9 --out out", "classification"),
        ("reproduce depth --datasets ppi --out out", "doesn't use"),
    ],
)
def test_bad_arguments_get_status_2_and_write_nothing(monkeypatch, trained, tables, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = command(*({"GRAPH": tables, "RUN": trained[2]}.get(word, word) for word in arguments.split()))
    assert (status, out) == (2, "") and message in err and not list(tmp_path.iterdir())


def test_the_text_forms_print(trained):
    assert "calibration error" in command("evaluate", trained[2]).out
    assert "layer 1 head 2" in command("explain", trained[2], "--node", "n4", "--heads").out


def test_tune_keeps_to_its_budget_resumes_and_leaves_the_best_as_a_run(tmp_path):
    nodes, edges = frames()
    hidden = nodes.with_columns(label=pl.when(split="test").then(None).otherwise("label"))
    fixed = [word for setting in ("epochs=3", "hidden=32", "layers=2", "trees=false") for word in ("--set", setting)]
    results = []
    for name, table in (("run", nodes), ("blind", hidden)):
        tune = (
            "tune",
            write_tables(tmp_path / f"{name}-data", (table, edges)),
            "--out",
            tmp_path / name,
            *fixed,
            "--json",
        )
        first, second = command(*tune, "--minutes", 0), command(*tune, "--trials", 4)
        assert (first.json["trials"], second.json["trials"], second.err.count("Trial ")) == (1, 4, 3)
        scores = [
            float(line.split()[4].strip(","))
            for line in (first.err + second.err).splitlines()
            if line.startswith("Trial")
        ]
        assert second.json["metrics"]["val"]["accuracy"] is None and len(scores) == 4  # the best is partly luck
        results.append(NodeClassifier.load(tmp_path / name).settings)
    assert results[0] == results[1]
    study = optuna.load_study(
        study_name=None, storage=JournalStorage(JournalFileBackend(str(tmp_path / "run" / "tuning.log")))
    )
    preset, next_one = (trial.params for trial in study.trials[:2])
    assert 1 <= sum(preset[name] != next_one[name] for name in preset) <= 4
    assert "seed was 0" in command(*tune, "--trials", 5, "--seed", 1).err

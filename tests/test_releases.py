"""What release 1 saved still opens, predicts the same and resumes, and its paper presets train as they did.

Release 1 itself wrote every fixture here, from `nodes.csv` and `edges.csv`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import command, small_graph

from margat import NodeClassifier, read_graph

FIXTURES = Path(__file__).with_name("fixtures")
PROBABILITIES = json.loads((FIXTURES / "release-1-probabilities.json").read_text())
LOSSES = json.loads((FIXTURES / "release-1-losses.json").read_text())
SMALL = ("--set", "hidden=2", "--set", "heads=2", "--set", "layers=2")

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


def probabilities(run):
    return NodeClassifier.load(run).predict_proba(read_graph(FIXTURES / "nodes.csv", FIXTURES / "edges.csv"))


@pytest.mark.parametrize("name", ["run-1-label-inputs", "tuning-1"])
def test_a_run_predicts_as_it_did(name):
    np.testing.assert_allclose(probabilities(FIXTURES / name), PROBABILITIES[name], atol=1e-4)


@pytest.mark.parametrize("model", ["cgat", "gat", "gatv2"])
def test_a_checkpoint_resumes_to_the_model_that_release_1_reached(tmp_path, model):
    run = shutil.copytree(FIXTURES / f"checkpoint-1-{model}", tmp_path / "run")
    settings = ("--model", model, "--set", "epochs=8", "--set", "min_epochs=8", *SMALL)
    result = command("train", FIXTURES, *settings, "--out", run, "--resume")
    assert result.status == 0 and "Resuming after epoch 4" in result.err, result.err
    np.testing.assert_allclose(probabilities(run), PROBABILITIES[f"checkpoint-1-{model}"], atol=1e-4)


def test_a_search_goes_on_from_its_log(tmp_path):
    run = shutil.copytree(FIXTURES / "tuning-1", tmp_path / "run")
    result = command("tune", FIXTURES, "--set", "epochs=3", *SMALL, "--trials", 3, "--out", run, "--json")
    assert result.json["trials"] == 3 and result.err.count("Trial ") == 1


@pytest.mark.parametrize("case", LOSSES)
def test_the_paper_presets_train_as_they_did(tmp_path, case):
    preset, model = case.split()
    NodeClassifier(model, preset, epochs=4).fit(small_graph(90)).save(tmp_path)
    history = json.loads((tmp_path / "run.json").read_text())["history"]
    assert [row["loss"] for row in history] == pytest.approx(LOSSES[case], rel=2e-3)

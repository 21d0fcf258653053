"""A run of trees alone loads no PyTorch, so the tasks work out by hand what it would have differentiated."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from margat.database import Examples
from margat.datasets.example import orders
from margat.tasks import Amounts, Classes, MultiLabel, Numbers

COMMANDS = """
import sys
from pathlib import Path
from fastapi.testclient import TestClient
from margat.cli import run
from margat.run.saving import load_run
from margat.server.app import new_app
from margat.server.scorer import Scorer

tables, orders = sys.argv[1:]
question = [orders, "--time", "placed", "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d"]
for arguments in (
    ["inspect", tables],
    ["train", tables, "--model", "trees", "--out", "column"],
    ["predict", "column", "--out", "column.csv"],
    ["train", *question, "--model", "trees", "--out", "question"],
    ["predict", "question", "--out", "question.csv"],
    ["train", tables, "--predict-links", "--model", "trees", "--out", "links"],
    ["recommend", "links", "--out", "links.csv"],
):
    try:
        run(arguments)
    except SystemExit as end:
        assert not end.code, arguments
    assert "torch" not in sys.modules, arguments
client = TestClient(new_app(Scorer(load_run(Path("column"), "cpu"), tables), None), base_url="http://localhost")
first = Path("column.csv").read_text().splitlines()[1].split(",")[0]
assert client.post("/predict", json={"ids": [first]}).status_code == client.get(f"/explain/{first}").status_code == 200
assert "torch" not in sys.modules
"""


def test_trees_alone_load_no_pytorch(tables, tmp_path):
    orders().write_csv(tmp_path / "orders.csv")
    arguments = [sys.executable, "-c", COMMANDS, tables, tmp_path / "orders.csv"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


RANDOM = np.random.default_rng(0)
LABELS = {
    Classes: np.arange(40) % 4,
    MultiLabel: RANDOM.integers(2, size=(40, 3)).astype(np.int8),
    Numbers: RANDOM.lognormal(size=40) ** 3,
    Amounts: RANDOM.lognormal(size=40) * (np.arange(40) % 2),
}


def task_and_outputs(kind):
    task = kind.fit(Examples(np.arange(40), None, LABELS[kind], None, np.zeros(40, np.int8)))
    return task, np.random.default_rng(1).normal(size=(40, task.outputs)) / 2


@pytest.mark.parametrize("kind", LABELS)
def test_a_blends_loss_and_slopes_are_those_of_the_networks_loss(kind):
    task, outputs = task_and_outputs(kind)
    targets, tensor = task.targets(LABELS[kind]), torch.tensor(outputs, requires_grad=True)
    if kind is Numbers:  # whose spread has no say in a blend
        expected = task.disagreement(tensor, torch.tensor(targets)[:, None]) * 40
    else:
        expected = task.loss(tensor, torch.tensor(targets)) * 40
    loss, slopes = task.blend_loss(outputs, targets)
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(slopes, torch.autograd.grad(expected, tensor)[0], atol=1e-9)


@pytest.mark.parametrize("kind", LABELS)
def test_a_predictions_slopes_foretell_its_change(kind):
    task, outputs = task_and_outputs(kind)
    change, toward = outputs[::-1], np.arange(len(outputs)) % 2 * hasattr(task, "classes")
    before, after = (task.predictions(outputs + size * change)[np.arange(len(outputs)), toward] for size in (0, 1e-6))
    foretold = (task.slopes(outputs, toward) * change).sum(1)
    assert foretold.any() and foretold == pytest.approx((after - before) / 1e-6, rel=1e-3, abs=1e-5)

"""Two real processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from helpers import command, frames, python, shop, write_schema, write_tables
from polars.testing import assert_frame_equal
from test_crashes import weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs torchrun and SIGKILL")
WORKER = Path(__file__).with_name("distributed_worker.py")


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --max-restarts 1".split()
    return python("-m", "torch.distributed.run", *options, *arguments, env={"GLOO_SOCKET_IFNAME": "lo"})


def test_two_ranks_have_the_gradient_of_one_even_with_uneven_shares():
    assert torchrun(WORKER, "gradients").stdout.count("agree") == 2


def test_two_ranks_share_the_predictions_the_summaries_and_the_audit_and_write_what_one_would(monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as torchrun would for its workers alone, which changes the last bits
    schema, run = write_schema(tmp_path / "shop", shop()), tmp_path / "run"

    def commands(writer):
        outputs = (("predict", "csv"), ("embed", "csv"), ("audit", "parquet"))
        return [[name, str(run), "--out", str(tmp_path / f"{name}-{writer}.{suffix}")] for name, suffix in outputs]

    train = ["train", str(schema), "--set", "epochs=3", "--out", str(run)]
    torchrun(WORKER, "chunks", json.dumps([train, *commands("two")]), tmp_path / "calls")
    python(WORKER, "chunks", json.dumps(commands("one")), tmp_path / "calls")
    for name, read in (
        ("predict-{}.csv", pl.read_csv),
        ("embed-{}.csv", pl.read_csv),
        ("audit-{}.parquet", pl.read_parquet),
    ):
        assert_frame_equal(*(read(tmp_path / name.format(writer)) for writer in ("one", "two")), check_exact=True)

    first, second, alone = (json.loads((tmp_path / f"calls{rank}").read_text()) for rank in (0, 1, ""))
    assert first["judged"] + second["judged"] == alone["judged"]
    assert all(0.6 * first[work] < second[work] <= first[work] for work in alone)
    # In one piece, the trees and the network give the same.
    assert command("predict", run, "--out", tmp_path / "whole.csv").status == 0
    assert_frame_equal(pl.read_csv(tmp_path / "whole.csv"), pl.read_csv(tmp_path / "predict-two.csv"), abs_tol=1e-5)
    saved = json.loads((run / "run.json").read_text())["metrics"]
    assert command("evaluate", run, "--json").json["metrics"]["test"]["accuracy"] == saved["test"]["accuracy"]


def test_the_ranks_warn_of_a_changed_graph_once(trained, tmp_path):
    nodes, edges = frames()
    changed = write_tables(tmp_path / "changed", (nodes.with_columns(pl.col("age") * 1000), edges))
    arguments = ("predict", trained[2], changed, "--out", tmp_path / "out.csv")
    warnings = [line for line in command(*arguments).err.splitlines() if line.startswith("Warning")]
    shared = torchrun("-m", "margat", *arguments).stderr
    assert warnings and all(shared.count(line) == 1 for line in warnings)


def test_a_killed_worker_is_restarted_and_finishes_from_the_checkpoint(tables, tmp_path):
    # 144 training nodes in batches of 143: one rank has none in each epoch's last step.
    train = ("train", tables, "--set", "epochs=8", "--set", "batch_size=143", "--json", "--out")
    assert torchrun("-m", "margat", *train, tmp_path / "whole").stdout.count('"metrics"') == 1
    assert "Resuming after epoch" in torchrun(WORKER, "killed", *train, tmp_path / "killed").stderr
    assert weights(tmp_path / "killed") == weights(tmp_path / "whole")


@pytest.mark.parametrize("victim", ["0", "1"])
def test_two_agents_resume_whichever_rank_is_killed(tables, tmp_path, victim):
    """As on two hosts. Only the agent whose worker failed first need count a restart."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--nnodes 2 --max-restarts 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{port} --local-addr 127.0.0.1"
    train = ("train", tables, "--set", "epochs=8", "--set", "trees=false", "--json", "--out", tmp_path / "run")
    launch = [sys.executable, "-m", "torch.distributed.run", *options.split(), WORKER, "killed", *map(str, train)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "VICTIM": victim}
    agents = [
        subprocess.Popen(launch, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for _ in range(2)
    ]
    try:
        output = "".join(agent.communicate(timeout=400)[0] for agent in agents)
    finally:
        for agent in agents:
            agent.terminate()
    assert [agent.returncode for agent in agents] == [0, 0], output[-4000:]
    assert "Resuming after epoch" in output and output.count('"finished": true') == 1

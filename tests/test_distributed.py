"""Two real processes on loopback."""

import json
import multiprocessing
import os
import socket
import sys

import distributed_worker
import polars as pl
import pytest
import torch
from helpers import ROOT, command, frames, python, shop, write_schema, write_tables
from polars.testing import assert_frame_equal
from test_crashes import weights
from test_history import payments
from threadpoolctl import threadpool_limits

from margat import NodeClassifier

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs torchrun and SIGKILL")
OUTPUTS = {"predict": ("csv", pl.read_csv), "embed": ("csv", pl.read_csv), "audit": ("parquet", pl.read_parquet)}


@pytest.fixture(scope="module", autouse=True)
def _one_thread_on_loopback():
    """As torchrun has it for its workers. The number of threads changes the last bits."""
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1):
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)  # for the fork server
        torch.set_num_threads(1)
        yield
    torch.set_num_threads(threads)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def one_host():
    return f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}".split()


def uneven_training(tables, folder):
    """144 training nodes in batches of 143: one rank has none in each epoch's last step."""
    return ["train", tables, "--set", "epochs=8", "--set", "batch_size=143", "--json", "--out", folder]


def outputs(folder, writer):
    return [
        [name, folder / "run", "--out", folder / f"{name}-{writer}.{suffix}"] for name, (suffix, _) in OUTPUTS.items()
    ]


@pytest.fixture(scope="module")
def launch(trained, tables, tmp_path_factory):
    """The folder, what each rank's jobs returned, and what the last printed. A start takes longer than any job."""
    folder, (nodes, edges) = tmp_path_factory.mktemp("ranks"), frames()
    train = ["train", write_schema(folder / "shop", shop()), "--set", "epochs=3", "--out", folder / "run"]
    changed = write_tables(folder / "changed", (nodes.with_columns(pl.col("age") * 1000), edges))
    payments(700).write_csv(folder / "rows.csv")
    dated = ["train", folder / "rows.csv", "--link", "card", "--time", "t", "--set", "epochs=3"]
    jobs = {
        "gradients": ["compare"],
        "work": ["in_small_chunks", train, *outputs(folder, "two")],
        "changed": ["succeed", "predict", trained[2], changed, "--out", folder / "changed.csv"],
        "dated": ["succeed", *dated, "--out", folder / "dated"],
    }
    program = (distributed_worker.__file__, "jobs", folder, json.dumps(jobs, default=str))
    done = python("-m", "torch.distributed.run", *one_host(), *program, *uneven_training(tables, folder / "whole"))
    return folder, [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)], done.stdout


def test_two_ranks_have_the_gradient_of_one_even_with_uneven_shares(launch):
    assert [rank["gradients"] for rank in launch[1]] == ["agree", "agree"]


def test_two_ranks_share_the_predictions_the_summaries_and_the_audit_and_write_what_one_would(launch):
    (folder, ranks, _), run = launch, launch[0] / "run"
    alone = distributed_worker.in_small_chunks(*outputs(folder, "one"))
    for name, (suffix, read) in OUTPUTS.items():
        assert_frame_equal(*(read(folder / f"{name}-{writer}.{suffix}") for writer in ("one", "two")), check_exact=True)

    first, second = (rank["work"] for rank in ranks)
    assert first["judged"] + second["judged"] == alone["judged"]
    assert all(0.6 * first[work] < second[work] <= first[work] for work in alone)
    # In one piece, the trees and the network give the same.
    assert command("predict", run, "--out", folder / "whole.csv").status == 0
    assert_frame_equal(pl.read_csv(folder / "whole.csv"), pl.read_csv(folder / "predict-two.csv"), abs_tol=1e-5)
    saved = json.loads((run / "run.json").read_text())["metrics"]
    assert command("evaluate", run, "--json").json["metrics"]["test"]["accuracy"] == saved["test"]["accuracy"]


def test_the_ranks_warn_of_a_changed_graph_once(launch, trained, tmp_path):
    alone = command("predict", trained[2], launch[0] / "changed", "--out", tmp_path / "out.csv").err
    warnings = [line for line in alone.splitlines() if line.startswith("Warning")]
    shared = "".join(rank["changed"] for rank in launch[1])
    assert warnings and all(shared.count(line) == 1 for line in warnings)


def test_two_ranks_train_on_dated_rows_and_predict_as_one_process_predicts(launch):
    scores = command("evaluate", launch[0] / "dated", "--json").json["metrics"]
    saved = NodeClassifier.load(launch[0] / "dated")._run.metrics
    assert scores["test"]["roc_auc"] == pytest.approx(saved["test"]["roc_auc"], abs=1e-3)


def with_a_kill(folder, options, train, *, victim, agents):
    """What the agents print. All are forked from one process that has the slow imports behind it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "catboost", "sklearn.metrics", distributed_worker.__name__])
    logs = [folder / f"agent{number}.log" for number in range(agents)]
    processes = [context.Process(target=distributed_worker.agent, args=(log, victim, options, train)) for log in logs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(200)
        process.terminate()
    output = "".join(log.read_text() for log in logs)
    assert [process.exitcode for process in processes] == [0] * agents, output[-4000:]
    return output


def test_a_killed_worker_is_restarted_and_finishes_from_the_checkpoint(launch, tables, tmp_path):
    folder, _, printed = launch
    assert printed.count('"metrics"') == 1
    options, train = [*one_host(), "--max-restarts", "1"], uneven_training(tables, tmp_path / "killed")
    assert "Resuming after epoch" in with_a_kill(tmp_path, options, train, victim="1", agents=1)
    assert weights(tmp_path / "killed") == weights(folder / "whole")


@pytest.mark.parametrize("victim", ["0", "1"])
def test_two_agents_resume_whichever_rank_is_killed(tables, tmp_path, victim):
    """As on two hosts. Only the agent whose worker failed first need count a restart."""
    meeting = f"--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{free_port()} --local-addr 127.0.0.1"
    train = ("train", tables, "--set", "epochs=8", "--set", "trees=false", "--json", "--out", tmp_path / "run")
    output = with_a_kill(tmp_path, f"--nnodes 2 --max-restarts 3 {meeting}".split(), train, victim=victim, agents=2)
    assert "Resuming after epoch" in output and output.count('"finished": true') == 1

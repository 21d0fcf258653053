"""What each rank runs for `test_distributed.py`."""

import gc
import json
import os
import runpy
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from helpers import collection, command, small_graph, trainer_for
from torch.distributed import run as torchrun

from margat import cli
from margat._workers import Place, at, joined
from margat.analysis import audit
from margat.inputs import evaluation
from margat.models import layerwise
from margat.run import driver
from margat.training.loop import Trainer

# No random draws, which differ between ranks. Fixed weights, so that every step can be compared.
EXACT = {
    "model": "cgat",
    "dropout": 0,
    "input_dropout": 0,
    "structure_weight": 0,
    "decoys": 0,
    "learning_rate": 0,
    "self_training": 0,
}


def gradients(trainer):
    steps = []
    for _ in range(trainer.batches.steps):
        trainer.step()
        steps.append(torch.cat([weight.grad.flatten() for weight in trainer.networks.parameters()]))
    return steps


def alone_and_shared(graph, **request):
    with at(Place()):
        alone = gradients(trainer_for(graph, **request))
    return alone, gradients(trainer_for(graph, **request))


def compare():
    with joined("cpu"):
        graph = small_graph()
        graph.y[::7] = 0  # so that the class boundary has pairs
        sampled = {"batch_size": 143, "fanout": -1, "boundary_weight": 0}
        for request in (EXACT, EXACT | sampled, EXACT | {"label_inputs": True, "boundary_weight": 0}):
            torch.testing.assert_close(*alone_and_shared(graph, **request), rtol=1e-4, atol=1e-6)
        # Seven graphs of one size: the ranks take two at a time, and then one has none.
        alone, shared = alone_and_shared(collection(9), graphs_per_step=1, **EXACT)
        assert len(alone) == 7
        torch.testing.assert_close(
            shared, [torch.stack(alone[start : start + 2]).mean(0) for start in range(0, 7, 2)], rtol=1e-4, atol=1e-6
        )
    return "agree"


def killed(*arguments):
    step, mark = Trainer.step, Path(f"{arguments[-1]}.killed")

    def fatal(trainer):
        if trainer.place.rank == int(os.environ["VICTIM"]) and trainer.progress.epoch == 4 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        step(trainer)

    Trainer.step, driver._SOONEST, driver._OVERHEAD = fatal, -1, 1e9
    with pytest.raises(SystemExit, match=r"^0$"):  # a forked worker must return
        cli.run(list(arguments))


def succeed(*arguments):
    result = command(*arguments)
    assert result.status == 0, result.err
    return result.err


def in_small_chunks(*commands):
    """Runs them on a graph cut as a large one would be. It says how much this rank computed."""
    counted = {
        "blocks": (layerwise, "block_of"),
        "summaries": (evaluation._Evaluation, "of_chunk"),
        "judged": (audit, "_judged"),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.object(layerwise, "CHUNK_EDGES", 3000))
        stack.enter_context(patch.object(evaluation, "_CHUNK", 70))
        stack.enter_context(patch.multiple(audit, _CHUNK=300, _TABLE_ROWS=500, _MOST_ROUNDS=2))
        spies = {
            name: stack.enter_context(patch.object(*place, autospec=True, side_effect=getattr(*place)))
            for name, place in counted.items()
        }
        for arguments in commands:
            succeed(*arguments)
    return {name: spy.call_count for name, spy in spies.items()}


def jobs(folder, listed, *last):
    """Calls the functions that a JSON object names, and writes what each returned. It ends as `-m margat` would."""
    results = {}
    for name, (function, *arguments) in json.loads(listed).items():
        results[name] = globals()[function](*arguments)
    Path(folder, f"rank{os.environ['RANK']}.json").write_text(json.dumps(results))
    sys.argv[1:] = last
    runpy.run_module("margat", run_name="__main__")


def agent(log, victim, options, train):
    """`torchrun` with this file's `killed`. It forks its workers, so that a restart need import nothing."""
    os.environ["VICTIM"] = victim
    with open(log, "w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    torchrun.main([*options, "--start-method", "fork", "--run-path", __file__, "killed", *map(str, train)])


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as the command does
    {"jobs": jobs, "killed": killed}[sys.argv[1]](*sys.argv[2:])

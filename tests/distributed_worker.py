"""What each rank runs for `test_distributed.py`."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import torch
from helpers import command, small_graph, trainer_for
from test_training import collection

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
        print("agree")


def killed():
    step, mark = Trainer.step, Path(f"{sys.argv[-1]}.killed")

    def fatal(trainer):
        if trainer.place.rank == int(os.environ.get("VICTIM", 1)) and trainer.progress.epoch == 4 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        step(trainer)

    Trainer.step, driver._SOONEST, driver._OVERHEAD = fatal, -1, 1e9
    cli.run(sys.argv[2:])


def in_small_chunks():
    """Each command of a JSON list, on a graph cut as a large one would be. It says how much this rank computed."""
    layerwise.CHUNK_EDGES, evaluation._CHUNK = 3000, 70
    audit._CHUNK, audit._TABLE_ROWS, audit._MOST_ROUNDS = 300, 500, 2
    counted = {
        "blocks": (layerwise, "block_of"),
        "summaries": (evaluation._Evaluation, "of_chunk"),
        "judged": (audit, "_judged"),
    }
    with ExitStack() as stack:
        spies = {
            name: stack.enter_context(patch.object(*place, autospec=True, side_effect=getattr(*place)))
            for name, place in counted.items()
        }
        for arguments in json.loads(sys.argv[2]):
            result = command(*arguments)
            assert result.status == 0, result.err
    Path(sys.argv[3] + os.environ.get("RANK", "")).write_text(
        json.dumps({k: spy.call_count for k, spy in spies.items()})
    )


{"gradients": compare, "killed": killed, "chunks": in_small_chunks}[sys.argv[1]]()

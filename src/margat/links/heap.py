"""Keeps the highest of many scores, inside a kernel."""

from typing import Any

import numpy as np

from margat._jit import IN_LOOPS, jit


@jit
def new_heap(size: int) -> tuple[Any, Any]:
    """Scores and their nodes, with the lowest score first. Only a score above 0 can enter."""
    return np.zeros(size, np.float32), np.full(size, -1, np.int64)


def _replace_lowest(scores: Any, nodes: Any, score: float, node: int) -> None:
    place, last = 0, len(scores) - 1
    while 2 * place < last:
        child = 2 * place + 1
        child += scores[min(child + 1, last)] < scores[child]  # with no branch, which would be guessed wrongly
        if scores[child] >= score:
            break
        scores[place], nodes[place], place = scores[child], nodes[child], child
    scores[place], nodes[place] = score, node


replace_lowest = jit(_replace_lowest, **IN_LOOPS)


@jit
def sort_heap(scores: Any, nodes: Any) -> None:
    """With the highest first."""
    for last in range(len(scores) - 1, 0, -1):
        lowest, node = scores[0], nodes[0]
        replace_lowest(scores[:last], nodes[:last], scores[last], nodes[last])
        scores[last], nodes[last] = lowest, node

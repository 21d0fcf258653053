"""What is predicted: one class, several labels or a number. Nothing outside this package asks which."""

import numpy as np

from margat.tasks.amounts import Amounts
from margat.tasks.classes import Classes
from margat.tasks.multilabel import MultiLabel
from margat.tasks.net_amounts import NetAmounts
from margat.tasks.numbers import Numbers
from margat.tasks.task import METRIC_NAMES, Task

TASKS: dict[str, type[Task]] = {task.kind: task for task in (Classes, MultiLabel, Numbers, Amounts, NetAmounts)}

__all__ = ["METRIC_NAMES", "TASKS", "Amounts", "Classes", "MultiLabel", "Numbers", "Task", "task_for"]


def task_for(y: np.ndarray) -> type[Task]:
    """The kind of task that these labels pose."""
    if y.ndim == 2:
        return MultiLabel
    return Numbers if y.dtype.kind == "f" else Classes

"""What is predicted: one class, several labels or a number. Nothing outside this package asks which."""

import numpy as np

from margat.database import Examples
from margat.tables.schemas.schema import Question
from margat.tasks.amounts import Amounts
from margat.tasks.classes import Classes
from margat.tasks.multilabel import MultiLabel
from margat.tasks.net_amounts import NetAmounts
from margat.tasks.numbers import Numbers
from margat.tasks.task import METRIC_NAMES, Task

TASKS: dict[str, type[Task]] = {task.kind: task for task in (Classes, MultiLabel, Numbers, Amounts, NetAmounts)}

__all__ = ["METRIC_NAMES", "TASKS", "Amounts", "Classes", "MultiLabel", "Numbers", "Task", "fit_task", "task_for"]


def task_for(y: np.ndarray) -> type[Task]:
    """The kind of task that these labels pose."""
    if y.ndim == 2:
        return MultiLabel
    return Numbers if y.dtype.kind == "f" else Classes


def fit_task(train: Examples, question: Question | None) -> Task:
    if question is None:
        return task_for(train.labels).fit(train)
    if question.comparison is not None:  # what is looked for is that the answer is true, however common that is
        task = Classes.fit(train)
        return task.model_copy(update={"positive": task.classes.index("true")})
    if not question.adds_up:
        return Numbers.fit(train)
    return (NetAmounts if (train.labels < 0).any() else Amounts).fit(train)

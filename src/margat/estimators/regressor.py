"""`NodeRegressor`."""

from dataclasses import replace
from typing import Any

import numpy as np

from margat.errors import MargatError, warn
from margat.estimators.base import Source
from margat.estimators.estimator import NodeEstimator
from margat.reading.dataset import Dataset
from margat.tables.columns.types import LabelFormat
from margat.tasks import Numbers, task_for


class NodeRegressor(NodeEstimator):
    """Learns a number for each node or entity. `settings` override the preset's."""

    _task_type, _sklearn_type, _score_metric = Numbers, "regressor", "r2"

    def _for_training(self, dataset: Dataset) -> Dataset:
        """Whole numbers may have passed for classes."""
        if task_for(dataset.examples.labels) is Numbers:
            return dataset
        if dataset.tables is not None and dataset.examples.labels.ndim == 1:
            as_numbers = dataset.tables.schema.model_copy(update={"label_format": LabelFormat(type="number")})
            dataset = dataset.read_by(as_numbers)
        examples = dataset.examples
        if task_for(examples.labels) is not Numbers and examples.classes is None and not examples.has_label.all():
            missing = len(examples) - examples.has_label.sum()
            warn(f"y holds whole numbers only, so the {missing:,} that are -1 or NaN count as unlabelled.")
        return replace(dataset, examples=replace(examples, labels=Numbers.values_of(examples), classes=None))

    def predict(self, graph: Source, nodes: Any = None, *, all_labels: bool = False, as_of: Any = None) -> np.ndarray:
        """Each node's expected value."""
        return self._run.task.decide(self._predictions(graph, nodes, all_labels, as_of))

    def predict_interval(
        self, graph: Source, nodes: Any = None, *, all_labels: bool = False, as_of: Any = None
    ) -> np.ndarray:
        """For each node, the low and the high end of an interval that holds nine values in ten."""
        if reason := self._run.task.why_no_interval():
            raise MargatError(reason)
        return self._predictions(graph, nodes, all_labels, as_of)[:, 1:]

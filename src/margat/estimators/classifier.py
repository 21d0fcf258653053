"""`NodeClassifier`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from margat.errors import MargatError
from margat.estimators.base import Source
from margat.estimators.estimator import NodeEstimator
from margat.reading.dataset import Dataset
from margat.tasks import task_for
from margat.tasks.categorical import Categorical


class NodeClassifier(NodeEstimator):
    """Learns a class, or several labels, for each node or entity. `settings` override the preset's."""

    _task_type, _sklearn_type, _score_metric = Categorical, "classifier", "accuracy"

    def _for_training(self, dataset: Dataset) -> Dataset:
        if issubclass(task_for(dataset.examples.labels), Categorical):
            return dataset
        labels = dataset.tables and dataset.tables.labels
        raise MargatError(
            (labels and labels.doubt)
            or "The labels are measurements, not class numbers. Use NodeRegressor, or read them with the type category."
        )

    @property
    def _task(self) -> Categorical:
        assert isinstance(self._run.task, Categorical)
        return self._run.task

    @property
    def classes(self) -> list[str]:
        """The name of each class number."""
        return list(self._task.classes)

    @property
    def classes_(self) -> np.ndarray:
        """The classes in the labels' own type, so that `classes_[predict(graph)]` gives labels like the graph's."""
        if self._fitted is None:
            raise AttributeError("This model is not trained yet, so it has no classes_. Call fit(graph) first.")
        return self._task.typed_classes()

    def _class_values(self) -> Mapping[str, Any]:
        is_one_each = self._task.kind == "classes"
        return dict(zip(self.classes, self._task.typed_classes().tolist(), strict=True)) if is_one_each else {}

    def predict_proba(
        self, graph: Source, nodes: Any = None, *, all_labels: bool = False, as_of: Any = None
    ) -> np.ndarray:
        """The probabilities, with a row for each node, or each id in `nodes`, and a column for each of `classes`."""
        return self._predictions(graph, nodes, all_labels, as_of)

    def predict(self, graph: Source, nodes: Any = None, *, all_labels: bool = False, as_of: Any = None) -> np.ndarray:
        """Each node's class number; or, with many labels, a row of 0 and 1."""
        return self._task.decide(self._predictions(graph, nodes, all_labels, as_of))

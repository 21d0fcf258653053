"""`NodeRegressor`."""

from typing import Any

import numpy as np

from margat.errors import MargatError, warn
from margat.estimators.estimator import NodeEstimator, Source
from margat.reading.graph import Graph
from margat.reading.table_graph import TableGraph
from margat.tables.schemas.schema import LabelFormat
from margat.tasks import Numbers, task_for


class NodeRegressor(NodeEstimator):
    """Learns a number for each node. `settings` override the preset's; see docs/settings.md."""

    _task_type, _sklearn_type, _score_metric = Numbers, "regressor", "r2"

    def _for_training(self, graph: Graph) -> Graph:
        """Whole numbers may have passed for classes."""
        if isinstance(graph, TableGraph) and task_for(graph.y) is not Numbers and graph.y.ndim == 1:
            schema = graph._tables.schema.model_copy(update={"label_format": LabelFormat(type="number")})
            graph = graph._read_by(schema)
        if task_for(graph.y) is not Numbers and graph.classes is None and (missing := int((graph.y == -1).sum())):
            warn(f"y holds whole numbers only, so the {missing:,} that are -1 or NaN count as unlabelled.")
        return graph._with(y=Numbers.values_of(graph._examples()), classes=None)

    def predict(self, graph: Source, nodes: Any = None, *, all_labels: bool = False, as_of: Any = None) -> np.ndarray:
        """Each node's expected value."""
        return self._run.task.decide(self._predictions(graph, nodes, all_labels, as_of))

    def predict_interval(
        self, graph: Source, nodes: Any = None, *, all_labels: bool = False, as_of: Any = None
    ) -> np.ndarray:
        """`[nodes, 2]`: the low and high end of an interval that holds nine values in ten."""
        if reason := self._run.task.why_no_interval():
            raise MargatError(reason)
        return self._predictions(graph, nodes, all_labels, as_of)[:, 1:]

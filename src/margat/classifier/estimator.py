"""The Python interface to training, predicting and explaining."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from margat import _files
from margat.classifier.resumable import deferred_interrupt
from margat.classifier.run import Run, check_graph
from margat.classifier.saved import claimed, load_run, save_run
from margat.config import check_request
from margat.config.settings import check_seed
from margat.errors import MargatError
from margat.graph import Graph
from margat.training.checkpoint import data_digests
from margat.training.display import progress_bar
from margat.training.fit import device_named, prepare, train
from margat.training.ranks import Ranks

if TYPE_CHECKING:
    import polars as pl


class NodeClassifier:
    """Learns to classify a graph's nodes. `settings` override the preset's; see docs/settings.md."""

    def __init__(
        self, model: str = "cgat", preset: str = "default", seed: int = 0, *, device: str = "cpu", **settings: Any
    ) -> None:
        self._request = check_request(model, preset, settings)
        self._preset, self._seed, self._device = preset, check_seed(seed), device_named(device)
        self._fitted: Run | None = None

    @property
    def _run(self) -> Run:
        if self._fitted is None:
            raise MargatError("This model is not trained yet. Call fit(graph) first.")
        return self._fitted

    @property
    def classes(self) -> list[str]:
        """The name of each class number."""
        return list(self._run.classes)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that training used."""
        return asdict(self._run.model.settings)

    def fit(self, graph: Graph, *, progress: bool = False) -> "NodeClassifier":
        """Train from scratch. After Ctrl-C, this object holds the best model so far."""
        check_graph(graph)
        trainer = prepare(graph, self._preset, self._request, self._seed, Ranks(device=self._device))

        def after_step() -> bool:
            update()
            return interrupt.is_set()

        with deferred_interrupt() as interrupt, progress_bar(trainer, shown=progress) as update:
            train(trainer, after_step)
        self._fitted = Run.concluded(trainer, graph, self._preset, self._request, data_digests(graph))
        if interrupt.is_set():
            raise KeyboardInterrupt
        return self

    def predict_proba(self, graph: Graph) -> np.ndarray:
        """`[nodes, classes]`, in the order of the graph's nodes and of `classes`."""
        return self._run.probabilities(self._run.aligned(graph))

    def predict(self, graph: Graph) -> np.ndarray:
        """Each node's class number; or, with many labels, a row of 0 and 1."""
        return self._run.model.task.decide(self.predict_proba(graph))

    def evaluate(self, graph: Graph) -> dict[str, dict[str, Any]]:
        """The metrics of each split that has labels, as in `result["test"]["accuracy"]`."""
        return self._run.evaluate(self._run.for_scoring(graph))

    def explain(self, graph: Graph, node: Any, *, heads: bool = False) -> "pl.DataFrame":
        """A row for the node with this id and for each neighbour. `heads` adds the weights per head."""
        from margat.analysis.explain import explain

        return explain(self._run.model, self._run.aligned(graph), node, heads=heads)

    def audit(self, graph: Graph) -> "pl.DataFrame":
        """A row for each distinct edge, the most suspicious first."""
        from margat.analysis.audit import audit_edges
        from margat.analysis.survey import Survey

        return audit_edges(Survey(self._run.model, self._run.aligned(graph)), self._seed).drop("edge")

    def audit_labels(self, graph: Graph) -> "pl.DataFrame":
        """A row for each labelled node, the most doubtful label first."""
        from margat.analysis.labels import audit_labels
        from margat.analysis.survey import Survey

        return audit_labels(Survey(self._run.model, self._run.aligned(graph)), self._seed)

    def report(self, graph: Graph, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline."""
        from margat.analysis.report import render
        from margat.analysis.survey import Survey

        _files.write(Path(path), render(Survey(self._run.model, self._run.for_scoring(graph)), self._seed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run's folder. A run that is already there is replaced, in one step."""
        run = self._run
        with claimed(Path(path)):
            save_run(run, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "cpu") -> "NodeClassifier":
        run = load_run(Path(path), device_named(device))
        classifier = cls(preset=run.preset, seed=run.seed, device=device, **run.request)
        classifier._fitted = run
        return classifier

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self._request.items())
        return f"NodeClassifier({settings[2:]}, preset={self._preset!r}, seed={self._seed})"

"""What `NodeClassifier` and `NodeRegressor` share. The command calls these same methods."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from margat import _files
from margat._workers import device_named, joined, on_any, restarts
from margat.errors import MargatError
from margat.estimators.base import Estimator, FilePath, Source
from margat.estimators.frames import Frame
from margat.export.query import query_text
from margat.export.table import answers_from, described, input_table
from margat.reading.dataset import Dataset
from margat.reading.graph import Graph, dataset_of
from margat.run.folder import locked
from margat.run.run import Run
from margat.run.saving import load_run, save_run
from margat.run.training import Destination, Interrupted, train
from margat.tasks import Task

if TYPE_CHECKING:
    from margat.analysis.graph_analysis import GraphAnalysis

_DEFAULT_TRIALS = 30


def _with_rows_to_predict(graph: Graph | Dataset) -> Dataset:
    dataset = dataset_of(graph)
    dataset.target.check_can("rows")
    return dataset


class NodeEstimator(Estimator[Run], ABC):
    """`settings` override the preset's; see docs/reference/settings.md."""

    _task_type: ClassVar[type[Task]]
    _score_metric: ClassVar[str]

    @abstractmethod
    def _for_training(self, dataset: Dataset) -> Dataset:
        """The graph with labels of the kind that this estimator learns, or an error."""

    def fit(
        self,
        graph: Graph | Dataset,
        *,
        progress: bool = False,
        out: FilePath | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> Self:
        """Train from scratch. After Ctrl-C, this object holds the best model so far.

        With `out`, checkpoints and then the run go into that folder, `resume` goes on from them, and
        processes that `torchrun` started share the work. Only the first of those gets the model.
        """
        dataset = self._for_training(_with_rows_to_predict(graph))
        if out is None and resume:
            raise MargatError("resume=True needs the folder of the run to resume. Pass it as out=.")
        with nullcontext() if out is None else joined(self._device):
            destination = None if out is None else Destination(Path(out), on_any(resume or restarts() > 0), overwrite)
            try:
                self._fitted = train(dataset, self._request, self._device, destination=destination, progress=progress)
                return self
            except Interrupted as interrupt:
                self._fitted = interrupt.run
        raise KeyboardInterrupt

    def tune(
        self,
        graph: Graph | Dataset,
        out: FilePath,
        *,
        trials: int | None = None,
        minutes: float | None = None,
        overwrite: bool = False,
        progress: bool = False,
    ) -> Self:
        """Search for settings, keep the best model, and save it in `out`. The same call goes on from there.

        The constructor's settings stay fixed. `trials_` counts the trials so far.
        """
        from margat.tuning import Search

        dataset = self._for_training(_with_rows_to_predict(graph))
        if trials is None and minutes is None:
            trials = _DEFAULT_TRIALS
        search = Search(dataset, Path(out), self._request, self._device, progress)
        self._fitted, self.trials_ = search.run(trials, minutes, overwrite=overwrite)
        return self

    def _predictions(self, graph: Source, nodes: Any, all_labels: bool, as_of: Any) -> np.ndarray:
        return self._run.task.predictions(self._run.answers(graph, nodes, as_of=as_of, all_labels=all_labels).outputs)

    def predict_table(
        self,
        graph: Source,
        nodes: Any = None,
        *,
        all_labels: bool = False,
        coverage: float | None = None,
        as_of: Any = None,
    ) -> Frame:
        """The table that `margat predict` writes.

        Here and in the other methods of a trained model, `graph` may also be a frame, a dictionary of frames by table,
        or a path. `nodes` lists the ids to score. With `all_labels`, the model may read validation and test labels.
        A question is answered for each entity `as_of` a time, which by default is just after the last row.

        A `coverage`, such as 0.9, gives sets of classes, or intervals, that hold that share of the true labels.
        """
        graph = self._run.dataset_of(graph, self._run.target.ask(as_of, nodes))
        answers = self._run.answers(graph, nodes, as_of=as_of, all_labels=all_labels)
        return self._output(self._run.predicted_table(answers, coverage), graph)

    def inputs(self, graph: Source, nodes: Any = None, *, all_labels: bool = False, as_of: Any = None) -> Frame:
        """The table that the trees read: the rows of `predict_table`, with a column for each input that is used."""
        graph = self._run.dataset_of(graph, self._run.target.ask(as_of, nodes))
        return self._output(input_table(self._run, graph, nodes, as_of=as_of, all_labels=all_labels).frame, graph)

    def describe_inputs(self, frame: Source) -> Frame:
        """Say what each column of a table from `inputs` holds, and give its share of the model."""
        return self._output(described(self._run, frame), None)

    def sql(self, dialect: str, *, as_of: Any = None) -> str:
        """One SELECT that gives the table of `inputs`, for "duckdb", "postgres" or "spark"."""
        return query_text(self._run, dialect, as_of)

    def predict_inputs(self, frame: Source, *, coverage: float | None = None) -> Frame:
        """The same as `predict_table`, worked out from a table of `inputs` alone."""
        return self._output(self._run.predicted_table(answers_from(self._run, frame), coverage), None)

    def review(
        self,
        graph: Source,
        *,
        top: int = 100,
        class_name: str | None = None,
        all_labels: bool = False,
        as_of: Any = None,
        nodes: Any = None,
        since: Any = None,
        until: Any = None,
    ) -> Frame:
        """The table that `margat review` writes: the `top` unlabelled nodes to look at, with their reasons.

        Only the ids of `nodes` count, and only rows from `since` up to `until`. Each is a time, or an age such as "7d".
        """
        from margat.analysis.explain import Explainer
        from margat.analysis.review import first_of_slices, review, waiting_rows

        graph = self._run.dataset_of(graph, self._run.target.ask(as_of))
        nodes = first_of_slices(self._run, graph, top, class_name, as_of) if nodes is None else nodes
        explainer = Explainer.reading(self._run, graph, self._run.target.ask(as_of, nodes), all_labels=all_labels)
        queue, _ = review(explainer, waiting_rows(explainer.prepared, nodes, since, until), top, class_name)
        return self._output(queue, graph)

    def embed(self, graph: Source, *, as_of: Any = None) -> np.ndarray:
        """The vector that the network has learned for each node, as an array of `[nodes, width]`."""
        return self._run.embed(self._run.read(graph, ask=self._run.target.ask(as_of)).encoded)

    def evaluate(
        self,
        graph: Source,
        *,
        intervals: bool = False,
        budgets: Sequence[int] | None = None,
        precision: float | None = None,
        recall: float | None = None,
        coverage: float | None = None,
        class_name: str | None = None,
    ) -> dict[str, dict[str, Any]]:
        """The metrics of each split that has labels, as in `result["test"]["accuracy"]`.

        With any keyword, the validation and test splits also get `decisions`. The keywords mean what the options of
        `margat evaluate` do, and `intervals` asks for the 95% intervals alone.
        """
        from margat.analysis.decisions import decision_scores

        run = self._run
        prepared = run.read(graph, scoring=True)
        outputs = run.outputs(prepared.encoded)
        metrics = run.evaluate(prepared, outputs)
        goals = {"precision": precision, "recall": recall}
        if not intervals and all(each is None for each in (budgets, precision, recall, coverage, class_name)):
            return metrics
        decisions = decision_scores(
            run, prepared, outputs, metrics, budgets=budgets, goals=goals, coverage=coverage, class_name=class_name
        )
        return metrics | {split: metrics[split] | {"decisions": each} for split, each in decisions.items()}

    def score(self, graph: Source) -> float:
        """Accuracy, or R² for numbers, on the test nodes."""
        score = self.evaluate(graph).get("test", {}).get(self._score_metric)
        if score is None:
            raise MargatError("The graph has too few labelled test nodes to score. evaluate() scores the other splits.")
        return score

    def explain(
        self, graph: Source, node: Any, *, heads: bool = False, all_labels: bool = False, as_of: Any = None
    ) -> Frame:
        """A row for the node with this id, or `TABLE/ID`, and for each neighbour. `heads` adds the weights per head."""
        from margat.analysis.explain import Explainer
        from margat.analysis.explanation_table import explain

        run, graph = self._run, self._run.dataset_of(graph, self._run.target.ask(as_of))
        explainer = Explainer.reading(
            run, graph, run.target.ask(as_of, run.target.entities_named(node)), all_labels=all_labels
        )
        return self._output(explain(run, explainer.prepared, node, heads=heads, explainer=explainer), graph)

    def _analysis(self, graph: Source) -> "GraphAnalysis":
        from margat.analysis.graph_analysis import GraphAnalysis

        self._run.target.check_can("audit")
        return GraphAnalysis(self._run, self._run.read(graph, scoring=True))

    def audit(self, graph: Source) -> Frame:
        """A row for each distinct edge, the most suspicious first."""
        from margat.analysis.audit import audit_edges

        graph = self._run.dataset_of(graph)
        return self._output(audit_edges(self._analysis(graph)).drop("edge"), graph)

    def audit_labels(self, graph: Source) -> Frame:
        """A row for each labelled node, the most doubtful label first."""
        from margat.analysis.labels import audit_labels

        graph = self._run.dataset_of(graph)
        return self._output(audit_labels(self._analysis(graph)).drop("node"), graph)

    def report(self, graph: Source, path: FilePath, *, as_of: Any = None, show: Sequence[str] = ()) -> None:
        """Write one HTML file that works offline. Of the columns, it has those that matter and those to `show`."""
        from margat.report.page import render

        _files.write(Path(path), render(self._run, graph, as_of=as_of, show=show))

    def save(self, path: FilePath) -> None:
        """Write the run's folder. A run that is already there is replaced, in one step."""
        run = self._run
        with locked(Path(path)):
            save_run(run, Path(path))

    @classmethod
    def load(cls, path: FilePath, *, device: str = "cpu") -> Self:
        """Open the folder that `save` or `margat train` wrote. No code from the folder is run."""
        run = load_run(Path(path), device_named(device))
        if not isinstance(run.task, cls._task_type):
            raise MargatError(
                f"{path}: this run predicts {run.task.kind}, which {cls.__name__} doesn't. NodeRegressor.load opens a "
                "run that predicts numbers, and NodeClassifier.load any other."
            )
        estimator = cls(preset=run.request.preset, seed=run.request.seed, device=device, **run.request.overrides)
        estimator._fitted = run
        return estimator

"""`LinkPredictor`. The command calls these same methods."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

from margat import _files, _progress
from margat._workers import device_named
from margat.config.links import link_settings
from margat.estimators.base import Estimator, FilePath, Source
from margat.estimators.frames import Frame
from margat.links.verdicts import audit_table, with_verdicts
from margat.reading.dataset import Dataset
from margat.reading.graph import Graph, dataset_of
from margat.run.folder import check_free, locked
from margat.run.link_run import LinkRun
from margat.run.link_saving import load_link_run, save_link_run
from margat.run.link_training import train_links


class LinkPredictor(Estimator[LinkRun]):
    """Finds missing links, the next ones and false ones. `settings` override the defaults for links.

    Wherever a trained one takes a `graph`, that may be a frame, a dictionary of frames by table, or a path.
    """

    def set_params(self, **params: Any) -> Self:
        link_settings(super().set_params(**params)._request)
        return self

    def fit(
        self, graph: Graph | Dataset, *, progress: bool = False, out: FilePath | None = None, overwrite: bool = False
    ) -> Self:
        """Learn from the graph's own links, of which some are held out for the scores.

        With `out`, save the run there.
        """
        dataset = dataset_of(graph)
        with _progress.shown(progress), nullcontext() if out is None else locked(Path(out)):
            if out is not None:
                check_free(Path(out), resume=False, overwrite=overwrite)
            self._fitted = train_links(dataset, self._request, self._device)
            if out is not None:
                save_link_run(self._fitted, Path(out))
        return self

    def recommend(
        self,
        graph: Source,
        sources: Any = None,
        *,
        top: int = 10,
        as_of: Any = None,
        new_only: bool = False,
        reasons: bool = False,
    ) -> Frame:
        """The `top` targets of these sources, or of all: source, target, rank and score.

        Known links come up only where they have times and repeat, and with `new_only` never.
        """
        run, graph = self._run, self._run.dataset_of(graph)
        best = run.recommend(run.read(graph), sources, top=top, as_of=as_of, new_only=new_only, reasons=reasons)
        return self._output(best, graph)

    def predict(self, graph: Source, pairs: Any, *, as_of: Any = None, reasons: bool = False) -> Frame:
        """Score a frame or a file of `source` and `target`, in its order.

        If it has the run's time column, each pair is scored as of its own time.
        """
        run, graph = self._run, self._run.dataset_of(graph)
        return self._output(run.score_pairs(run.read(graph), pairs, as_of=as_of, reasons=reasons), graph)

    def evaluate(self, graph: Source, *, top: int = 10) -> dict[str, dict[str, Any]]:
        """How well the held-out links are found among the `top`, as in `result["test"]["ndcg"]`."""
        return self._run.evaluate(self._run.read(graph), top)

    def audit(self, graph: Source, reviewed: Any = None) -> Frame:
        """A row for each distinct link, the most suspicious first.

        `reviewed` is a frame or a file of `source`, `target` and `false`. The model learns from it, and keeps it.
        """
        run, graph = self._run, self._run.dataset_of(graph)
        scorer = run.read(graph)
        if reviewed is not None:
            run.verdicts = with_verdicts(scorer.graph, run.verdicts, reviewed)
        return self._output(audit_table(scorer, run.verdicts, run.request.seed).drop("link"), graph)

    def report(self, graph: Source, path: FilePath, *, as_of: Any = None, show: Sequence[str] = ()) -> None:
        """Write one HTML file that works offline. It holds ids, and the cells of the columns that `show` names."""
        from margat.report.links import render

        _files.write(Path(path), render(self._run, graph, as_of, show))

    def save(self, path: FilePath) -> None:
        """Write the run's folder. A run that is already there is replaced, in one step."""
        run = self._run
        with locked(Path(path)):
            save_link_run(run, Path(path))

    @classmethod
    def load(cls, path: FilePath, *, device: str = "cpu") -> Self:
        """Open the folder that `save` or `margat train` wrote. No code from the folder is run."""
        run = load_link_run(Path(path), device_named(device))
        estimator = cls(seed=run.request.seed, device=device, **run.request.overrides)
        estimator._fitted = run
        return estimator

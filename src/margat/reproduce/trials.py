"""One training run of an experiment, and the ledger that lets an experiment resume."""

import hashlib
import json
import tempfile
import time
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

import margat
from margat import _files
from margat.analysis.smoothing import spread
from margat.config import Request
from margat.database.digests import digest
from margat.datasets.public import DATASETS, load_dataset
from margat.models.predictor import Internals
from margat.reading.dataset import Dataset
from margat.reproduce.corruptions import corrupt
from margat.run.run import Run
from margat.run.training import job_for, train
from margat.tables.split_names import TEST


@dataclass(frozen=True)
class Trial:
    dataset: str
    preset: str
    seed: int  # also picks the split, where a data set has several
    request: dict[str, Any] = field(default_factory=dict)  # the model and the settings that differ
    train_on: str = ""  # see `corrupt`
    test_on: tuple[str, ...] = ("",)  # none, when only validation scores are wanted
    extra: str = ""  # "curves", "audit", or "tune:MINUTES"

    @property
    def split(self) -> int:
        return self.seed % DATASETS[self.dataset][1]


def test_score(changes: str) -> str:
    """The field of a trial's row that holds its score on the graph with these changes."""
    return f"test {changes}".strip()


@lru_cache(maxsize=2)
def dataset(name: str, split: int) -> Dataset:
    return load_dataset(name, split=split).dataset


@cache
def _checksum(name: str, split: int) -> str:
    graph = dataset(name, split)
    digests = [graph.target.digests(graph.encoded, graph.examples), digest(graph.examples.labels, graph.examples.part)]
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]


@cache
def _code_version() -> str:
    """A checksum of the package's source."""
    files = sorted(path for path in Path(margat.__file__).parent.rglob("*") if path.suffix in (".py", ".toml"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _request(trial: Trial) -> Request:
    return Request.of(trial.preset, trial.seed, **trial.request)


def _trained(trial: Trial, graph: Dataset) -> tuple[Run, dict[str, Any]]:
    """The run, and what a search adds to the trial's row."""
    kind, _, minutes = trial.extra.partition(":")
    if kind != "tune":
        run = train(graph, _request(trial))
        assert run is not None
        return run, {}
    from margat.tuning import Search

    with tempfile.TemporaryDirectory() as folder:
        search = Search(graph, Path(folder), _request(trial), "cpu")
        run, count = search.run(None, float(minutes), overwrite=False)
    return run, {"trials": count, "settings": run.settings.model_dump()}


def _measure(trial: Trial) -> dict[str, Any]:
    clean, start = dataset(trial.dataset, trial.split), time.perf_counter()
    graph = corrupt(clean, trial.train_on, trial.seed)
    run, search = _trained(trial, graph)
    result: dict[str, Any] = {
        "seconds": round(time.perf_counter() - start, 1),
        "threads": torch.get_num_threads(),
        "epochs": len(run.history),
        "best_epoch": run.best_epoch,
        "val": run.merit,
        **search,
    }
    for changes in trial.test_on:
        encoded, layers = run.read(corrupt(clean, changes, trial.seed), scoring=True).encoded, list[np.ndarray]()
        predictions = run.task.predictions(run.outputs(encoded, internals=Internals(layers.append)))
        tested = clean.examples.flags(TEST)
        scores = run.task.scores(clean.examples.labels[tested], predictions[tested])
        result[test_score(changes)] = scores[run.settings.metric]
        result.setdefault("calibration_error", scores["calibration_error"])
        if trial.extra == "curves":
            for name in ("loss", "train_accuracy", "val_score"):
                result[name] = [round(row[name], 4) for row in run.history]
            result["spread"] = [round(spread(hidden), 6) for hidden in layers]
    if trial.extra == "audit":
        from margat.reproduce.audits import measure_audit

        result |= measure_audit(run, clean, graph, trial.seed)
    return result


class Ledger:
    """Finished trials, one JSON line each. Several processes can share it."""

    def __init__(self, folder: Path) -> None:
        with _files.explained(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._path, self._lock = folder / "trials.jsonl", FileLock(folder / ".lock")
        self._rows: dict[str, dict[str, Any]] = {}
        self._read = 0

    def _catch_up(self) -> None:
        """Read what was added since, and cut off a line that a killed process left unfinished."""
        with self._path.open("ab+") as file:
            file.seek(self._read)
            for line in file:
                if not line.endswith(b"\n"):
                    file.truncate(self._read)
                    break
                self._read += len(line)
                row = json.loads(line)
                self._rows[row["key"]] = row

    def row(self, trial: Trial) -> dict[str, Any]:
        """The trial's results. It runs unless the same settings have run on the same data, with the same code."""
        graph = corrupt(dataset(trial.dataset, trial.split), trial.train_on, trial.seed)
        settings = job_for(graph, _request(trial))[0].plan.settings.model_dump()
        facts = {name: getattr(trial, name) for name in ("dataset", "seed", "train_on", "test_on", "extra")}
        facts |= {"data": _checksum(trial.dataset, trial.split), "settings": settings}
        key = hashlib.sha256(json.dumps([facts, _code_version()], sort_keys=True).encode()).hexdigest()[:16]
        with _files.explained(self._path), self._lock:
            self._catch_up()
        if key not in self._rows:
            line = json.dumps({"key": key, **facts, **_measure(trial)}, separators=(",", ":"))
            with _files.explained(self._path), self._lock:
                self._catch_up()
                with self._path.open("a", encoding="utf-8") as file:
                    print(line, file=file)
                self._catch_up()
        return self._rows[key]

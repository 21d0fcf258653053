"""All that a run knows of how far its links can be trusted, and what it does about that.

The rows of a database stay, and the model is told the doubt in each: an odd but true row often matters most. The
doubted edges of a plain graph are set aside, since its network would mix their ends' classes.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from margat._arrays import under
from margat._progress import step
from margat.database import Database
from margat.errors import warn
from margat.inputs.words import share
from margat.training.job import Job
from margat.trust.arrivals import Arrivals
from margat.trust.aside import SetAside
from margat.trust.judge import LinkJudge
from margat.trust.known import KnownGraph
from margat.trust.noisy_links import judges_of_noisy_links

DOUBTFUL = 0.5  # above which an edge that arrives after training is set aside
_DOUBT_OF_ALIKE = 0.25  # in an edge that screening set aside though its ends agree. It was chosen on Polblogs.


def _labels(job: Job) -> np.ndarray:
    """Those of training and of validation, by row."""
    return job.train.joined(job.val).labels_by_row(job.encoded.database.num_nodes)


@dataclass(frozen=True)
class Trust:
    judges: dict[str, LinkJudge] = field(default_factory=dict)  # of a database's noisy links, by their names
    aside: SetAside | None = None  # the edges of a plain graph that training did without
    known: KnownGraph | None = None  # by which that graph's later edges are judged

    @classmethod
    def learned(cls, job: Job) -> Self:
        database, settings = job.encoded.database, job.plan.settings
        if not settings.screening:
            return cls()
        with step("Looking for wrong links"):
            if database.topology.typed:
                return cls(judges_of_noisy_links(database, job.plan.seed) if settings.has_trees else {})
            from margat.trust.screening import screen  # which loads PyTorch

            return cls(aside=screen(job.encoded, _labels(job), job.validates))

    def knowing(self, database: Database, job: Job, predictions: np.ndarray) -> Self:
        """Given the trained model's `predictions` for the nodes of `database`."""
        if not job.plan.settings.screening or database.topology.typed:
            return self
        task, trained = job.plan.task, job.encoded.topology
        if (homophily := task.homophily(trained.index, _labels(job))) is None:
            return self
        beliefs = predictions.copy()
        beliefs[job.train.rows] = task.label_memberships(job.train.labels)
        return replace(self, known=KnownGraph.of(database, trained.in_degree, beliefs, homophily[1]))

    def with_doubts(self, database: Database) -> Database:
        return replace(database, doubts=self.judges) if self.judges else database

    def arrivals(self, database: Database) -> Arrivals | None:
        return None if self.known is None else Arrivals(self.known, database)

    def set_aside(self, database: Database, *, has_training_rows: bool) -> np.ndarray | None:
        """Flags the edges to do without."""
        flags = self.aside.flags(database) if self.aside is not None and has_training_rows else None
        if (arrivals := self.arrivals(database)) is None or not (late := arrivals.doubts > DOUBTFUL).any():
            return flags
        warn(
            f"Of the edges that training didn't see, {late.sum():,} join nodes that seemed to be of different classes, "
            "so the model does without them. If they are true, train again."
        )
        return late if flags is None else flags | late

    def doubts(self, database: Database, beliefs: np.ndarray) -> np.ndarray:
        """In each edge that the model didn't train with, since it was set aside or came later. Any other has none.

        An edge that was set aside has not swayed the model's `beliefs` in its ends' classes, so those can judge it.
        """
        arrivals = self.arrivals(database)
        doubts = np.zeros(database.num_edges) if arrivals is None else arrivals.doubts
        if self.aside is not None:
            screened = self.aside.flags(database)
            first, second = beliefs[database.edge_index[:, screened]]
            doubts[screened] = 1 - (1 - _DOUBT_OF_ALIKE) * (first * second).sum(1)
        return doubts

    def findings(self) -> list[str]:
        """What training tells the user."""
        if not self.judges:
            return [] if self.aside is None else [str(self.aside)]
        shares = ", ".join(f"{share(judge.share)} of {name}" for name, judge in self.judges.items())
        return [f"Some links look wrong: about {shares}. The model is told its doubt in each, and `audit` ranks them."]

    def state(self) -> dict[str, Any]:
        """Its arrays and plain JSON. `frames` has the rest."""
        parts = {f"judges.{number}": judge.state() for number, judge in enumerate(self.judges.values())}
        if self.known is not None:
            parts["known"] = self.known.state()
        return {f"{part}.{name}": value for part, state in parts.items() for name, value in state.items()}

    def frames(self) -> dict[str, pl.DataFrame | None]:
        return {
            "aside": None if self.aside is None else self.aside.ends,
            "known": None if self.known is None else self.known.ids.to_frame("id"),
        }

    @classmethod
    def restored(cls, state: dict[str, Any], parts: dict[str, bytes], evidence: str) -> Self:
        """`parts` has the `frames`, as Parquet."""
        count = sum(name.endswith(".steps") for name in state)
        judges = [LinkJudge.restored(under(f"judges.{number}.", state)) for number in range(count)]
        return cls(
            {judge.clues.step.link: judge for judge in judges},
            SetAside(pl.read_parquet(parts["aside"]), evidence) if "aside" in parts else None,
            KnownGraph.restored(pl.read_parquet(parts["known"])["id"], under("known.", state))
            if "known" in parts
            else None,
        )

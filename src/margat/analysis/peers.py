"""What is usual: the examples that one is compared with. If it has a time, they are of that time or just before."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from margat.database import Examples
from margat.features.cells import Cell, node_cells
from margat.features.encoded import EncodedDatabase
from margat.inputs import Input, compute
from margat.inputs.facts import usual_of
from margat.run.run import Prepared

_MOST_PEERS = 5000
_FEWEST_PEERS = 30  # with fewer, what was usual in training takes their place
_PERIODS, _LEAST_PERIOD = 10, 100  # into which rows with times of their own are cut, and the rows of each
_EARLIER_PEERS = 500  # of each such period
_MOST_RANKED, _MOST_FITTED = 500, 2000
_RIDGE = 0.3  # beside correlations. It keeps two inputs that move together from getting opposite signs.


def _ranks(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`[rows, columns]`, from 0 to 1 among the `ordered` rows. An empty value is the lowest, as the trees have it."""
    ranks = np.empty(values.shape[::-1], np.float32)
    for rank, known, column in zip(ranks, ordered, np.nan_to_num(values.T, nan=-np.inf), strict=True):
        rank[:] = np.searchsorted(known, column, "left") + np.searchsorted(known, column, "right")
    return ranks.T / (2 * ordered.shape[1])


def _at_most(rows: np.ndarray, count: int) -> np.ndarray:
    """Drawn at random, since every seventh row of a file might be of one weekday."""
    return rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def _standardised(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(0)
    return centred / np.linalg.norm(centred, axis=0).clip(1e-6)


@dataclass(frozen=True, eq=False)
class Peers:
    encoded: EncodedDatabase
    examples: Examples
    inputs: list[Input]
    values: np.ndarray  # [peers, inputs]

    @cached_property
    def usual(self) -> np.ndarray:
        """Each input's median, or empty if it mostly is. For labels, whose shares are mostly 0, it is the mean."""
        usual = np.full(len(self.inputs), np.nan, np.float32)
        for place, column in enumerate(self.values.T):
            if self._are_of_labels[place] and not np.isnan(column).all():
                usual[place] = np.nanmean(column)
            elif np.isnan(column).mean() <= 0.5:
                usual[place] = usual_of(column)
        return usual

    def of_cell(self, cell: Cell) -> np.ndarray:
        """Of their own rows."""
        if (own := Input(column=cell)) in self._places:
            return self.values[:, self._places[own]]
        return node_cells(self.encoded.database, 0, [cell], self.examples.rows)[:, 0]

    @cached_property
    def _places(self) -> dict[Input, int]:
        return {each: place for place, each in enumerate(self.inputs)}

    # How the inputs move together

    @cached_property
    def _sample(self) -> np.ndarray:
        return self.values[:: 1 + len(self.values) // _MOST_RANKED]

    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.sort(np.nan_to_num(self._sample.T, nan=-np.inf))

    @cached_property
    def _middles(self) -> np.ndarray:
        """The ranks of the `usual` values, and of what a sentence calls usual, which is never empty."""
        stated = [
            usual_of(column) if np.isnan(usual) else usual
            for usual, column in zip(self.usual, self.values.T, strict=True)
        ]
        return _ranks(self._ordered, np.array([self.usual, stated], np.float32))

    @cached_property
    def _are_of_labels(self) -> np.ndarray:
        return np.array([each.column is not None and each.column.part == "label" for each in self.inputs], bool)

    def deviations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In ranks, from the usual: as a model reads the values, and as a sentence tells them, where none is empty."""
        ranks, labels = _ranks(self._ordered, values), self._are_of_labels
        read, told = ranks - self._middles[0], np.where(np.isnan(values), 0, ranks - self._middles[1])
        # The mean share of a class may lie in a wide gap, with few ranks between it and a share of nearly all.
        gaps = np.nan_to_num(values[:, labels] - self.usual[labels]).clip(-1, 1)
        for each in (read, told):
            each[:, labels] = np.where(np.abs(gaps) > np.abs(each[:, labels]), gaps, each[:, labels])
        return read, told

    def slopes(self, outputs: np.ndarray, among: np.ndarray) -> np.ndarray:
        """`[inputs, outputs]`: a ridge regression of some `outputs` on the deviations of the flagged inputs."""
        slopes, step = np.zeros((len(self.inputs), outputs.shape[1])), 1 + len(outputs) // _MOST_FITTED
        if len(outputs) == len(self.values) and among.any():
            x = self.deviations(self.values[::step])[0][:, among].astype(np.float64)
            sizes, x = np.linalg.norm(x - x.mean(0), axis=0).clip(1e-3), _standardised(x)
            fitted = np.linalg.solve(x.T @ x + _RIDGE * np.eye(len(sizes)), x.T @ outputs[::step])
            slopes[among] = fitted / sizes[:, None]
        return slopes

    @cached_property
    def correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """`[inputs, inputs]`: of each kind of `deviations` with the first kind."""
        read, told = map(_standardised, self.deviations(self._sample))
        both = read.T @ read, told.T @ read
        constant = np.flatnonzero(~read.any(0))
        for each in both:
            each[constant, constant] = 1
        return both


class PeerFinder:
    """A question's entities have those that are asked at the same time.

    Dated rows are cut into periods, and have rows from just before their own. The first has none, and so has itself.
    """

    def __init__(self, prepared: Prepared, inputs: list[Input], in_training: np.ndarray) -> None:
        self.encoded, self.inputs, self._in_training = prepared.encoded, inputs, in_training
        self._found: dict[int, Peers] = {}
        everyone = prepared.encoded.examples()
        times = prepared.target.asked_at(everyone)
        self._by_time = None if times is None or prepared.target.makes_labels else np.argsort(times, kind="stable")
        if times is not None and self._by_time is not None:
            count = int(np.clip(len(times) // _LEAST_PERIOD, 1, _PERIODS))
            times = times[self._by_time[np.arange(count) * len(times) // count]]
        self._starts = np.empty(0) if times is None else np.unique(times)[1:]
        self._periods = self.periods_of(everyone)

    def periods_of(self, examples: Examples) -> np.ndarray:
        if examples.time is None:
            return np.zeros(len(examples), np.int64)
        return np.searchsorted(self._starts, examples.time, "right")

    def _rows_for(self, period: int) -> np.ndarray:
        if self._by_time is None or period == 0:
            return _at_most(np.flatnonzero(self._periods == period), _MOST_PEERS)
        earlier = self._by_time[: np.count_nonzero(self._periods < period)]
        in_last_period = int(np.count_nonzero(self._periods == period - 1))
        lately = earlier[-max(_EARLIER_PEERS, in_last_period) :]
        return _at_most(lately, _EARLIER_PEERS)

    def of(self, periods: list[int]) -> dict[int, Peers]:
        """One pass over the rows serves all the periods."""
        members = {period: self._rows_for(period) for period in periods if period not in self._found}
        if members:
            encoded, examples = self.encoded, self.encoded.examples(np.concatenate(list(members.values())))
            values = compute(self.inputs, encoded.database, examples, encoded.known_labels)
            parts = np.split(values, np.cumsum([len(rows) for rows in members.values()])[:-1])
            for (period, rows), part in zip(members.items(), parts, strict=True):
                part = part if len(rows) >= _FEWEST_PEERS else self._in_training[None]
                self._found[period] = Peers(encoded, encoded.examples(rows), self.inputs, part)
        return {period: self._found[period] for period in periods}

"""How many rows a question's entities have, in training and in other tables. One that lost rows seems to be leaving.

All figures are per entity that was lately active, so a file of fewer entities, or of fewer years, gives the same ones.
"""

from collections.abc import Iterator

import numpy as np

from margat.database import Database
from margat.features.drift import FACTOR, Activity
from margat.tables.schemas.asking import Question
from margat.targets.question.routes import Route, routes_of

PAST_WINDOWS = 6  # as far back as a question's inputs count rows
_MOST_ENTITIES, _FEWEST_ENTITIES = 10_000, 30
_STANDARD_ERRORS = 4
_CAPPED = 0.95  # the quantile at which counts are cut off, so that a few large entities don't decide


class _Rows:
    def __init__(self, route: Route, question: Question) -> None:
        keys = route.index.keys
        self.index, self.window, self.span = route.index, question.window, PAST_WINDOWS * question.window
        self.earlier = question.earlier
        self.keys = np.arange(keys.start, keys.stop, 1 + len(keys) // _MOST_ENTITIES)
        times = route.index.times(route.index.all_rows(self.keys)).known
        self.times = times[np.isfinite(times)]

    def _counts(self, start: float, stop: float) -> np.ndarray:
        earlier, later = (self.index.count_before(self.keys, np.full(len(self.keys), each)) for each in (start, stop))
        return later - earlier

    def settled(self, time: float) -> np.ndarray:
        counts = self._counts(time - self.span, time)
        return counts[counts > 0]

    def latest(self, time: float) -> np.ndarray:
        """If the table has stopped, they are of the entities that were active when it did."""
        active = self._counts(min(time, self.times.max(initial=-np.inf)) - self.span, time) > 0
        return self._counts(self.earlier(time, self.window), time)[active]

    def reach(self, time: float) -> float:
        return float(np.clip(time - self.times.min(initial=np.inf), 0, self.span))


def _capped(counts: np.ndarray) -> np.ndarray:
    return counts.clip(max=np.quantile(counts[counts > 0], _CAPPED)) if counts.any() else counts


def _mean(counts: np.ndarray) -> float:
    return float(_capped(counts).sum() / max(1, len(counts)))


def _factor(counts: np.ndarray, before: float) -> float:
    """By which their mean has changed, or 1 if chance may explain that."""
    if len(counts) < _FEWEST_ENTITIES or not before:
        return 1.0
    error = max(_capped(counts).std(), np.sqrt(before)) / np.sqrt(len(counts))  # no less than Poisson's
    return _mean(counts) / before if abs(_mean(counts) - before) > _STANDARD_ERRORS * error else 1.0


def summarise_activity(database: Database, question: Question) -> dict[str, Activity]:
    """By route."""
    activities, last = {}, question.times[-1]
    for route in routes_of(database.links):
        rows = _Rows(route, question)
        latest = [rows.latest(time) for time in (*question.times, question.closes(last))]
        quietest = min((_mean(counts) for counts in latest if len(counts)), default=0)
        activities[route.name] = Activity(settled=_mean(rows.settled(last)), quietest=quietest, reach=rows.reach(last))
    return activities


def _change(rows: _Rows, question: Question, now: float, before: Activity) -> str | None:
    last = question.times[-1]
    if now >= last and rows.reach(now) < before.reach / FACTOR:
        reach, read = (question.length_text(each, rounded=True) for each in (rows.reach(now), before.reach))
        return f"they go back {reach}, and the model reads at least {read}"
    if now >= last and rows.reach(last) > before.reach - question.window:  # the rows of training's time are there
        factor = _factor(rows.settled(last), before.settled)
        if not 1 / FACTOR < factor < FACTOR:
            return f"up to {question.time_text(last)}, an entity has {factor:.0%} of the rows that it had in training"
    if (factor := _factor(rows.latest(now), before.quietest)) < 1 / FACTOR:
        return (
            f"in the {question.length_text(question.window)} before {question.time_text(now)}, an entity has "
            f"{factor:.0%} of the rows that it had at the quietest time in training"
        )
    return None


def activity_changes(database: Database, question: Question, before: dict[str, Activity]) -> Iterator[str]:
    tables, times = database.tables, database.examples().time
    if not before or tables is None or times is None:
        return
    if tables.given.part is not None and tables.given.part.keys is not None:
        return  # a store gave only the rows of the entities that were named, and those may be the idle ones
    for route in (each for each in routes_of(database.links) if each.name in before):
        if change := _change(_Rows(route, question), question, float(times.max()), before[route.name]):
            yield (
                f"The rows of {route.name} are unlike the training data: {change}. The predictions take that for the "
                "entities' own behaviour. Check that the table is whole and up to date."
            )

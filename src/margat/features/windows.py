"""A question's inputs: what each entity did in windows before the example's time, scaled to the question's own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from margat._arrays import distinct_with_places
from margat.database import Database, Examples
from margat.database.index import LinkIndex
from margat.features import window_kernels as kernels
from margat.features.histories import History, Route, routes_of
from margat.features.meanings import Meaning
from margat.features.readable import QUANTITY, Columns, Parent, ReadableColumns, features_by_table, parent_of
from margat.tables.schemas.schema import Question

# In windows of the question.
_COUNTED = (0.25, 0.5, 1, 3, 6, np.inf)
_SUMMARISED = (1, 3, np.inf)
_FADES = (0.5, 1.5, 4.5)
PAST_WINDOWS = 6
_YEAR = 364  # days, so that it begins on the same day of the week

# The plain rules that a model may begin from, each of which is one of the `core` columns.
RULES = (
    "the last window",
    "the mean of the last three windows",
    "the mean of the last six windows",
    "the mean since the first row",
    "a fading mean",
    "a fading count of active days",
    "the time since the last row",
)
MEAN_OF_THREE, MEAN_SO_FAR = 1, 3
RULES_OF_AMOUNT = 5  # the first so many are in the question's own unit


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


@dataclass(frozen=True)
class Windows:
    database: Database
    question: Question

    @cached_property
    def _routes(self) -> list[Route]:
        """That of the question's own rows comes first."""
        return sorted(
            routes_of(self.database),
            key=lambda route: (route.table, route.path) != (self.question.table, self.question.path),
        )

    @property
    def _bursts(self) -> str:
        return "active days" if self.question.burst == self.question.day else "active times"

    def _span(self, windows: float) -> str:
        return (
            "so far"
            if np.isinf(windows)
            else f"in the last {self.question.length_text(windows * self.question.window)}"
        )

    def _starts(self, history: History, windows: tuple[float, ...]) -> np.ndarray:
        return history.starts([each * self.question.window for each in windows])

    def _covered(self, history: History, windows: float) -> np.ndarray:
        """How many of so many windows lie within the data. An early example must not seem idle for want of history."""
        start = self.question.late_starts.get(history.route.table, self.question.start)
        return np.clip((history.now - start) / self.question.window, 1e-3, windows)

    def _by_way(self, history: History, columns: Columns) -> Columns:
        """Marked with their way. They are empty for an example that is asked before their table begins."""
        if (start := self.question.late_starts.get(history.route.table)) is not None:
            columns = replace(columns, values=np.where(history.now[:, None] > start, columns.values, np.nan))
        return columns.meaning(way=self._way(history))

    def _measures(self, history: History, column: int) -> np.ndarray:
        assert self.database.measures is not None
        return self.database.measures[history.nodes, column]

    def _rhythm(self, history: History, amounts: np.ndarray, name: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Recency, gaps and fading counts; and the fading means of the `amounts` per window."""
        window, fades = self.question.window, np.array(_FADES)
        first, stops = history.before(np.inf), history.stops
        gaps, faded = kernels.rhythm(
            history.times, amounts, first, stops, history.now, self.question.burst, fades * window
        )
        faded /= fades * -np.expm1(-self._covered(history, np.inf)[:, None] / fades)
        unit, per = ("time", 1) if self.question.day is None else ("days", self.question.day)
        since_last, since_first, mean, spread, last = gaps.T / per
        columns = {
            f"{unit} since the last of {name}": since_last,
            f"{unit} since the first of {name}": since_first,
            f"mean {unit} between {name}": mean,
            f"spread of the {unit} between {name}": spread,
            f"{unit} between the last two of {name}": last,
            f"usual gaps since the last of {name}": _ratio(since_last, mean),
        }
        for fade, counts in zip(_FADES, faded[0].T, strict=True):
            columns[f"{self._bursts} in {name}, fading over {self.question.length_text(fade * window)}"] = counts
        return columns, faded[1]

    def _aggregates(self, history: History, values: np.ndarray, ages: list[tuple[float, float]]) -> np.ndarray:
        """`[examples, ages]`: the question's own aggregate, over the rows between each pair of ages."""
        kind, before = self.question.aggregate, {age: history.before(age) for pair in ages for age in pair}
        following = kernels.next_equal(values, history.bounds) if kind == "distinct" else None
        results = []
        for newest, oldest in ages:
            starts, stops = before[oldest][:, None], before[newest]
            if following is not None:
                results.append(kernels.count_distinct(following, starts, stops)[:, 0])
                continue
            total, count, least, most = kernels.reduce_windows(values[:, None], starts, stops)[:, :, 0, 0]
            results.append({"avg": _ratio(total, count), "min": least, "max": most, "sum": total, "count": total}[kind])
        return np.stack(results, 1)

    @property
    def _of_rhythm(self) -> list[Meaning]:
        """For the columns of `_rhythm`."""
        day = self.question.day or 1
        durations = [
            Meaning.of("since last", unit=day),
            Meaning.of("since first", unit=day),
            Meaning.of("gap", unit=day),
        ]
        others = [Meaning(topic="gap"), Meaning(topic="gap"), Meaning(topic="since last")]
        return durations + others + [Meaning.of("fading")] * len(_FADES)

    def _way(self, history: History) -> tuple[LinkIndex, LinkIndex]:
        return self.database.links.indexes_from(0)[0], history.route.index

    def _own_quantity(self, history: History) -> Columns:
        """The question's answers in past windows, and the rhythm of the rows that count. The `RULES` come first."""
        question, window, now = self.question, self.question.window, history.now
        history = history.only(~np.isnan(self._measures(history, 0)))
        values, name = self._measures(history, 0), question.table + (" that count" if question.condition else "")
        ages = [(back * window, (back + 1) * window) for back in range(PAST_WINDOWS)] + [(0, np.inf)]
        year = _YEAR * (question.day or np.inf)
        if window < year < question.times[-1] - 2 * window - question.start:  # so that training has seen one
            ages.append((year - window, year))
        totals = self._aggregates(history, values, ages)
        amounts = values if question.aggregate in ("sum", "count") else np.ones(len(values))
        timing, fading = self._rhythm(history, amounts, name)
        since_first = list(timing.values())[1]
        past, so_far = totals[:, :PAST_WINDOWS], totals[:, PAST_WINDOWS]
        weights = (self._covered(history, np.inf)[:, None] - np.arange(PAST_WINDOWS)).clip(0, 1)
        if question.adds_up:
            so_far = so_far / np.fmax(since_first * (question.day or 1) / window, 1)
            past = _ratio(past, weights)

        def mean(fades: np.ndarray) -> np.ndarray:
            counted = weights * fades * ~np.isnan(past)
            means = _ratio((np.nan_to_num(past) * counted).sum(1), counted.sum(1))
            return np.where(np.isnan(means), so_far, means)

        back, length, quantity = np.arange(PAST_WINDOWS), question.length_text(window), question.quantity
        if question.aggregate not in ("sum", "count"):
            fading = np.stack([mean(np.exp(-back / fade)) for fade in _FADES], 1)
        rules = {
            f"{quantity} in the last {length}": mean(back < 1),
            f"{quantity}, per {length} over the last three such": mean(back < 3),
            f"{quantity}, per {length} over the last six such": mean(back < 6),
            f"{quantity}, per {length} since the first": so_far,
            f"{quantity}, per {length} and fading": fading[:, 1],
        }
        others = {
            f"{quantity} in the {length} before the last": past[:, 1],
            f"{quantity} in the {length} before the last two such": past[:, 2],
            f"{quantity}, per {length} and fading fast": fading[:, 0],
            f"{quantity}, per {length} and fading slowly": fading[:, 2],
            f"{quantity}, lately as a multiple of the usual": _ratio(fading[:, 0], fading[:, 2]),
            f"share of the last six windows with {name}": _ratio(
                ((np.nan_to_num(past) != 0) * weights).sum(1), weights.sum(1)
            ),
        }
        if len(ages) > PAST_WINDOWS + 1:
            others[f"{quantity} in the same {length} a year ago"] = np.where(
                now - year < question.start, np.nan, totals[:, -1]
            )
        timing_names = list(timing)
        of_timing = dict(zip(timing_names, self._of_rhythm, strict=True))
        # The last two of the `RULES` are columns of the rhythm, so they move up to follow the other five.
        fading_count, since_last = timing_names[-2], timing_names[0]
        first = {fading_count: timing.pop(fading_count), since_last: timing.pop(since_last)}
        own = Parent(question.table, QUANTITY)
        links = Parent(history.route.index.relation.name)
        topic = "count" if question.aggregate == "count" and not question.condition else "quantity"
        rest = Meaning(topic=topic)
        rates = [Meaning("quantity per window", topic, window=each * window) for each in (3, 6)]
        parts = [
            Columns.of(own, rules, [Meaning("quantity", topic, window=window), *rates, rest, rest]),
            Columns.of(links, first, [of_timing[key] for key in first]),
            Columns.of(own, others, [rest] * len(others)),
            Columns.of(links, timing, [of_timing[key] for key in timing]),
        ]
        columns = Columns.joined(parts).meaning(way=self._way(history))
        if question.condition is None:
            return columns
        return replace(
            columns,
            meanings=[each._replace(topic=f"{each.topic} that counts", counts=True) for each in columns.meanings],
        )

    def _core(self, histories: list[History]) -> Columns:
        parts = [self._own_quantity(histories[0])]
        for history in histories if self.question.condition else histories[1:]:
            timing = self._rhythm(history, np.zeros(len(history.nodes)), history.route.name)[0]
            columns = Columns.of(Parent(history.route.index.relation.name), timing, self._of_rhythm)
            parts.append(self._by_way(history, columns))
        return Columns.joined(parts)

    def core(self, examples: Examples) -> Columns:
        """The few inputs that read no column but the question's. The rules and the linear model need no more."""
        return self._core([History.of(self.database, route, examples) for route in self._routes])

    def _named_columns(self, history: History) -> dict[str, np.ndarray]:
        """For each row, the numbers that the question names, as in its filter."""
        chosen = [np.empty(0, np.int64)]
        for table, features in features_by_table(self.database).items():
            named = [
                each.is_number and "{}.{}".format(*parent_of(table, each)) in self.question.formats for each in features
            ]
            chosen.append(np.flatnonzero(named))
        columns = self._row_columns(history, ReadableColumns(self.database, chosen))
        return dict(zip(columns.names, columns.values.T, strict=True))

    def _rules_of_column(self, history: History, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        history, values = history.only(~np.isnan(values)), values[~np.isnan(values), None].astype(np.float64)
        rules = {f"the latest {name}": self._latest(history, values)[:, 0]}
        statistics = kernels.reduce_windows(values, self._starts(history, _SUMMARISED), history.stops)[..., 0]
        for windows, (total, count, least, most) in zip(_SUMMARISED, statistics.transpose(2, 0, 1), strict=True):
            for word, each in (("mean", _ratio(total, count)), ("least", least), ("greatest", most)):
                rules[f"the {word} {name} {self._span(windows)}"] = each
        return rules

    def rules(self, examples: Examples) -> dict[str, np.ndarray]:
        """Each plain rule's value for each example: the `RULES`, and those on the question's own columns.

        Where the answer is a number, they are only those in its unit.
        """
        question, history = self.question, History.of(self.database, self._routes[0], examples)
        measures, columns = self._measures(history, 0), {}
        ranks = question.comparison is not None
        if question.value and (not question.adds_up or (ranks and question.aggregate == "sum")):
            columns[question.value] = measures
        if ranks and question.condition:
            columns[f"share of rows where {question.condition}"] = np.isfinite(measures).astype(float)
        if ranks:
            columns |= self._named_columns(history)
        names = RULES if ranks else RULES[:RULES_OF_AMOUNT]
        rules = dict(zip(names, self._own_quantity(history).values.T, strict=False))
        for name, values in columns.items():
            rules |= self._rules_of_column(history, name, values)
        return rules

    def _counts(self, history: History) -> Iterator[Columns]:
        name, starts = history.route.name, self._starts(history, _COUNTED)
        bursts = kernels.next_equal(
            np.floor(history.times.clip(-1e15 * self.question.burst) / self.question.burst), history.bounds
        )
        covered = np.stack([self._covered(history, each) / (1 if np.isinf(each) else each) for each in _COUNTED], 1)
        covered[:, -1] = 1
        columns: dict[str, np.ndarray] = {}
        windows, meanings = np.array(_COUNTED) * self.question.window, list[Meaning]()
        for statistic in ("count", "active"):
            meanings += [*(Meaning.of(statistic, window=each) for each in windows), Meaning(topic="count")]
        row_counts = history.stops[:, None] - starts
        burst_counts = kernels.count_distinct(bursts, starts, history.stops)
        for what, counts in ((name, row_counts), (f"{self._bursts} in {name}", burst_counts)):
            scaled = counts / covered
            for place, each in enumerate(_COUNTED):
                columns[f"count of {what} {self._span(each)}"] = scaled[:, place]
            in_last_window = counts[:, _COUNTED.index(1)]
            columns[f"share of all {what} that lie {self._span(1)}"] = _ratio(in_last_window, counts[:, -1])
        columns[f"{name} on each of its {self._bursts}"] = _ratio(row_counts[:, -1], burst_counts[:, -1])
        yield Columns.of(Parent(history.route.index.relation.name), columns, [*meanings, Meaning(topic="count")])
        starts = starts[:, [_COUNTED.index(each) for each in _SUMMARISED]]
        for place, column in enumerate(self.question.distinct.get(history.route.table, ()), 1):
            following = kernels.next_equal(self._measures(history, place), history.bounds)
            counts = kernels.count_distinct(following, starts, history.stops)
            names = [f"different {column} in {name} {self._span(each)}" for each in _SUMMARISED]
            meaning = Meaning.of_column(history.route.table, column, statistic="different")
            meanings = [meaning._replace(window=each * self.question.window) for each in _SUMMARISED]
            yield Columns.of(Parent(history.route.table, column), dict(zip(names, counts.T, strict=True)), meanings)

    def _row_columns(self, history: History, readable: ReadableColumns) -> Columns:
        """The rows' own, and those of the rows that they link to."""
        index = history.route.index
        parts = [readable.of_nodes(index.other_type, history.nodes)]
        for link in self.database.links.indexes_from(index.other_type):
            if link.sides == (0,) and link.relation.roles[1] != history.route.path[0]:
                found = link.visible(history.nodes)
                parents, places = distinct_with_places(found.others)
                columns = readable.of_nodes(link.other_type, parents)
                values = np.full((len(history.nodes), len(columns.names)), np.nan, np.float32)
                values[found.owners] = columns.values[places]
                parts.append(columns.renamed(f"{{}} of its {link.relation.roles[1]}", values))
        return Columns.joined(parts)

    def _column_windows(self, history: History, readable: ReadableColumns) -> Iterator[Columns]:
        columns, starts = self._row_columns(history, readable), self._starts(history, _SUMMARISED)
        total, count, least, most = kernels.reduce_windows(columns.values, starts, history.stops)
        of = "" if history.route.name == history.route.table else f" in {history.route.name}"
        flags = np.flatnonzero(~columns.is_number)
        for place, windows in enumerate(_SUMMARISED):
            span, within = f"{of} {self._span(windows)}", columns.meaning(window=windows * self.question.window)
            if windows != 3:
                yield within.renamed(f"mean of {{}}{span}", _ratio(total[:, place], count[:, place])).meaning(
                    statistic="mean"
                )
            if np.isfinite(windows):  # for a flag, it counts the rows of one category
                rates = total[:, place] * (windows / self._covered(history, windows))[:, None]
                sums = within.renamed(f"sum of {{}}{span}", rates).meaning(statistic="sum")
                yield sums if windows == 3 else sums.numbers()
        for name, values in (("least", least), ("greatest", most)):
            yield columns.renamed(f"{name} {{}}{of} so far", values[:, -1]).numbers().meaning(statistic=name)
        yield (
            columns.renamed(f"latest {{}}{of}", self._latest(history, columns.values))
            .numbers()
            .meaning(statistic="latest")
        )
        if history.route is self._routes[0] and self.question.aggregate == "sum" and len(flags):
            split = (columns.values[:, flags] * self._measures(history, 0)[:, None]).astype(np.float32)
            totals = kernels.reduce_windows(split, starts[:, 1:2], history.stops)[0, :, 0]
            yield columns.only(flags).renamed(f"{self.question.quantity} for {{}} {self._span(3)}", totals)

    def _latest(self, history: History, values: np.ndarray) -> np.ndarray:
        """The mean over the rows of the last moment, so that their order changes nothing."""
        begins = np.r_[True, history.times[1:] != history.times[:-1]][: len(history.times)]
        run_starts = np.r_[np.maximum.accumulate(np.arange(len(begins)) * begins), 0]
        starts = np.maximum(run_starts[history.stops - 1], history.before(np.inf))
        starts = np.minimum(starts, history.stops)  # an entity with no rows yet has an empty window
        total, count = kernels.reduce_windows(values, starts[:, None], history.stops)[:2, :, 0]
        return _ratio(total, count)

    def of(self, examples: Examples, readable: ReadableColumns) -> Columns:
        """The `core`, and then all the others."""
        histories = [History.of(self.database, route, examples) for route in self._routes]
        parts = [self._core(histories)]
        for history in histories:
            own = [*self._counts(history), *self._column_windows(history, readable)]
            parts += [self._by_way(history, each) for each in own]
        return Columns.joined(parts)

"""Works out a reason's figures, and what it calls usual, from the source's rows with Polars alone.

It reads the sentence as a person would: which rows it names, and what it says of them. One that it can't read fails.
"""

import datetime
import re
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

NUMBER = r"-?[\d,]+(?:\.\d+)?"
LENGTH = rf"{NUMBER} (?:day|hour|minute|second)s?"
SOME = rf"(?P<some>none|both|all|(?:the|its) one|{NUMBER})(?: of (?:the|its))?(?: (?P<total>{NUMBER}))?"
_UNITS = {"day": 1, "hour": 24, "minute": 1440, "second": 86_400}
_FUNCTIONS = {"mean": pl.Expr.mean, "lowest": pl.Expr.min, "highest": pl.Expr.max, "total": pl.Expr.sum}
_DAY = datetime.timedelta(1)


def agrees(stated, true):
    """To the digits that it has. A length is in days."""
    number, _, unit = {"no": "0"}.get(stated, stated).replace(",", "").partition(" ")
    true *= 100 if number.endswith("%") else _UNITS.get(unit.removesuffix("s"), 1)
    number = number.removesuffix("%")
    return abs(float(number) - true) <= 0.5 * 10 ** -len(number.partition(".")[2]) + 1e-4 * abs(true)


class Way(NamedTuple):
    rows: pl.DataFrame  # with the `owner` of each, and the `other` row that it leads to
    first: pl.DataFrame | None = None  # if the owners are not the examples, but rows that those lead to


class Checker:
    """`examples` have an `id`, their own columns, and where they are dated, `now`. `nouns` name rows.

    `peers` gives the slice of the examples that the one at some place is compared with. By default it is all.
    """

    def __init__(self, examples, nouns, label=None, peers=lambda place: slice(None)):
        self.examples, self.nouns, self.label, self.read = examples, nouns, label, set()
        self.peers = {id: peers(place) for place, id in enumerate(examples["id"])}
        self.own = {row["id"]: row for row in examples.iter_rows(named=True)}
        self.way, self.values = cache(self._way), cache(self._values)
        self._hows = {}

    def _way(self, noun):
        noun = re.sub(r"\b(the|its|their|one|earlier|other|labelled) | whose label was known", "", noun)
        if window := re.fullmatch(r"(.*) in last (\d+) days", noun):
            rows = self.way(window[1]).rows
            return Way(rows.filter(pl.col("at") >= pl.col("now") - int(window[2]) * _DAY))
        noun = re.sub(r"\bthem\b", "it", noun).replace("paid by it", "that it paid")
        for pattern, rows in self.nouns.items():
            if re.fullmatch(pattern, noun):
                return rows if isinstance(rows, Way) else Way(rows)
        for pattern, first in self.nouns.items():
            if (inner := re.fullmatch(rf"(.+?)(?: of)? (?:{pattern})", noun)) and not isinstance(first, Way):
                return Way(self.way(inner[1] + " it" * (" " in inner[1])).rows, first)
        raise AssertionError(f"no rows are called {noun!r}")

    def _values(self, noun, first, how, across="mean"):
        """By id: an expression over each one's rows. `how` names it, and says what it is for no rows."""
        way, (expression, empty) = self.way(noun), self._hows[how]
        values = way.rows.group_by("owner").agg(value=expression)
        between = self.way(first).rows if first else way.first
        if between is not None:
            values = between.select("owner", "other").join(values, left_on="other", right_on="owner", how="left")
            values = values.group_by("owner").agg(getattr(pl.col("value").fill_null(pl.lit(empty)), across)())
            empty = None
        joined = self.examples.join(values, left_on="id", right_on="owner", how="left", maintain_order="left")
        return joined.select("id", pl.col("value").cast(pl.Float64).fill_null(pl.lit(empty, pl.Float64)))

    def statistic(self, id, stated, usual, noun, expression, *, empty=None, first=None, across="mean"):
        self._hows.setdefault(how := (str(expression), empty), (expression, empty))
        values = self.values(noun, first, how, across)
        true, median = values.filter(id=id)["value"][0], values[self.peers[id]]["value"].median()
        assert stated is None or agrees(stated, true), f"it is {true}"
        assert (usual is None and stated == "no") or agrees(usual, median), f"the usual is {median}"
        return true

    def rows_of(self, id, noun):
        way = self.way(noun)
        owners = [id] if way.first is None else way.first.filter(owner=id)["other"].implode()
        return way.rows.filter(pl.col("owner").is_in(owners))

    def check(self, id, reason):
        fact, usual = re.fullmatch(
            r"(.*?)(?: \((?:usually|as for) (.*?)(?: are| do| of all| of them)?(?:; .*)?\))?", reason.text
        ).groups()
        for pattern, method in _SENTENCES.items():
            if found := re.fullmatch(pattern, fact):
                self.read.add(method.__name__)
                return method(self, id, usual, reason.rows, **found.groupdict())
        raise AssertionError("it can't be read")

    def own_number(self, id, usual, cited, column, value):
        peers = self.examples[self.peers[id]]
        assert agrees(value, self.own[id][column]) and agrees(usual, peers[column].median())

    def own_category(self, id, usual, cited, column, value):
        peers = self.examples[self.peers[id]][column]
        assert self.own[id][column] == value
        assert usual == repr(peers.mode()[0]) or agrees(usual, (peers == value).mean())

    def own_time(self, id, usual, cited, column, when):
        assert when in (f"{self.own[id][column]:on a %A}", f"{self.own[id][column]:at %H:%M}")

    def count(self, id, usual, cited, value, noun):
        ends = pl.col("other").n_unique() if re.match("account|device", noun) else pl.len()
        self.statistic(id, value, usual, noun, ends, empty=0)

    def mean_count(self, id, usual, cited, first, value, noun):
        noun = "account of device" if first == "its devices" else noun
        self.statistic(id, value, usual, noun, pl.len(), empty=0, first=first)

    def busiest(self, id, usual, cited, kind, key, first, value, noun):
        first, key = first or kind, cited[0]["key"].rpartition("/")[2]
        noun = {"account": "account of device", "device": "logins"}.get(noun.removesuffix("s"), noun)
        self.statistic(id, value, usual, noun, pl.len(), empty=0, first=first, across="max")
        assert key in self.rows_of(id, first)["other"] and agrees(value, len(self.way(noun).rows.filter(owner=key)))

    def of_column(self, id, usual, cited, function, column, noun, value, first=None):
        empty = 0 if function == "total" else None
        expression = _FUNCTIONS[function or "mean"](pl.col(column))
        self.statistic(id, value, usual, noun, expression, empty=empty, first=first)
        if function in ("lowest", "highest") and column in cited[0] and not first and self.way(noun).first is None:
            assert agrees(value, float(cited[0][column])), "the cited row doesn't hold it"

    def latest(self, id, usual, cited, column, noun, value, count=None):
        self.statistic(id, value, usual, noun, pl.col(column).filter(pl.col("at") == pl.col("at").max()).mean())
        assert len(cited) == int(count or 1) and agrees(value, np.mean([float(row[column]) for row in cited]))

    def difference(self, id, usual, cited, column, value, side, noun):
        value, usual = ("-" * each.endswith("below") + each.split()[0] for each in (f"{value} {side}", usual))
        self.statistic(id, value, usual, noun, (pl.col(f"own_{column}") - pl.col(column)).mean())

    def since(self, id, usual, cited, which, noun, value):
        time = pl.col("at").max() if which == "last" else pl.col("at").min()
        self.statistic(id, value, usual, noun, (pl.col("now").first() - time) / _DAY)
        assert datetime.datetime.fromisoformat(cited[0]["at"]) == self.rows_of(id, noun).select(time).item()

    def span(self, id, usual, cited, noun, value):
        times = pl.col(pl.Datetime, pl.Date).exclude("now", "known_at")
        column = self.way(noun).rows.select(times).columns[0]
        self.statistic(id, value, usual, noun, (pl.col(column).max() - pl.col(column).min()) / _DAY)

    def active_days(self, id, usual, cited, noun, value):
        self.statistic(id, value, usual, noun, pl.col("at").dt.date().n_unique(), empty=0)

    def gaps(self, id, usual, cited, noun, value):
        days = pl.col("at").filter(pl.col("at").dt.date().is_last_distinct())
        self.statistic(id, value, usual, noun, (days.diff() / _DAY).mean())

    def different(self, id, usual, cited, column, noun, value):
        self.statistic(id, value, usual, noun, pl.col(column).n_unique(), empty=0)

    def share(self, id, usual, cited, value, noun, column, category, first=None):
        self.statistic(id, value, usual, noun, (pl.col(column or "other") == category).mean(), first=first)

    @staticmethod
    def _counts(some, total, is_denied):
        if some.endswith("one") and some != "none":
            return int(not is_denied), 1
        total = 2 if some == "both" else int(total.replace(",", ""))
        return {"none": 0, "both": 2, "all": total}.get(some) if some.isalpha() else int(some), total

    def flags(self, id, usual, cited, some, total, noun, verb, column, category):
        (count, total), rows, flag = (
            self._counts(some, total, "not" in verb),
            self.rows_of(id, noun),
            pl.col(column) == category,
        )
        assert (len(rows.filter(flag)), len(rows)) == (count, total)
        is_share = usual.endswith("%")
        self.statistic(id, None, usual, noun, flag.mean() if is_share else flag.sum(), empty=None if is_share else 0)

    def one_flag(self, id, usual, cited, column, verb, category):
        peers = self.examples[self.peers[id]][column].cast(str)
        assert (str(self.own[id][column]) == category) == (verb == "is") and agrees(usual, (peers == category).mean())

    def labels(self, id, usual, cited, some, total, noun, verb, name):
        rows, labels = self.rows_of(id, noun).filter(pl.col("other") != id).unique("other"), self.examples
        if "known_at" in labels.columns:
            rows, labels = (each.filter(pl.col("known_at") < self.own[id]["now"]) for each in (rows, labels))
        assert "labelled" in noun or "label was" in noun or not rows[self.label].has_nulls()
        known, name = rows[self.label].drop_nulls().cast(str), name.rpartition(" = ")[2]
        assert ((known == name).sum(), len(known)) == self._counts(some, total, "not" in verb)
        assert agrees(usual, (labels[self.label].drop_nulls().cast(str) == name).mean())
        assert {row["key"] for row in cited} <= set(rows["other"])


_IS = rf"is (?P<value>{NUMBER})"
_OF_COLUMN = (
    rf"the (?:(?P<function>mean|lowest|highest|total) )?(?P<column>\w+) of (?P<noun>.+?)(?:, with each .*,)? {_IS}"
)
_SHARE = r"(?P<value>[\d.]+%) of (?P<noun>.+) (?:are|have (?P<column>\w+)) '(?P<category>.+)'"
_KEY = r"(?:its (?P<kind>\w+) )?(?P<key>\w+)(?:, one of (?P<first>.+),)?"
_VERB = "(?P<verb>is not|is|are|has|have|does not have)"
_SENTENCES = {
    r"its (?P<column>\w+) falls (?P<when>(?:on a|at) .+)": Checker.own_time,
    rf"its (?P<column>\w+) {_IS}": Checker.own_number,
    r"its (?P<column>card) (?P<verb>is|is not) '(?P<category>.+)'": Checker.one_flag,
    r"its (?P<column>\w+) is '(?P<value>.+)'": Checker.own_category,
    rf"(?:it has|there is|there are) (?P<value>no|{NUMBER}) (?P<noun>.+)": Checker.count,
    rf"(?P<first>.+) have (?P<value>{NUMBER}) (?P<noun>.+) each, on average": Checker.mean_count,
    rf"{_KEY} (?:has|is linked to) (?P<value>no|{NUMBER}) (?P<noun>.+)": Checker.busiest,
    rf"the latest (?P<column>\w+) of (?P<noun>.+) {_IS}": Checker.latest,
    rf"the mean (?P<column>\w+) of (?:its|the) last (?P<count>\d+) (?P<noun>.+) {_IS}": Checker.latest,
    rf"the number of different (?P<column>\w+) among (?P<noun>.+) {_IS}": Checker.different,
    _OF_COLUMN: Checker.of_column,
    rf"on average over (?P<first>.+?), {_OF_COLUMN}": Checker.of_column,
    rf"its (?P<column>\w+) {_IS} (?P<side>above|below) the mean of (?P<noun>.+)": Checker.difference,
    rf"(?:its|the) (?P<which>first|last) (?P<noun>.+) was (?P<value>{LENGTH}) (?:ago|before it)": Checker.since,
    rf"(?P<noun>.+) are spread over (?P<value>{LENGTH})": Checker.span,
    rf"(?P<noun>.+) fall on (?P<value>{NUMBER}) (?:different days|day)": Checker.active_days,
    rf"the days with any of (?P<noun>.+) are (?P<value>{LENGTH}) apart, on average": Checker.gaps,
    _SHARE: Checker.share,
    rf"on average over (?P<first>.+?), {_SHARE}": Checker.share,
    rf"{SOME} (?P<noun>.+?) (?P<verb>has|have|does not have) (?P<column>\w+) '(?P<category>.+)'": Checker.flags,
    rf"{SOME} (?P<noun>.+?) {_VERB} (?:labelled )?(?P<name>\w+(?: = \w+)?)": Checker.labels,
}

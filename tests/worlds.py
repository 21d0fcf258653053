"""Seeded shops, with all that makes time hard: ties, empty cells, dates with no time of day, zones and late cells."""

import datetime
import random
from contextlib import contextmanager
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import polars as pl
import pytest

from margat import NodeClassifier, NodeRegressor, read_graph
from margat.run.run import Run

HOUR, DAY = 3600, 86_400
START = 19_967 * DAY  # 2024-09-01, so that the clocks go back within the rows
COLOURS = ["red", " Red", "GRÜN", "Straße", "it's ${x} \\ */", None]
TIME_COLUMNS = ("at", "due", "born", "closed", "refunded_at", "reviewed_at", "judged_at")


def _utc(seconds):
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def _clock(seconds):
    return _utc(seconds).replace(tzinfo=None)


SPELLINGS = {
    "clock": _clock,
    "date": lambda seconds: _clock(seconds).date(),
    "seconds": lambda seconds: seconds,
    "mostly midnight": lambda seconds: _clock(seconds if seconds % (7 * HOUR) == 0 else seconds // DAY * DAY),
    "milliseconds": lambda seconds: 1000 * seconds,
    "date as text": lambda seconds: str(_clock(seconds).date()),
    "packed": lambda seconds: int(_clock(seconds).strftime("%Y%m%d")),
    "clock as text": lambda seconds: str(_clock(seconds)),
    "Berlin": lambda seconds: _utc(seconds).astimezone(ZoneInfo("Europe/Berlin")),
    "count": lambda seconds: (seconds - START) // HOUR,
}
_BESIDE = {"Berlin": ["Berlin", "date", "seconds"], "count": ["count"]}


class Shop:
    """`spelling` is that of the orders' times. The other tables draw theirs."""

    def __init__(self, seed, spelling="clock", *, days=70, orders=260):
        self.random = draw = random.Random(seed)
        self.end = START + days * DAY
        others = _BESIDE.get(spelling, [each for each in SPELLINGS if each not in _BESIDE])
        self.spelling = {name: draw.choice(others) for name in ("customers", "events", "refers")}
        self.spelling["orders"] = spelling
        self.wait = draw.choice(["0", "3", "48"] if spelling == "count" else ["0", "3h", "2d"])
        customers = [self._customer(number) for number in range(30)]
        self.rows = {"orders": [self._order(number) for number in range(orders)], "customers": customers}
        self.rows |= {
            name: [getattr(self, f"_{name}")() for _ in range(orders)]
            for name in ("events", "items", "notes", "refers")
        }
        self.customers_are_dated, self.label_is_judged = draw.random() < 0.5, draw.random() < 0.5

    def time(self, first=START, last=None):
        """On a coarse grid, so that many rows share a moment."""
        return first + self.random.randrange(max(1, ((last or self.end) - first) // (6 * HOUR))) * 6 * HOUR

    def maybe(self, value, chance=0.8):
        return value if self.random.random() < chance else None

    def amount(self):
        return self.maybe(round(self.random.uniform(1, 9), 2))

    def customer(self):
        return self.maybe(f"c{int(28 * self.random.random() ** 2)}", 0.95)

    def order(self):
        return self.random.choice(self.rows["orders"])["id"]

    def _customer(self, number):
        at = self.time(START - 9 * DAY, START + 20 * DAY)
        row = {"id": f"c{number}", "at": at, "size": self.amount(), "city": self.maybe(f"t{number % 4}")}
        born = self.time(START - 900 * DAY, START - 10 * DAY)
        return row | {"born": self.maybe(born), "rating": self.amount(), "reviewed_at": self.maybe(self.time(at))}

    def _order(self, number):
        at = self.time() if number % 20 else START + 56 * DAY + self.random.randrange(8) * HOUR // 2  # a repeated hour
        at = min(at, self.end - DAY)
        row = {"id": f"o{number}", "at": at, "customer": self.customer(), "card": self.maybe(self.random.randrange(12))}
        row |= {"amount": self.amount(), "delay": self.amount(), "colour": self.random.choice(COLOURS)}
        row |= {"gift": self.maybe(self.random.random() < 0.3), "due": at + 9 * DAY}
        row |= {"closed": self.maybe(at - 3 * DAY + 9 * DAY * (at > self.end - 6 * DAY and number % 2))}
        label = (row["amount"] or 5) + self.random.gauss(0, 3) > 5
        return row | {"label": self.maybe(label, 0.9), "judged_at": self.maybe(self.time(at, at + 3 * DAY), 0.95)}

    def _events(self):
        at = self.time()
        refunded = self.maybe(self.time(at, at + 6 * DAY), 0.6)
        row = {"customer": self.customer(), "at": at, "stars": self.amount()}
        return row | {"refund": refunded and self.amount(), "refunded_at": refunded}

    def _items(self):
        return {"order": self.order(), "product": f"p{self.random.randrange(12)}", "pieces": self.amount()}

    def _notes(self):
        return {"order": self.order(), "length": self.amount()}

    def _refers(self):
        return {"first": self.order(), "second": self.order(), "at": self.time(), "weight": self.amount()}

    def frame(self, name, *columns):
        spell = SPELLINGS[self.spelling.get(name, "clock")]
        rows = [
            {column: spell(cell) if column in TIME_COLUMNS and cell else cell for column, cell in row.items()}
            for row in self.rows[name]
        ]
        frame = pl.DataFrame(rows, infer_schema_length=None)
        return frame.drop(*columns, strict=False)

    def _dated_tables(self, *others):
        tables = {
            "orders": {
                "file": self.frame("orders", *(["due", "closed"] if self.spelling["orders"] == "count" else [])),
                "time": "at",
                "links": {"customer": "customers", "card": "card"},
                "known_at": {"delay": self.wait},
                "known_ahead": [] if self.spelling["orders"] == "count" else ["due"],
            },
            "customers": {
                "file": self.frame("customers", *([] if self.customers_are_dated else ["at"])),
                "time": self.customers_are_dated and "at",
                "links": {"city": "city"},
                "known_at": {"rating": "reviewed_at", "reviewed_at": "reviewed_at"},
            },
            "events": {
                "time": "at",
                "links": {"customer": "customers"},
                "known_at": {"refund": "refunded_at", "refunded_at": "refunded_at"},
            },
            "items": {"links": {"order": "orders", "product": "product"}},
            "notes": {"time": "order.at", "links": {"order": "orders"}},
            "refers": {"time": "at", "links": {"first": "orders", "second": "orders"}},
        }
        return {name: {"file": self.frame(name)} | tables[name] for name in ("orders", "customers", *others)}

    def dated_label(self, *others):
        tables = self._dated_tables(*others)
        tables["orders"] |= {"label": "label", "ignore": ["judged_at"]}
        if not self.label_is_judged:
            return {"tables": tables, "label_delay": self.wait}
        tables["orders"]["known_at"]["label"] = "judged_at"
        return {"tables": tables}

    def question(self, *others, **question):
        tables = self._dated_tables(*others)
        tables["orders"]["file"] = tables["orders"]["file"].drop("label", "judged_at")
        return {"tables": tables, "question": {"for_each": "customers", "within": "5d"} | question}

    def snapshot(self, *others):
        tables = self._dated_tables(*others)
        for name, table in tables.items():
            tables[name] = {key: value for key, value in table.items() if not key.startswith("known")}
        tables["orders"] |= {"label": "label", "time": False, "file": self.frame("orders", "judged_at", "closed")}
        tables.pop("notes", None)
        return {"tables": tables}


OTHERS = ["events", "items", "notes", "refers"]
QUESTIONS = [
    {"predict": "count(orders.*) = 0"},
    {"predict": "sum(amount) filter (where gift or colour = 'red')", "active_within": "20d"},
    {"predict": "coalesce(last(colour), 'none')", "for_each": "card", "where": "count(distinct colour) > 1"},
    {"predict": "sum(pieces * size) / count(orders.*)", "within": "1mo", "where": "born < now() - interval '200 days'"},
    {
        "predict": "max(amount) > 5",
        "for_each": "customer,card",
        "within": "12d",
        "where": "card > 1 and mode(gift) is not null",
    },
    {
        "predict": "count(distinct card) + avg(stars)",
        "after": "2d",
        "where": "last(amount) > 2 or first(orders.at) < now() - interval '60 days'",
    },
]


def drawn_label(seed):
    return Shop(seed, list(SPELLINGS)[seed % len(SPELLINGS)]).dated_label(OTHERS[seed % 4])


def drawn_question(seed):
    spelling, question = list(SPELLINGS)[seed % len(SPELLINGS)], QUESTIONS[seed % len(QUESTIONS)]
    if spelling == "count":
        question = {"predict": "min(amount)", "within": "120", "where": "max(orders.at) > now() - 900"}
    shop = Shop(seed, spelling, days=200 if question.get("within") == "1mo" else 70)
    other = (
        "items" if "pieces" in question["predict"] else "events" if "stars" in question["predict"] else OTHERS[seed % 3]
    )
    return shop.question(other, **question)


def frames_of(schema):
    return {name: table["file"] for name, table in schema["tables"].items()}


def trained(source, **options):
    """With few trees, which is all that it takes to fix the inputs."""
    graph = read_graph(source, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("margat.models.forest._MOST_ROUNDS", 10)
        patch.setattr("margat.inputs.selection._MOST_COLUMNS", 5000)
        return (NodeRegressor if graph.classes is None else NodeClassifier)("trees", screening=False).fit(graph)


def _kind(input):
    cell = input.column and (input.column.table, input.column.via, input.column.part in ("label", "labelled"))
    return input.way, input.statistic, input.filter, input.window, input.aggregate, cell


@contextmanager
def every_input(model, seed=0):
    """Of every kind on offer, and not only those that the trees came to use. Each reads one of its columns, by lot."""
    offered = model._run.blend.offered_inputs
    drawn = {_kind(each): each for each in random.Random(seed).sample(offered, len(offered))}
    inputs = [each for each in offered if drawn[_kind(each)] is each or len(each.way) < 2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "used_inputs", inputs)
        yield


def in_duckdb(query, frames):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'Asia/Kathmandu'")  # which must not matter
        for name, frame in frames.items():
            connection.register(name, frame.to_arrow())
        return connection.sql(query).pl()


def assert_same_table(queried, ours, keys=("id",)):
    """`ours` has 32 bits."""
    assert queried.columns == ours.columns and len(ours)
    queried, ours = queried.sort(keys), ours.sort(keys)
    assert queried.select(keys).rows() == ours.select(keys).rows()
    wrong = {}
    for name in (name for name in ours.columns if ours[name].dtype.is_float() or name == "as_of"):
        theirs, own = (each[name].cast(pl.Float64).to_numpy() for each in (queried, ours))
        bounds = {"rtol": 0, "atol": 2} if ours[name].dtype.is_temporal() else {"rtol": 2e-5, "atol": 2e-5}
        if (differ := ~np.isclose(theirs, own, equal_nan=True, **bounds)).any():
            row = int(differ.argmax())
            wrong[name] = f"{differ.sum()} rows, as {ours[keys[0]][row]}: {theirs[row]} in SQL and {own[row]} here"
    assert not wrong, "\n".join([f"{len(wrong)} of {ours.width} columns differ", *map(str, wrong.items())][:25])

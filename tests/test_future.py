"""Nothing that was unknown at some time changes the inputs, the model or the predictions as of that time.

Each seed draws a schema and its rows. The oracle is the plain code here: it works in whole seconds, on lists of rows.
"""

import copy
import datetime
import random

import numpy as np
import polars as pl
import pytest
from helpers import tree_inputs

from margat import NodeClassifier, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

HOUR, DAY = 3600, 86_400
START = 19_723 * DAY  # 2024-01-01
VAL_START, TEST_START, END = (START + days * DAY for days in (24, 32, 40))
WAITS = {"0": 0, "3h": 3 * HOUR, "2d": 2 * DAY}


def moment(seconds):
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)


WHOLE_DAYS = {
    "date as text": lambda seconds: moment(seconds).strftime("%Y-%m-%d"),
    "date": lambda seconds: moment(seconds).date(),
    "midnight": lambda seconds: moment(seconds // DAY * DAY),
    "packed date": lambda seconds: int(moment(seconds).strftime("%Y%m%d")),
}
SPELLINGS = WHOLE_DAYS | {
    "clock as text": lambda seconds: moment(seconds).strftime("%Y-%m-%d %H:%M:%S"),
    "clock": moment,
    "seconds": lambda seconds: seconds,
    "milliseconds": lambda seconds: 1000 * seconds,
}
TIME_COLUMNS = ("at", "closed", "due", "refunded_at", "reviewed_at", "judged_at")


class World:
    """A time is held as its true second, and spelled only when the tables are written."""

    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        optional = [name for name in ("items", "refers", "notes") if draw.random() < 0.7]
        self.rows = {name: [] for name in ("orders", "customers", "events", *optional)}
        self.spelling = {name: draw.choice(list(SPELLINGS)) for name in self.rows} | {"notes": None}
        self.spelling["orders"] = self.spelling["notes"] = list(SPELLINGS)[seed % len(SPELLINGS)]
        self.customers_are_dated = draw.random() < 0.5
        self.label_wait, self.delay_wait = draw.choice([*WAITS, "judged_at"]), draw.choice(list(WAITS))
        self.rows["customers"] = [self.customer(f"c{number}", START - 9 * DAY, START + 9 * DAY) for number in range(8)]
        self.add_rows(START, 150, "o")

    def time(self, first, last=END):
        """On a coarse grid, so that many rows share a moment."""
        return first + self.random.randrange(max(1, (last - first) // (3 * HOUR))) * 3 * HOUR

    def maybe_after(self, first):
        return self.time(first, first + 6 * DAY) if self.random.random() < 0.6 else None

    def amount(self):
        return round(self.random.uniform(1, 5), 3)

    def pick(self, table):
        return self.random.choice(self.rows[table])["id"]

    def customer(self, name, first, last):
        at = self.time(first, last)
        return {"id": name, "at": at, "size": self.amount(), "rating": self.amount(), "reviewed_at": self.time(at)}

    def order(self, name, first):
        at = self.time(first)
        row = {"id": name, "at": at, "customer": self.pick("customers"), "card": f"k{self.random.randrange(12)}"}
        row |= {"amount": self.amount(), "delay": self.amount(), "closed": self.maybe_after(at + DAY)}
        return row | {"due": at + 9 * DAY, "label": self.random.randrange(2), "judged_at": self.time(at, at + 3 * DAY)}

    def event(self, first):
        at = self.time(first)
        refunded = self.maybe_after(at)
        row = {
            "customer": self.pick("customers"),
            "at": at,
            "stars": self.amount(),
            "closed": self.maybe_after(at + DAY),
        }
        return row | {"refund": refunded and self.amount(), "refunded_at": refunded}

    def add_rows(self, first, count, prefix):
        orders = [self.order(f"{prefix}{number}", first) for number in range(count)]
        self.rows["orders"] += orders
        for _ in range(count):
            order, product = self.random.choice(orders)["id"], f"p{self.random.randrange(5)}"
            new = {
                "events": self.event(first),
                "items": {"order": order, "product": product, "pieces": self.amount()},
                "notes": {"order": order, "length": self.amount()},
                "refers": {"first": self.pick("orders"), "second": self.pick("orders"), "at": self.time(first)},
            }
            for name in new.keys() & self.rows.keys():
                self.rows[name].append(new[name])

    # The oracle

    def asked(self, order):
        return order["at"] // DAY * DAY if self.spelling["orders"] in WHOLE_DAYS else order["at"]

    def known(self, table, seconds):
        """The last second at which a time that is spelled as in this table may lie."""
        if seconds is None:
            return float("inf")
        return seconds // DAY * DAY + DAY - 1 if self.spelling[table] in WHOLE_DAYS else seconds

    def label_known(self, order):
        if self.label_wait == "judged_at":
            return self.known("orders", order["judged_at"])
        return self.known("orders", order["at"]) + WAITS[self.label_wait]

    def rewritten(self, spared):
        """With every cell changed that was unknown when the order `spared` was asked, but for its own."""
        other, now = copy.deepcopy(self), self.asked(spared)
        rows, unknown = other.rows, lambda table, seconds: self.known(table, seconds) >= now
        gone = {row["id"] for row in rows["orders"] if unknown("orders", row["at"]) and row["id"] != spared["id"]}
        for row in rows["orders"]:
            if row["id"] in gone:
                row |= other.order(row["id"], now) | {"amount": 1000 * other.amount()}
            if self.known("orders", row["at"]) + WAITS[self.delay_wait] >= now:
                row["delay"] = other.random.choice([None, 1000 * other.amount()])
            if self.label_known(row) >= now:
                row["label"] = 1 - row["label"]
            if unknown("orders", row["judged_at"]):
                row["judged_at"] = other.time(max(now, row["at"]), END + 9 * DAY)
            if unknown("orders", row["closed"]):
                row["closed"] = other.maybe_after(max(now, row["at"]) + DAY)
        for row in rows["customers"]:
            if self.customers_are_dated and unknown("customers", row["at"]):
                row |= other.customer(row["id"], now, END)
            if unknown("customers", row["reviewed_at"]):
                row |= {"rating": 1000 * other.amount(), "reviewed_at": other.time(max(now, row["at"]))}
        for name in {"events", "refers"} & rows.keys():
            rows[name] = [row for row in rows[name] if not unknown(name, row["at"])]
        for row in rows["events"]:
            if unknown("events", row["refunded_at"]):
                row["refunded_at"] = other.maybe_after(now)
                row["refund"] = row["refunded_at"] and 1000 * other.amount()
            if unknown("events", row["closed"]):
                row["closed"] = other.maybe_after(now + DAY)
        # An order's items are its own. Its notes are dated by it, and so are not.
        for name, lost in (("items", gone), ("notes", gone | {spared["id"]})):
            if name in rows:
                rows[name] = [row for row in rows[name] if row["order"] not in lost]
        other.add_rows(now, other.random.randrange(5, 60), "new")
        return other

    # The tables, as a user has them

    def frame(self, name):
        spell = SPELLINGS[self.spelling[name]]
        rows = [
            {column: spell(cell) if column in TIME_COLUMNS and cell else cell for column, cell in row.items()}
            for row in self.rows[name]
        ]
        frame = pl.DataFrame(rows, infer_schema_length=None)
        if name == "orders":
            asked = map(self.asked, self.rows[name])
            split = ["train" if time < VAL_START else "val" if time < TEST_START else "test" for time in asked]
            return frame.with_columns(split=pl.Series(split))
        return frame.drop("at") if name == "customers" and not self.customers_are_dated else frame

    def graph(self):
        roles = {
            "orders": {
                "label": "label",
                "time": "at",
                "links": {"customer": "customers", "card": "card"},
                "known_at": {"delay": self.delay_wait, "label": self.label_wait},
                "known_ahead": ["due"],
            },
            "customers": {
                "time": "at" if self.customers_are_dated else False,
                "known_at": {"rating": "reviewed_at", "reviewed_at": "reviewed_at"},
            },
            "events": {
                "time": "at",
                "links": {"customer": "customers"},
                "known_at": {"refund": "refunded_at", "refunded_at": "refunded_at"},
            },
            "items": {"links": {"order": "orders", "product": "product"}},
            "notes": {"time": "order.at", "links": {"order": "orders"}},
            "refers": {"links": {"first": "orders", "second": "orders"}},
        }
        return read_graph({"tables": {name: {"file": self.frame(name), **roles[name]} for name in self.rows}})


def fit(world):
    return NodeClassifier(epochs=2, calibrate=False, hidden=4).fit(world.graph())


@pytest.fixture(scope="module", params=range(len(SPELLINGS)))
def trained(request):
    """The world, a model of it, and its tables as they are read anew."""
    world = World(request.param)
    return world, fit(world), world.graph()


def answers(model, graph, orders):
    """The inputs and the prediction of each."""
    inputs, predictions = tree_inputs(model, graph, all_labels=True), model.predict_proba(graph, all_labels=True)
    rows = [graph.ids.tolist().index(order["id"]) for order in orders]
    return [(inputs.row(row), predictions[row]) for row in rows]


def test_what_was_unknown_changes_no_input_and_no_prediction(trained):
    world, model, graph = trained
    orders = world.random.sample(world.rows["orders"], 3)
    for order, (inputs, prediction) in zip(orders, answers(model, graph, orders), strict=True):
        ((other_inputs, other_prediction),) = answers(model, world.rewritten(order).graph(), [order])
        np.testing.assert_allclose(other_inputs, inputs, rtol=1e-6)
        np.testing.assert_allclose(other_prediction, prediction, atol=1e-5)


def test_what_was_unknown_when_the_test_begins_does_not_change_the_model(trained):
    world, model, graph = trained
    first = min((row for row in world.rows["orders"] if world.asked(row) >= TEST_START), key=world.asked)
    other = fit(world.rewritten(first))
    assert other._run.encoder == model._run.encoder
    np.testing.assert_allclose(other.predict_proba(graph), model.predict_proba(graph), atol=1e-6)


def test_what_was_known_is_seen(trained):
    """Hiding everything would pass the tests above. All of an order's own table shares its zone, so no row waits."""
    world, model, graph = trained
    inputs, orders = tree_inputs(model, graph, all_labels=True, every_path=True), world.rows["orders"]
    for order, seen in zip(orders, inputs.iter_rows(named=True), strict=True):
        now, same = world.asked(order), [row for row in orders if row["card"] == order["card"]]
        known = [world.known("orders", row["at"]) for row in same]
        delays = [row["delay"] for row, time in zip(same, known, strict=True) if time + WAITS[world.delay_wait] < now]
        late = f"orders ({world.delay_wait} later)"
        assert seen["count through orders.card, then orders.card (back)"] == sum(time < now for time in known)
        labels = seen["number known of labels through orders.card, then orders.card (back)"]
        assert labels == sum(world.label_known(row) < now for row in same)
        assert seen[f"sum of {late}.delay through orders.card, then {late}.card (back)"] == pytest.approx(
            sum(delays), abs=0.01
        )
        assert seen["amount"] == pytest.approx(order["amount"], abs=0.01) and "delay" not in seen

"""The demo's synthetic tables: a shop's orders; and accounts, with rings of fraud and some false payments."""

import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

SCHEMA = """\
[tables.accounts]
file = "nodes.csv"
id = "id"
label = "label"

[tables.payments]
file = "edges.csv"
time = false
links = { source = "accounts", target = "accounts" }

[tables.logins]
file = "logins.csv"
links = { account = "accounts", device = "device" }
"""
_WORDS = "weekend love new daily friends photos life fan local club tips home city team deals cash prizes offers"
_ACCOUNTS, _PAYMENTS, _FALSE_PAYMENTS, _CIRCLE = 720, 2200, 160, 12
_START = datetime.date(2024, 1, 1)


class Example(NamedTuple):
    tables: dict[str, pl.DataFrame]
    planted: np.ndarray  # flags the rows of "edges" that join random accounts


def _dates(days: np.ndarray) -> list[datetime.date]:
    return [_START + datetime.timedelta(int(day)) for day in days]


def _payments(circle: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    members, pairs = np.argsort(circle, kind="stable").reshape(-1, _CIRCLE), dict[tuple[int, int], bool]()
    while len(pairs) < _PAYMENTS + _FALSE_PAYMENTS:
        false = len(pairs) >= _PAYMENTS
        source, target = random.choice(_ACCOUNTS if false else members[random.integers(len(members))], 2, replace=False)
        pairs.setdefault((source, target), false)
    order = random.permutation(len(pairs))
    return np.array(list(pairs))[order].T, np.array(list(pairs.values()))[order]


def example(seed: int = 0) -> Example:
    """People pay within their circle. In a ring, most are frauds, who pay a little more and often share a device."""
    random, ids = np.random.default_rng(seed), pl.Series([f"a{number:04}" for number in range(_ACCOUNTS)])
    circle = random.permutation(_ACCOUNTS) // _CIRCLE
    fraud = random.random(_ACCOUNTS) < np.where(circle % 6 == 0, 0.75, 0.02)
    words, joined = _WORDS.split(), random.integers(365, size=_ACCOUNTS)
    nodes = {
        "id": ids,
        "bio": [" ".join(random.choice(words[4 * int(each and random.random() < 0.5) :], 6)) for each in fraud],
        "region": np.array(["north", "south", "east", "west", "centre"])[
            (circle + (random.random(_ACCOUNTS) < 0.2)) % 5
        ],
        "posts": random.lognormal(3 - 0.6 * fraud, 1.2).astype(int),
        "joined": _dates(joined),
        "label": [("fraud" if each else "honest") if random.random() < 0.85 else None for each in fraud],
    }
    (source, target), planted = _payments(circle, random)
    edges = {
        "source": ids.gather(source),
        "target": ids.gather(target),
        "amount": random.lognormal(3.5 + 0.5 * fraud[source], 0.8).round(2),
        "paid": _dates(np.maximum(joined[source], joined[target]) + random.integers(200, size=len(source))),
    }
    account = np.repeat(np.arange(_ACCOUNTS), 2)
    shares = random.random(len(account)) < np.where(fraud[account], 0.35, 0.05)
    device = np.where(shares, _ACCOUNTS + circle[account], account)
    logins = pl.DataFrame({"account": ids.gather(account), "device": [f"d{number:04}" for number in device]})
    return Example(
        {"nodes": pl.DataFrame(nodes), "edges": pl.DataFrame(edges), "logins": logins.unique(maintain_order=True)},
        planted,
    )


def orders(customers: int = 600, seed: int = 0) -> pl.DataFrame:
    """A year's. Each customer buys at a rate of their own until they leave, which a late delivery makes likelier."""
    random, rows = np.random.default_rng(seed), []
    for number in range(customers):
        day, gap, size = random.uniform(-100, 330), random.lognormal(2.5, 0.6), random.lognormal(3.5, 0.7)
        while (day := day + random.exponential(gap)) < 365:
            is_late = random.random() < 0.15
            if day >= 0:
                placed = datetime.datetime(_START.year, 1, 1) + datetime.timedelta(minutes=int(1440 * day))
                amount = round(size * random.lognormal(0, 0.5), 2)
                rows.append((f"c{number:04}", placed, amount, "late" if is_late else "on time"))
            if random.random() < (0.35 if is_late else 0.01):
                break
    return pl.DataFrame(rows, ["customer", "placed", "amount", "delivery"], orient="row").sort("placed", "customer")

"""Dated rows of customers whose habits never change, so that what a question should answer can be worked out."""

import datetime

import numpy as np
import polars as pl

START, DAYS = datetime.datetime(2023, 1, 1), 600
ASK = {"time": "placed", "for_each": "customer", "within": "30d"}
FLAGS = ["--time", "placed", "--for-each", "customer", "--within", "30d"]


def day(number):
    return START + datetime.timedelta(number)


def rows_of(customers, random, first=0, last=DAYS):
    """A row for each of these, at a time between two days."""
    times = [day(each) for each in random.uniform(first, last, len(customers))]
    amounts = random.lognormal(0, 0.3, len(customers))
    return pl.DataFrame({"customer": np.asarray(customers).astype(str), "placed": times, "amount": amounts})


def ledger(customers=200, rows_each=40, losers=0, seed=0):
    """The ids count from 1. The first few are the `losers`, whose amounts are all negative."""
    random = np.random.default_rng(seed)
    who = np.repeat(np.arange(customers), random.poisson(rows_each * random.gamma(3, 1 / 3, customers)))
    sizes = random.lognormal(3, 0.6, customers) * np.where(np.arange(customers) < losers, -3, 1)
    return rows_of(who + 1, random).with_columns((pl.col("amount") * sizes[who]).round(2)).sort("placed")

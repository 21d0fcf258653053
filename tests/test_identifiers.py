"""Values that name things are neither quantities nor text, and quantities stay numbers."""

import numpy as np
import polars as pl
import pytest
from helpers import command, dense

from margat import MargatError, read_graph

ROWS = 400
RANDOM = np.random.default_rng(0)


def between(low, high):
    return RANDOM.integers(low, high, ROWS)


def recurring(values):
    return np.array(values)[between(0, 100)]


def written(form, values):
    return [form.format(value) for value in values]


SELDOM_RECUR = {
    "other": between(10**7, 10**8),
    "padded": written("{:010}", between(0, 10**10)),
    "account": between(10**4, 10**5),
    "contact": written("ann.{}@example.com", between(0, 10**6)),
    "mobile": written("+4479{}", between(10**7, 10**8)),
    "plastic": written("4111 1111 {0} {0}", between(1000, 10_000)),
    "bank": written("DE89 3704 0044 0532 {} 00", between(1000, 10_000)),
}
CATEGORIES = {
    "to": recurring(between(10**9, 10**10)),
    "branch": recurring(between(10**5, 10**6)),
    "mostly nobody": np.where(between(0, 2), 0, between(10**8, 10**9)),
    "mail": recurring(written("bo.{}@example.org", range(ROWS))),
    "stock": ["POST", *(f"{code}{'' if code % 9 else 'A'}" for code in between(10_000, 10_200)[1:])],
    "invoice": [f"{'' if code % 50 else 'C'}{code}" for code in between(536_000, 536_200)],
    "children": np.array(["0", "1", "2", "0", "1", "2", "0", "1", "3+"])[between(0, 9)],
}
QUANTITIES = {
    "a": RANDOM.lognormal(17, 1.5, ROWS).astype(int),
    "town": recurring(RANDOM.lognormal(13, 1.5, ROWS).astype(int)),
    "round": 1000 * between(10**4, 10**5),
    "northing": RANDOM.normal(5e7, 1e6, ROWS).astype(int),
    "six digits": between(10**5, 10**6),
    "amount_cents": between(10**7, 10**8),
    "population": recurring(between(10**6, 10**7)),
    "seen": between(1_600_000_000, 1_700_000_000),
    "weight": ["pending" if row % 2 else f"{row * 1.37:.2f}" for row in range(ROWS)],
}


def test_identifiers_are_told_from_quantities(tmp_path):
    pl.DataFrame({"id": range(ROWS)} | SELDOM_RECUR | CATEGORIES | QUANTITIES).write_csv(tmp_path / "rows.csv")
    found = command("inspect", "--nodes", tmp_path / "rows.csv", "--json").json
    assert found["columns"] == dict.fromkeys(CATEGORIES, "category") | dict.fromkeys(QUANTITIES, "number")
    assert set(found["ignored"]) == set(SELDOM_RECUR)


def test_a_large_number_that_rises_with_the_label_is_a_quantity(tmp_path):
    worth, other = np.random.default_rng(1).integers(10**7, 10**8, (2, ROWS))
    label = worth + np.random.default_rng(2).normal(0, 3e7, ROWS) > 5e7
    table = pl.DataFrame({"id": range(ROWS), "worth": worth, "other": other, "ref": worth + 1, "label": label})
    table.write_csv(tmp_path / "rows.csv")
    found = command("inspect", "--nodes", tmp_path / "rows.csv", "--json").json
    assert found["columns"] == {"worth": "number"} and set(found["ignored"]) == {"other", "ref"}
    assert not any("'worth'" in note for note in read_graph(table).notes)


def test_short_numbers_are_ids_if_a_link_holds_the_same_ones(tmp_path):
    columns = {"from": between(0, 150), "to": between(0, 150), "items": between(1, 60), "amount": between(0, 150)}
    pl.DataFrame(columns).write_csv(tmp_path / "rows.csv")
    found = command("inspect", tmp_path / "rows.csv", "--link", "from", "--json").json
    assert found["columns"] == {"to": "category", "items": "number", "amount": "number"}


def test_no_code_is_lost():
    x = dense(read_graph(pl.DataFrame({"id": range(ROWS), "stock": CATEGORIES["stock"]})).x)
    assert len(np.unique(x, axis=0)) == len(set(CATEGORIES["stock"])) and (x.sum(1) == 1).all()


@pytest.mark.parametrize(
    ("cells", "message", "options"),
    [
        ([f"{row}" if row % 9 else f"{row / 10}k" for row in range(ROWS)], "'0.0k' is not a number", None),
        (["987", "1.230", "12.456", "45"], "'1.230' may have a decimal comma", {"decimal": ","}),
        (["4:13", "12:30", "1:02:03"], "'4:13' may be in minutes and seconds", None),
    ],
)
def test_numbers_that_would_be_lost_or_misread_are_settled_by_the_user(cells, message, options):
    rows = pl.DataFrame({"id": range(len(cells)), "a": cells})
    with pytest.raises(MargatError, match=f"column 'a': {message}"):
        dense(read_graph(rows).x)
    assert dense(read_graph(rows, **options or {"types": {"a": "number"}}).x).any()

"""A column's values decide its type, and what was guessed is said."""

import datetime

import numpy as np
import polars as pl
import pytest

from margat import MargatError
from margat.tables.columns.inference import infer_format
from margat.tables.columns.parsing import Parser
from margat.tables.table import read_table

YEARS = [str(1980 + number % 40) for number in range(100)]


def parser_of(values, name="value"):
    table = read_table(pl.DataFrame({name: values}), "nodes", (), [])
    return Parser(table.holding(table.lazy))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("body mass index", ["21.5", "30.1", "18.9"], "number"),
        ("h_index", [3, 12, 7, 3], "number"),
        ("price_index", [103, 99, 120], "number"),
        ("index", [1.5, 0.2, 3.1], "number"),
        ("sort_key", [5, 2, 9], "number"),
        ("score_id", [0.5, 0.25, 0.75], "number"),
        ("^price$", ["$1", "$2.50", "NA"], "number"),
        ("*", ["$1", "$2.50", "NA"], "number"),
        ("mass", [1e20, 3e21, 2e22], "number"),
        ("shop_id", [7, 7, 8, 8], "category"),
        ("sender", [f"S{10000 + number % 90}" for number in range(100)], "category"),
        ("zip", ["02134", "90210", "10001"], "category"),
        ("zip", [f"0{2134 + number}" for number in range(50)] + ["T8H1N"], "category"),
        ("zip", [f"{90210 + number}" for number in range(50)] + ["T8H1N"], "category"),
        ("year", YEARS + ["unknown"] * 40, "number"),
        ("place", [*map(str, range(1, 21)), *"RDWRDWRR"] * 5, "category"),
        ("seen", [1_700_000_000_000_001, 1_700_000_100_000_002, 1_710_000_000_000_003], "date"),
        ("card", [4_700_000_000_000_001, 5_100_000_100_000_002, 4_110_000_000_000_003], "ignore"),
        ("gaps", ["\\N", "NA", None], "ignore"),
    ],
)
def test_values_decide_the_type(name, values, kind):
    assert infer_format(parser_of(values, name), name).type == kind


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (["12:30:45", "00:00:01", "\\N"], [45045, 1, np.nan]),
        (["1:26.572", "1:34:50.616", "+5.478", "+1:05.2"], [86.572, 5690.616, 5.478, 65.2]),
        (["12:30 AM", "1:15 pm", "09:00"], [1800, 47700, 32400]),
        (["0 days 00:01:30", "2 days 01:00:00"], [90, 176400]),
        ([datetime.timedelta(seconds=90), None, datetime.timedelta(days=1)], [90, np.nan, 86400]),
        ([datetime.time(12, 30, 45), datetime.time(0, 0, 1)], [45045, 1]),
    ],
)
def test_times_and_durations_are_seconds(values, seconds):
    parser = parser_of(values)
    assert infer_format(parser, "value").type == "number"
    np.testing.assert_allclose(parser.numbers("value"), seconds)


@pytest.mark.parametrize("stamp", [1_700_000_000 * ticks for ticks in (1, 10**3, 10**6, 10**9)])
def test_unix_time_stamps_in_any_unit(stamp):
    assert parser_of([stamp]).days("value") == parser_of(["2023-11-14 22:13:20"]).days("value")


def test_a_stray_word_is_missing_with_a_note():
    parser = parser_of([*YEARS, "unknown"])
    assert infer_format(parser, "value").type == "number" and "'unknown', row 101" in parser.notes[0]
    np.testing.assert_array_equal(parser.numbers("value"), [*map(int, YEARS), np.nan])
    assert len(parser.notes) == 1


def test_a_stray_word_among_dates_is_missing_but_a_wrong_date_is_refused():
    parser = parser_of(["1970-01-02", "1970-01-03", "soon"])
    np.testing.assert_array_equal(parser.days("value"), [1, 2, np.nan])
    assert "'soon'" in parser.notes[0]
    with pytest.raises(MargatError, match=r"row 3.*not a date"):
        parser_of(["1970-01-02", "1970-01-03", "1970-13-45"]).days("value")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "red", "blue", "pink", "grey"], "'red' is not a number"),
        (["1.5", "2.25", "3,5"], "'3,5'.*--decimal"),
        (["1", "2", "1,234"], "'1,234'.*--decimal"),
    ],
)
def test_numbers_in_doubt_are_refused(values, message):
    with pytest.raises(MargatError, match=message):
        parser_of(values).numbers("value")


def test_a_format_that_a_run_could_settle_is_left_open():
    numbers, dates = parser_of(["1", "2", "1,234"]), parser_of(["01/02/2024", "03/04/2024"])
    assert infer_format(numbers, "value").decimal is None and infer_format(dates, "value").date_order is None
    assert numbers.numbers("value", ",")[2] == 1.234 and parser_of(["3.513"]).numbers("value", ",")[0] == 3513


@pytest.mark.parametrize(("values", "first"), [(["1.234", "2.500"], 1.234), (["1,234", "2,500"], 1234)])
def test_a_guessed_decimal_mark_is_said(values, first):
    parser = parser_of(values)
    assert parser.numbers("value")[0] == first and "--decimal ," in parser.notes[0]

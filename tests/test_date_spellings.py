"""However a column spells its times, each row is read as its writer meant it, or the column is refused."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import schema_of

from margat import MargatError, read_graph
from margat.tables.columns.dates import may_be_packed_dates

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

RANDOM = np.random.default_rng(0)
STEPS = np.sort(RANDOM.integers(400, size=600)).tolist()
CUSTOMERS = [f"c{number}" for number in RANDOM.integers(5, size=len(STEPS))]


def days(year=2023):
    return [datetime.datetime(year, 6, 1, tzinfo=datetime.UTC) + datetime.timedelta(step) for step in STEPS]


def spelled(*forms, year=2023):
    """The rows take turns among these."""
    spellers = [form if callable(form) else (lambda day, form=form: day.strftime(form)) for form in forms]
    return [str(spellers[row % len(forms)](day)) for row, day in enumerate(days(year))]


def seconds(day):
    return int(day.timestamp())


def serial(day):
    return (day.date() - datetime.date(1899, 12, 30)).days


def packed(day):
    return int(day.strftime("%y%m%d"))


def labels(times, within="14d", **options):
    rows = pl.DataFrame({"customer": CUSTOMERS, "day": times})
    graph = read_graph(rows, time="day", for_each="customer", predict="count(*)", within=within, **options)
    return dict(zip(graph.ids, graph.y, strict=True))


def assert_right(times, year=2023, **options):
    found = labels(times, **options)
    rows = pl.DataFrame({"customer": CUSTOMERS, "day": [day.date() for day in days(year)]})
    for name, count in found.items():
        customer, start = name.split("@")
        first = datetime.date.fromisoformat(start)
        inside = pl.col("day").is_between(first, first + datetime.timedelta(13))
        assert count == len(rows.filter(inside, customer=customer))
    assert sum(found.values()) > len(STEPS) / 2


@pytest.mark.parametrize(
    "forms",
    [
        ("%d.%m.%Y", "%m/%d/%Y", "%F"),
        ("%d/%m/%y", "%m/%d/%Y"),
        (seconds, lambda day: 1000 * seconds(day)),
        (seconds, seconds, lambda day: 10**6 * seconds(day)),
        (seconds, "%Y%m%d"),
        ("%Y%m%d", "%Y%m%d", "%F"),
        ("%y%m%d",),
        ("%d%m%Y",),
        ("%Y%m%d0930",),
        ("%Y%m%d093015",),
        ("%Y%m%d09",),
    ],
)
def test_each_row_is_read_as_it_was_meant(forms):
    assert_right(spelled(*forms))


@pytest.mark.parametrize("year", [1993, 1999, 2005])
def test_a_number_such_as_930101_is_a_date(year):
    assert_right([packed(day) for day in days(year)], year)


@pytest.mark.parametrize(("form", "order"), [("%y-%m-%d", "ymd"), ("%d%m%y", "dmy")])
def test_where_the_year_may_be_at_either_end_the_user_says_which(form, order):
    with pytest.raises(MargatError, match=f"--type 'day=date-{order}'"):
        labels(spelled(form))
    assert_right(spelled(form), types={"day": f"date-{order}"})


def monthly(day):
    return day.replace(day=1).strftime("%m/%d/%y")


def half_converted(day):
    return day.strftime("%Y-%d-%m" if day.day <= 12 else "%d/%m/%Y")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (spelled("%d.%m.%Y", monthly), "row 2.*may have the day or the month first"),
        (spelled(half_converted), "may have swapped its day and month"),
        (spelled("%d/%m/%Y", "%d/%m/%y", year=1950), "row 2.*either century"),
        (spelled("%d/%m/%y", year=1969), "either century"),
        (spelled(seconds, seconds, serial), "row 3.*is no Unix time stamp"),
        (spelled(serial, serial, seconds), "row 1.*is no Unix time stamp"),
        (spelled("%F 09:30", seconds), "row 1.*has no time zone"),
        (["930231", *spelled("%y%m%d", year=1993)[1:]], "row 1.*is not a date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_that_may_be_misread_is_refused(times, message):
    with pytest.raises(MargatError, match=message):
        labels(times)


@pytest.mark.parametrize("start", [0, 100_100, 930_101])
def test_a_counter_stays_one_and_a_refusal_names_the_way_to_dates(start):
    counter = [start + step for step in STEPS]
    assert list(labels(counter, "14").values()) == list(labels(spelled("%F")).values())
    with pytest.raises(MargatError, match=r"plain numbers.*date-ymd"):
        labels(counter)


def test_a_spreadsheets_day_numbers_are_never_taken_for_amounts_in_silence():
    def read(**options):
        numbers = [serial(day) + 0.5 for day in days()][::-1]
        rows = pl.DataFrame({"customer": CUSTOMERS, "placed_on": numbers, "label": np.arange(len(STEPS)) % 2})
        graph = read_graph(rows, link="customer", **options)
        return " ".join(graph.dataset.doubts), " ".join(graph.notes)

    doubts, notes = read()
    assert "Pass --time placed_on" in doubts and "a spreadsheet's dates" in notes
    doubts, notes = read(time="placed_on")
    assert not doubts and "a spreadsheet's dates" in notes
    assert "placed_on" not in "".join(read(types={"placed_on": "number"}))


@pytest.mark.parametrize("form", ["%y%m%d", "%d%m%y", "%m%d%y", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H"])
def test_the_quick_look_at_numbers_passes_every_packing_of_dates_and_no_counts(form):
    for year in (1993, 2000, 2023):
        assert may_be_packed_dates(np.array(spelled(form, year=year), float))
    assert not may_be_packed_dates(np.random.default_rng(0).lognormal(8, 1, 500).round())


def linked(times):
    """The table of visits names no time, and nor does its column's name give one away."""
    people = pl.DataFrame({"customer": CUSTOMERS, "asked": spelled("%F"), "label": np.arange(len(STEPS)) % 2})
    tables = {"people": people, "visits": pl.DataFrame({"customer": CUSTOMERS, "came": times})}
    links = {"links": {"customer": "customers"}}
    return read_graph(schema_of(tables, {"people": links | {"label": "label", "time": "asked"}, "visits": links}))


def test_a_linked_table_is_dated_whatever_the_spelling():
    np.testing.assert_array_equal(linked(spelled(packed)).edge_index, linked(spelled("%F")).edge_index)
    mixed = spelled(seconds, seconds, lambda day: 1000 * seconds(day))
    np.testing.assert_array_equal(linked(mixed).edge_index, linked(spelled(seconds)).edge_index)
    with pytest.raises(MargatError, match=r"column 'came'.*is not a"):
        linked(spelled("%F", serial))

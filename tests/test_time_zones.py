"""Days, windows and `--as-of` follow the rows' own calendar. The reference is `zoneinfo`, or rows with no zone."""

import datetime
from collections import Counter
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import command, schema_of, tree_inputs

from margat import LinkPredictor, MargatError, NodeClassifier, NodeRegressor, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

MINUTE, HOUR, DAY = (datetime.timedelta(minutes=count) for count in (1, 60, 1440))
BERLIN, NEW_YORK = ZoneInfo("Europe/Berlin"), ZoneInfo("America/New_York")
INDIA, NEWFOUNDLAND = (datetime.timezone(hours * HOUR) for hours in (5.5, -3.5))
RANDOM = np.random.default_rng(0)
START = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
MOMENTS = sorted(START + int(minutes) * MINUTE for minutes in RANDOM.integers(340 * 1440, size=2000))
CUSTOMERS = [f"c{number}" for number in RANDOM.integers(8, size=len(MOMENTS))]
ASK = {"time": "placed", "for_each": "customer", "predict": "count(*)", "within": "7d"}


def in_zone(zone):
    return [moment.astimezone(zone) for moment in MOMENTS]


def orders(times):
    return pl.DataFrame({"customer": CUSTOMERS, "placed": times})


def as_text(times):
    return orders([time.isoformat() for time in times])


def as_parquet(zone, folder):
    pq.write_table(
        pa.table({"customer": CUSTOMERS, "placed": pa.array(MOMENTS, pa.timestamp("us", zone))}), folder / "o.parquet"
    )
    return folder / "o.parquet"


def as_pandas(zone):
    return pd.DataFrame({"customer": CUSTOMERS, "placed": pd.to_datetime(MOMENTS).tz_convert(zone)})


def assert_counts_local_days(graph, zone, counts=lambda time: True):
    days = Counter((name, time.date()) for name, time in zip(CUSTOMERS, in_zone(zone), strict=True) if counts(time))
    asked = [name.split("@") for name in graph.ids]
    expected = [sum(days[name, datetime.date.fromisoformat(day) + n * DAY] for n in range(7)) for name, day in asked]
    assert graph.y.tolist() == expected


SOURCES = {
    "text at +05:30": (INDIA, lambda _: as_text(in_zone(INDIA))),
    "text at -03:30": (NEWFOUNDLAND, lambda _: as_text(in_zone(NEWFOUNDLAND))),
    "text with summer time": (BERLIN, lambda _: as_text(in_zone(BERLIN))),
    "text with a few rows in UTC": (INDIA, lambda _: as_text(in_zone(INDIA)[:-99] + MOMENTS[-99:])),
    "Parquet with a name": (NEW_YORK, lambda folder: as_parquet("America/New_York", folder)),
    "Parquet with an offset": (INDIA, lambda folder: as_parquet("+05:30", folder)),
    "pandas with a name": (BERLIN, lambda _: as_pandas(BERLIN)),
    "pandas with an offset": (INDIA, lambda _: as_pandas(INDIA)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_windows_are_local_days(name, tmp_path):
    zone, source = SOURCES[name]
    assert_counts_local_days(read_graph(source(tmp_path), **ASK), zone)


@pytest.mark.parametrize("zone", [INDIA, NEW_YORK], ids=str)
def test_a_time_in_a_question_is_local(zone):
    edge = in_zone(zone)[1500].replace(tzinfo=None) + HOUR
    graph = read_graph(as_text(in_zone(zone)), **ASK | {"predict": f"count(*) filter (where placed < '{edge}')"})
    assert_counts_local_days(graph, zone, lambda time: time.replace(tzinfo=None) < edge)


def test_rows_of_many_zones_keep_their_moments_and_follow_utc(tmp_path):
    zones = (INDIA, BERLIN, NEW_YORK)
    as_text(moment.astimezone(zones[row % 3]) for row, moment in enumerate(MOMENTS)).write_csv(tmp_path / "orders.csv")
    assert_counts_local_days(read_graph(tmp_path / "orders.csv", **ASK), datetime.UTC)
    options = [part for name, value in ASK.items() for part in (f"--{name.replace('_', '-')}", value)]
    assert "follow UTC" in str(command("inspect", tmp_path / "orders.csv", *options, "--json").json)


@pytest.fixture(scope="module")
def winter_model(tmp_path_factory):
    """Saved and loaded. It has seen only +01:00."""
    rows = as_text(in_zone(BERLIN)).filter(pl.col("placed") < "2024-03-25")
    folder = tmp_path_factory.mktemp("winter") / "run"
    NodeRegressor("trees").fit(read_graph(rows, **ASK)).save(folder)
    return NodeRegressor.load(folder)


def active(model, rows, time, as_of):
    """Whether a customer whose only order is at this time exists yet."""
    newcomer = pl.DataFrame({"customer": ["new"], "placed": [time]})
    return "new" in model.predict_table(pl.concat([rows, newcomer]), as_of=as_of)["id"]


@pytest.mark.parametrize("as_of", ["2024-09-01", "2024-09-01T00:00", "2024-08-31T22:00Z"])
def test_as_of_is_local_in_a_season_that_training_never_saw(winter_model, as_of):
    rows = as_text(in_zone(BERLIN))
    assert active(winter_model, rows, "2024-08-31T23:59:00+02:00", as_of)
    assert not active(winter_model, rows, "2024-09-01T00:00:00+02:00", as_of)


@pytest.mark.parametrize("zone", [datetime.UTC, NEW_YORK], ids=str)
def test_new_rows_in_another_zone_follow_the_calendar_of_training(winter_model, zone):
    rows = as_text(in_zone(zone))
    assert active(winter_model, rows, "2024-03-27T22:59:00+00:00", "2024-03-28")
    assert not active(winter_model, rows, "2024-03-27T23:00:00+00:00", "2024-03-28")


def test_a_row_of_the_early_morning_is_not_read_as_of_its_day():
    rows = as_text(in_zone(INDIA))
    model = NodeRegressor("trees").fit(read_graph(rows, **ASK, as_of="2024-09-01"))
    assert active(model, rows, "2024-08-31T23:00:00+05:30", "2024-09-01")
    assert not active(model, rows, "2024-09-01T04:00:00+05:30", "2024-09-01")


def test_a_printed_time_is_local():
    rows = as_text(in_zone(BERLIN)).filter(pl.col("placed").is_between(pl.lit("2024-07-01"), pl.lit("2024-07-20")))
    times = {name.split("@")[1] for name in read_graph(rows, **ASK | {"within": "5h"}).ids}
    assert {time[-6:] for time in times if "T" in time} == {"+02:00"}


def labelled(times):
    labels = np.random.default_rng(1).random(len(times)) < 0.5
    return pl.DataFrame({"id": range(len(times)), "card": "k", "at": times, "label": labels})


def payments(times, **roles):
    roles = {"id": "id", "label": "label", "time": "at", "links": {"card": "cards"}, **roles}
    return schema_of({"payments": labelled(times)}, {"payments": roles})


def inputs_of(source, **options):
    graph = read_graph(source, **options)
    return tree_inputs(NodeClassifier("trees").fit(graph), graph, all_labels=True, every_path=True)


def test_order_and_waits_hold_while_the_clocks_change():
    changes = [datetime.datetime(2024, month, day, 1, tzinfo=datetime.UTC) for month, day in ((3, 31), (10, 27))]
    moments = [change + step * 7 * MINUTE for change in changes for step in range(-40, 40)]
    inputs = inputs_of(payments([each.astimezone(BERLIN).isoformat() for each in moments]), label_delay="2h")
    assert inputs["count through payments.card, then payments.card (back)"].to_list() == list(range(len(moments)))
    known = np.array([sum(other + 2 * HOUR < moment for other in moments) for moment in moments])
    seen = inputs["number known of labels through payments.card, then payments.card (back)"].to_numpy()
    assert (seen <= known).all() and (seen[70:80] == known[70:80]).all()
    hours = inputs.select(pl.selectors.matches("^at.*day"))
    local = inputs_of(payments([each.astimezone(BERLIN).replace(tzinfo=None) for each in moments]))
    np.testing.assert_allclose(hours[:120], local[hours.columns][:120], atol=1e-5)


@pytest.mark.parametrize("zone", [INDIA, NEW_YORK], ids=str)
def test_dates_with_no_zone_are_days_of_the_zoned_rows(zone):
    days = [datetime.date(2024, 1, 2) + step * 3 * DAY for step in range(100)]
    tables = {"checks": labelled(days), "payments": pl.DataFrame({"card": "k", "at": as_text(in_zone(zone))["placed"]})}
    links = {"time": "at", "links": {"card": "cards"}}
    inputs = inputs_of(schema_of(tables, {"checks": links | {"id": "id", "label": "label"}, "payments": links}))
    paid = np.array([time.date() for time in in_zone(zone)])
    counts = inputs["count through checks.card, then payments.card (back)"]
    assert counts.to_list() == [(paid < day).sum() for day in days]


def test_the_hour_and_weekday_of_an_undated_graph_are_local():
    edges = pl.DataFrame({"source": range(99), "target": range(1, 100)})
    times = in_zone(NEW_YORK)[::20]
    zoned, local = ([time.isoformat() for time in times], [time.replace(tzinfo=None) for time in times])
    np.testing.assert_allclose(*(read_graph(labelled(each), edges).x for each in (zoned, local)), atol=1e-6)


def test_a_zone_is_refused_where_training_had_none():
    times = in_zone(INDIA)[::20]
    model = NodeClassifier("trees").fit(read_graph(payments([time.replace(tzinfo=None) for time in times])))
    with pytest.raises(MargatError, match="'at' has a time zone, and the times in training had none"):
        model.predict_table({"payments": labelled([time.isoformat() for time in times])})


def test_links_follow_the_calendar_too():
    def bought(times):
        return as_text(times).with_columns(product=pl.Series([f"p{row * row % 31}" for row in range(len(times))]))

    zoned, local = bought(in_zone(INDIA)), bought([time.replace(tzinfo=None) for time in in_zone(INDIA)])
    pairs = pl.DataFrame({"customer": CUSTOMERS[:50], "product": "p1", "placed": local["placed"][-50:]})
    scores = [
        LinkPredictor("trees").fit(read_graph(rows, **ASK | {"predict": "list(product)"})).predict(new, pairs)
        for rows, new in ((zoned, bought(MOMENTS)), (local, local))
    ]
    assert scores[0].equals(scores[1])

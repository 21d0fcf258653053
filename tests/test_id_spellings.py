"""An id is one thing however a program has respelled it, or else the table is refused. NA may be an id."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import command

from margat import MargatError, read_graph

QUESTION = {"time": "day", "for_each": "who", "predict": "count(*)", "within": "7d"}
COUNTRIES = ["NA", "US", "DE", "FR", "ZA", "BW", "AO", "ZM"]


def events(ids):
    """Rows that name these ids at random, over 20 weeks."""
    random = np.random.default_rng(0)
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(int(day)) for day in random.integers(140, size=600)]
    return pl.DataFrame({"who": pl.Series(ids).gather(random.integers(len(ids), size=600)), "day": days})


def labels(rows):
    graph = read_graph(rows, **QUESTION)
    return dict(zip(graph.ids, graph.y, strict=True))


def entities(rows):
    return {name.partition("@")[0] for name in labels(rows)}


@pytest.mark.parametrize(
    ("plain", "respelled"),
    [
        (["100000", "12000000", "7"], ["1e+05", "1.2e+07", "7.0"]),
        (["12345678", "12345670", "7"], ["1.2345678E7", "1.234567E7", "7,0"]),
        (["12", "0", "7"], ["1.200000000000000000e+01", "0.000000000000000000e+00", "7.00"]),
        (["Jos\u00e9", "Ann", "Bo"], ["Jose\u0301", "Ann", "Bo"]),
    ],
)
def test_a_respelled_entity_has_all_its_rows(plain, respelled):
    mixed, clean = labels(events(plain + respelled)), labels(events(plain + plain))
    assert sorted(mixed.values()) == sorted(clean.values())


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["123456789012", "1.23457E+11"], "1.23457E\\+11 is a floating-point"),
        (["1234567", "1.23457e+06"], "keep all its digits"),
        (["120000000000000001", "120000000000000000.0"], "keep all its digits"),
        (["120000000000000001", "1.2E17"], "keep all its digits"),
        (["007", "7.0", "123"], "'7.0' and '007'"),
        (["007", "008", "009", "7", "8", "9", "123"], "'7' and '007'"),
        ([case("6f9619ff-8b86-d011-b42d-00c04fc964ff") for case in (str.lower, str.upper)], "one UUID"),
    ],
)
def test_an_id_that_lost_a_part_is_refused(ids, cause):
    with pytest.raises(MargatError, match=f"column 'who'.*{cause}"):
        read_graph(events(ids), **QUESTION)


def test_a_rounded_id_is_found_however_far_down():
    rows = pl.DataFrame({"card": ["120000000000000001"] * 10_000 + ["1.2e+17"], "label": 0})
    with pytest.raises(MargatError, match="row 10001, column 'card'"):
        read_graph(rows, link="card")


def test_an_id_column_may_not_hold_one_id_twice_and_an_edge_finds_any_spelling():
    edges = pl.DataFrame({"source": ["1e+05", "12e3"], "target": ["12.0", "12000"]})
    graph = read_graph(pl.DataFrame({"id": ["100000", "12", "12e3", "12000"]}), edges)
    assert sorted(graph.edge_index.T.tolist()) == [[0, 1], [2, 3]]
    with pytest.raises(MargatError, match=r"rows 2 and 3 both have the id '12'.*'12\.0'"):
        read_graph(pl.DataFrame({"id": ["100000", "12", "12.0"]}), edges[:1])


@pytest.mark.parametrize("lost", ["edges", "labels"])
def test_ids_without_their_zeros_are_not_dropped_as_unknown(lost):
    ids, bare = ["007", "008", "123", "124"], ["7", "8", "123", "124"]
    edges = pl.DataFrame({"source": bare if lost == "edges" else ids, "target": "123"})
    classes = pl.DataFrame({"id": bare if lost == "labels" else ids, "label": list("abab")})
    with pytest.raises(MargatError, match="leading zeros differ"):
        read_graph(pl.DataFrame({"id": ids}), edges, labels=classes, drop_unknown_edges=True)


@pytest.mark.parametrize("ids", [COUNTRIES, ["NAN", "NAT", "JFK", "LHR", "SUV"]])
def test_a_word_for_missing_is_an_entity_among_codes_like_it(ids):
    assert entities(events(ids)) == set(ids)


def test_rows_that_name_no_entity_are_counted():
    rows = events(["c1", "c2", "c3", "NA", None])
    words = (rows["who"] == "NA").sum()
    note = f"{words + rows['who'].null_count()} of 600 rows name no id in column 'who' ({words} of them"
    assert any(note in each for each in read_graph(rows, **QUESTION).notes) and entities(rows) == {"c1", "c2", "c3"}


def test_a_run_knows_namibia_in_a_file_with_no_other_country(tmp_path):
    rows = events(COUNTRIES)
    rows.write_csv(tmp_path / "all.csv")
    rows.filter(who="NA").write_csv(tmp_path / "one.csv")
    question = [part for name, value in QUESTION.items() for part in (f"--{name.replace('_', '-')}", value)]
    trained = command("train", tmp_path / "all.csv", *question, "--model", "trees", "--out", tmp_path / "run")
    assert trained.status == 0, trained.err
    assert command("predict", tmp_path / "run", tmp_path / "one.csv", "--out", tmp_path / "out.csv").status == 0
    assert pl.read_csv(tmp_path / "out.csv")["id"].to_list() == ["NA"]

"""Reasons: their words and figures, the rows that they cite, and their direction."""

import datetime
import re

import numpy as np
import polars as pl
import pytest
from helpers import SHOP, command, schema_of, shop, write_schema

from margat import MargatError, NodeClassifier, NodeRegressor, read_graph
from margat.datasets.example import orders
from margat.inputs.nouns import ends_noun, noun_of_name
from margat.inputs.words import duration, rounded, shown
from margat.tables.names import thing_named, without_table

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
ENCODINGS = re.compile(r"sine|through|\(values\)|nan|\d\.\d{4}|\de[-+]\d|feature \d|\[\d+\]")


def reasons(model, source, node, **options):
    return model.explain(source, node, **options)["reasons"][-1].to_list()


@pytest.fixture(scope="module")
def rings(tmp_path_factory):
    """Frauds share devices, and send larger payments. The last 60 accounts have no label."""
    tables, folder = shop(500), tmp_path_factory.mktemp("rings")
    accounts = (
        tables["accounts"]
        .drop("split")
        .with_columns(is_fraud=pl.when(pl.col("is_fraud") == 1).then(pl.lit("fraud")).otherwise(pl.lit("honest")))
    )
    tables["accounts"] = accounts.with_columns(is_fraud=pl.when(pl.int_range(pl.len()) % 9 != 0).then("is_fraud"))
    model = NodeClassifier("trees").fit(read_graph(write_schema(folder, tables)), out=folder / "run")
    return model, tables, folder


@pytest.fixture(scope="module")
def houses():
    """Prices follow a slow wave along a street, and each house is linked to the next two."""
    random, ids = np.random.default_rng(0), pl.Series([f"h{each}" for each in range(600)])
    price = 300_000 + 150_000 * np.sin(np.arange(600) / 12) + random.normal(0, 10_000, 600)
    nodes = pl.DataFrame({"id": ids, "rooms": random.integers(1, 8, 600), "price": price.round()})
    edges = pl.concat([pl.DataFrame({"source": ids[:-step], "target": ids[step:]}) for step in (1, 2)])
    return NodeRegressor("trees").fit(read_graph(nodes, edges, label="price")), nodes, edges


@pytest.fixture(scope="module")
def churn():
    lines = orders(250)
    return NodeClassifier(epochs=2).fit(
        read_graph(lines, time="placed", for_each="customer", predict="count(*) = 0", within="30d")
    ), lines


def test_a_reason_states_the_figures_of_the_rows_that_it_cites(rings):
    model, tables, _ = rings
    payments, checked = tables["payments"].with_row_index("row", 1), 0
    for node in (f"a{each}" for each in range(0, 450, 45)):
        found, sent = reasons(model, tables, node), payments.filter(sender_id=node)
        assert not ENCODINGS.search(" ".join(each["reason"] for each in found))
        (about,) = [
            each for each in found if re.match(r"the \w+ amount of the payments from it is", each["reason"])
        ] or [None]
        if about is not None:
            statistic = {"mean": "mean", "lowest": "min", "highest": "max", "total": "sum"}[about["reason"].split()[1]]
            stated = float(re.search(r" is (\S+)", about["reason"])[1].replace(",", ""))
            assert stated == pytest.approx(getattr(sent["amount"], statistic)(), 0.01)
            assert about["rows"] and set(about["rows"]) <= {f"payments/row {row}" for row in sent["row"]}
            checked += 1
    assert checked > 7


def test_a_shared_device_is_named_with_its_frauds_and_their_labels_move_the_prediction():
    tables = shop(600)
    tables = {"accounts": tables["accounts"].drop("split", "opened"), "logins": tables["logins"]}
    tables["accounts"][[100], "is_fraud"] = None
    # Honest accounts share devices as often, so that only the labels tell.
    tables["logins"] = pl.DataFrame(
        {"account_id": [f"a{n}" for n in range(600)], "device_id": [f"d{n // 25}-{n % 5}" for n in range(600)]}
    )
    model = NodeClassifier("trees").fit(read_graph(schema_of(tables, {name: SHOP[name] for name in tables})))
    first = reasons(model, tables, "a100")[0]
    assert first["reason"] == "all 4 other accounts with device d4-0 have is_fraud = 1 (usually 20% do)"
    assert first["effect"] > 0 and set(first["rows"]) == {"a105", "a110", "a115", "a120"}
    honest = tables["accounts"].with_columns(
        pl.when(pl.col("account_id").is_in(first["rows"])).then(0).otherwise("is_fraud").alias("is_fraud")
    )
    assert (
        model.predict_proba(tables | {"accounts": honest}, ["a100"])[0, 1]
        < 0.5
        < model.predict_proba(tables, ["a100"])[0, 1]
    )


def test_changing_the_cited_rows_moves_the_prediction_as_the_reason_says(rings):
    model, tables, _ = rings
    payments, moves = tables["payments"].with_row_index("row", 1), []
    for node in model.review(tables, top=10)["id"]:
        for each in reasons(model, tables, node, all_labels=True):
            if "amount of the payments from it" in each["reason"] and each["effect"] > 0.05:
                is_cited = pl.format("payments/row {}", "row").is_in(each["rows"])
                usual = payments.with_columns(amount=pl.when(is_cited).then(15.0).otherwise("amount")).drop("row")
                moves.append(
                    np.diff(
                        [model.predict_proba(given, [node])[0, 0] for given in (tables, tables | {"payments": usual})]
                    )[0]
                )
    assert len(moves) > 4 and max(moves) < 0


@pytest.mark.parametrize(("node", "word"), [("h19", "Higher"), ("h57", "Lower")])
def test_a_numbers_reasons_are_in_its_units_and_point_the_right_way(houses, node, word):
    model, nodes, edges = houses
    nodes = nodes.with_columns(price=pl.when(pl.col("id") != node).then("price"))
    first = reasons(model, given := {"nodes": nodes, "edges": edges}, node)[0]
    stated, usual = (float(each.replace(",", "")) for each in re.findall(r"\d{3},\d{3}", first["reason"]))
    assert (first["effect"] > 0) == (stated > usual) == (word == "Higher") and usual == pytest.approx(
        nodes["price"].mean(), 0.01
    )
    assert model.review(given)["reasons"][0].startswith(f"{word} because: {first['reason']}")
    moved = nodes.with_columns(price=pl.when(pl.col("id").is_in(first["rows"])).then(usual).otherwise("price"))
    assert first["effect"] * (model.predict(given, [node]) - model.predict(given | {"nodes": moved}, [node]))[0] > 0


def test_a_questions_reasons_have_units_and_cite_only_earlier_rows(churn):
    model, lines = churn
    time, lines, silences = datetime.datetime(2024, 12, 1), lines.with_row_index("row", 1), 0
    queue = model.review(lines, top=8, as_of=time)
    for customer, words, cited in queue.select("id", "reasons", "cited_rows").rows():
        own = lines.filter(pl.col("placed") < time, customer=customer)
        assert set(cited.split("; ")) <= {f"events/row {row}" for row in own["row"]} and not ENCODINGS.search(words)
        assert words.count("its last event") <= 1
        if found := re.search(r"its last event was (\d+) days ago", words):
            assert int(found[1]) == round((time - own["placed"].max()) / datetime.timedelta(1))
            silences += 1
    assert silences > 3
    explained = [each["reason"] for each in reasons(model, lines, f"customer/{queue['id'][0]}", as_of=time)]
    assert queue["reasons"][0].startswith(next(text for text in explained if text in queue["reasons"][0]))


def test_a_timed_row_cites_no_row_or_label_from_its_future():
    random, start = np.random.default_rng(0), datetime.datetime(2025, 1, 1)
    cards = random.integers(40, size=1500)
    payments = pl.DataFrame(
        {"id": range(1500), "card": cards, "at": [start + datetime.timedelta(hours=each) for each in range(1500)]}
    )
    payments = payments.with_columns(
        amount=random.lognormal(3, 1, 1500), fraud=(cards < 8) ^ (random.random(1500) < 0.05)
    )
    graph = read_graph(payments, label="fraud", link="card", time="at", label_delay="5d")
    model, labelled = NodeClassifier(epochs=2).fit(graph), 0
    for node in range(900, 1400, 60):
        for each in reasons(model, graph, node):
            rows = [int(row) for row in each["rows"] if row.isdecimal()]
            labelled += "whose label was known" in each["reason"]
            assert all(row < node - 120 * ("label was known" in each["reason"]) for row in rows), each
    assert labelled > 4


def test_any_row_or_shared_value_can_be_explained(rings):
    model, tables, folder = rings
    users = tables["logins"].filter(device_id="d-3").join(tables["accounts"], on="account_id")
    about = command("explain", folder / "run", "--node", "device/d-3", "--json").json
    assert {row["neighbour"] for row in about["neighbours"][:-1]} == set(users["account_id"]) and about[
        "prediction"
    ] is None
    assert (
        f"{users['is_fraud'].count()} of their {users['is_fraud'].count()} labels are fraud"
        in about["reasons"][0]["reason"]
    )
    sender, _, amount, _ = tables["payments"].row(6)
    said = command("explain", folder / "run", "--node", "payments/row 8").out  # after the header
    assert f"amount {amount:g}" in said and f"its sender_id is {sender}" in said
    assert model.explain(tables, "accounts/a9").equals(model.explain(tables, "a9"))
    assert "device has no linked row 'd-999'" in command("explain", folder / "run", "--node", "device/d-999").err


def test_the_queue_takes_ids_and_a_range_of_time(rings, tmp_path):
    model, tables, folder = rings
    waiting = tables["accounts"].filter(pl.col("is_fraud").is_null())
    (tmp_path / "ids.txt").write_text("a0\na9\na1\n")
    command("review", folder / "run", "--only", tmp_path / "ids.txt", "--out", tmp_path / "queue.csv")
    assert set(pl.read_csv(tmp_path / "queue.csv")["id"]) == {"a0", "a9"}
    march = waiting.filter(pl.col("opened").dt.strftime("%Y-%m") == "2025-03")
    command("review", folder / "run", "--since", "2025-03-01", "--until", "2025-04-01", "--out", tmp_path / "queue.csv")
    assert set(pl.read_csv(tmp_path / "queue.csv")["id"]) == set(march["account_id"]) != set()
    lately = waiting.filter(pl.col("opened") >= tables["accounts"]["opened"].max() - datetime.timedelta(30))
    assert set(model.review(tables, since="30d")["id"]) == set(lately["account_id"]) != set()
    assert model.review(tables, since="2030-01-01").is_empty()
    with pytest.raises(MargatError, match="not before"):
        model.review(tables, since="2025-03-01", until="2025-02-01")


def test_numbers_durations_and_counts_read_plainly():
    assert [shown(each) for each in (1234567.8, 0.000012345, 2.50001, -0.0)] == ["1,234,568", "0.0000123", "2.5", "0"]
    assert [duration(each, 86_400, "") for each in (94 * 86_400, 7200, 45)] == ["94 days", "2 hours", "45 seconds"]
    assert [duration(each, 1, "") for each in (0, 1, 1.25)] == ["0 days", "1 day", "30 hours"]
    cells = [rounded(each, 8) for each in ("1234567890.0", "0.00001234", "0.30000000000000004")]
    assert cells == ["1234567890", "0.00001234", "0.3"]
    nouns = [noun_of_name(each) for each in ("orders", "addresses", "status")]
    assert [each.counted(1) for each in nouns] == ["1 order", "1 row of addresses", "1 status row"]
    assert [each.counted(1200) for each in nouns] == ["1,200 orders", "1,200 addresses", "1,200 status rows"]


def test_a_column_of_ids_is_called_after_what_it_names(tmp_path):
    names = ["CustomerID", "customer_id", "Customer Id", "CUSTOMER_ID", "OwnerUserId"]
    assert list(map(thing_named, names)) == ["customer"] * 4 + ["owner user"]
    assert all(thing_named(each) == each for each in ("id", "_id", "paid", "GRID", "StockCode", "id_of_shop"))
    assert [thing_named(each) for each in ("member_no", "InvoiceNo", "casino")] == ["member", "invoice", "casino"]
    orders(60).rename({"customer": "CustomerID"}).write_csv(file := tmp_path / "orders.csv")
    asked = "--time", "placed", "--for-each", "CustomerID", "--predict", "count(*) = 0", "--within", "30d"
    assert "For each customer: will" in command("inspect", file, *asked).out


def test_a_sentence_names_a_measures_table_once():
    assert without_table("visits.fee * old_visits.rate", "visits") == "fee * old_visits.rate"
    assert without_table("visits.note = 'visits.fee'", "visits") == "note = 'visits.fee'"


@pytest.mark.parametrize(
    ("table", "columns", "outgoing", "incoming"),
    [
        ("payments", ("payer", "payee"), "accounts that it paid", "accounts that paid it"),
        ("transfers", ("fromAccount", "toAccount"), "accounts with transfers from it", "accounts with transfers to it"),
        ("wire", ("dst", "src"), "accounts with wire rows to it", "accounts with wire rows from it"),
        (
            "matches",
            ("home", "away"),
            "accounts named as away in matches with it",
            "accounts named as home in matches with it",
        ),
    ],
)
def test_any_pair_of_link_columns_has_words(table, columns, outgoing, incoming):
    tables = shop(60)
    rows = tables["payments"].rename(dict(zip(("sender_id", "receiver_id"), columns, strict=True)))
    roles = {"accounts": SHOP["accounts"], table: {"links": dict.fromkeys(columns, "accounts"), "directed": True}}
    database = read_graph(schema_of({"accounts": tables["accounts"], table: rows}, roles)).dataset.database
    by_column = {link.relation.roles[link.sides[0]]: ends_noun(database, link).bare for link in database.links.indexes}
    assert by_column == dict(zip(columns, (outgoing, incoming), strict=True))

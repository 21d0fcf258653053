"""The sentences of single inputs, where cells are empty, private, or not yet known."""

import datetime
import re

import numpy as np
import polars as pl
import pytest
from helpers import command, schema_of, shop, write_schema

from margat import NodeClassifier, NodeRegressor, read_graph
from margat.analysis.explain import Explainer
from margat.analysis.peers import PeerFinder
from margat.datasets.example import orders
from margat.inputs import compute

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
NOW = datetime.datetime(2025, 1, 1)


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr("margat.models.forest._MOST_ROUNDS", 10)


def explainer_of(model, source, quoted=None, as_of=None):
    run = model._run
    return Explainer(run, run.read(source, ask=run.target.ask(as_of)), quoted)


def every_sentence(explainer, rows=None):
    """Pairs of an id and a sentence, from all the inputs on offer, whether or not the model rests on them."""
    encoded, database = explainer.encoded, explainer.encoded.database
    offered = explainer.run.blend.offered_inputs
    speakers = list(dict.fromkeys(filter(None, (each.speaker(database) for each in offered))))
    examples, found = encoded.examples(), []
    for input, values in zip(speakers, compute(speakers, database, examples, encoded.known_labels).T, strict=True):
        chosen = np.intersect1d(np.flatnonzero(~np.isnan(values)), examples.rows if rows is None else rows)
        facts = input.about(explainer.wording.case, examples[chosen], values[chosen], values)
        said = zip(database.ids[chosen], map(input.sentence, facts), strict=True)
        found += [(id, str(sentence)) for id, sentence in said if sentence is not None]
    return found


def payments(count=300):
    random = np.random.default_rng(0)
    amounts = random.lognormal(3, 0.6, count).round(2)
    return pl.DataFrame(
        {
            "id": [f"p{each}" for each in range(count)],
            "card": [f"k{each}" for each in random.integers(12, size=count)],
            "at": [NOW + datetime.timedelta(hours=each) for each in range(count)],
            "amount": amounts,
            "loss": amounts + random.normal(0, 5, count),
        }
    )


def test_no_sentence_gives_a_figure_of_a_private_column():
    model = NodeRegressor("trees").fit(graph := read_graph(payments(), label="loss", link="card", time="at"))
    private, told = (
        {text for _, text in every_sentence(explainer_of(model, graph, quoted), [200, 250]) if "amount" in text}
        for quoted in (set(), None)
    )
    assert any("its amount is" in text and "the mean of" in text for text in told)
    assert not [text for text in private if re.search(r"\b\d", text)]
    assert {text.split()[1] for text in private} >= {"mean", "lowest", "total", "own"}


def test_a_private_cell_that_is_the_usual_one_is_not_called_lower():
    table = payments().with_columns(items=(pl.col("amount") // 10).cast(int)).drop("amount")
    model = NodeRegressor("trees").fit(graph := read_graph(table.drop("at"), label="loss", link="card"))
    explainer, rows = explainer_of(model, graph, set()), np.arange(300)
    peers = PeerFinder(explainer.prepared, [], np.empty(0)).of([0])[0]
    topic = next(n for n, each in enumerate(explainer.own_words.topics) if each[0].cell.column == "items")
    told = explainer.own_words.of_topic(topic, explainer.encoded.examples(rows), None, peers)
    sides = {1: "its items is higher than usual", 0: None, -1: "its items is lower than usual"}
    expected = [sides[each] for each in (table["items"] - table["items"].median()).sign().cast(int)]
    assert [each and str(each.sentence) for each in told] == expected and None in expected


def test_rows_with_empty_cells_still_count_as_rows():
    random, lines = np.random.default_rng(0), orders(80)
    lines = pl.concat([lines, lines.with_columns(pl.col("amount") + 1)]).sort("placed", maintain_order=True)
    has_amount, has_flag = map(pl.Series, random.random((2, len(lines))) < 0.6)
    lines = lines.with_columns(
        amount=pl.when(has_amount).then("amount"), late=pl.when(has_flag).then(pl.col("delivery") == "late")
    ).drop("delivery")
    graph = read_graph(lines, time="placed", for_each="customer", predict="sum(amount)", within="30d")
    sentences, checked = every_sentence(explainer_of(NodeRegressor("trees").fit(graph), graph, as_of=NOW)), set()
    for id, text in sentences:
        own = lines.filter(customer=id)
        if found := re.match(r"it has no events in the last (\d+) days", text):
            assert own["placed"].max() < NOW - datetime.timedelta(int(found[1])), (id, text)
        elif found := re.match(r"the amount of its one event is", text):
            assert len(own) == 1, (id, text)
        elif found := re.match(r"(\d+)% of its events have late true \(", text):
            assert abs(100 * own["late"].sum() / len(own) - int(found[1])) <= 0.5, (id, text)
        elif found := re.match(r"(\d+)% of its events have late true, leaving out those with no late", text):
            assert abs(100 * own["late"].mean() - int(found[1])) <= 0.501, (id, text)
        checked |= {found.re.pattern} if found else set()
    assert len(checked) == 2


def test_the_dates_of_linked_rows_are_called_earliest_and_latest_as_they_lie():
    lines = orders(60).drop("amount", "delivery")
    lines = lines.with_columns(days=np.random.default_rng(0).integers(2, 30, len(lines)))
    given = lines.select("customer", "placed", quoted=pl.col("placed") - pl.duration(days="days"))
    graph = read_graph(given, time="placed", for_each="customer", predict="count(*) = 0", within="30d")
    days, checked = pl.col("days"), set()
    ages = {"earliest quoted of its events": days.max(), "latest quoted of its events": days.min()}
    ages["quoted of its last event"] = days.last()
    for id, text in every_sentence(explainer_of(NodeClassifier("trees").fit(graph), graph, as_of=NOW)):
        if (found := re.match(r"the (.+) is (\d+) days before the row's time", text)) and found[1] in ages:
            assert lines.filter(customer=id).select(ages[found[1]]).item() == int(found[2]), (id, text)
            checked.add(found[1])
    assert checked == set(ages)


def test_a_words_usual_share_is_that_of_each_rows_own_past():
    notes = [f"{'urgent' if each % (2 if each > 150 else 9) == 0 else 'plain'} note {each}x" for each in range(300)]
    table = payments().with_columns(note=pl.Series(notes))
    table = table.with_columns(card=pl.format("k{}", pl.int_range(300) % 4), loss=pl.col("note").str.contains("urgent"))
    graph = read_graph(table.drop("amount"), label="loss", link="card", time="at", types={"note": "text"}, keep="note")
    explainer = explainer_of(NodeClassifier("trees").fit(graph), graph)
    said = [(id, re.search(r"'urgent' in note \(usually (\d+)%", text)) for id, text in every_sentence(explainer)]
    stated = [(int(id[1:]), int(found[1])) for id, found in said if found]
    assert len({usual for _, usual in stated}) > 5
    assert all(abs(100 * table["loss"][:place].mean() - usual) <= 0.501 for place, usual in stated)


def test_the_manager_of_a_rows_manager_is_not_the_row_itself():
    random, count = np.random.default_rng(0), 600
    manager, pay = random.integers(count, size=count), random.integers(20, 90, count)
    staff = pl.DataFrame({"id": range(count), "manager": manager, "pay": pay, "leaves": pay[manager[manager]] > 55})
    roles = {"staff": {"id": "id", "label": "leaves", "links": {"manager": "staff"}}}
    model = NodeClassifier("trees").fit(graph := read_graph(schema_of({"staff": staff}, roles)))
    for node in np.flatnonzero(pay[manager[manager]] > 80)[:3].tolist():
        about = model.explain(graph, node).row(-1, named=True)
        assert f"manager's pay of its manager is {pay[manager[manager[node]]]} " in about["reasons"][0]["reason"]
        assert about["own_share"] < 0.2


def test_a_link_to_a_row_that_was_not_yet_known_is_not_called_empty():
    sales = payments().with_columns(card=pl.when(pl.int_range(300) != 200).then("card"))
    issued = [NOW + datetime.timedelta(hours=250 if each == 0 else -5) for each in range(12)]
    cards = pl.DataFrame({"card": [f"k{each}" for each in range(12)], "issued": issued})
    roles = {
        "sales": {"id": "id", "label": "loss", "time": "at", "links": {"card": "cards"}},
        "cards": {"id": "card", "time": "issued"},
    }
    model = NodeRegressor("trees").fit(graph := read_graph(schema_of({"sales": sales, "cards": cards}, roles)))
    sentences = every_sentence(explainer_of(model, graph))
    assert [id for id, text in sentences if text.startswith("it has no card")] == ["p200"]
    early = sales[:251].filter(card="k0")["id"].to_list()
    assert [id for id, text in sentences if text.startswith("its card was not known before it")] == early


def test_in_a_snapshot_linked_rows_are_dated_from_the_rows_own_date(tmp_path):
    tables = shop(60)
    graph = read_graph(write_schema(tmp_path, tables))
    opened, checked = dict(tables["accounts"].select("account_id", "opened").rows()), set()
    pattern = r"the (first|last) payment from it was (\d+) days (before|after) its own opened"
    for id, text in every_sentence(explainer_of(NodeClassifier("trees").fit(graph), graph)):
        if found := re.match(pattern, text):
            times = tables["payments"].filter(sender_id=id)["ts"]
            days = ((times.min() if found[1] == "first" else times.max()) - opened[id]) / datetime.timedelta(1)
            assert abs(abs(days) - int(found[2])) <= 0.501 and (days > 0) == (found[3] == "after"), (id, text)
            checked.add(found[1])
    assert checked == {"first", "last"}


def test_inspect_says_that_a_snapshots_dates_hide_nothing(tmp_path):
    said = command("inspect", write_schema(tmp_path, shop(60))).out
    assert "opened (hides no row)" in said and "ts (hides no row)" in said
    payments().write_csv(file := tmp_path / "payments.csv")
    assert "hides no row" not in command("inspect", file, "--label", "loss", "--link", "card", "--time", "at").out

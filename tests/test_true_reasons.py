"""Every figure in every reason of a report, of each kind of run, is worked out again from the source's rows."""

import datetime
import re
from itertools import combinations
from math import factorial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pytest
from fact_checker import Checker, Way, agrees
from helpers import SHOP, communities, frames, masks, schema_of, shop
from pages import data_of, views_of
from scipy.special import logit

from margat import Graph, LinkPredictor, MargatWarning, NodeClassifier, NodeRegressor, read_graph
from margat.analysis.shapley import of_forest
from margat.datasets.example import orders
from margat.models.forest import Forest

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
NOW = datetime.datetime(2025, 1, 1)


class Case(NamedTuple):
    model: Any
    source: Any
    path: Any
    views: dict
    checker: Checker
    options: dict


def case_of(folder, estimator, graph, source, checker, show, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("margat.models.forest._MOST_ROUNDS", 60)
        model = estimator("trees", screening=False).fit(graph)
    model.report(source, path := folder.mktemp("report") / "report.html", show=show, **options)
    return Case(model, source, path, views_of(path), checker, options)


def with_ends(pairs, owner, other, table):
    return pairs.select(owner=owner, other=other).join(table, left_on="other", right_on="id")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    nodes, edges = frames(240)
    nodes = nodes.drop("title", "split").with_columns(label=pl.when(pl.int_range(pl.len()) % 7 > 0).then("label"))
    edges = edges.select(
        source=pl.min_horizontal("source", "target"), target=pl.max_horizontal("source", "target")
    ).unique(maintain_order=True)
    near = pl.concat([with_ends(edges, *ends, nodes) for ends in (("source", "target"), ("target", "source"))])
    checker = Checker(nodes, {"neighbours?|links?": near}, "label")
    graph = read_graph(nodes, edges)
    return case_of(tmp_path_factory, NodeClassifier, graph, graph, checker, ["size", "age", "colour"])


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    tables = shop(300)
    tables["accounts"] = (
        tables["accounts"]
        .drop("split", "opened")
        .with_columns(is_fraud=pl.when(pl.int_range(pl.len()) % 9 > 0).then("is_fraud"))
    )
    tables["payments"] = tables["payments"].filter(pl.col("sender_id") != pl.col("receiver_id"))
    tables["logins"] = (
        tables["logins"].unique(maintain_order=True).with_columns(pl.col("device_id").str.replace("-", "_"))
    )
    accounts, payments, logins = tables["accounts"].rename({"account_id": "id"}), tables["payments"], tables["logins"]
    devices, users = (
        logins.select(owner="account_id", other="device_id"),
        with_ends(logins, "device_id", "account_id", accounts),
    )
    nouns = {
        "payments? from it": payments.rename({"sender_id": "owner", "receiver_id": "other"}),
        "payments? to it": payments.rename({"receiver_id": "owner", "sender_id": "other"}),
        "accounts? that it paid": with_ends(payments, "sender_id", "receiver_id", accounts),
        "accounts? that paid it": with_ends(payments, "receiver_id", "sender_id", accounts),
        "logins?|devices?": devices,
        "accounts?|account of device": users,
        r"accounts? with (?:device \w+|any of devices)": Way(users, devices),
    }
    checker, graph = Checker(accounts, nouns, "is_fraud"), read_graph(schema_of(tables, SHOP))
    return case_of(tmp_path_factory, NodeClassifier, graph, tables, checker, ["age", "amount"])


def before_its_tenth(place):
    """The 500 of 1,100 rows that come before the tenth in which one lies; or the first tenth itself."""
    start = max(110, place // 110 * 110)
    return slice(max(0, start - 500), start)


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    """Amounts grow with time, so what is usual late is not what was early."""
    random, count = np.random.default_rng(0), 1100
    cards, amounts = random.integers(40, size=count), (random.lognormal(3, 0.6, count) + np.arange(count) / 50).round(2)
    payments = pl.DataFrame(
        {
            "id": [f"p{each}" for each in range(count)],
            "card": [f"k{each}" for each in cards],
            "at": [NOW + datetime.timedelta(hours=each) for each in range(count)],
            "amount": amounts,
            "fraud": ((cards < 8) ^ (random.random(count) < 0.05) | (amounts > 70)).astype(int),
        }
    )
    payments.write_csv(file := tmp_path_factory.mktemp("dated") / "payments.csv")
    examples = payments.with_columns(now="at", known_at=pl.col("at") + datetime.timedelta(5))
    earlier = examples.select("card", "now", owner="id", own_amount="amount").join(
        examples.drop("now").rename({"id": "other"}), on="card"
    )
    nouns = {r"payments? with card \w+": earlier.filter(pl.col("at") < pl.col("now"))}
    checker = Checker(examples, nouns, "fraud", before_its_tenth)
    graph = read_graph(file, label="fraud", link="card", time="at", label_delay="5d")
    return case_of(tmp_path_factory, NodeClassifier, graph, graph, checker, ["amount"])


def lines_of_a_shop():
    """Each order has two lines of one moment."""
    first = orders(170).rename({"placed": "at"})
    lines = pl.concat([first, first.with_columns((pl.col("amount") * 0.37).round(2))]).sort("at", maintain_order=True)
    return lines.with_columns(delivery=pl.col("delivery").str.to_titlecase())


def orders_as_of(lines, time):
    rows = lines.filter(pl.col("at") < time).rename({"customer": "owner"}).with_columns(now=time)
    return Checker(rows.select(id=pl.col("owner").unique()), {"lines?": rows})


def question(folder, estimator, predict):
    (lines := lines_of_a_shop()).write_csv(file := folder.mktemp("question") / "lines.csv")
    graph = read_graph(file, time="at", for_each="customer", predict=predict, within="20d")
    return case_of(folder, estimator, graph, file, orders_as_of(lines, NOW), ["amount", "delivery"], as_of=NOW)


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    return question(tmp_path_factory, NodeClassifier, "count(*) = 0")


@pytest.fixture(scope="module")
def spend(tmp_path_factory):
    return question(tmp_path_factory, NodeRegressor, "sum(amount)")


@pytest.fixture(params=["plain", "linked", "dated", "churn", "spend"])
def case(request):
    return request.getfixturevalue(request.param)


def facts_of(view):
    return [each for each in view.reasons if each.text != "everything else"]


def assert_true(checker, reasons):
    wrong = []
    for id, reason in reasons:
        try:
            checker.check(id, reason)
        except AssertionError as error:
            wrong.append(f"{id}: {reason.text}: {str(error).splitlines()[:1]}")
    assert not wrong, "\n".join([f"{len(wrong)} of {len(reasons)} reasons are wrong", *wrong[:: 1 + len(wrong) // 12]])


def test_every_figure_and_what_is_usual_can_be_worked_out_from_the_rows(case):
    ids = case.checker.examples["id"].to_list()
    reasons = [(id, each) for id in ids[:: 1 + len(ids) // 150] for each in facts_of(case.views[id])]
    assert_true(case.checker, reasons)
    assert len(reasons) > 100 and len(case.checker.read) >= 4


def test_every_row_has_its_prediction_and_reasons_that_differ_and_are_plain(case):
    views = [case.views[id] for id in case.checker.examples["id"]]
    assert np.mean([bool(view.reasons) for view in views]) > 0.95
    for view in views:
        texts = [each.text for each in view.reasons]
        assert (
            len(set(texts)) == len(texts)
            and sum(bool(re.match("it has no lines|its last line", each)) for each in texts) < 2
        )
        assert not re.search(
            r"neighbours'|as source|as target|node|examples\.|\de[-+]\d|nan\b", " ".join([view.sentence, *texts])
        )


def scores_of(case, source, ids):
    table = case.model.predict_table(source, **case.options)
    return table.join(pl.DataFrame({"id": ids}), on="id", maintain_order="right")


def test_the_page_has_the_reasons_of_explain_whose_effects_add_up_to_the_prediction(case):
    ids = case.checker.examples["id"].sort()[5:150:70].to_list()
    for id, predicted in zip(ids, scores_of(case, case.source, ids).to_dicts(), strict=True):
        about = case.model.explain(case.source, id, **case.options).row(-1, named=True)
        score = predicted["prediction" if about["score_of"] is None else f"p_{about['score_of']}"]
        effects, unit = [each["effect"] for each in about["reasons"]], 1 if about["score_of"] is None else 100
        assert about["usual_score"] + sum(effects) + about["other_effects"] == pytest.approx(score, rel=1e-4)
        assert [each["reason"] for each in about["reasons"]] == [each.text for each in facts_of(case.views[id])]
        shown = [each.effect for each in facts_of(case.views[id])]
        assert shown == pytest.approx([unit * each for each in effects], rel=0.06, abs=0.051)
        assert case.views[id].sentence.startswith(about["answer"])


def test_the_named_reasons_carry_most_of_each_prediction(case):
    reasons = [each for id in case.checker.examples["id"] for each in case.views[id].reasons]
    rest = sum(abs(each.effect) for each in reasons if each.text == "everything else")
    assert rest < 0.3 * sum(abs(each.effect) for each in reasons)


@pytest.mark.parametrize("name", ["churn", "spend"])
def test_the_typical_prediction_is_that_of_the_median_inputs_at_that_time(request, name):
    case = request.getfixturevalue(name)
    inputs = case.model.inputs(case.source, as_of=NOW)
    numbers = pl.selectors.float()
    medians = inputs.with_columns(pl.when(numbers.null_count() <= pl.len() / 2).then(numbers.median()).name.keep())[:1]
    typical = case.model.predict_inputs(medians)["p_true" if name == "churn" else "prediction"][0]
    about = case.model.explain(case.source, "c0007", as_of=NOW).row(-1, named=True)
    assert about["usual_score"] == pytest.approx(typical, rel=1e-4)
    assert agrees(re.search(r"a typical one \w+ (\S+)\)", about["answer"])[1], typical)


def test_no_later_row_changes_a_dated_rows_reasons_or_what_they_call_usual(dated):
    payments = dated.checker.examples.drop("now", "known_at")
    is_later = pl.int_range(pl.len()) > 560
    changed = payments.with_columns(amount=pl.when(is_later).then(pl.col("amount") * 3).otherwise("amount"))
    before, after = (dated.model.explain(each, "p560").select("answer", "reasons")[-1] for each in (payments, changed))
    assert before.equals(after) and "amount" in str(before["reasons"].to_list())


def test_a_long_silence_counts_toward_leaving_as_it_does_when_the_rows_are_moved(churn):
    """Each silent customer's orders are moved, so that the last comes when that of others usually did."""
    lines, silences = pl.read_csv(churn.source, try_parse_dates=True), {}
    for id in churn.checker.examples["id"]:
        for each in churn.views[id].reasons:
            if found := re.match(r"its last line was (\d+) days ago \(usually (\d+) days", each.text):
                silences[id] = int(found[1]) - int(found[2]), each.effect
    silent = {id: days for id, (days, _) in silences.items() if days > 20}
    assert len(silent) > 30 and all(silences[id][1] > 0 for id in silent)
    moved = lines.with_columns(pl.col("at") + pl.duration(days=pl.col("customer").replace_strict(silent, default=0)))
    before, after = (scores_of(churn, each, list(silent))["p_true"] for each in (lines, moved))
    assert (after < before).all()


def test_a_column_of_linked_rows_moves_the_prediction_as_its_reason_says(linked):
    """The amounts that an account paid are scaled, so that the figure which its reason states is the usual one."""
    factors, effects = {}, {}
    for id in linked.checker.examples["id"]:
        for each in linked.views[id].reasons:
            found = re.fullmatch(
                r"the (?:mean|lowest|highest) amount of the payments from it is (\S+) \(usually (\S+)\)", each.text
            )
            if found and abs(each.effect) > 5 and id not in factors:
                factors[id], effects[id] = float(found[2]) / float(found[1]), each.effect
    scaled = linked.source["payments"].with_columns(
        pl.col("amount") * pl.col("sender_id").replace_strict(factors, default=1.0)
    )
    before, after = (
        scores_of(linked, each, list(factors))["p_1"] for each in (linked.source, linked.source | {"payments": scaled})
    )
    assert len(factors) > 20 and (np.sign(before - after) == np.sign(list(effects.values()))).all()


def test_a_questions_answer_is_a_chance_of_one_outcome_for_everyone(churn):
    chances = dict(churn.model.predict_table(churn.source, as_of=NOW).select("id", "p_true").rows())
    for id, chance in chances.items():
        said = re.match(
            rf"{id} has an? (?:chance )?(.+?)(?: chance)? of having no lines in the next 20 days",
            churn.views[id].sentence,
        )
        assert agrees(said[1], chance) if said[1][0].isdigit() else not 0.001 <= chance <= 0.999
    assert min(chances.values()) < 0.5 < max(chances.values())


def test_a_questions_page_words_its_two_answers(churn):
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", churn.path.read_text("utf-8"))
    headings = re.findall(r'<th scope="(?:row|col)">(.*?)</th>', page)
    assert [each.lower() for each in headings].count("no lines") == 4 and headings.count("some lines") == 3
    assert not re.search(r"(?i)[>'](true|false)[<']|labelled true", page)


def test_an_entity_has_its_true_count_of_rows_and_they_are_shown_by_date_and_value(churn):
    for id, count in churn.checker.nouns["lines?"].group_by("owner").len().rows():
        view, rows = churn.views[id], churn.checker.rows_of(id, "lines")
        assert view.counts == f"It has {count} lines." and not view.links
        known = set(rows.select("at", "amount").rows())
        for row in [*view.timeline, *(row for reason in view.reasons for row in reason.rows)]:
            assert (datetime.datetime.fromisoformat(row["at"]), float(row["amount"])) in known and not row["key"]
    assert "Attention" not in re.sub(r"(?s)<script.*", "", churn.path.read_text("utf-8"))


def test_a_report_warns_once_of_a_column_that_has_changed(spend, tmp_path):
    lines = pl.read_csv(spend.source, try_parse_dates=True).with_columns(pl.col("amount") * 100)
    with pytest.warns(MargatWarning) as warned:
        spend.model.report(lines, tmp_path / "report.html")
    assert sum("its scale has changed" in str(each.message) for each in warned) == 1


def test_rows_that_span_less_than_a_window_have_a_queue_and_no_score(spend, tmp_path):
    lines = pl.read_csv(spend.source, try_parse_dates=True).filter(pl.col("at") > NOW - datetime.timedelta(10))
    with pytest.warns(MargatWarning, match="There is no score"):
        spend.model.report(lines, path := tmp_path / "report.html")
    assert set(views_of(path)) == set(lines["customer"]) and "so there is no score" in path.read_text("utf-8")


def test_a_miss_opens_the_prediction_that_missed_with_what_was_usual_then(spend):
    lines, page = pl.read_csv(spend.source, try_parse_dates=True), spend.path.read_text("utf-8")
    misses = [key.replace("%40", "@") for key in re.findall(r'href="#node=(\w+%40[\d-]+)"', page)]
    assert len(misses) > 3 and not re.search(r"too (high|low) by|[-−][\d.,]+ too", page, re.IGNORECASE)
    for key in misses:
        id, _, time = key.partition("@")
        time, view = datetime.datetime.fromisoformat(time), spend.views[key]
        window = lines.filter(pl.col("at").is_between(time, time + datetime.timedelta(20), "left"), customer=id)
        assert agrees(re.search(r"The true value was (\S+),", view.sentence)[1], window["amount"].sum())
        assert_true(orders_as_of(lines, time), [(id, each) for each in facts_of(view)])


def test_labels_in_a_reason_are_those_of_the_table_under_it(linked):
    partly_read = 0
    for id in linked.checker.examples["id"]:
        view = linked.views[id]
        labels = {row["key"]: row["labelled"] for row in view.links}
        for reason in (
            each for each in view.reasons if re.search("accounts? that (it paid|paid it) .*is_fraud", each.text)
        ):
            assert all(labels.get(row["key"], row["labelled"]) == row["labelled"] != "" for row in reason.rows)
        partly_read += any("the model read" in each.text for each in view.reasons)
    assert partly_read


def test_a_list_has_every_source_with_its_products_names_and_true_reasons(tmp_path, few_pairs):
    random, lines = np.random.default_rng(0), orders(60).rename({"placed": "at"}).drop("delivery", "amount")
    own = lines["customer"].str.slice(1).cast(int).to_numpy() % 6 * 5 + random.integers(5, size=len(lines))
    lines = lines.with_columns(
        product=pl.Series([f"x{each}" for each in own]), called=pl.Series([f"Tin {'ab' * (1 + each)}" for each in own])
    )
    lines.write_csv(file := tmp_path / "lines.csv")
    graph = read_graph(file, time="at", for_each="customer", predict="list(product)", within="30d")
    LinkPredictor("trees").fit(graph).report(graph, tmp_path / "report.html", as_of=NOW)
    data, names, read = data_of(tmp_path / "report.html"), dict(lines.select("product", "called").rows()), set()
    assert {each[0] for each in data["sources"]} == set(lines["customer"])
    assert all(name == names[product][:80] for product, name in data["others"])
    days = lines.with_columns(day=pl.col("at").dt.date()).unique(["customer", "product", "day"], keep="first")
    for customer, _, count, _, best in data["sources"][::3]:
        bought = days.filter(customer=customer)
        assert count == len(bought)
        for product, reason in (
            (data["others"][each[0]][0], data["texts"][text]) for each in best for text in each[2:]
        ):
            theirs = days.filter(product=product)
            if found := re.fullmatch(
                r"this customer had lines with this product on (\d+) days?, (?:the last )?(.+) ago", reason
            ):
                times = bought.filter(product=product)["at"]
                assert int(found[1]) == len(times) and agrees(found[2], (NOW - times.max()) / datetime.timedelta(1))
            elif found := re.fullmatch(r"this product got (\d+) links? in the last 30 days \(usually (.+)\)", reason):
                lately = days.group_by("product").agg(links=(pl.col("at") >= NOW - datetime.timedelta(30)).sum())
                assert int(found[1]) == lately.filter(product=product)["links"][0] and agrees(
                    found[2], lately["links"].median()
                )
            elif found := re.match(
                r"this product is linked to (\d+) customers? with another product in common with this customer", reason
            ):
                alike = days.filter(pl.col("product").is_in(set(bought["product"]) - {product}))["customer"]
                assert int(found[1]) == len(set(theirs["customer"]) & set(alike) - {customer})
            else:
                assert reason == "nothing stands out"
            read.add(reason.split()[2])
    assert len(read) > 1


def test_a_list_of_people_has_their_names_only_if_the_user_asks(tmp_path, few_pairs):
    random, lines = np.random.default_rng(0), orders(40).select("placed", CustomerID="customer")
    own = lines["CustomerID"].str.slice(1).cast(int).to_numpy()
    lines = lines.with_columns(
        shop_id=pl.Series([f"s{each}" for each in own % 8 * 4 + random.integers(4, size=len(own))]),
        called=pl.Series([f"Ms Ba{'ba' * each}r" for each in own]),
    )
    graph = read_graph(lines, time="placed", for_each="shop_id", predict="list(CustomerID)", within="30d")
    model = LinkPredictor("trees").fit(graph)
    for show in ([], ["called"]):
        model.report(graph, tmp_path / "report.html", show=show)
        page = (tmp_path / "report.html").read_text("utf-8")
        assert ("Ms Ba" in page) == bool(show) and "The best customer for each shop," in page


def test_the_trees_contributions_are_their_shapley_values():
    random, columns = np.random.default_rng(0), range(4)
    thresholds = np.where(random.random((9, 6)) < 0.2, np.inf, random.normal(size=(9, 6))).astype(np.float32)
    forest = Forest(
        np.zeros(2),
        random.integers(4, size=(9, 6), dtype=np.int32),
        thresholds,
        random.normal(size=(9, 64, 2)).astype(np.float32),
    )
    x, usual, direction = (
        random.normal(size=(30, 4)).astype(np.float32),
        np.array([0, np.nan, 0.3, -1], np.float32),
        random.normal(size=(30, 2)),
    )
    x[::7, 2] = np.nan

    def worth(team):
        return (forest.predict(np.where(np.isin(columns, team), x, usual)) * direction).sum(1)

    expected = np.zeros(x.shape)
    for column in columns:
        for team in (each for size in columns for each in combinations(set(columns) - {column}, size)):
            share = factorial(len(team)) * factorial(3 - len(team)) / factorial(4)
            expected[:, column] += share * (worth([*team, column]) - worth(team))
    np.testing.assert_allclose(of_forest(forest, x, usual, direction), expected, atol=1e-4)


def test_a_networks_reason_about_a_column_has_the_effect_of_making_that_cell_usual():
    """Each row's slopes are its own, though one pass finds them all and its neighbours read the same column.

    A chance near 1 hardly moves, so the change is measured in log-odds, at their mean worth on the way from the usual.
    """
    x, edges, y = communities(150)
    graph = Graph(x, edges, y % 2 ^ (x[:, 6] > 0), **masks(150))
    model = NodeClassifier(epochs=40, trees=False, calibrate=False).fit(graph)

    def log_odds(graph, node, toward):
        logs = np.log(model.predict_proba(graph, [node])[0])
        return logs[toward] - logs[1 - toward]

    stated, measured = [], []
    for node in range(0, 150, 25):
        about = model.explain(graph, node).row(-1, named=True)
        before = log_odds(graph, node, toward := int(about["score_of"]))
        worth = (about["score"] - about["usual_score"]) / (before - logit(about["usual_score"]))
        for each in (each for each in about["reasons"][:3] if each["reason"].startswith("its feature")):
            changed, column = x.copy(), int(each["reason"].split()[2])
            changed[node, column] = np.median(x[:, column])
            stated.append(each["effect"])
            measured.append(worth * (before - log_odds(Graph(changed, edges, graph.y, **masks(150)), node, toward)))
    assert len(stated) > 7 and (np.sign(stated) == np.sign(measured)).all()
    assert np.corrcoef(stated, measured)[0, 1] > 0.9


def test_a_high_cell_is_one_reason_however_many_means_it_is_above():
    random, count = np.random.default_rng(0), 1500
    delay = random.exponential(20, count).round()
    flights = pl.DataFrame(
        {
            "at": [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=each) for each in range(count)],
            **{name: [f"{name}{each}" for each in random.integers(0, 12, count)] for name in ("carrier", "origin")},
            "delay": delay,
            "late": delay + random.normal(0, 5, count),
        }
    )
    graph = read_graph(flights.with_row_index("id"), id="id", label="late", link=["carrier", "origin"], time="at")
    model = NodeRegressor("trees").fit(graph)
    for node in np.argsort(-delay)[:8].tolist():
        reasons = model.explain(graph, node).row(-1, named=True)["reasons"]
        assert sum(each["reason"].startswith("its delay is") for each in reasons) == 1, reasons

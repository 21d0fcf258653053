"""Missing links, the next ones and false ones."""

import datetime
import json

import networkx as nx
import numpy as np
import polars as pl
import pytest
from helpers import clubs, command, pair_frame
from sklearn.metrics import ndcg_score, roc_auc_score
from test_server import serving

from margat import Graph, LinkPredictor, MargatError, NodeClassifier, read_graph
from margat.database import Examples
from margat.links import inputs as topics
from margat.links.holdout import holdout_of
from margat.links.scores import list_scores

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
START = datetime.datetime(2024, 1, 1)


@pytest.fixture(scope="module", autouse=True)
def few_pairs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("margat.links.sampling._FEWEST_DRAWN", 4000)
        patch.setattr("margat.run.link_training._TRAINING_LINKS", 2500)
        patch.setattr("margat.links.ranker._MOST_ROUNDS", 60)
        yield


def purchases(customers=90, seed=0):
    """Each customer has a taste, which is one shelf of eight products, and buys from it again and again."""
    random, count = np.random.default_rng(seed), 25 * customers
    buyers = random.integers(customers, size=count)
    products = np.where(
        random.random(count) < 0.9, buyers % 6 * 8 + random.integers(8, size=count), random.integers(48, size=count)
    )
    return pl.DataFrame(
        {
            "customer": [f"c{each}" for each in buyers],
            "product": [f"p{each}" for each in products],
            "at": [START + datetime.timedelta(minutes=int(each)) for each in random.integers(200 * 1440, size=count)],
            "quantity": random.integers(-1, 9, size=count),
        }
    )


NEXT = {"for_each": "customer", "predict": "list(product)", "time": "at", "within": "20d"}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The clubs with 30 false links, as files; and a run that the command trained on them."""
    folder, (nodes, edges), random = tmp_path_factory.mktemp("clubs"), clubs(), np.random.default_rng(1)
    first = random.permutation(240)[:30]
    false = pair_frame(
        [f"n{each}" for each in first], [f"n{each}" for each in (first + random.integers(20, 100, 30)) % 240]
    )
    edges = pl.concat([edges.with_columns(false=False), false.with_columns(false=True)])
    nodes.write_csv(folder / "nodes.csv")
    edges.drop("false").with_columns(cost=edges["false"] * 1.5 + random.normal(size=len(edges))).write_csv(
        folder / "edges.csv"
    )
    files = "--nodes", folder / "nodes.csv", "--edges", folder / "edges.csv"
    said = command("train", *files, "--predict-links", "--set", "epochs=3", "--out", folder / "run")
    assert said.status == 0, said.err
    return folder, edges, said


@pytest.fixture(scope="module")
def dated():
    lines = purchases()
    return LinkPredictor(epochs=2).fit(read_graph(lines, **NEXT)), lines


def inputs_of(model, source, pairs, time=None):
    scorer = model._run.read(source)
    ids = [scorer.graph.names(np.arange(scorer.graph.size)).cast(str).to_list()] * 2
    nodes = [
        np.array([names.index(name) for name in column])
        for names, column in zip(ids, zip(*pairs, strict=True), strict=True)
    ]
    found = scorer.reader.inputs(Examples.of_pairs(*nodes, None if time is None else np.full(len(pairs), time)))
    return dict(zip(found.names, found.x.T, strict=True))


def test_paths_are_those_that_networkx_counts(plain):
    (folder, edges, _), model = plain, LinkPredictor.load(plain[0] / "run")
    graph = nx.Graph(edges.select("source", "target").rows())
    pairs = [
        (f"n{first}", f"n{second}")
        for first in (0, 50)
        for second in range(1, 100, 2)
        if not graph.has_edge(f"n{first}", f"n{second}")
    ]
    found, matrix = inputs_of(model, folder, pairs), nx.to_numpy_array(graph, [f"n{each}" for each in range(240)])
    np.testing.assert_allclose(
        found[topics.SHARED, "jaccard"], [each[2] for each in nx.jaccard_coefficient(graph, pairs)], 1e-5
    )
    np.testing.assert_allclose(
        found[topics.SHARED, "walk"], [each[2] for each in nx.resource_allocation_index(graph, pairs)], 1e-5
    )
    np.testing.assert_array_equal(
        found[topics.SIMILAR, "distance"], [nx.shortest_path_length(graph, *pair) for pair in pairs]
    )
    cubed = np.linalg.matrix_power(matrix, 3)
    np.testing.assert_array_equal(
        found[topics.SIMILAR, "paths"], [cubed[int(first[1:]), int(second[1:])] for first, second in pairs]
    )


@pytest.mark.parametrize("directed", [False, True])
def test_a_pair_has_the_same_inputs_with_and_without_its_link_either_way(directed, monkeypatch):
    nodes, edges = clubs(120)
    hub = pair_frame(["n0"] * 300, [f"h{each}" for each in range(300)])
    nodes, edges = pl.concat([nodes, hub.select(id="target")], how="diagonal"), pl.concat([edges, hub])
    model = LinkPredictor("trees").fit(read_graph(nodes, edges, predict_links=True, directed=directed))
    for pair in (("n0", "n30"), ("n30", "n0"), ("n13", "n50")):
        without = inputs_of(model, {"nodes": nodes, "edges": edges}, [pair])
        for added in ([pair], [pair[::-1]], [pair, pair[::-1], pair]):
            found = inputs_of(
                model, {"nodes": nodes, "edges": pl.concat([edges, pair_frame(*zip(*added, strict=True))])}, [pair]
            )
            for name in (name for name in found if "of rank" not in name[1]):  # which lack the link's whole fold
                np.testing.assert_allclose(found[name], without[name], 1e-5, 1e-7, err_msg=str(name))


@pytest.mark.parametrize("directed", [False, True])
def test_on_a_random_graph_the_score_is_chance(directed):
    random = np.random.default_rng(0)
    ends, others = random.integers(400, size=(2, 2, 2400))
    graph = Graph(random.normal(size=(400, 4)), np.hstack([ends, ends[::-1]]), directed=directed)
    model = LinkPredictor(epochs=3).fit(graph)
    test = model._run.metrics["test"]
    assert abs(test["against_random"]["roc_auc"] - 0.5) < 0.07 and test["recall"] < 0.06
    scores = model.predict(graph, pair_frame(*np.hstack([ends, others])))["score"]
    assert abs(roc_auc_score(np.arange(4800) < 2400, scores) - 0.5) < 0.03
    found = inputs_of(model, graph, list(zip(*np.hstack([ends, others]).astype(str), strict=True)))
    assert all(
        abs(roc_auc_score(np.arange(4800) < 2400, found[name]) - 0.5) < 0.04 for name in found if "of rank" in name[1]
    )


def test_no_window_of_links_reaches_the_next_part(dated):
    model, lines = dated
    graph = model._run.read(lines).graph
    holdout, window = holdout_of(graph, 0, 2500), graph.question.window
    assert max(each.time for each in holdout.train) + window <= holdout.val.time + 1e-6
    assert holdout.val.time + window <= holdout.test.time + 1e-6


def test_list_scores_follow_their_definitions():
    hits, counts = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]], bool), np.array([2, 1, 5])
    truth = np.c_[hits, np.arange(4) < (counts - hits.sum(1))[:, None]]
    found = list_scores(hits, counts, 3)
    assert found["ndcg"] == pytest.approx(ndcg_score(truth, np.tile(-np.arange(7), (3, 1)), k=3))
    assert found["recall"] == pytest.approx((1 + 0 + 1 / 5) / 3) and found["map"] == pytest.approx(
        ((1 + 2 / 3) / 2 + 0 + 1 / 2 / 3) / 3
    )


def test_missing_links_are_found_and_known_ones_are_not_recommended(plain, tmp_path):
    folder, edges, said = plain
    assert "most popular" in said.out and "NDCG@10" in said.out and "Against one random" in said.out
    metrics = command("evaluate", folder / "run", "--json").json["metrics"]
    assert metrics == json.loads((folder / "run" / "run.json").read_text())["metrics"]
    assert metrics["test"]["recall"] > 0.85 > 0.2 > metrics["test"]["baselines"]["most popular"]["recall"]
    assert command("recommend", folder / "run", "--top", 3, "--out", tmp_path / "best.csv").status == 0
    best, graph = pl.read_csv(tmp_path / "best.csv"), nx.Graph(edges.select("source", "target").rows())
    assert best.columns == ["source", "target", "rank", "score"] and best["rank"].to_list() == [1, 2, 3] * 240
    assert not any(graph.has_edge(*pair) or pair[0] == pair[1] for pair in best.select("source", "target").rows())
    best.select(source="target", target="source").reverse().write_csv(tmp_path / "pairs.csv", include_header=False)
    command("predict", folder / "run", "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "scores.csv")
    scores = pl.read_csv(tmp_path / "scores.csv")
    assert scores.columns == ["source", "target", "score"]
    np.testing.assert_allclose(scores["score"].reverse(), best["score"], 1e-4)
    first = command("explain", folder / "run", "--node", "n5", "--json").json["recommendations"][0]
    shared = {*nx.common_neighbors(graph, "n5", first["target"])}
    assert f"shares {len(shared)} neighbour" in first["reasons"] and any(name in first["reasons"] for name in shared)


def test_the_order_of_rows_changes_nothing():
    edges = clubs(120)[1]
    shuffled = edges.sample(fraction=1, shuffle=True, seed=1).select(source="target", target="source")
    first, second = (
        LinkPredictor("trees").fit(read_graph(edges=each, predict_links=True)).recommend(edges)
        for each in (edges, shuffled)
    )
    assert first.equals(second)


def test_a_new_node_is_scored_from_its_columns(plain):
    nodes, model = pl.read_csv(plain[0] / "nodes.csv"), LinkPredictor.load(plain[0] / "run")
    more = pl.concat([nodes, nodes[30].with_columns(id=pl.lit("new"))])
    best = model.recommend({"nodes": more, "edges": plain[0] / "edges.csv"}, ["new"], top=8, reasons=True)
    assert {int(name[1:]) // 12 for name in best["target"]} == {2} and "alike in name" in best["reasons"][0]


def test_new_sources_and_targets_of_two_tables_are_scored_from_their_columns():
    lines = purchases(300).sample(1500, seed=0)
    customers = pl.DataFrame(
        {"id": [f"c{each}" for each in range(306)], "town": [f"t{each % 6}" for each in range(306)]}
    )
    products = pl.DataFrame(
        {
            "id": [f"p{each}" for each in range(54)],
            "shelf": [f"s{each // 8 if each < 48 else each - 48}" for each in range(54)],
        }
    )
    tables = {"customers": {"file": customers}, "products": {"file": products}}
    tables["lines"] = {"file": lines.drop("at"), "links": {"customer": "customers", "product": "products"}}
    graph = read_graph({"tables": tables}, for_each="customers", predict="list(lines.product)")
    model = LinkPredictor(epochs=4).fit(graph)
    best = model.recommend(graph, ["c302"], top=6)
    assert {int(name[1:]) // 8 for name in best["target"]} <= {2, 6}
    scores = model.predict(graph, pair_frame(["c2"] * 6, [f"p{each}" for each in range(48, 54)]))
    assert scores["score"].arg_max() == 2


def test_the_audit_finds_false_links_and_learns_from_verdicts(plain, tmp_path):
    folder, edges, _ = plain
    LinkPredictor.load(folder / "run").save(run := tmp_path / "run")

    def audited(*options):
        said = command("audit", run, "--out", tmp_path / "audit.csv", *options)
        assert said.status == 0, said.err
        return pl.read_csv(tmp_path / "audit.csv").join(
            edges, on=["source", "target"], suffix=" in truth", maintain_order="left"
        )

    table = audited("--cleaned", tmp_path / "clean.csv")
    assert len(table) == len(edges) and roc_auc_score(table["false in truth"], table["suspicion"]) > 0.98
    assert (
        "share few" in " ".join(table["reason"][:5])
        and len(pl.read_csv(tmp_path / "clean.csv")) == (table["suspicion"] <= 0.5).sum()
    )
    # A person who holds the costly links to be false, whatever else is known of them.
    costs = (
        pl.read_csv(folder / "edges.csv")
        .with_columns(false=pl.col("cost") > 1)
        .sample(fraction=1, shuffle=True, seed=0)
    )
    for part in (costs[:40], costs[40:80].rename({"source": "target", "target": "source"})):
        part.write_csv(tmp_path / "reviewed.csv")
        audited("--reviewed", tmp_path / "reviewed.csv")
    table = audited().join(costs, on=["source", "target"], suffix=" to them", maintain_order="left")
    rest, reviewed = table[:-80], table[-80:]
    assert reviewed["false"].equals(reviewed["false to them"]) and not rest["false"].count()
    assert roc_auc_score(rest["false to them"], rest["suspicion"]) > 0.95


def test_dated_links_repeat_unless_they_are_left_out(dated):
    model, lines = dated
    test, bought = model._run.metrics["test"], set(lines.select("customer", "product").rows())
    assert (
        test["recall"] > 0.75
        and test["recall"] > test["baselines"]["own recent"]["recall"] > test["baselines"]["most popular"]["recall"]
    )
    assert np.mean([pair in bought for pair in model.recommend(lines, top=3).select("source", "target").rows()]) > 0.8
    assert not bought & set(model.recommend(lines, new_only=True).select("source", "target").rows())
    target, reasons = (
        model.recommend(lines, ["c7"], top=1, as_of="2024-06-01", reasons=True).select("target", "reasons").row(0)
    )
    times = lines.filter(pl.col("at") < datetime.datetime(2024, 6, 1), customer="c7", product=target)["at"]
    assert f"linked to it on {times.dt.date().n_unique()} day" in reasons


def test_links_that_never_repeat_are_not_recommended_again():
    lines = purchases().sort("at").unique(["customer", "product"], keep="first", maintain_order=True)
    best = LinkPredictor("trees").fit(read_graph(lines, **NEXT)).recommend(lines)
    assert not set(lines.select("customer", "product").rows()) & set(best.select("source", "target").rows())


def with_another_future(lines, time):
    later = purchases(120, seed=5).with_columns(product="new " + pl.col("product")).vstack(purchases(120, seed=6))
    return pl.concat([later.filter(pl.col("at") >= time), lines.filter(pl.col("at") < time)])


@pytest.mark.parametrize("within", ["20d", None])
def test_rows_from_the_time_on_change_neither_the_model_nor_its_answers(within):
    lines, time = purchases(), datetime.datetime(2024, 6, 1)
    results = []
    for each in (lines, with_another_future(lines, time)):
        model = LinkPredictor(epochs=1).fit(read_graph(each, **NEXT | {"within": within}, as_of=time))
        results.append((model._run.metrics, model.recommend(each, as_of=time, reasons=True)))
    assert results[0][0] == results[1][0]
    assert results[0][1].drop("score").equals(results[1][1].drop("score"))
    np.testing.assert_allclose(results[0][1]["score"], results[1][1]["score"], 1e-5)


def test_each_pair_is_scored_as_of_its_own_time(dated):
    model, lines = dated
    pairs = lines.filter(pl.col("at") > datetime.datetime(2024, 4, 1)).head(5)
    together = model.predict(lines, pairs)
    for row, (*_, time, _) in enumerate(pairs.rows()):
        alone = model.predict(with_another_future(lines, time), pairs[row].drop("at"), as_of=time)
        assert alone["score"][0] == pytest.approx(together["score"][row], 1e-4)
    with pytest.warns(match="flatter"):
        model.predict(lines, pairs)


def test_a_list_follows_two_links_and_a_filter_and_its_schema_can_be_written(tmp_path):
    lines = purchases(40).with_row_index("order")
    lines.select(id="order", customer="customer", placed="at").write_csv(tmp_path / "orders.csv")
    lines.select("order", "product", "quantity").write_csv(tmp_path / "items.csv")
    (tmp_path / "shop.toml").write_text(
        '[tables.orders]\nfile = "orders.csv"\ntime = "placed"\n'
        '[tables.items]\nfile = "items.csv"\nlinks = { order = "orders" }'
    )
    question = "--for-each", "customer", "--predict", "list(product) filter (where quantity > 0)", "--within", "20d"
    about = command("inspect", tmp_path / "shop.toml", *question, "--schema-out", tmp_path / "all.toml", "--json").json
    assert about["edges"] == lines.filter(pl.col("quantity") > 0).n_unique(["customer", "product"])
    assert "next 20 days" in command("inspect", tmp_path / "all.toml").out
    assert command("train", tmp_path / "all.toml", "--model", "trees", "--out", tmp_path / "run").status == 0
    (tmp_path / "ids.csv").write_text("customer\nc3\n")
    said = command(
        "recommend",
        tmp_path / "run",
        "--only",
        tmp_path / "ids.csv",
        "--as-of",
        "2024-07-01",
        "--out",
        tmp_path / "best.csv",
    )
    assert "10 recommendations for 1 sources" in said.out, said.err


def test_the_server_answers_for_sources_and_for_pairs(tmp_path):
    lines = purchases()
    lines.write_parquet(tmp_path / "lines.parquet")
    model = LinkPredictor("trees").fit(read_graph(tmp_path / "lines.parquet", **NEXT), out=tmp_path / "run")
    with serving(tmp_path / "run") as (_, client):
        best = client.post("/recommend", json={"ids": ["c1"], "top": 3, "reasons": True}).json()["predictions"]
        expected = model.recommend(lines, ["c1"], top=3, reasons=True)
        assert [(row["target"], row["reasons"]) for row in best] == expected.select("target", "reasons").rows()
        pair = {"source": "c1", "target": "p9", "time": "2024-05-01"}
        answer = client.post("/predict", json={"pairs": [pair]}).json()
        assert answer["predictions"][0]["score"] == pytest.approx(
            model.predict(lines, pl.DataFrame([pair]))["score"][0], 1e-4
        )
        assert "flatter" in answer["warnings"][0] and len(client.get("/explain/c1").json()["predictions"]) == 10
        assert client.get("/explain/nobody").status_code == 404
        assert "'nobody'" in client.post("/predict", json={"pairs": [pair | {"source": "nobody"}]}).text


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--pairs", "source,target\nn1,n2\nn1,zed\n", "'zed', row 3"),
        ("--pairs", "source,target\n", "no rows"),
        ("--pairs", "", "empty"),
        ("--pairs", "one,two,three\nx,y,z\n", "needs the columns source and target"),
        ("--reviewed", "source,target,false\nLINK,true\nREVERSE,0\n", "rows 2 and 3 contradict"),
        ("--reviewed", "source,target,false\nLINK,maybe\n", "is no verdict"),
        ("--reviewed", "source,target,correct\nLINK,true\n", "needs a column `false`"),
        ("--reviewed", "source,target,false\nn0,n0,true\n", "is no link"),
    ],
)
def test_a_bad_file_gets_its_cause_and_changes_nothing(plain, tmp_path, option, content, cause):
    run, link = plain[0] / "run", plain[1].row(0)[:2]
    before = (run / "run.json").read_bytes()
    (tmp_path / "given.csv").write_text(
        content.replace("LINK", ",".join(link)).replace("REVERSE", ",".join(link[::-1]))
    )
    said = command(
        "predict" if option == "--pairs" else "audit",
        run,
        option,
        tmp_path / "given.csv",
        "--out",
        tmp_path / "out.csv",
    )
    assert said.status == 2 and cause in said.err and (run / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"predict": "list(customer)"}, "the very column"),
        ({"predict": "list(quantity + 1)"}, "no list of one column"),
        ({"predict": "list(price)"}, "no such column"),
        ({"predict": "list(product); drop table x"}, "second statement"),
        ({"within": "100d"}, "too long"),
        ({"for_each": None}, "needs --for-each"),
        ({"label": "quantity"}, "their own labels"),
    ],
)
def test_a_bad_question_gets_its_cause(keywords, cause):
    with pytest.raises(MargatError, match=cause):
        read_graph(purchases(20), **NEXT | keywords)


def test_what_does_not_suit_links_is_refused(plain, tmp_path):
    run, small = plain[0] / "run", read_graph(edges=clubs(12)[1], predict_links=True)
    with pytest.raises(MargatError, match="too few to hold links out"):
        LinkPredictor().fit(small)
    with pytest.raises(MargatError, match="LinkPredictor"):
        NodeClassifier().fit(small)
    with pytest.raises(MargatError, match="doesn't apply to links"):
        LinkPredictor(folds=3)
    assert "--pairs FILE" in command("predict", run, "--out", tmp_path / "out.csv").err
    assert "predicts links" in command("review", run, "--out", tmp_path / "out.csv").err
    assert "have none" in command("recommend", run, "--as-of", "2024-01-01", "--out", tmp_path / "out.csv").err

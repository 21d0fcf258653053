"""The report, in a real browser."""

import re
import shutil
from urllib.parse import quote

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, clubs, communities, frames, masks, require, schema_of, shop, short_reports
from pages import views_of
from playwright.sync_api import expect, sync_playwright

from margat import Graph, LinkPredictor, NodeClassifier, NodeRegressor, read_graph
from margat.datasets.example import SCHEMA, example, orders
from margat.training.loop import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
NASTY_ID, NASTY_CLASS = ("</script><script>window.hacked=1</script> 5%", "<img src=x onerror=window.hacked=1> $^$ 中")
AXE = ROOT / ".ci" / "axe" / "node_modules" / "axe-core" / "axe.min.js"
LONG = "customer-of-the-northern-branch-{}-personal"


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium is not on the PATH")
    with sync_playwright() as playwright, short_reports():
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )


def opened(browser, path, width=1100):
    page, trouble = browser.new_page(offline=True, viewport={"width": width, "height": 800}), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url))
    page.goto(path.as_uri())
    return page, trouble


def open_node(page, node):
    page.fill("#search", node)
    page.press("#search", "Enter")


def neighbours(page):
    return page.locator("#neighbours a").all_inner_texts()


@pytest.fixture(scope="module")
def classes(browser, tmp_path_factory):
    """Three classes, long ids, a hub, one false edge and one wrong label."""
    nodes, edges = frames(150)
    more = pl.DataFrame({"source": ["n3"] * 41, "target": [*(f"n{3 * n}" for n in range(2, 42)), "n4"]})
    nodes = nodes.with_columns(
        label=pl.when(pl.col("id") == "n11").then(pl.lit("art")).when(pl.int_range(pl.len()) < 140).then("label")
    )
    names = {f"n{n}": LONG.format(f"n{n}") for n in range(1, 150)} | {"n0": NASTY_ID, "art": NASTY_CLASS}
    tables = (nodes, pl.concat([edges, more]).unique(maintain_order=True))
    graph = read_graph(*(frame.with_columns(pl.col(pl.String).replace(names)) for frame in tables))
    model, path = NodeClassifier(epochs=30, layers=2).fit(graph), tmp_path_factory.mktemp("report") / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "__init__", lambda *_: pytest.fail("the report trained a model"))
        model.report(graph, path, show=["colour"])
    return model, graph, path


def test_the_page_answers_in_order_works_offline_and_keeps_text_as_text(browser, classes):
    model, graph, path = classes
    page, trouble = opened(browser, path)
    titles = [title[:12] for title in page.locator("h2").all_inner_texts()]
    assert titles == [title[:12] for title in page.locator("nav a").all_inner_texts()] and titles[-1] == "For speciali"
    assert page.locator("#headline .bar b").first.inner_text() == f"{model.score(graph):.1%}"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    tested, decided = graph.test_mask & (graph.y >= 0), model.predict(graph)
    counts = np.bincount(3 * graph.y[tested] + decided[tested], minlength=9)
    assert page.locator("#confusion td").all_inner_texts() == list(map(str, counts))
    assert page.locator("#queue td:first-child a").all_inner_texts() == model.review(graph, top=4)["id"].to_list()
    assert page.locator("#labels a").first.inner_text() == LONG.format("n11")
    assert NASTY_CLASS in page.inner_text("#classes") and "of 10 unlabelled" in page.inner_text("#queue")
    open_node(page, NASTY_ID)
    assert page.inner_text("#found").startswith(NASTY_ID) and page.evaluate("window.hacked") is None and not trouble


def test_both_ends_of_a_suspect_link_show_it_before_the_links_with_most_attention(browser, classes):
    model, graph, path = classes
    page, _ = opened(browser, path)
    ends = page.locator("#suspects tbody tr").first.locator("a").all_inner_texts()
    assert set(ends) == {LONG.format("n3"), LONG.format("n4")}
    for place, end in enumerate(ends):
        page.locator("#suspects a").nth(place).click()
        expect(page.locator("#found")).to_contain_text(f"{end} has a")
        assert ends[1 - place] in page.locator("#neighbours .suspect a").all_inner_texts()
        assert page.locator("#neighbours td").first.inner_text() == "(itself)"
        suspects = page.locator("#neighbours .suspect a").all_inner_texts()
        heaviest = (
            model.explain(graph, end)[:-1].filter(~pl.col("neighbour").is_in(suspects)).sort("weight", descending=True)
        )
        assert neighbours(page)[: len(suspects) + 2] == [*suspects, *heaviest["neighbour"][:2]]
        names = page.locator("#star text").all_text_contents()
        assert len(set(names)) == len(neighbours(page)) and "law" in page.inner_text("#legend")


def test_back_and_reload_keep_the_node_and_the_keyboard_reaches_all(browser, classes):
    page, _ = opened(browser, classes[2])
    page.keyboard.press("Tab")
    page.keyboard.type(first := LONG.format("n7"))
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_contain_text(first)
    page.keyboard.press("Tab")
    second = page.locator(":focus").inner_text()
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_contain_text(second)
    assert page.url.endswith(f"#node={quote(second, safe='')}")
    page.reload()
    expect(page.locator("#found")).to_contain_text(second)
    page.go_back()
    expect(page.locator("#found")).to_contain_text(first)
    expect(page.locator("#view a:focus")).to_have_text(second)
    page.go_back()
    expect(page.locator("#search")).to_be_focused()
    (link := page.locator("#suspects a").first).click()
    expect(page.locator("#found")).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_focused()
    page.fill("#search", first)
    expect(page.locator("#preview")).to_contain_text(f"{first} has a")
    expect(page.locator("#preview")).to_be_in_viewport()


def test_a_doubtful_label_has_a_reason_and_the_same_figures_in_its_view(browser, classes):
    page, _ = opened(browser, classes[2])
    _, suspicion, label, suggested, reasons = page.locator("#labels tbody tr").first.locator("td").all_inner_texts()
    assert reasons and not reasons.startswith(("Against", "Nothing"))
    page.locator("#labels a").first.click()
    expect(page.locator("#found")).to_contain_text(f"It is labelled {label}.")
    assert f"suspicion of {suspicion}: the audit suggests {suggested}" in page.inner_text("#found")
    assert "colour" in page.inner_text("#cells") and page.locator("#reasons li").count() > 1


def assert_usable(browser, path):
    """On a phone, in print, and by axe's rules."""
    page, trouble = opened(browser, path, 390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert all(bar.bounding_box()["width"] > 100 for bar in page.locator("#headline .track").all())
    require(AXE.exists(), "axe-core is not installed; see .ci/run")
    page.evaluate(AXE.read_text(encoding="utf-8"))
    for width in (390, 1100):
        page.set_viewport_size({"width": width, "height": 800})
        violations = page.evaluate("axe.run({preload: false}).then(result => result.violations)")
        assert not [(each["id"], each["nodes"][0]["html"]) for each in violations]
    page.emulate_media(media="print")
    hiding = "each => getComputedStyle(each).overflow != 'visible' && each.querySelector('table')"
    assert not page.evaluate(f"[...document.querySelectorAll('main *')].filter({hiding}).length") and not trouble
    page.emulate_media(media="screen")
    cited = "[...document.querySelectorAll('section:not(#browser) a.node')].map(link => link.textContent)"
    assert not page.evaluate(f"{cited}.filter(id => !openable.has(id))")
    return page


def test_the_page_is_usable_for_everyone(browser, classes):
    assert_usable(browser, classes[2])


def test_two_classes_in_several_tables_get_a_threshold_to_move(browser, tmp_path):
    graph = read_graph(schema_of(tables := shop(200)))
    (model := NodeClassifier(epochs=3).fit(graph)).report(graph, tmp_path / "report.html")
    page = assert_usable(browser, tmp_path / "report.html")
    page.fill("#cut", "0.03")
    flagged, truth = model.predict_proba(graph)[graph.test_mask, 1] >= 0.03, graph.y[graph.test_mask] == 1
    expected = f"Precision is {truth[flagged].mean():.1%}, and recall is {flagged[truth].mean():.1%}."
    assert expected in page.inner_text("#cut-result") and "Boosted trees" in page.inner_text("#members")
    open_node(page, "a5")
    expect(page.locator("#found")).to_contain_text("a5 has a")
    assert "is_fraud" in page.inner_text("h1") and page.locator("#matters .bar").count() > 2
    paid = tables["payments"].filter((pl.col("sender_id") == "a5") | (pl.col("receiver_id") == "a5"))
    assert page.locator("#timeline li").first.inner_text().startswith(str(paid["ts"].max())[:10])
    page.click("#neighbours a:text-is('device/d-1')")
    expect(page.locator("#found")).to_contain_text("device/d-1 has no prediction, since only accounts do.")
    assert set(neighbours(page)) == set(tables["logins"].filter(device_id="d-1")["account_id"])
    assert page.url.endswith("#node=device/d-1")
    for typed, id in (("A15", "a15"), ("D-2", "device/d-2"), ("Accounts/a7", "a7"), ("DEVICE/d-3", "device/d-3")):
        open_node(page, typed)
        expect(page.locator("#found")).to_contain_text(f"{id} has ")
    open_node(page, " ")
    expect(page.locator("#preview")).to_contain_text("Type an id, such as a")
    open_node(page, "a999")
    expect(page.locator("#found")).to_have_text("a999 is none of the 200 accounts that have a prediction.")
    pairs = [frozenset(row.locator("a").all_inner_texts()) for row in page.locator("#suspects tbody tr").all()]
    assert len(set(pairs)) == len(pairs)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("many classes", "15 largest of 30"),
        ("labels", "Scores per class"),
        ("number", "nine values in ten"),
        ("none", "no labels"),
    ],
)
def test_every_task_has_its_page(browser, tmp_path, kind, expected):
    x, edges, y = communities(150, degree=2)
    y = {"many classes": np.arange(150) // 5, "labels": np.c_[y == 0, y < 2], "number": y + x[:, 7] / 9}.get(kind, y)
    graph = Graph(x, edges, y, **masks(150))
    model = (NodeRegressor if kind == "number" else NodeClassifier)(epochs=3, layers=1, trees=False).fit(graph)
    model.report(Graph(x, edges) if kind == "none" else graph, tmp_path / "report.html")
    page = assert_usable(browser, tmp_path / "report.html")
    assert expected in page.inner_text("#answer")
    if kind == "number":
        errors = np.abs(model.predict(graph) - y) * graph.test_mask
        assert page.locator("#misses td:first-child").all_inner_texts() == list(map(str, np.argsort(-errors)[:4]))
        assert sum(map(int, page.locator("#ranges td:nth-child(2)").all_inner_texts())) == graph.test_mask.sum()
        assert "class" not in page.inner_text("main") and page.locator("#waiting tbody tr").count() == 4


@pytest.mark.parametrize("predict", ["count(*) = 0", "sum(amount)"])
def test_a_question_has_its_periods_first_and_each_entity_a_timeline(browser, tmp_path, predict):
    graph = read_graph(lines := orders(120), time="placed", for_each="customer", predict=predict, within="30d")
    (NodeRegressor if "sum" in predict else NodeClassifier)("trees").fit(graph).report(graph, tmp_path / "report.html")
    page = assert_usable(browser, tmp_path / "report.html")
    assert "over the next 30 days" in page.inner_text("h1") and "(test)" in page.inner_text("#headline")
    (link := page.locator("#waiting a").first).click()
    last = lines.filter(customer=link.inner_text()).row(-1, named=True)
    expect(page.locator("#timeline li").first).to_contain_text(f"{last['placed']:%Y-%m-%d %H:%M}")


def test_links_have_both_kinds_of_list(browser, tmp_path):
    edges = clubs(96)[1].with_columns(pl.all().replace({"n0": NASTY_ID}))
    graph = read_graph(edges=edges.vstack(pl.DataFrame({"source": NASTY_ID, "target": "n50"})), predict_links=True)
    (model := LinkPredictor("trees").fit(graph)).report(graph, tmp_path / "report.html")
    page = assert_usable(browser, tmp_path / "report.html")
    assert page.locator("#suspects a").all_inner_texts()[:2] == [NASTY_ID, "n50"]
    assert " share " in page.inner_text("#queue")
    page.locator("#suspects a").first.click()
    expect(page.locator("#found")).to_contain_text(NASTY_ID)
    assert (
        page.locator("#targets td:first-child").all_inner_texts()
        == model.recommend(graph, [NASTY_ID], top=5)["target"].to_list()
    )
    assert page.evaluate("window.hacked") is None


def test_a_large_graph_is_sampled_and_says_what_it_left_out(browser, tmp_path, monkeypatch):
    """With 20 classes, ids of 80 characters, and a node with 10,000 links."""
    x, edges, _ = communities(10_200, degree=1)
    ids, hub = [f"{number:0>80}" for number in range(10_200)], np.stack([np.zeros(10_000, int), np.arange(1, 10_001)])
    graph = Graph(x, np.hstack([edges, hub]), np.where(np.arange(10_200) > 0, np.arange(10_200) % 20, -1), ids=ids)
    monkeypatch.setattr("margat.report.views.MOST_OPENED", 500)
    NodeClassifier("gcn", epochs=1, layers=1).fit(graph).report(graph, tmp_path / "report.html")
    page = assert_usable(browser, tmp_path / "report.html")
    assert "of the 10,200 rows: the first of the queue" in page.inner_text("#browser")
    open_node(page, ids[0])
    expect(page.locator("#extent")).to_contain_text("It has 10,000 links")
    absent = page.locator("#neighbours a.left-out").first.inner_text()
    page.locator("#neighbours a.left-out").first.click()
    expect(page.locator("#found")).to_contain_text(f"{absent} is not on this page, which holds only")
    assert page.inner_text("#command") == f"margat explain RUN --node {absent}"
    open_node(page, "it's")
    expect(page.locator("#found")).to_contain_text("it's is not on this page")
    assert page.inner_text("#command").endswith("'it'\\''s'") and (tmp_path / "report.html").stat().st_size < 10e6


def test_the_demos_page_has_a_plain_title_whole_words_and_payments_by_their_own_dates(tmp_path):
    tables, _ = example()
    for name, table in tables.items():
        table.write_csv(tmp_path / f"{name}.csv")
    (tmp_path / "schema.toml").write_text(SCHEMA)
    model = NodeClassifier("trees", tree_folds=False).fit(graph := read_graph(tmp_path / "schema.toml"))
    model.report(graph, tmp_path / "report.html", show=["bio"])
    views, paid = views_of(tmp_path / "report.html"), tables["edges"].filter(pl.any_horizontal(pl.nth(0, 1) == "a0415"))
    assert "<h1>Which accounts are fraud?</h1>" in (tmp_path / "report.html").read_text("utf-8")
    latest = paid.sort("paid", descending=True).head(8).cast({"paid": str}).select("source", "target", "paid").rows()
    assert [(row["source"], row["target"], row["paid"]) for row in views["a0415"].timeline] == latest
    texts = " ".join(reason.text for view in views.values() for reason in view.reasons)
    words = set(re.findall(r"'(\w+)'", " ".join(re.findall(r"the words? [^(]+", texts))))
    assert words and words <= set(" ".join(tables["nodes"]["bio"]).split())
    assert re.search(r"all \d accounts that it paid are labelled fraud \(usually 15% are\)", texts)

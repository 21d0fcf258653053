"""The report, in a real browser."""

import shutil

import polars as pl
import pytest
from helpers import command, frames, require, write_tables
from playwright.sync_api import sync_playwright

from margat.analysis import report

NASTY_ID, NASTY_CLASS = ("</script><script>window.hacked=1</script>", "<img src=x onerror=window.hacked=1> $^$ 中")


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )


def opened(browser, path):
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url))
    page.goto(path.as_uri())
    return page, trouble


def test_the_page_answers_first_works_offline_and_keeps_text_as_text(browser, tmp_path):
    nodes, edges = (
        frame.with_columns(pl.col(pl.String).replace({"n0": NASTY_ID, "art": NASTY_CLASS})) for frame in frames()
    )
    accuracy = command(
        "train", write_tables(tmp_path, (nodes, edges)), "--out", tmp_path / "run", "--set", "epochs=40", "--json"
    ).json["metrics"]["test"]["accuracy"]
    assert command("report", tmp_path / "run", "--out", tmp_path / "report.html").status == 0
    page, trouble = opened(browser, tmp_path / "report.html")
    scores = page.locator("section:first-of-type .bar b").all_inner_texts()
    assert (scores[0], scores[2]) == (f"{accuracy:.1%}", "33.3%") and 50 < float(scores[1][:-1]) <= 100
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
    assert NASTY_CLASS in page.inner_text("#classes")

    page.fill("#search", NASTY_ID)
    neighbours = {other for row in edges.rows() if NASTY_ID in row for other in row} - {NASTY_ID}
    assert page.inner_text("#found").startswith(NASTY_ID)
    assert set(page.locator("#neighbours td:first-child").all_inner_texts()) == neighbours | {"(itself)"}
    widths = page.evaluate(
        "[...document.querySelectorAll('#star line')].map(line => +line.getAttribute('stroke-width'))"
    )
    assert len(widths) == len(neighbours) and widths == sorted(widths, reverse=True) and widths[0] > widths[-1]
    page.locator("#suspects button").first.click()
    assert page.input_value("#search") == page.locator("#suspects button").first.inner_text()
    assert page.evaluate("window.hacked") is None and not trouble


def test_a_large_graph_is_sampled_and_the_page_says_so(browser, monkeypatch, trained, tmp_path):
    monkeypatch.setattr(report, "_MOST_AUDITED", 100)
    monkeypatch.setattr(report, "_MOST_BROWSER_BYTES", 12_000)
    trained[0].report(trained[1], tmp_path / "report.html")
    page, trouble = opened(browser, tmp_path / "report.html")
    assert "sample of 100 edges" in page.inner_text("#suspects") and "A sample of" in page.inner_text("#browser")
    assert len(page.text_content("#data")) <= 12_000 and not trouble

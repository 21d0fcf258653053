"""No score or answer of a model of links rests on what it has learned."""

import datetime
import re

import numpy as np
import polars as pl
import pytest
from helpers import command
from link_helpers import NEXT, START, purchases

from margat import LinkPredictor, MargatError, read_graph

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]
NODES, SEEDS = 500, range(4)
LIST = "--for-each", "source", "--predict", "list(target)"


@pytest.mark.parametrize(
    "options",
    [("--predict-links", "--edges"), ("--predict-links", "--time", "at", "--edges"), LIST],
    ids=["undated", "dated", "list"],
)
def test_on_links_of_pure_noise_every_score_is_at_chance(tmp_path, options):
    """The graph is sparse, so that many nodes have only a hidden link, which must not give it away."""
    path, run, results = tmp_path / "links.csv", tmp_path / "run", []
    for seed in SEEDS:
        sources, targets = np.random.default_rng(seed).integers(NODES, size=(2, 800))
        links = pl.DataFrame({"source": sources, "target": targets}).filter(sources != targets)
        (links.with_row_index("at") if "at" in options else links).write_csv(path)
        metrics = command("train", *options, path, "--model", "trees", "--out", run, "--overwrite", "--json").json[
            "metrics"
        ]
        assert list(metrics) == ["test"]
        results.append(test := metrics["test"])
        assert {each["verdict"] for each in test["baselines"].values()} == {"unclear"}
    assert np.mean([each["against_random"]["roc_auc"] for each in results]) == pytest.approx(0.5, abs=0.04)
    for name in ("recall", "ndcg", "map"):
        assert np.mean([each[name] for each in results]) == pytest.approx(10 / NODES, abs=0.03)
    assert np.mean([each["candidate_recall"] for each in results]) == pytest.approx(150 / NODES, abs=0.08)

    said = command("evaluate", run).out
    assert command("report", run, "--out", tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert not re.search(r"^\W*val\b", said, re.M) and f"ROC AUC {test['against_random']['roc_auc']:.3f}" in said
    assert f"<b>{test['recall']:.1%}</b>" in page
    assert all("not clearly different" in " ".join(each.split()) and "better than" not in each for each in (said, page))


def test_a_model_that_is_better_than_the_plain_list_says_so(club_run):
    assert "It is better than the plain list 'most popular'" in club_run[2].out


@pytest.mark.parametrize("within", ["20d", None])
def test_an_answer_as_of_an_earlier_time_is_of_a_model_that_has_not_learned_from_later_links(within):
    """Two files differ only in who bought what from a time on."""
    lines, time = purchases(40).sort("at"), START + datetime.timedelta(190)
    later = lines.filter(pl.col("at") >= time).with_columns(pl.col("product").reverse())
    other, answers = pl.concat([lines.filter(pl.col("at") < time), later]), []
    for each in (lines, other):
        model = LinkPredictor("trees").fit(read_graph(each, **NEXT | {"within": within}))
        answers.append(model.recommend(each, top=2, as_of=time))
    assert answers[0].equals(answers[1])

    early, late = (pl.lit(START + datetime.timedelta(days)) for days in (190, 210))
    pairs = answers[1].select("source", "target", at=pl.when(pl.col("rank") == 1).then(early).otherwise(late))
    np.testing.assert_allclose(model.predict(other, pairs)["score"][::2], answers[1]["score"][::2], 1e-5)
    for ask in (
        lambda: model.recommend(other, as_of="2024-03-01"),
        lambda: model.predict(other, pairs.with_columns(at=datetime.datetime(2024, 3, 1))),
    ):
        with pytest.raises(MargatError, match="train another with --as-of 2024-03-01"):
            ask()


def test_training_as_of_a_time_is_the_same_with_and_without_the_later_rows():
    lines, time = purchases(40), datetime.datetime(2024, 6, 1)
    files = lines, lines.filter(pl.col("at") < time)
    first, second = (LinkPredictor("trees").fit(read_graph(each, **NEXT, as_of=time)) for each in files)
    assert first.recommend(lines).equals(second.recommend(lines))

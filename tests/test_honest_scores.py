"""On labels of pure noise, every score that is shown lies at chance. One that can't be honest is not shown."""

import datetime
import re
import warnings

import numpy as np
import polars as pl
import pytest
from helpers import circles, command, write_tables
from scipy.stats import mannwhitneyu
from sklearn.metrics import roc_auc_score

import margat
from margat import MargatError, NodeClassifier, NodeRegressor, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
START = datetime.datetime(2024, 1, 1)
QUESTION = ("--time", "at", "--for-each", "card", "--predict", "count(*) = 0", "--within", "7d")


def noise(rows, seed):
    """Events at random times, with columns, cards and labels that say nothing of each other."""
    random = np.random.default_rng(seed)
    table = {f"x{number}": random.normal(size=rows).round(3) for number in range(12)}
    minutes = np.sort(random.choice(70 * 1440, rows, replace=False))
    return pl.DataFrame(table).with_columns(
        id=np.arange(rows),
        card=pl.Series([f"c{number}" for number in random.integers(rows // 7, size=rows)]),
        at=pl.Series([START + datetime.timedelta(minutes=int(each)) for each in minutes]),
        label=random.permutation(rows) % 2,
    )


TREES, SNAPSHOT = ("--model", "trees"), ("--link", "card", "--time", "false")
QUICK = ("--set", "epochs=30", "--set", "min_epochs=1")
WAYS = {  # rows, seeds, options
    "trees": (260, 12, (*SNAPSHOT, *TREES)),
    "trees on folds": (260, 12, (*SNAPSHOT, *TREES, "--set", "tree_folds=true")),
    "folds": (150, 10, (*SNAPSHOT, *TREES, "--set", "folds=5")),
    "the network": (200, 10, (*SNAPSHOT, *QUICK, "--set", "trees=false")),
    "few labels": (40, 10, (*SNAPSHOT, "--set", "epochs=5", "--set", "min_epochs=5")),
    "a split by time": (260, 10, ("--link", "card", "--time", "at", *QUICK)),
    "a question": (280, 10, (*QUESTION, *TREES)),
    "an early --as-of": (420, 10, (*QUESTION, *TREES, "--as-of", "2024-02-20")),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_score_of_noise_is_at_chance(tmp_path, way):
    rows, seeds, options = WAYS[way]
    found = {}
    for seed in range(seeds):
        table = noise(rows, seed)
        (table.drop("label") if "--predict" in options else table).write_csv(tmp_path / "events.csv")
        result = command("train", tmp_path / "events.csv", *options, "--out", tmp_path / f"run{seed}", "--json").json
        scores = {split: each["roc_auc"] for split, each in result["metrics"].items()}
        scores |= {member["kind"]: member["score"] for member in result["members"]}
        for name, score in scores.items():
            found.setdefault(name, []).append(score)
    assert set(found.pop("train", [None])) == {None}
    for name, scores in found.items():
        shown = [score for score in scores if score is not None]
        assert len(shown) > seeds / 2 or name == "test", name
        if len(shown) > 1:
            assert np.mean(shown) < 0.5 + 2.5 * np.std(shown, ddof=1) / np.sqrt(len(shown)), (name, shown)

    # The terminal, `evaluate`, Python and the report all show those same scores.
    run = tmp_path / f"run{seeds - 1}"
    evaluated, python = command("evaluate", run, "--json").json["metrics"], NodeClassifier.load(run)
    python = python.evaluate(tmp_path / "events.csv")
    terminal = command("evaluate", run).out
    assert not re.search(r"^train +[\d,]+ +\d", terminal, re.M)
    for split in ("val", "test") if "--as-of" not in options else ("val",):
        score = result["metrics"][split]["roc_auc"]
        assert evaluated[split]["roc_auc"] == python[split]["roc_auc"] == pytest.approx(score, abs=0.01)
        assert score is None or re.search(rf"^{split} .* {evaluated[split]['roc_auc']:.3f} ", terminal, re.M)


@pytest.mark.parametrize("splits", [None, ["train", "train", "val"]])
def test_a_report_with_no_test_rows_gives_the_fair_validation_score(tmp_path, splits):
    table = noise(40 if splits is None else 150, 0).drop("at")
    table = table if splits is None else table.with_columns(split=pl.Series(splits * 50))
    graph = read_graph(table, link="card")
    model = NodeClassifier(epochs=20, min_epochs=1).fit(graph)
    model.report(graph, tmp_path / "report.html")
    score = model.evaluate(graph)["val"]["roc_auc"]
    assert f"the right one higher {score:.1%} of the time" in (tmp_path / "report.html").read_text()


def test_fair_validation_scores_are_close_to_the_plain_ones_where_there_is_something_to_learn():
    table = noise(3000, 0).drop("at").with_columns(label=pl.col("x0") + pl.col("x1") > pl.col("x2") * 2)
    graph = read_graph(table.drop("x2"), link="card")
    model = NodeClassifier("trees").fit(graph)
    plain = roc_auc_score(graph.y[graph.val_mask], model.predict_proba(graph)[graph.val_mask, 1])
    assert plain > 0.7 and model.evaluate(graph)["val"]["roc_auc"] == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("signal", [0, 1])
def test_a_score_that_guessing_could_give_is_pointed_out(tmp_path, signal):
    rows = noise(600, 1).drop("at").with_columns(x0=pl.col("x0") + signal * pl.col("label"))
    is_test = pl.col("id") >= 480
    rows = rows.with_columns(split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train")))
    rows.write_csv(file := tmp_path / "rows.csv")
    trained = command("train", file, "--link", "card", "--model", "trees", "--out", run := tmp_path / "run")
    scores, labels = NodeClassifier.load(run).predict_proba(file)[480:, 1], rows["label"].to_numpy()[480:]
    could_be_chance = mannwhitneyu(scores[labels == 1], scores[labels == 0], alternative="greater").pvalue > 0.05
    assert could_be_chance == (signal == 0)
    assert ("no better than guessing" in trained.out) == could_be_chance
    with warnings.catch_warnings(action="always"):
        assert ("no better than guessing" in command("explain", run, "--node", 5).err) == could_be_chance


def test_after_screening_only_the_test_has_a_score(tmp_path):
    graph, _ = circles(900, false=0.55)
    names = np.array(["train", "val", "test"])[graph.val_mask + 2 * graph.test_mask]
    nodes = pl.DataFrame(graph.x).with_columns(id=graph.ids, label=graph.y, split=names)
    write_tables(tmp_path, (nodes, pl.DataFrame(graph.edge_index.T, ["source", "target"], orient="row")))
    result = command("train", tmp_path, "--set", "epochs=3", "--out", tmp_path / "run", "--json").json
    assert result["screening"]["edges"] and result["metrics"]["val"]["accuracy"] is None
    assert result["metrics"]["test"]["accuracy"] > 0 and {each["score"] for each in result["members"]} == {None}
    assert "screening read those labels" in command("evaluate", tmp_path / "run").out


def test_a_question_is_not_answered_as_of_a_time_whose_future_it_learned(tmp_path):
    noise(400, 0).drop("label").write_csv(tmp_path / "events.csv")
    assert command("train", tmp_path / "events.csv", *QUESTION, *TREES, "--out", tmp_path / "run").status == 0
    early = command("predict", tmp_path / "run", "--as-of", "2024-02-01", "--out", tmp_path / "early.csv")
    assert early.status == 2 and "train with --as-of 2024-02-01" in early.err and not (tmp_path / "early.csv").exists()
    allowed = re.search(r"Ask as of (\S+) or later", early.err)[1]
    assert command("predict", tmp_path / "run", "--as-of", allowed, "--out", tmp_path / "later.csv").status == 0


@pytest.mark.parametrize("positives", [0, 1, 4, 5])
def test_a_ranking_score_takes_five_rows_of_each_class(tmp_path, positives):
    labels = np.r_[np.arange(160) % 4 == 0, np.arange(40) < positives]
    splits = ["train"] * 120 + ["val"] * 40 + ["test"] * 40
    noise(200, 0).drop("at").with_columns(label=labels, split=pl.Series(splits)).write_csv(tmp_path / "rows.csv")
    said = command("train", tmp_path / "rows.csv", "--link", "card", *TREES, "--out", tmp_path / "run").out
    scores = command("evaluate", tmp_path / "run", "--json").json["metrics"]["test"]
    assert (scores["roc_auc"] is None) == (scores["pr_auc"] is None) == (positives < 5) == ("have no ROC AUC" in said)


@pytest.mark.parametrize("time", [False, "at"])
def test_a_drawn_test_grows_to_hold_a_rare_class(time):
    graph = read_graph(noise(2000, 0).with_columns(label=pl.col("id") % 50 == 0), link="card", time=time)
    assert graph.y[graph.test_mask].sum() >= 9 and graph.y[graph.val_mask].sum() >= 9


@pytest.mark.parametrize("held_out", [8, 9])
def test_an_interval_takes_nine_validation_labels(tmp_path, held_out):
    splits = pl.Series(["train"] * (70 - held_out) + ["val"] * held_out + ["test"] * 10)
    graph = read_graph(noise(80, 0).drop("at", "label").with_columns(split=splits), label="x0", link="card")
    NodeRegressor("trees").fit(graph).save(tmp_path)
    model = NodeRegressor.load(tmp_path)
    if held_out == 9:
        assert model.predict_table(graph).columns == ["id", "prediction", "low", "high"]
        return
    with pytest.warns(margat.MargatWarning, match="takes 9 validation labels"):
        assert model.predict_table(graph).columns == ["id", "prediction"]
    with pytest.raises(MargatError, match="takes 9 validation labels"):
        model.predict_interval(graph)
    assert model.evaluate(graph)["test"]["coverage"] is None

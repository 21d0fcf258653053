"""Points a fifth of the links at wrong rows, as bad matching does.

python benchmarks/wrong_links.py parts     each part of C-GAT in the network for dated tables, on validation
python benchmarks/wrong_links.py losses    what the trees and the default lose, on the test
"""

import sys
import warnings
from functools import cache

import numpy as np
import polars as pl
import torch
from harness import publish
from linked_data import TABLES, dblp
from question_data import QUESTIONS, RETAIL
from trials import finished, mean_text, once

import margat

SHARES, SEEDS, CHURN = (0.0, 0.2), (0, 1, 2), "retail: no line in 60 days"
PARTS = {
    "none": {},
    "top-k, with k = 6": {"top_k": 6},
    "L_g": {"structure_weight": 1.0},
    "L_g, with uniform negatives": {"structure_weight": 1.0, "negative_sampling": "uniform"},
    "L_b": {"boundary_weight": 1.0},
}


def _mismatched(table: pl.DataFrame, columns: list[str], share: float) -> pl.DataFrame:
    """In each column, this share of the cells take the value of a random other row."""
    random, rows = np.random.default_rng(0), np.arange(len(table))
    places = [np.where(random.random(len(rows)) < share, random.permutation(rows), rows) for _ in columns]
    return table.with_columns(table[name].gather(each) for name, each in zip(columns, places, strict=True))


@cache
def _graph(data: str, share: float) -> margat.Graph:
    if data == "dblp":
        tables = {name: pl.read_csv(next((TABLES / "dblp").glob(f"{name}.*"))) for name in ("writes", "terms")}
        return dblp(**{name: _mismatched(table, ["paper"], share) for name, table in tables.items()})
    if data == CHURN:
        lines = pl.read_parquet(RETAIL).filter(pl.col("InvoiceDate") < QUESTIONS[CHURN]().cutoff)
        invoices = lines.select("InvoiceNo", "CustomerID").drop_nulls().unique("InvoiceNo", maintain_order=True)
        lines = lines.drop("CustomerID").join(_mismatched(invoices, ["CustomerID"], share), on="InvoiceNo", how="left")
        return margat.read_graph(lines, time="InvoiceDate", for_each="CustomerID", predict="count(*) = 0", within="60d")
    links = ["Sender", "Receiver", "Location", "Type"]
    rows = _mismatched(pl.read_csv(TABLES / "ffsd" / "transactions.csv.gz"), links, share)
    delay = {"label_delay": "1000"} if data == "ffsd, with earlier labels" else {}
    return margat.read_graph(rows, label="fraud", link=links, time="Time", **delay)


def network_score(data: str, part: str, share: float, seed: int) -> dict[str, float]:
    settings = {"trial": 0, "metric": "roc_auc", "top_k": 0} | PARTS[part]
    model = margat.NodeClassifier(seed=seed, **settings).fit(_graph(data, share))
    return {"score": model._run.member_scores[0]}


def test_score(data: str, model: str, share: float, seed: int) -> dict[str, float]:
    graph = _graph(data, share)
    fitted = margat.NodeClassifier(model, seed=seed).fit(graph)
    if data != CHURN:
        return {"score": fitted.evaluate(graph)["test"]["accuracy" if data == "dblp" else "roc_auc"]}
    case = QUESTIONS[CHURN]()  # whose labels come from the true links
    table = fitted.predict_table(graph, as_of=case.cutoff)
    return {"score": case.scores(table["id"], table["p_true"].to_numpy())["ROC AUC"] / 100}


def parts() -> None:
    cases = [(data, share) for data in ("ffsd, with earlier labels", CHURN) for share in SHARES]
    for data, share in cases:
        for part in PARTS if data != CHURN else list(PARTS)[:-1]:  # a question's rows have no labels for L_b
            for seed in SEEDS:
                once("history-parts", network_score, data=data, part=part, share=share, seed=seed)
    trials, rows = finished("history-parts"), []
    for data, share in cases:
        cells = {part: mean_text(trials.filter(data=data, share=share, part=part)["score"]) for part in PARTS}
        rows.append({"data": data, "wrong links": f"{share:.0%}", **cells})
    publish("history-parts", rows)


def losses() -> None:
    models, rows = {"`--model trees`": "trees", "the default": "cgat"}, []
    for data in ("ffsd", "dblp", CHURN):
        for title, model in models.items():
            for share in SHARES:
                for seed in SEEDS:
                    once("wrong-links", test_score, data=data, model=model, share=share, seed=seed)
            clean, wrong = (
                finished("wrong-links").filter(data=data, model=model, share=each)["score"] for each in SHARES
            )
            rows.append({"data": data, "model": title, "with wrong links": mean_text(wrong)})
            rows[-1]["points lost"] = f"{100 * (clean.mean() - wrong.mean()):.1f}"
    publish("wrong-links", rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    {"parts": parts, "losses": losses}[sys.argv[1]]()

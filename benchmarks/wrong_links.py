"""Points a fifth of the links at wrong rows, as bad matching does, and measures what is lost and what is found."""

import warnings
from functools import cache

import numpy as np
import polars as pl
import torch
from harness import publish
from linked_data import TABLES, dblp
from question_data import QUESTIONS, RETAIL
from sklearn.metrics import roc_auc_score
from trials import finished, mean_text, once

import margat
from margat.analysis.audit import audit_table, edge_scores

SHARES, SEEDS, CHURN = (0.0, 0.2), (0, 1, 2), "retail: no line in 60 days"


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
    return margat.read_graph(rows, label="fraud", link=links, time="Time")


def test_score(data: str, model: str, share: float, seed: int) -> dict[str, float]:
    graph = _graph(data, share)
    fitted = margat.NodeClassifier(model, seed=seed).fit(graph)
    if data != CHURN:
        return {"score": fitted.evaluate(graph)["test"]["accuracy" if data == "dblp" else "roc_auc"]}
    case = QUESTIONS[CHURN]()  # whose labels come from the true links
    table = fitted.predict_table(graph, as_of=case.cutoff)
    return {"score": case.scores(table["id"], table["p_true"].to_numpy())["ROC AUC"] / 100}


def losses() -> None:
    models, rows = {"`--model trees`": "trees", "`--model cgat`": "cgat"}, []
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


def audits() -> None:
    """An edge is wrong if the clean tables lack it."""
    rows, ends = [], ["link", "source", "target"]
    for data in ("ffsd", "dblp"):
        found = []
        for share in SHARES:
            graph = _graph(data, share)
            analysis = margat.NodeClassifier("trees", screening=True).fit(graph)._analysis(graph)
            scores = edge_scores(analysis)
            found.append((audit_table(analysis, scores), scores.shares))
        (clean, clean_shares), (noisy, shares) = found
        noisy = noisy.join(clean.select(ends).unique().with_columns(true=True), ends, "left")
        for (link,), edges in noisy.sort("link").group_by("link", maintain_order=True):
            wrong = edges["true"].is_null()
            numbers = {
                "wrong": wrong.mean(),
                "audit's estimate": shares[link],
                "audit's ROC AUC": roc_auc_score(wrong, edges["suspicion"]) if wrong.any() else None,
                "its estimate on the clean tables": clean_shares[link],
            }
            texts = {title: "" if each is None else f"{100 * each:.1f}" for title, each in numbers.items()}
            rows.append({"data": data, "link": link, **texts})
    publish("wrong-links-audit", rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    losses()
    audits()

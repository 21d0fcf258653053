"""Trains on the rows before each question's cutoff, predicts as of it, and scores against what followed."""

import time

import hand_made
import polars as pl
import torch
from harness import publish
from question_data import QUESTIONS, Case
from trials import finished, mean_text, once

import margat

SEEDS = (0, 1, 2)
METHODS = ("the best plain rule", "hand-made, with LightGBM", "the default", "`--set trees=false`", "`--model cgat`")
SETTINGS = {"`--set trees=false`": {"trees": False}, "`--model cgat`": {"model": "cgat"}}


def _answers(case: Case, method: str, seed: int) -> tuple[pl.Series, object]:
    if method == "hand-made, with LightGBM":
        return hand_made.predict(case.events, case.cutoff, case.days, case.label, seed)
    graph = case.read()
    estimator = margat.NodeClassifier if graph.classes else margat.NodeRegressor
    model = estimator(seed=seed, **SETTINGS.get(method, {})).fit(graph)
    table, run = model.predict_table(graph, as_of=case.cutoff), model._run
    if method != "the best plain rule":
        return table["id"], table["p_true" if graph.classes else "prediction"].cast(float).to_numpy()
    encoded, examples = run.read(graph, ask=run.target.ask(case.cutoff))
    return table["id"], run.periods.rule.values(run.target.rule_values(encoded.database, examples))


def measure(question: str, method: str, seed: int) -> dict[str, float]:
    case, start = QUESTIONS[question](), time.process_time()
    ids, predictions = _answers(case, method, seed)
    return {"seconds": time.process_time() - start, **case.scores(ids, predictions)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    for question in QUESTIONS:
        for method in METHODS:
            for seed in SEEDS[:1] if method == METHODS[0] else SEEDS:
                once("questions", measure, question=question, method=method, seed=seed)
    trials, rows = finished("questions"), []
    for question in QUESTIONS:
        own = {method: trials.filter(question=question, method=method) for method in METHODS}
        for metric in ("ROC AUC", "MAE", "RMSE"):
            digits = int(metric == "ROC AUC")
            cells = {method: mean_text(each[metric], 1, digits) for method, each in own.items()}
            if any(cells.values()):
                rows.append({"question": question, "measure": metric, **cells})
        seconds = {method: f"{each['seconds'].median():.1f}" for method, each in own.items()} | {METHODS[0]: ""}
        rows.append({"question": "", "measure": "CPU seconds", **seconds})
    publish("questions", rows)

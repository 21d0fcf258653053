"""RelBench's three Formula 1 tasks, each asked as a question of the tables, and scored on the board's test periods.

An example sees all the rows that precede it. The model is trained once, on the rows before 2010, or each January.
"""

import datetime
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from harness import publish
from linked_data import TABLES
from sklearn.metrics import roc_auc_score
from trials import finished, mean_text, once

import margat

SEEDS, TRAININGS = (0, 1, 2), ("trained once", "trained each year")
TEST_FROM, MOST_TIMES = datetime.datetime(2010, 1, 1), 40
MOMENT = datetime.timedelta(seconds=1)  # RelBench's windows exclude their start and include their end


class Task(NamedTuple):
    predict: str
    days: int
    table: str
    label: pl.Expr  # the same in Polars, for the score
    metric: str
    best: float  # on RelBench's board


TASKS = {
    "fails to finish a race": Task(
        "max(results.statusId <> 1) = 1", 30, "results", (pl.col("statusId") != 1).any(), "ROC AUC", 84.3
    ),
    "qualifies in the top three": Task(
        "min(qualifying.position) <= 3", 30, "qualifying", pl.col("position").min() <= 3, "ROC AUC", 93.8
    ),
    "mean finishing place": Task(
        "avg(results.positionOrder)", 60, "results", pl.col("positionOrder").mean(), "MAE", 2.42
    ),
}


def frames() -> dict[str, pl.DataFrame]:
    """As RelBench dates them: a race's rows by its start, and its qualifying a day earlier."""
    names = ("drivers", "constructors", "circuits", "races", "results", "qualifying", "driver_standings")
    tables = {
        name: pl.read_csv(TABLES / "f1" / f"{name}.csv.gz", null_values=r"\N", infer_schema_length=None)
        for name in names
    }
    start = pl.format("{} {}", "date", pl.col("time").fill_null("00:00:00")).str.to_datetime()
    tables["races"] = tables["races"].select("raceId", "round", "circuitId", date=start)
    for name, days in (("results", 0), ("driver_standings", 0), ("qualifying", 1)):
        dates = tables["races"].select("raceId", pl.col("date") - datetime.timedelta(days))
        tables[name] = tables[name].join(dates, on="raceId", maintain_order="left")
    return tables


def schema_of(tables: dict[str, pl.DataFrame]) -> dict[str, Any]:
    entry = {"raceId": "races", "driverId": "drivers"}
    of_team = entry | {"constructorId": "constructors"}
    roles: dict[str, dict[str, Any]] = {
        "drivers": {"id": "driverId", "time": "dob"},
        "constructors": {"id": "constructorId"},
        "circuits": {"id": "circuitId"},
        "races": {"id": "raceId", "time": "date", "links": {"circuitId": "circuits"}},
        "results": {"id": "resultId", "time": "date", "links": of_team},
        "qualifying": {"id": "qualifyId", "time": "date", "links": of_team},
        "driver_standings": {"id": "driverStandingsId", "time": "date", "links": entry},
    }
    return {"tables": {name: {"file": tables[name], **own} for name, own in roles.items()}}


def fit(task: Task, tables: dict[str, pl.DataFrame], cutoff: datetime.datetime, seed: int) -> Any:
    question = {"for_each": "drivers", "predict": task.predict, "within": f"{task.days}d"}
    graph = margat.read_graph(schema_of(tables), **question, as_of=cutoff)
    model = margat.NodeRegressor(seed=seed, metric="mae") if task.metric == "MAE" else margat.NodeClassifier(seed=seed)
    return model.fit(graph)


def truth_at(task: Task, tables: dict[str, pl.DataFrame], time: datetime.datetime) -> pl.DataFrame:
    """A driver is asked about if they have a row in the window."""
    inside = pl.col("date").is_between(time, time + datetime.timedelta(task.days), "right")
    rows = tables[task.table].filter(inside).group_by(id=pl.col("driverId").cast(str), maintain_order=True)
    return rows.agg(label=task.label)


def score(task: Task, labels: np.ndarray, predictions: np.ndarray) -> float:
    return np.abs(predictions - labels).mean() if task.metric == "MAE" else 100 * roc_auc_score(labels, predictions)


def measure(question: str, seed: int) -> dict[str, float]:
    task, tables = TASKS[question], frames()
    models, labels, predictions = {}, [], {training: [] for training in TRAININGS}
    for time in (TEST_FROM + datetime.timedelta(task.days * number) for number in range(MOST_TIMES)):
        if (truth := truth_at(task, tables, time)).is_empty():
            continue
        if time.year not in models:
            models[time.year] = fit(task, tables, datetime.datetime(time.year, 1, 1), seed)
        years = (TEST_FROM.year, time.year)
        found = {
            year: models[year].predict_table(tables, nodes=truth["id"], as_of=time + MOMENT) for year in set(years)
        }
        labels += truth["label"].to_list()
        for training, year in zip(TRAININGS, years, strict=True):
            predictions[training] += (
                found[year]["prediction" if task.metric == "MAE" else "p_true"].cast(float).to_list()
            )
    scores = {training: score(task, np.array(labels), np.array(each)) for training, each in predictions.items()}
    return {"examples": len(labels), **scores}


if __name__ == "__main__":
    for question in TASKS:
        for seed in SEEDS:
            once("formula-one", measure, question=question, seed=seed)
    trials, rows = finished("formula-one"), []
    for question, task in TASKS.items():
        own = trials.filter(question=question)
        about = {"question": f"{question} within {task.days} days", "`--predict`": f"`{task.predict}`"}
        ours = {training: mean_text(own[training], 1, 2 if task.metric == "MAE" else 1) for training in TRAININGS}
        rows.append(
            about | {"examples": own["examples"][0], "measure": task.metric, **ours, "the board's best": task.best}
        )
    publish("formula-one", rows)

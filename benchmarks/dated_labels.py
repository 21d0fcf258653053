"""Two labels of dated public tables: how margat reads each, and the table that a short script would give LightGBM."""

import lightgbm
import numpy as np
import polars as pl
from linked_data import TABLES

import margat

COURSE = ["code_module", "code_presentation"]
STUDENT = [*COURSE, "id_student"]
DAY = 60


def _read(folder: str, *names: str) -> list[pl.DataFrame]:
    return [pl.read_parquet(TABLES / folder / f"{name}.parquet") for name in names]


def _flights() -> pl.DataFrame:
    """Late by over 15 minutes. March validates and April tests. Neither delay is an input."""
    (flights,), month = _read("flights", "flights"), pl.col("time_hour").dt.month()
    split = pl.when(month < 3).then(pl.lit("train")).when(month == 3).then(pl.lit("val")).otherwise(pl.lit("test"))
    return flights.with_columns(label=pl.col("arr_delay") > 15, split=split).drop("arr_delay", "dep_delay")


def late_flights(flights: pl.DataFrame | None = None) -> margat.Graph:
    """As in the script, the weather of a flight's own hour is taken to be known."""
    weather, planes = _read("flights", "weather", "planes")
    shared = {"origin": "airport", "dest": "destination", "carrier": "carrier"}
    links = {"origin,time_hour": "weather", "tailnum": "planes", **shared}
    tables = {
        "flights": {"file": _flights() if flights is None else flights, "time": "time_hour", "links": links},
        "weather": {"file": weather, "id": ["origin", "time_hour"], "time": False},
        "planes": {"file": planes, "id": "tailnum"},
    }
    tables["flights"]["label"] = "label"
    return margat.read_graph({"tables": tables}, drop_unknown_edges=True)


def flights_by_hand(flights: pl.DataFrame | None = None) -> pl.DataFrame:
    weather, planes = _read("flights", "weather", "planes")
    rows = (_flights() if flights is None else flights).join(weather, on=["origin", "time_hour"], how="left")
    rows = rows.join(planes.select("tailnum", "year", "seats"), on="tailnum", how="left")
    return rows.with_columns(weekday=pl.col("time_hour").dt.weekday()).drop("time_hour", "tailnum")


def _students() -> pl.DataFrame:
    """Of those who are still registered on the day, who fails or withdraws. The split is drawn: 60, 20 and 20%."""
    students, registrations = _read("oulad", "student", "student_registration")
    stays = registrations.filter(pl.col("date_unregistration").fill_null(DAY) >= DAY).drop("date_unregistration")
    students = students.join(stays, on=STUDENT, maintain_order="left")
    split = np.random.default_rng(0).choice(["train", "val", "test"], len(students), p=[0.6, 0.2, 0.2])
    label = pl.col("final_result").is_in(["Fail", "Withdrawn"])
    return students.with_columns(label=label, split=pl.Series(split)).drop("final_result")


def failing_students() -> margat.Graph:
    assessments, submissions = _read("oulad", "assessment", "student_assessment")
    its_student = "id_assessment.code_module,id_assessment.code_presentation,id_student"
    tables = {
        "student": {"file": _students().with_columns(day=DAY), "id": STUDENT, "label": "label", "time": "day"},
        "assessment": {"file": assessments, "id": "id_assessment", "time": False},
        "student_assessment": {"file": submissions, "time": "date_submitted"},
    }
    tables["student_assessment"]["links"] = {"id_assessment": "assessment", its_student: "student"}
    for name in ("student", "assessment"):
        tables[name]["links"] = {",".join(COURSE): "course"}
    tables["course"] = {"file": _read("oulad", "course")[0], "id": COURSE}
    return margat.read_graph({"tables": tables}, drop_unknown_edges=True)


def students_by_hand() -> pl.DataFrame:
    assessments, submissions = _read("oulad", "assessment", "student_assessment")
    early, score = (
        submissions.filter(pl.col("date_submitted") < DAY).join(assessments, on="id_assessment"),
        pl.col("score"),
    )
    totals = early.group_by(STUDENT).agg(
        pl.len(), mean=score.mean(), least=score.min(), last=pl.col("date_submitted").max()
    )
    return _students().join(totals, on=STUDENT, how="left", maintain_order="left").drop("id_student")


def script_predictions(table: pl.DataFrame, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The test labels, and LightGBM's probabilities of them."""
    table = table.drop_nulls("label")
    names = table.drop("label", "split").columns
    categories = [place for place, name in enumerate(names) if table[name].dtype == pl.String]
    x = table.select(names).with_columns(pl.col(pl.String).rank("dense")).cast(float).to_numpy()
    y, (train, val, test) = table["label"].to_numpy(), (table["split"] == each for each in ("train", "val", "test"))
    model = lightgbm.LGBMClassifier(n_estimators=1000, learning_rate=0.05, colsample_bytree=0.7, verbose=-1)
    stop = [lightgbm.early_stopping(50, verbose=False)]
    model.set_params(random_state=seed, n_jobs=1)
    model.fit(x[train], y[train], eval_set=[(x[val], y[val])], categorical_feature=categories, callbacks=stop)
    return y[test], model.predict_proba(x[test])[:, 1]

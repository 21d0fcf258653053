"""How each of the linked data sets in `MARGAT_DATA/tables` is read: by its keys and times, with no hand-made column."""

import os
from pathlib import Path
from typing import Any

import margat

TABLES = Path(os.environ.get("MARGAT_DATA", ".")) / "tables"


def _schema(folder: str, **tables: dict[str, Any]) -> dict[str, Any]:
    files = {name: next((TABLES / folder).glob(f"{name}.*")) for name in tables}
    return {"tables": {name: {"file": files[name], **entry} for name, entry in tables.items()}}


def dblp(**frames: Any) -> margat.Graph:
    """`frames` take the place of the tables that they name."""
    schema = _schema(
        "dblp",
        authors={"id": "id", "label": "field"},
        papers={"id": "id", "links": {"venue": "venue"}},
        writes={"links": {"author": "authors", "paper": "papers"}},
        terms={"links": {"paper": "papers", "term": "word"}},
    )
    for name, frame in frames.items():
        schema["tables"][name]["file"] = frame
    return margat.read_graph(schema)


def imdb() -> margat.Graph:
    links = ["director_name", "actor_1_name,actor_2_name,actor_3_name"]
    return margat.read_graph(TABLES / "imdb" / "movies.csv.gz", label="genre", link=links)


def ffsd() -> margat.Graph:
    links = ["Sender", "Receiver", "Location", "Type"]
    return margat.read_graph(TABLES / "ffsd" / "transactions.csv.gz", label="fraud", link=links, time="Time")


def f1() -> margat.Graph:
    entry = {"raceId": "races", "driverId": "drivers"}
    schema = _schema(
        "f1",
        did_not_finish={"label": "label", "time": "date", "links": {"driverId": "drivers"}},
        drivers={"id": "driverId"},
        constructors={"id": "constructorId"},
        circuits={"id": "circuitId"},
        status={"id": "statusId"},
        races={"id": "raceId", "time": "date", "links": {"circuitId": "circuits"}},
        results={"time": "raceId.date", "links": entry | {"constructorId": "constructors", "statusId": "status"}},
        qualifying={"time": "raceId.date", "links": entry | {"constructorId": "constructors"}},
        driver_standings={"time": "raceId.date", "links": entry},
    )
    return margat.read_graph(schema)


def bank() -> margat.Graph:
    schema = _schema(
        "bank",
        accounts={"id": "account_id", "label": "is_fraud", "time": False},
        payments={"time": "ts", "links": {"sender_id": "accounts", "receiver_id": "accounts"}},
        devices={"links": {"account_id": "accounts", "device_id": "device"}},
        addresses={"links": {"account_id": "accounts", "ip": "ip"}},
    )
    return margat.read_graph(schema)


def flights(*, links: bool = True, **entry: Any) -> margat.Graph:
    """The weather of a flight's own hour is not known before it, so the airport leads to that of earlier hours."""
    own = {"label": "arr_delay", "time": "time_hour", "types": {"arr_delay": "number"}, **entry}
    if not links:
        return margat.read_graph(_schema("flights", flights=own))
    shared = {"origin": "airport", "dest": "destination", "tailnum": "plane"}
    schema = _schema(
        "flights",
        flights=own | {"links": {"origin,time_hour": "weather", "carrier": "airlines", **shared}},
        weather={"id": ["origin", "time_hour"], "time": "time_hour", "links": {"origin": "airport"}},
        airlines={"id": "carrier"},
    )
    return margat.read_graph(schema, drop_unknown_edges=True)


def oulad(**registration: Any) -> margat.Graph:
    course, student = "code_module,code_presentation", "code_module,code_presentation,id_student"
    its_student = "id_assessment.code_module,id_assessment.code_presentation,id_student"
    schema = _schema(
        "oulad",
        student={"id": student.split(","), "label": "final_result", "time": False, "links": {course: "course"}},
        course={"id": course.split(",")},
        student_registration={"links": {student: "student"}, **registration},
        assessment={"id": "id_assessment", "links": {course: "course"}},
        student_assessment={"links": {"id_assessment": "assessment", its_student: "student"}},
    )
    return margat.read_graph(schema)

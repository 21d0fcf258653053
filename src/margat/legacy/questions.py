"""A question of format 3, which was one aggregate, and in which only its own rows made an entity active."""

from typing import Any


def _counts(asked: dict[str, Any], paths: list[list[str]]) -> list[dict[str, Any]]:
    if asked.get("active_within") is None:
        return []
    return [{"function": "count", "table": asked["table"], "path": path} for path in paths]


def _question(saved: dict[str, Any]) -> dict[str, Any]:
    moved = ("table", "path", "value", "condition")
    aggregate = {"function": saved["aggregate"], **{name: saved[name] for name in moved if name in saved}}
    answer = "amount" if saved["aggregate"] in ("count", "distinct", "sum") else "number"
    return {name: value for name, value in saved.items() if name not in (*moved, "aggregate", "comparison")} | {
        "aggregates": [aggregate],
        "answer": "truth" if saved.get("comparison") else answer,
        "active_in": _counts(saved, [saved["path"]]),
    }


def _links(saved: dict[str, Any]) -> dict[str, Any]:
    active_in = _counts(saved, saved["paths"][: 1 if saved["directed"] else 2])
    return {name: value for name, value in saved.items() if name != "active"} | {"active_in": active_in}


def with_aggregates(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """A schema, with its question or its links in today's form."""
    if schema is None:
        return None
    upgrades = {"question": _question, "links": _links}
    return schema | {name: upgraded(schema[name]) for name, upgraded in upgrades.items() if schema.get(name)}

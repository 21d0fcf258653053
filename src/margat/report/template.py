"""Fills a page's template. Every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2


def filled(name: str, **values: Any) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    return (
        jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        .get_template(name)
        .render(values)
    )


def data_name(source: dict[str, Any] | None) -> str | None:
    """Of a graph's files, without the folders that only its owner should see."""
    source = source or {}
    if "dataset" in source or "database" in source:
        return source.get("dataset") or source["database"].rpartition("/")[2].partition("?")[0]
    paths = [source[role] for role in ("schema", "store", "nodes", "edges") if isinstance(source.get(role), str)]
    return " and ".join("/".join(Path(path).parts[-2:]) for path in paths) or None

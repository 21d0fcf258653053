"""Fills a page's template. Every value is escaped."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jinja2


def filled(name: str, **values: Any) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    return (
        jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        .get_template(name)
        .render(values)
    )


def data_name(source: dict[str, Any] | None) -> str | None:
    """Of a graph's files or its database, without the folders, the host and the user that only its owner should see."""
    source = source or {}
    if "dataset" in source:
        return source["dataset"]
    paths = [source[role] for role in ("schema", "store", "nodes", "edges") if isinstance(source.get(role), str)]
    if "database" in source:
        paths = [urlsplit(source["database"]).path]
    return " and ".join(Path(path).name for path in paths) or None

"""Fills a page's template. Every value is escaped."""

from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jinja2

from margat.inputs.words import figure


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["figure"] = figure
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def filled(name: str, **values: Any) -> str:
    return _environment().get_template(name).render(values)


def data_name(source: dict[str, Any] | None) -> str | None:
    """Of a graph's files or its database, without the folders, the host and the user that only its owner should see."""
    source = source or {}
    if "dataset" in source:
        return source["dataset"]
    paths = [source[role] for role in ("schema", "store", "nodes", "edges") if isinstance(source.get(role), str)]
    if "database" in source:
        paths = [urlsplit(source["database"]).path]
    return " and ".join(Path(path).name for path in paths) or None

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

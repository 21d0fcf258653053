"""Sends a command to its function for links, where the run predicts those, and refuses the other kind's options."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from margat.errors import MargatError
from margat.run.folder import predicted_by

_FLAGS = {"budgets": "budget", "class_name": "class"}  # that are not named as their parameters are


def _refuse(kind: str, options: dict[str, Any]) -> None:
    if given := [name for name, value in options.items() if value not in (None, False, [])]:
        flag = _FLAGS.get(given[0], given[0]).replace("_", "-")
        raise MargatError(f"--{flag} is for a run that predicts {kind}, and this one doesn't. Leave it out.")


def or_for_links(of_links: Callable[..., Any], *only_for_links: str) -> Callable[..., Callable[..., Any]]:
    """`of_links` takes those of the command's parameters that apply to links, under the same names."""

    def decorate(of_rows: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(of_rows)
        def command(folder: Path, **arguments: Any) -> Any:
            if predicted_by(folder) == "rows":
                _refuse("links", {name: arguments[name] for name in only_for_links})
                return of_rows(folder, **arguments)
            taken = inspect.signature(of_links).parameters
            _refuse("rows", {name: value for name, value in arguments.items() if name not in taken})
            return of_links(folder, **{name: value for name, value in arguments.items() if name in taken})

        return command

    return decorate

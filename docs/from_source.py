"""Makes the reference of commands, settings and Python names from the source.

Each of those pages has a written introduction, which ends at `MARK`. The pages are committed, so that they can be read
without building the site, and a test keeps them current.
"""

import ast
import inspect
import re
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from typer.main import get_command

import margat
from margat.cli import app
from margat.cli.options import GraphOptions
from margat.config import Settings

MARK = "<!-- `make docs` writes the rest of this page from the source. -->\n"
REFERENCE = Path(__file__).parent / "reference"
FIRST_OF_GROUP = {
    "model": "The model",
    "structure_weight": "C-GAT's margin losses",
    "epochs": "Training",
    "batch_size": "Batches",
}
NOT_PUBLIC = {"dataset", "split_drawn"}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def option_row(option: Any) -> list[str]:
    meaning = re.sub(r'"([^"]+)"|(--[a-z-]+)', lambda found: f"`{found[1] or found[2]}`", option.help)
    if option.param_type_name == "argument":
        return [f"`{option.metavar or option.name.upper()}`", meaning]
    if option.is_flag:
        return [f"`{option.opts[0]}`", meaning]
    if option.default is not None:
        meaning += f" The default is `{option.default}`."
    return [f"`{option.opts[0]} {option.metavar or option.name.upper()}`", meaning]


def commands() -> list[str]:
    every, shared = get_command(app).commands, inspect.signature(GraphOptions).parameters
    parts = [table(["Command", "What it does"], ([f"[`{name}`](#{name})", each.help] for name, each in every.items()))]
    for name, command in every.items():
        own = [option for option in command.params if option.name not in shared]
        words = [option_row(option)[0].strip("`") for option in own if option.param_type_name == "argument"]
        words += ["[GRAPH]"] if len(own) < len(command.params) else []
        words += [option_row(option)[0].strip("`") for option in own if option.required and option.opts[0][0] == "-"]
        usage = " ".join(["margat", name, *words, "[OPTIONS]"])
        parts += [f"## {name}", f"`{usage}`", command.help, table(["Option", "Meaning"], map(option_row, own))]
        parts.append(command.epilog)
    for panel, title in (("Tables", "Options for tables"), ("Question", "Options for questions")):
        options = [option for option in every["train"].params if option.rich_help_panel == panel]
        parts += [f"## {title}", table(["Option", "Meaning"], map(option_row, options))]
    return parts


def settings() -> list[str]:
    groups: list[tuple[str, list[list[str]]]] = []
    for statement, following in pairwise(ast.parse(inspect.getsource(Settings)).body[0].body):
        if not isinstance(statement, ast.AnnAssign):
            continue
        name = statement.target.id
        assert isinstance(following, ast.Expr), f"The setting {name} needs a docstring."
        field = Settings.model_fields[name]
        values = field.description or ", ".join(f"`{each}`" for each in get_args(field.annotation))
        if name in FIRST_OF_GROUP:
            groups.append((FIRST_OF_GROUP[name], []))
        meaning = " ".join(following.value.value.split())
        groups[-1][1].append([f"`{name}`", meaning, values.replace(" to 2,147,483,647", "")])
    return [f"## {title}\n\n{table(['Setting', 'Meaning', 'Values'], rows)}" for title, rows in groups]


def call(name: str, function: Callable[..., Any]) -> str:
    """Without the annotations, which name private types."""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def prose(thing: Any) -> str:
    """Its docstring, with the arguments under `Args:` as a list."""
    text, _, arguments = inspect.getdoc(thing).partition("Args:\n")
    arguments = re.sub(r"^    (\w[\w, ]*):", lambda found: f"- `{found[1]}`:", arguments, flags=re.MULTILINE)
    return text + re.sub(r"^ {8}", "  ", arguments, flags=re.MULTILINE)


def members(owner: type, names: Iterable[str]) -> list[str]:
    parts = []
    for name in sorted(names):
        member = getattr(owner, name)
        parts += [f"### {name}", *([call(name, member)] if callable(member) else []), prose(member)]
    return parts


def public_names(owner: type) -> set[str]:
    return {name for name in dir(owner) if name[0] != "_" and getattr(owner, name).__doc__} - NOT_PUBLIC


def python() -> list[str]:
    def about(name: str, package: Any = margat) -> list[str]:
        thing = getattr(package, name)
        return [f"## {name}", call(f"{package.__name__}.{name}", thing), prose(thing)]

    classifier, regressor = margat.NodeClassifier, margat.NodeRegressor
    both = public_names(classifier) & public_names(regressor) - {"predict"}
    parts = [*about("read_graph"), *about("Graph"), *members(margat.Graph, public_names(margat.Graph))]
    for each in (classifier, regressor):
        parts += [*about(each.__name__), *members(each, public_names(each) - both)]
    parts += ["## Methods of NodeClassifier and NodeRegressor", *members(classifier, both)]
    parts += [*about("LinkPredictor"), *members(margat.LinkPredictor, public_names(margat.LinkPredictor))]
    for name in ("backtest", "cross_validate", "convert", "load_dataset"):
        parts += about(name)
    for name in margat.nn.__all__:
        parts += [*about(name, margat.nn), *members(getattr(margat.nn, name), ["forward"])]
    return parts


PAGES = {REFERENCE / "commands.md": commands, REFERENCE / "settings.md": settings, REFERENCE / "python.md": python}


def made(page: Path) -> str:
    introduction, _ = page.read_text(encoding="utf-8").split(MARK)
    return introduction + MARK + "".join(f"\n{part}\n" for part in PAGES[page]())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(made(page), encoding="utf-8")

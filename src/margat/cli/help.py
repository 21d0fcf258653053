"""A command's `--help`: its options in groups, and an example."""

from collections import defaultdict
from pathlib import Path
from typing import Any, get_args

from typer.core import TyperCommand

_QUESTION = '--time placed --for-each customer --predict "count(*) = 0" --within 30d'
EXAMPLES = {
    "demo": "--out shop",
    "inspect": "payments.csv --label fraud --link card --time ts",
    "train": f"orders.csv {_QUESTION} --out churn",
    "tune": "cora --trials 20 --out run",
    "backtest": f"orders.csv {_QUESTION}",
    "predict": "run --out predictions.csv",
    "recommend": "run --top 5 --reasons --out next.csv",
    "review": "run --top 50 --out queue.csv",
    "evaluate": "run --recall 0.9",
    "explain": "run --node a5",
    "audit": "run --out suspect-links.csv",
    "report": "run --out report.html",
    "embed": "run --out vectors.parquet",
    "serve": "run --port 8000",
    "convert": f"orders.parquet {_QUESTION} --out store",
    "reproduce": "classification --out results",
}
_VALUES = {int: "N", float: "NUMBER", Path: "PATH"}


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _heading(parameter: Any, annotation: Any = None) -> str:
    if _is_argument(parameter):
        return parameter.metavar or parameter.name.upper()
    flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    kind = next(iter(get_args(annotation)), None)  # within `Annotated`
    usual = next((word for each, word in _VALUES.items() if kind in (each, each | None)), "NAME")
    return f"{flags} {parameter.metavar or usual}"


def _description(parameter: Any) -> str:
    text, default = parameter.help or "", parameter.default
    if parameter.required:
        return text if _is_argument(parameter) else f"{text} Required."
    return text if default is None or isinstance(default, bool) else f"{text} Default: {default}."


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = filter(_is_argument, self.params)
        return [*(_heading(each) if each.required else f"[{_heading(each)}]" for each in arguments), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        with formatter.section("Example"):
            formatter.write(f"  margat {self.name} {EXAMPLES[self.name or '']}\n")
        groups, annotations = defaultdict(list), self.callback.__annotations__
        for each in self.get_params(ctx):
            title = "Arguments" if _is_argument(each) else getattr(each, "rich_help_panel", None) or "Options"
            groups[title].append((_heading(each, annotations.get(each.name)), _description(each)))
        for title in ("Arguments", "Options", "Question", "Tables"):
            if groups[title]:
                with formatter.section(title):
                    formatter.write_dl(groups[title])

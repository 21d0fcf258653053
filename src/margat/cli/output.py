"""Results go to standard output; progress, notes and warnings to standard error."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from margat._progress import erase

if TYPE_CHECKING:
    from margat.run.run import Run

_MOST_NOTES = 12


def _printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(text: str = "") -> None:
    erase()
    print(_printable(text))


def tell(text: str) -> None:
    erase()
    print(_printable(text), file=sys.stderr)


def emit(result: dict[str, Any]) -> None:
    erase()
    print(json.dumps(result))


_warned: set[str] = set()


def show_warning() -> Callable[..., None]:
    _warned.clear()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in _warned:
            _warned.add(str(message))
            tell(f"Warning: {message}")

    return show


@contextmanager
def without_logged_notes() -> Iterator[None]:
    logger = logging.getLogger("margat")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def tell_notes(notes: Sequence[str]) -> None:
    fresh = [note for note in notes if note not in _warned]
    for note in fresh[:_MOST_NOTES]:
        tell(f"Note: {note}")
    if len(fresh) > _MOST_NOTES:
        tell(f"Note: `margat inspect` lists {len(fresh) - _MOST_NOTES} more.")


def _cell(value: Any, longest: int) -> str:
    if isinstance(value, bool) or value is None:
        return "yes" if value else ""
    if isinstance(value, float):
        return f"{value:.3g}" if 0 < abs(value) < 0.0005 else f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else _printable(str(value))[:longest]


def say_table(header: Sequence[str], rows: Iterable[Sequence[Any]], *, longest: int = 60) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(name))
    for row in rows:
        table.add_row(*(Text(_cell(value, longest)) for value in row))
    erase()
    console = Console()
    (console if console.is_terminal else Console(width=400)).print(table)


def _why_unscored(run: "Run", metrics: dict[str, Any]) -> list[str]:
    from margat.tasks.categorical import FEWEST_RANKED

    lines = []
    held_out = {split: scores for split, scores in metrics.items() if split != "train"}
    for split, scores in held_out.items():
        if scores[run.task.metrics[0]] is None:
            lines.append(f"The validation rows have no score, since {run.validation.why_not}.")
        elif scores.get("roc_auc", 0) is None:
            lines.append(f"The {split} rows have no ROC AUC or PR AUC, which take {FEWEST_RANKED} rows of each class.")
    if not held_out:
        lines.append("Every labelled row has trained the model, so there is no score. Evaluate it on new labels.")
    return lines


def say_metrics(run: "Run", metrics: dict[str, Any], *, per_class: bool = False) -> None:
    from margat.run.scoring import doubt_of_chance
    from margat.tasks import METRIC_NAMES

    split, last = list(metrics.items())[-1]
    names = [name for name in METRIC_NAMES if name in last]
    rows = ([each, scores["nodes"], *(scores[name] for name in names)] for each, scores in metrics.items())
    say_table(["split", "nodes", *(METRIC_NAMES[name] for name in names)], rows)
    for line in _why_unscored(run, metrics):
        say(line)
    if doubt := doubt_of_chance(metrics):
        say(doubt)
    if "folds" in last:
        ends = (f"{METRIC_NAMES[name]} {low:.3f} to {high:.3f}" for name, (low, high) in last["intervals"].items())
        say(f"The {split} scores come from {last['folds']} folds. 95% intervals: {', '.join(ends)}.")
    if per_class and "per_class" in last:
        say()
        say_table(
            [f"class ({split})", "precision", "recall", "F1", "nodes"],
            ([name, *row.values()] for name, row in last["per_class"].items()),
        )


def headline(summary: dict[str, Any]) -> str:
    """The short form of `margat inspect`."""
    splits, within = summary["splits"], summary.get("edges_within_class")
    graphs = f" in {summary['graphs']:,} graphs" if summary["graphs"] > 1 else ""
    sizes = f"{summary['nodes']:,} nodes{graphs}, {summary['features']:,} features"
    if "edges" in summary:
        kind = "directed" if summary["directed"] else "undirected"
        sizes += f", {summary['edges']:,} {kind} edges ({summary['merged_edges']:,} repeats merged)"
    drawn = {"seed": " (drawn from the seed)", "time": " (in order of time)", None: ""}[summary["split_drawn_by"]]
    if numbers := summary.get("numbers"):
        labels = f"Numbers from {numbers['lowest'] or 0:,.6g} to {numbers['highest'] or 0:,.6g}"
        alike = "on one side of the median"
    else:
        labels = f"{len(summary['classes']):,} {'labels' if summary['multi_label'] else 'classes'}"
        alike = "within a class"
    lines = [
        f"{sizes}.",
        f"{labels}; {splits['train']:,} nodes train, {splits['val']:,} validate and {splits['test']:,} test{drawn}.",
    ]
    if within is not None:
        lines.append(f"Of the edges between training nodes, {within:.0%} are {alike}.")
    return "\n".join(lines)

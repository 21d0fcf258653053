"""The `margat` command: it parses, calls and prints.

Commands import their work inside the function, so that `--help` loads no PyTorch.
"""

import gc
import os
import sys
import warnings

import typer

import margat
from margat import _progress
from margat.cli import data, demo, inputs, links, questions, reasons, reproduce, results, serve, training
from margat.cli.help import EXAMPLES
from margat.cli.output import show_warning, tell, without_logged_notes
from margat.errors import MargatError

app = typer.Typer(
    help="Predict a column, ask about the future, or find missing and false links. Start with `margat demo`.",
    rich_markup_mode="markdown",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    demo.demo,
    data.inspect,
    training.train,
    training.tune,
    questions.backtest,
    results.predict,
    links.recommend,
    results.review,
    results.evaluate,
    reasons.explain,
    reasons.audit,
    reasons.report,
    results.embed,
    inputs.inputs,
    serve.serve,
    data.convert,
    reproduce.reproduce,
):
    app.command(epilog=f"Example: `margat {command.__name__} {EXAMPLES[command.__name__]}`")(command)


def _version(asked: bool) -> None:
    if asked:
        print(f"margat {margat.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def run(arguments: list[str] | None = None) -> None:
    """Always ends in `SystemExit`."""
    with warnings.catch_warnings(), without_logged_notes(), _progress.shown(os.environ.get("RANK", "0") == "0"):
        warnings.showwarning = show_warning()
        try:
            app(arguments, prog_name="margat")
        except MargatError as error:
            tell(f"Error: {error}")
            sys.exit(2)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing PyTorch and Numba makes many lasting objects, which the collector would search again and again.
    gc.set_threshold(100_000)
    try:
        run()
    finally:
        gc.freeze()  # or it would search them all several times more as Python ends, for half a second

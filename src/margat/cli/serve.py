"""`serve`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from margat.cli import links
from margat.cli.kinds import or_for_links
from margat.cli.options import AllLabels, Device, GraphOptions, Json, RunFolder, open_run, with_graph_options
from margat.cli.output import emit, say, tell_notes
from margat.errors import MargatError


@or_for_links(links.routes)
def _routes(folder: Path, data: GraphOptions, token: str | None, all_labels: bool, device: str) -> Any:
    from margat.server import app

    run = open_run(folder, device)
    scorer = app.Scorer(run, data.load(run=run, ask=run.target.ask()), all_labels=all_labels)
    tell_notes(scorer.database.notes)
    return app.new_app(scorer, token)


@with_graph_options
def serve(
    folder: RunFolder,
    data: GraphOptions,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token in MARGAT_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    all_labels: AllLabels = False,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Answer requests over HTTP, for known nodes and for new rows."""
    try:
        from margat.server import app
    except ModuleNotFoundError as error:
        raise MargatError(f"serve needs {error.name}. In margat's folder, run: pip install '.[serve]'") from None

    token = app.token_for(host)
    routes = _routes(folder, data=data, token=token, all_labels=all_labels, device=device)

    def announce(address: str) -> None:
        if json:
            emit({"url": address})
        else:
            say(f"Listening on {address}. Its routes are described at {address}/docs.")
        sys.stdout.flush()

    app.serve(routes, host, port, announce)

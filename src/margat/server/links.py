"""The routes of a run that predicts links."""

from collections.abc import Callable
from typing import Any

import polars as pl
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field

from margat.errors import MargatError, for_a_client
from margat.links.scorer import Scorer
from margat.run.link_run import LinkRun
from margat.server.app import MOST_IDS, MOST_ROWS, Answer, Text, Time, Whole, bare_app, guarded, refusal
from margat.server.scorer import in_private

_MOST_TOP = 100


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    as_of: Time = Field(None, description="For dated links: the time to answer as of.")
    reasons: bool = False


class Sources(_Request):
    ids: list[Text | Whole] = Field(min_length=1, max_length=MOST_IDS)
    top: int = Field(10, ge=1, le=_MOST_TOP)
    new_only: bool = False


class Pair(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    source: Text | Whole
    target: Text | Whole
    time: Time = Field(None, description="For dated links: its own. Give every pair one, or none.")


class Pairs(_Request):
    pairs: list[Pair] = Field(min_length=1, max_length=MOST_ROWS)


def _frame(pairs: list[Pair]) -> pl.DataFrame:
    names = ["source", "target", "time"] if any(pair.time is not None for pair in pairs) else ["source", "target"]
    cells = {name: [getattr(pair, name) for pair in pairs] for name in names}
    texts = {name: [None if cell is None else str(cell) for cell in each] for name, each in cells.items()}
    return pl.DataFrame(texts, dict.fromkeys(names, pl.String))


def new_link_app(run: LinkRun, scorer: Scorer, token: str | None) -> FastAPI:
    app = bare_app()
    run.recommend(scorer, scorer.graph.names(scorer.graph.links.ends[0, :1]))  # which builds the indexes

    def answer(work: Callable[[], pl.DataFrame], status: int, *field: str) -> Any:
        try:
            with in_private() as caught:
                rows = work().to_dicts()
        except MargatError as error:
            return refusal(status, for_a_client(error), *field)
        return Answer(predictions=rows, warnings=[str(each.message) for each in caught])

    options: dict[str, Any] = {"response_model": Answer, "response_model_exclude_defaults": True}

    @app.post("/recommend", **options, **guarded(token, 413))
    def recommend(request: Sources) -> Any:
        """The likeliest targets of each source."""
        return answer(lambda: run.recommend(scorer, **dict(request)), 422, "body")

    @app.post("/predict", **options, **guarded(token, 413))
    def predict(request: Pairs) -> Any:
        """The score of each pair."""
        frame = _frame(request.pairs)
        return answer(
            lambda: run.score_pairs(scorer, frame, as_of=request.as_of, reasons=request.reasons), 422, "body", "pairs"
        )

    @app.get("/explain/{id:path}", **options, **guarded(token, 404))
    def explain(id: str) -> Any:
        """One source's ten likeliest targets, with their reasons."""
        return answer(lambda: run.recommend(scorer, [id], reasons=True), 404, "path", "id")

    return app

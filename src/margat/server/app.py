"""The routes, their limits and their guard."""

import gc
import hmac
import ipaddress
import logging
import math
import os
import signal
import socket
import traceback
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi_offline import FastAPIOffline
from polars.exceptions import PanicException
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from starlette.exceptions import HTTPException as PlainHTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import margat
from margat.errors import MargatError, for_a_client
from margat.server.batches import Batches
from margat.server.own_rows import FieldError
from margat.server.scorer import Asked, Scorer, in_private

TOKEN = "MARGAT_TOKEN"
MOST_BYTES, MOST_IDS, MOST_ROWS, MOST_LETTERS = 4_000_000, 1000, 10_000, 100_000
MOST_WAITING = 64  # requests
GRACE = 10  # seconds, that requests in hand get after a signal


def _checked_cell(cell: Any) -> Any:
    """Or else the error would be that of the union's first type."""
    items = cell if isinstance(cell, list) else [cell]
    for item in items:
        if isinstance(item, dict | list):
            raise ValueError("a cell holds a value or a list of values, and no object or list of lists")
        if isinstance(item, float) and not math.isfinite(item):
            raise ValueError(f"{item} is no number. Give null for a missing one")
        if isinstance(item, int) and abs(item) >= 2**63:
            raise ValueError("the number has over 63 bits. Give it as text")
        if isinstance(item, str) and len(item) > MOST_LETTERS:
            raise ValueError(f"the text has {len(item):,} characters, and the limit is {MOST_LETTERS:,}")
    kinds = {type(item) for item in items}
    if isinstance(cell, list) and not (kinds <= {str} or kinds <= {int, float}):
        raise ValueError("a list holds only numbers, or only texts")
    return cell


def _filled(given: Any) -> Any:
    if isinstance(given, str) and not given.strip():
        raise ValueError("it is empty. Give it a value, or leave it out")
    return given


Whole = Annotated[int, Field(gt=-(2**63), lt=2**63)]
Text = Annotated[str, Field(max_length=MOST_LETTERS)]
Id = Annotated[Text | Whole, AfterValidator(_filled)]
Time = Annotated[Text | Whole | float | None, AfterValidator(_filled)]
Cell = Annotated[bool | Whole | float | Text | list[float] | list[Text] | None, BeforeValidator(_checked_cell)]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    ids: list[Id] = Field([], max_length=MOST_IDS, description="Nodes of the served graph.")
    as_of: Time = Field(None, description="For a question: the time to answer it as of.")
    tables: dict[Text, list[dict[Text, Cell]]] = Field(
        {}, description=f"New rows by table, at most {MOST_ROWS:,} in all. They are not kept."
    )

    @model_validator(mode="after")
    def _asks_for_something(self) -> "Question":
        if not self.model_fields_set - {"as_of"}:
            raise ValueError("give `ids` or `tables`")
        if sum(map(len, self.tables.values())) > MOST_ROWS:
            raise ValueError(f"`tables` may hold {MOST_ROWS:,} rows at most")
        return self


class Answer(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="With the columns that `margat predict` writes.")
    warnings: list[str] = Field([], description="Where the new rows are unlike the training data.")


class Health(BaseModel):
    status: str


class Fault(BaseModel):
    loc: list[str | int] = Field(description="The path to the field.")
    msg: str


class Refusal(BaseModel):
    detail: list[Fault]


def refusal(status: int, message: str, *field: str | int, headers: Any = None) -> JSONResponse:
    path = [part.encode(errors="replace").decode()[:200] if isinstance(part, str) else part for part in field]
    return JSONResponse({"detail": [{"loc": path, "msg": message.encode(errors="replace").decode()}]}, status, headers)


class _LimitedBodies:
    """Counts the bytes as they come, since a length need not be declared."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, f"The body may have {MOST_BYTES:,} bytes at most.")
            return message

        await self.app(scope, counted, send)


class _PrivateFailures:
    """Logs where an unforeseen error arose, and not its message, which may quote a request's cells."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.app(scope, receive, send)
        except (Exception, PanicException) as error:
            place = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger("uvicorn.error").error("A request failed with %s, in:\n%s", type(error).__name__, place)
            await refusal(500, "margat failed on this request. The server's log says where.")(scope, receive, send)


def _guard(token: str | None) -> Callable[..., Any]:
    async def by_token(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not hmac.compare_digest(given.credentials.encode(), (token or "").encode()):
            raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})

    async def by_host(request: Request) -> None:
        # A page in the user's browser can point its own name at this address.
        if not is_loopback(request.url.hostname or ""):
            raise HTTPException(400, f"The header `Host` must name loopback. To serve other names, set {TOKEN}.")

    return by_token if token else by_host


async def _queued(request: Request) -> AsyncIterator[None]:
    """It runs on the event loop's one thread, once the body has come, so a stalled client takes no place."""
    state = request.app.state
    if state.waiting >= MOST_WAITING:
        raise HTTPException(503, f"{MOST_WAITING} requests are waiting. Try again shortly.", {"Retry-After": "1"})
    state.waiting += 1
    try:
        yield
    finally:
        state.waiting -= 1


def guarded(token: str | None, *statuses: int) -> dict[str, Any]:
    """The arguments of a route that needs the token, and that may answer with these statuses too."""
    responses = {status: {"model": Refusal} for status in (400, 401, 422, 503, *statuses)}
    return {"dependencies": [Depends(_queued), Depends(_guard(token))], "responses": responses}


def bare_app() -> FastAPI:
    """With the limits, the refusals and the route that every kind of run has."""
    app = FastAPIOffline(title="margat", version=margat.__version__, redoc_url=None)  # `/docs` needs no other host
    app.add_middleware(_PrivateFailures)
    app.add_middleware(_LimitedBodies)
    app.state.waiting = 0

    # Unless they are `async`, these wait for a thread behind the requests that are being scored.
    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return refusal(422, first["msg"].removeprefix("Value error, "), *first["loc"])

    @app.exception_handler(PlainHTTPException)
    async def refused(request: Request, error: PlainHTTPException) -> JSONResponse:
        return refusal(error.status_code, error.detail, headers=error.headers)

    @app.get("/health")
    async def health() -> Health:
        """It needs no token."""
        return Health(status="ok")

    return app


def new_app(scorer: Scorer, token: str | None) -> FastAPI:
    app, batches = bare_app(), Batches(scorer.replies)

    @app.post("/predict", response_model=Answer, response_model_exclude_defaults=True, **guarded(token, 413))
    async def predict(question: Question) -> Any:
        """Score known ids, and then the new rows of the table to predict, as if all new rows were in the graph."""
        reply = await batches.result(Asked(question.ids, question.tables, question.as_of))
        if isinstance(reply, MargatError):
            return refusal(
                422, for_a_client(reply), "body", *(reply.field if isinstance(reply, FieldError) else ["tables"])
            )
        if isinstance(reply, BaseException):
            raise reply
        return Answer(predictions=reply.rows, warnings=reply.warnings)

    @app.get("/explain/{id:path}", response_model=dict[str, Any], **guarded(token, 404))
    def explain(id: str) -> Any:
        """What `margat explain --json` prints."""
        try:
            with in_private():
                return scorer.explain(id)
        except FieldError as error:
            return refusal(404, str(error), "path", *error.field)

    return app


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def token_for(host: str) -> str | None:
    token = os.environ.get(TOKEN, "").strip()
    if not token and not is_loopback(host):
        raise MargatError(f"Other machines can reach {host!r}, so requests need a bearer token. Put one in {TOKEN}.")
    return token or None


def serve(app: FastAPI, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Until SIGTERM or Ctrl-C, after which the requests in hand have `GRACE` to finish."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise MargatError(f"Can't listen on {host}, port {port} ({error.strerror}). Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small answer waits for an acknowledgement
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=GRACE))
    for number in (signal.SIGTERM, signal.SIGINT):  # Uvicorn raises it again when it is done
        signal.signal(number, server.handle_exit)
    # A request's arrays hang in reference cycles, so collect them often, and never search what was loaded before.
    gc.freeze()
    gc.set_threshold(700)
    announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    server.run([listener])

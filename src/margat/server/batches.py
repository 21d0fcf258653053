"""Hands all the requests that are waiting to one thread at once, so that they share the fixed cost of its work."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from starlette.concurrency import run_in_threadpool

Item = TypeVar("Item")
Result = TypeVar("Result")

_PAUSE = 0.002  # seconds. Clients on the same machine send their next requests at shorter gaps than this.


class Batches(Generic[Item, Result]):
    """All but `work` runs on the event loop's one thread."""

    def __init__(self, work: Callable[[list[Item]], list[Result]]) -> None:
        self._work = work
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._expected = 0  # how many were in hand when the last batch ended
        self._worker: asyncio.Task[None] | None = None

    async def result(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work_through())
        return await future

    async def _gather(self) -> None:
        """Clients that were just answered tend to ask again. A lone client never waits here."""
        count = 0
        while count < len(self._waiting) < self._expected:
            count = len(self._waiting)
            await asyncio.sleep(_PAUSE)

    async def _work_through(self) -> None:
        while self._waiting:
            await self._gather()
            (items, futures), self._waiting = zip(*self._waiting, strict=True), []
            try:
                results = await run_in_threadpool(self._work, list(items))
                for future, result in zip(futures, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)
            except Exception as error:  # or they would wait for ever
                for future in (each for each in futures if not each.done()):
                    future.set_exception(error)
            self._expected = len(futures) + len(self._waiting)

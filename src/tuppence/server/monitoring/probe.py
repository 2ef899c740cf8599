"""Asking the store on behalf of monitors, which ask often, and most of all when it does not answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from tuppence.errors import StoreError

T = TypeVar("T")

FRESH_S = 1.0
PATIENCE_S = 3.0

log = logging.getLogger("tuppence.server")


class Probe(Generic[T]):
    """All who ask share one attempt, and none waits long for it."""

    def __init__(self, purpose: str, attempt: Callable[[], Awaitable[T]]) -> None:
        self._purpose, self._attempt = purpose, attempt
        self._latest: asyncio.Task[T | None] | None = None
        self._ended_at = 0.0
        self._trouble = ""

    async def result(self) -> T | None:
        """None if the store failed, or is slow."""
        if not self._latest or (self._latest.done() and time.monotonic() - self._ended_at >= FRESH_S):
            self._latest = asyncio.create_task(self._try())
        done, _ = await asyncio.wait([self._latest], timeout=PATIENCE_S)
        if not done:
            self._report(f"the store has not answered in {PATIENCE_S:g} seconds")
        return done.pop().result() if done else None

    async def _try(self) -> T | None:
        try:
            found = await self._attempt()
        except StoreError as error:
            self._report(str(error))
            return None
        finally:
            self._ended_at = time.monotonic()
        self._trouble = ""
        return found

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            log.error("%s failed: %s", self._purpose, trouble)

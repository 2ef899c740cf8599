"""Serves the waits that have fallen due, in whichever command, server or worker is running.

A kind of wait needs a member of `Awaited`, and a `Waiter`. One process at a time has a wait in hand, and if
that process dies, the wait is still due.
"""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from tuppence.errors import StoreError
from tuppence.store import waits
from tuppence.store.database.backend import Connection
from tuppence.store.store import Store
from tuppence.store.waits import Awaited

SWEEP_S = 1.0
AT_ONCE = 500  # waits of one kind in one sweep

log = logging.getLogger("tuppence.engine")


class Waiter(Protocol):
    kind: Awaited

    def due(self, db: Connection) -> Sequence[str]:
        """The subjects that are due, and that this process can serve."""

    async def serve(self, subject: str) -> float | None:
        """Look at one, and return when to look again, or None if the wait is over."""


class Sweeper:
    def __init__(self, store: Store, *waiters: Waiter) -> None:
        self._store, self._waiters = store, waiters

    async def keep_sweeping(self, until: asyncio.Event | None = None) -> None:
        """Each kind goes at its own pace, so that a long upload holds up no other kind."""
        await asyncio.gather(*(self._keep_serving(one, until or asyncio.Event()) for one in self._waiters))

    async def sweep(self) -> None:
        for waiter in self._waiters:
            await self._serve_due(waiter)

    async def _keep_serving(self, waiter: Waiter, until: asyncio.Event) -> None:
        while True:
            try:
                await self._serve_due(waiter)
            except Exception as error:
                log.error("%s", error, exc_info=not isinstance(error, StoreError))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_S):
                    await until.wait()
                return

    async def _serve_due(self, waiter: Waiter) -> None:
        due = (await self._store.read(waiter.due))[:AT_ONCE]
        for end in await asyncio.gather(*(self._serve(waiter, one) for one in due), return_exceptions=True):
            if end:
                raise end

    async def _serve(self, waiter: Waiter, subject: str) -> None:
        store, kind, lease = self._store, waiter.kind, waits.lease_of(waiter.kind, subject)
        if lease in store.owner.leased:  # another task of this process has it
            return
        store.owner.leased[lease] = _no_mail
        try:
            if was := await store.write(partial(waits.take, kind=kind, subject=subject, owner=store.owner)):
                due: float | None = was
                try:
                    due = await waiter.serve(subject)
                finally:
                    await store.write(lambda db: waits.release(db, kind, subject, store.owner, was, due))
        finally:
            store.owner.let_go(lease)


def _no_mail() -> None:
    pass

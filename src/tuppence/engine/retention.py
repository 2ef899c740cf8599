"""Pruning by itself. It is a wait, so of all the processes that have a retention, one prunes at a time."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import AsyncIterator, Sequence

from tuppence.engine.sweeper import Sweeper
from tuppence.errors import StoreError
from tuppence.store import pruning, waits
from tuppence.store.database.backend import Connection
from tuppence.store.store import Store
from tuppence.store.waits import Awaited

EVERY_S = 3600.0
RETRY_S = 300.0

log = logging.getLogger("tuppence.retention")


class Retention:
    kind = Awaited.PRUNE

    def __init__(self, store: Store, seconds: float) -> None:
        self._store, self._seconds = store, seconds
        self.stopping = threading.Event()

    def due(self, db: Connection) -> Sequence[str]:
        return [] if self.stopping.is_set() else waits.due(db, self.kind)

    async def serve(self, subject: str) -> float:
        try:
            deleted = await asyncio.to_thread(self._prune)
        except StoreError as error:
            log.error("pruning failed, and will be tried again in %.0f minutes: %s", RETRY_S / 60, error)
            return time.time() + RETRY_S
        if deleted:
            log.info("pruned the runs that had outlived the retention (%d)", deleted)
        return time.time() + (0 if self.stopping.is_set() else EVERY_S)

    def _prune(self) -> int:
        """The space is left for new rows. Giving it back would hold up the writers."""
        before = time.time() - self._seconds
        rows = self._store.read_sync(lambda db: pruning.outlived(db, before))
        return pruning.prune(self._store, rows, before, None, stopped=self.stopping.is_set, shrink=False)


@contextlib.asynccontextmanager
async def retaining(store: Store, seconds: float | None) -> AsyncIterator[None]:
    """Prunes at once, and then every hour. With no `seconds` it does nothing."""
    if seconds is None:
        yield
        return
    await store.write(lambda db: waits.schedule(db, Awaited.PRUNE, ["store"]))
    retention, leaving = Retention(store, seconds), asyncio.Event()
    sweeping = asyncio.create_task(Sweeper(store, retention).keep_sweeping(until=leaving))
    try:
        yield
    finally:
        retention.stopping.set()
        leaving.set()
        await sweeping

"""An open database, shared by everything in the process that names it."""

import asyncio
import atexit
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from tuppence.errors import StoreError
from tuppence.store.database.backend import MEMORY, Connection, with_reconnects
from tuppence.store.database.location import Location, backend_for, locate
from tuppence.store.database.owners import Owner
from tuppence.store.database.writer import RETRY_S, UPKEEP_INTERVAL_S, Locks, Writer
from tuppence.store.history import inbox
from tuppence.store.spending.buffered_accounts import books_on

T = TypeVar("T")

IDLE_STORES = 4  # kept open, so that runs made one after another do not each open the file

_open: dict[str, "Store"] = {}
_lock = threading.Lock()


class Store:
    """`read` and `write` run a function of a connection in one transaction, off the event loop.

    If the connection breaks, they run it again on another. No other write overlaps one that has no `locks`.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.backend = backend_for(location)
        self.owner = Owner()
        self._users = 0
        self._readers: list[Connection] = []
        self._next_upkeep = 0.0
        self._owed: deque[tuple[float, Callable[[Connection], object]]] = deque()  # each with when it is due
        self.writer = Writer(self.backend, self._upkeep, books_on)

    async def write(self, work: Callable[[Connection], T], locks: Locks = None) -> T:
        return await self.writer.write_soon(work, locks=locks)

    def write_sync(self, work: Callable[[Connection], T]) -> T:
        return self.writer.write(work).result()

    def write_once_it_works(self, work: Callable[[Connection], object]) -> None:
        """After a store error: keep trying, for as long as the store is open. Nobody waits for it."""
        self._owed.append((time.monotonic() + RETRY_S, work))

    async def read(self, work: Callable[[Connection], T]) -> T:
        try:
            reading = asyncio.get_running_loop().run_in_executor(None, self.read_sync, work)
        except RuntimeError:  # no thread can be started, as when memory is short, but the writer has one
            return await self.write(work)
        return await reading

    def read_sync(self, work: Callable[[Connection], T]) -> T:
        if self.location == MEMORY:  # only the writer's connection sees it
            return self.write_sync(work)

        def transaction(db: Connection) -> T:
            self.backend.begin_read(db)
            result = work(db)
            db.execute("COMMIT")
            return result

        return with_reconnects(self.backend, lambda: self._with_reader(transaction))

    def reclaim(self) -> None:
        with_reconnects(self.backend, lambda: self._with_reader(self.backend.reclaim))

    def scrub(self) -> None:
        with_reconnects(self.backend, lambda: self._with_reader(self.backend.scrub))

    def close(self) -> None:
        self._owed.clear()
        self._close_readers()
        self.writer.close()

    def _with_reader(self, work: Callable[[Connection], T]) -> T:
        try:
            db = self._readers.pop()
        except IndexError:
            db = self.backend.connect()
        try:
            result = work(db)
        except BaseException as error:
            db.close()
            if isinstance(error, self.backend.errors):  # the others are likely to be as stale
                self._close_readers()
            raise
        self._readers.append(db)
        return result

    def _close_readers(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._readers.pop().close()

    def _retry_owed(self) -> None:
        with contextlib.suppress(IndexError):  # `close` may empty it meanwhile
            while self._owed and self._owed[0][0] <= time.monotonic():
                _, work = self._owed.popleft()
                self.writer.submit(work, partial(self._tried, work))

    def _tried(self, work: Callable[[Connection], object], _: object, error: Exception | None) -> None:
        if isinstance(error, StoreError):
            self.write_once_it_works(work)

    def _upkeep(self, connection: Callable[[], Connection]) -> None:
        """Between commits: keep the lease, and tell each run here that has mail."""
        if self._owed:
            self._retry_owed()
        if not self.owner.leased or time.monotonic() < self._next_upkeep:
            return
        self._next_upkeep = time.monotonic() + UPKEEP_INTERVAL_S / 2
        db = connection()
        if due := self.owner.lease_due():
            self.owner.renew(db)  # only this process writes that row, so it needs no lock
        with_mail = inbox.with_mail(db)
        if due:  # PostgreSQL is sent the lease only with that query
            self.owner.renewed()
        for run_id in with_mail:
            if notify := self.owner.leased.get(run_id):
                notify()


@contextlib.contextmanager
def open_store(db: Location = None) -> Iterator[Store]:
    """The store at `db`, else at TUPPENCE_DB, else in the user's data folder. It connects on first use."""
    location = locate(db)
    with _lock:
        store = _open.pop(location, None)
        if store and not store._users and store.backend.replaced():
            store.close()
            store = None
        store = _open[location] = store or Store(location)
        store._users += 1
    try:
        yield store
    finally:
        with _lock:
            store._users -= 1
            idle = [name for name, other in _open.items() if not other._users]
            for name in idle:
                if name == MEMORY or not (name in idle[-IDLE_STORES:] or _open[name]._owed):
                    _open.pop(name).close()


@atexit.register
def close_idle() -> None:
    with _lock:
        for name in [name for name, store in _open.items() if not store._users]:
            _open.pop(name).close()


def _forget_parents_stores() -> None:
    """A forked child has none of the writers' threads, and must not touch their connections."""
    global _lock
    _inherited.extend(_open.values())
    _open.clear()
    _lock = threading.Lock()


_inherited: list[Store] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_stores)

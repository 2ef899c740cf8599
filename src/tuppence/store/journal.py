"""The owner's handle on a run's events: ordered, durable, and shut once another owner takes over."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tuppence.errors import StoreError
from tuppence.store import events, runs
from tuppence.store.backend import Connection
from tuppence.store.events import Event
from tuppence.store.runs import RunRow
from tuppence.store.store import Store
from tuppence.store.texts import dumps

T = TypeVar("T")
# Runs in the event's transaction. If it returns anything, the event is left out.
Effect = Callable[[Connection], Any]
_Entry = tuple[Event, str, Effect | None]

# A write that is answered this late may have been made before the process froze and lost the run.
LATE_S = 5.0

_FENCE = "SELECT epoch, (SELECT max(seq) FROM events WHERE run_id = ?) FROM runs WHERE id = ?"


class Evicted(StoreError):
    pass


class Journal:
    """Appending never waits; `sync` does. Events of one turn of the event loop are written together."""

    def __init__(
        self, store: Store, run_id: str, on_event: Callable[[Event], None], on_mail: Callable[[], None]
    ) -> None:
        self.store = store
        self.run_id = run_id
        self.failure: Exception | None = None  # once a write fails none follows it, so there is never a gap
        self._on_event = on_event
        self._on_mail = on_mail
        self._loop = asyncio.get_running_loop()
        self._epoch = 0
        self._creation: Effect | None = None
        self._pending: list[_Entry] = []
        self._waiting: list[tuple[asyncio.Future[Any], int | None]] = []  # for the pending entries
        self._in_flight: list[tuple[asyncio.Future[Any], int | None]] | None = None
        self._closed = False

    def create(self, row: RunRow, frozen: str, effect: Effect | None = None) -> None:
        """Start a new run. Its row is written with its first events, and `sync` raises if that fails."""

        def creation(db: Connection) -> None:
            runs.create(db, row._replace(owner=self.store.owner.id), frozen)
            self._own(db)
            if effect:
                effect(db)

        self._creation = creation

    async def claim(
        self, then: Callable[[Connection, RunRow], T], *, force: runs.Force, unfinished_only: bool
    ) -> T | None:
        """Take over a stored run, and call `then` in the same transaction. None if there is nothing to do."""

        def take(db: Connection) -> T | None:
            self._disown()  # in case this job ran once and was undone
            if not (row := runs.claim(db, self.run_id, self.store.owner.id, force, unfinished_only)):
                return None
            self._epoch = row.epoch
            self._own(db)
            return then(db, row)

        return await self.store.write(take)

    def append(self, type: str, path: str, data: dict[str, Any], effect: Effect | None = None) -> None:
        self._on_event(self._enqueue(type, path, data, effect))

    async def append_unless(
        self, type: str, path: str, data: dict[str, Any], objection: Callable[[Connection], T | None]
    ) -> T | None:
        """Append durably, unless `objection`, in the same transaction, returns a reason not to."""
        event = self._enqueue(type, path, data, objection)
        future = self._loop.create_future()
        self._waiting.append((future, len(self._pending) - 1))
        reason: T | None = await future
        if reason is None:
            self._on_event(event)
        return reason

    async def sync(self) -> None:
        """Wait until everything appended so far is on disk."""
        waiting = self._waiting if self._pending else self._in_flight
        if waiting is not None:
            waiting.append((future := self._loop.create_future(), None))
            await future
        elif self.failure:
            raise self.failure

    def close(self) -> None:
        self._closed = True
        self._disown()

    def _own(self, db: Connection) -> None:
        owner = self.store.owner
        if owner.lease_due() and not owner.runs:
            owner.renew(db)
        owner.runs[self.run_id] = self._notify
        if self._closed:  # the caller gave up while this was being written
            self._disown()

    def _disown(self) -> None:
        if self.store.owner.runs.get(self.run_id) == self._notify:
            self.store.owner.runs.pop(self.run_id, None)

    def _notify(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._on_mail)

    def _enqueue(self, type: str, path: str, data: dict[str, Any], effect: Effect | None) -> Event:
        event = Event(self.run_id, type, path, data, time.time())
        if not self._pending and self._in_flight is None:
            self._loop.call_soon(self._flush)
        self._pending.append((event, dumps(data), effect))
        return event

    def _flush(self) -> None:
        entries, self._pending = self._pending, []
        self._in_flight, self._waiting = self._waiting, []
        if self.failure:
            self._written(None, self.failure)
            return
        creation, self._creation = self._creation, None
        submit, sent = self.store.writer.submit, time.monotonic()

        def answered(objections: list[Any] | None, failure: Exception | None) -> None:
            if failure or not self.store.backend.shared or time.monotonic() - sent < LATE_S:
                self._written(objections, failure)
            else:  # pass the fence again before anyone acts on it
                submit(
                    lambda db: self._write(db, [], None),
                    lambda _, e: self._written(objections, e),
                    self._loop,
                )

        submit(lambda db: self._write(db, entries, creation), answered, self._loop)

    def _write(self, db: Connection, entries: list[_Entry], creation: Effect | None) -> list[Any]:
        if creation:
            creation(db)
            last_seq = 0
        else:
            epoch, last_seq = db.execute(_FENCE, (self.run_id, self.run_id)).fetchone() or (None, 0)
            if epoch != self._epoch:
                raise Evicted(f"run {self.run_id} was taken over by another process")
        objections = [effect and effect(db) for _, _, effect in entries]
        kept = [entry[:2] for entry, objection in zip(entries, objections, strict=True) if objection is None]
        events.insert(db, self.run_id, last_seq, kept)
        return objections

    def _written(self, objections: list[Any] | None, failure: Exception | None) -> None:
        waiting, self._in_flight = self._in_flight or [], None
        self.failure = self.failure or failure
        for future, index in waiting:
            if future.done():
                continue
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(objections[index] if objections and index is not None else None)
        if self._pending:
            self._flush()

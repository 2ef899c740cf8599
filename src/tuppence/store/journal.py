"""How a run's owner writes its events: in order, durably, and only until another process takes over."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from tuppence.errors import StoreError
from tuppence.events import BaseEvent, Entry
from tuppence.store import ownership
from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import run_lock
from tuppence.store.history import events, runs
from tuppence.store.history.runs import RunRow
from tuppence.store.store import Store

T = TypeVar("T")
# Runs in the event's transaction. If it returns anything, the event is left out.
Effect = Callable[[Connection], object]

# A write that is answered this late may have been made before the process froze and lost the run.
LATE_S = 5.0

# The journals that have something to write at the end of this turn of their event loop.
_due: dict[asyncio.AbstractEventLoop, list["Journal"]] = {}


class Evicted(StoreError):
    pass


class _Batch:
    """A run's events that are written together."""

    __slots__ = ("creation", "effects", "events", "journal", "waiting")

    def __init__(self, journal: "Journal") -> None:
        self.journal = journal
        self.events: list[events.Unwritten] = []
        self.creation: Effect | None = None
        self.effects: dict[int, Effect] = {}  # by the index of the event
        # Each future gets the objection to the event with this index, or with -1 only the news of the write.
        self.waiting: dict[asyncio.Future[Any], int] = {}


class Journal:
    """Appending never waits; `sync` does. Events of one turn of the event loop are written together."""

    def __init__(self, store: Store, run_id: str, on_event: Callable[[Entry], None]) -> None:
        self.store = store
        self.run_id, self.lock = run_id, run_lock(run_id)
        self.failure: Exception | None = None  # once a write fails none follows it, so there is never a gap
        self.on_mail: Callable[[], None] | None = None  # called for as long as the run's inbox is not empty
        self._on_event: Callable[[Entry], None] | None = on_event  # None once the journal is closed
        self.loop = asyncio.get_running_loop()
        self._epoch = 0
        self._pending: _Batch | None = None
        self._in_flight: _Batch | None = None
        self._wanted = False  # the pending events are to be written as soon as they can be

    def create(self, row: RunRow, frozen: str, *effects: Effect | None) -> None:
        """Start a new run. Its row is written with its first events, and `sync` raises if that fails."""

        def creation(db: Connection) -> None:
            runs.create(db, row._replace(owner=self.store.owner.id), frozen)
            self._own(db)
            for effect in filter(None, effects):
                effect(db)

        self._batch().creation = creation

    async def claim(
        self, then: Callable[[Connection, RunRow], T], *, force: ownership.Force, unfinished_only: bool
    ) -> T | None:
        """Take over a stored run, and call `then` in the same transaction. None if there is nothing to do."""

        def take(db: Connection) -> T | None:
            self._disown()  # in case this job ran once and was undone
            if not (row := ownership.claim(db, self.run_id, self.store.owner.id, force, unfinished_only)):
                return None
            self._epoch = row.epoch
            self._own(db)
            return then(db, row)

        return await self.store.write(take, [self.lock])

    def append(self, path: str, event: BaseEvent, effect: Effect | None = None) -> None:
        entry = self._enqueue(path, event, effect)
        if self._on_event:
            self._on_event(entry)

    async def append_unless(
        self, path: str, event: BaseEvent, objection: Callable[[Connection], T | None]
    ) -> T | None:
        """Append durably, unless `objection`, in the same transaction, returns a reason not to."""
        entry, batch = self._enqueue(path, event, objection), self._batch()
        batch.waiting[written := self.loop.create_future()] = len(batch.events) - 1
        reason: T | None = await written
        if reason is None and self._on_event:
            self._on_event(entry)
        return reason

    def sync(self) -> asyncio.Future[None]:
        """Done when everything appended so far is on disk."""
        written = self.loop.create_future()
        if batch := self._batch() if self._pending else self._in_flight:
            batch.waiting[written] = -1
        elif self.failure:
            written.set_exception(self.failure)
        else:
            written.set_result(None)
        return written

    def expect_more(self) -> None:
        """Put off writing the events that nobody waits for, so that they share the next event's commit."""
        if self._pending and not self._pending.waiting:
            self._wanted = False

    def close(self) -> None:
        self._on_event = self.on_mail = None
        self._disown()

    def abandon(self) -> None:
        """The run could not be left in order, and must not seem to go on."""
        self.store.write_once_it_works(partial(ownership.abandon, run_id=self.run_id, owner=self.store.owner))

    def _own(self, db: Connection) -> None:
        self.store.owner.lease(db, self.run_id, self._notify)
        if not self._on_event:  # the caller gave up while this was being written
            self._disown()

    def _disown(self) -> None:
        if self.store.owner.leased.get(self.run_id) == self._notify:
            self.store.owner.let_go(self.run_id)

    def _notify(self) -> None:
        if on_mail := self.on_mail:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(on_mail)

    def _enqueue(self, path: str, event: BaseEvent, effect: Effect | None) -> Entry:
        entry = Entry(self.run_id, path, event, time.time())
        unwritten, batch = events.unwritten(entry), self._batch()
        if effect:
            batch.effects[len(batch.events)] = effect
        batch.events.append(unwritten)
        return entry

    def _batch(self) -> _Batch:
        """The batch that is being filled. Calling this also schedules its writing."""
        if not self._wanted:
            self._wanted = True
            if not self._in_flight:
                _due_on(self.loop).append(self)
        if not self._pending:
            self._pending = _Batch(self)
        return self._pending

    def _written(self, outcome: dict[int, object] | Exception) -> None:
        """The batch in flight has failed, or is on disk except for the events that were objected to."""
        assert self._in_flight
        waiting, self._in_flight = self._in_flight.waiting, None
        if isinstance(outcome, Exception):
            self.failure = self.failure or outcome
        for future, index in waiting.items():
            if future.done():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome.get(index))


def _due_on(loop: asyncio.AbstractEventLoop) -> list[Journal]:
    if (journals := _due.get(loop)) is None:
        journals = _due[loop] = []
        loop.call_soon(_flush, loop)
    return journals


def _flush(loop: asyncio.AbstractEventLoop) -> None:
    """Hand the batches to the writer. Those with no effects cannot fail singly, so they go as one job."""
    plain: dict[Store, list[_Batch]] = {}
    for journal in _due.pop(loop):
        if not (journal._wanted and (batch := journal._pending)) or journal._in_flight:
            continue
        journal._pending, journal._in_flight, journal._wanted = None, batch, False
        if journal.failure:
            journal._written(journal.failure)
        elif batch.creation or batch.effects:
            _submit([batch])
        else:
            plain.setdefault(journal.store, []).append(batch)
    for batches in plain.values():
        _submit(batches)


_Outcomes = list[dict[int, object] | Exception]


def _submit(batches: list[_Batch]) -> None:
    _hand_over(batches, partial(_write, batches), time.monotonic())


def _hand_over(batches: list[_Batch], work: Callable[[Connection], _Outcomes], sent: float) -> None:
    journal, locks = batches[0].journal, [batch.journal.lock for batch in batches]
    journal.store.writer.submit(work, partial(_answered, batches, sent), journal.loop, locks)


def _answered(batches: list[_Batch], sent: float, outcomes: _Outcomes, failure: Exception | None) -> None:
    journal = batches[0].journal
    if not failure and journal.store.backend.shared and time.monotonic() - sent > LATE_S:
        # Before anyone acts on this write, make sure that the run is still ours.
        _hand_over(batches, partial(_recheck, batches, outcomes), math.inf)
        return
    for batch, outcome in zip(batches, [failure] * len(batches) if failure else outcomes, strict=True):
        batch.journal._written(outcome)
    # The next flush is scheduled behind the tasks just woken, so it includes what they append.
    _due_on(journal.loop).extend(batch.journal for batch in batches if batch.journal._wanted)


def _write(batches: list[_Batch], db: Connection) -> _Outcomes:
    if creation := batches[0].creation:
        creation(db)
    outcomes: _Outcomes = []
    rows: list[events.EventRow] = []
    for batch, last in zip(batches, [0] if creation else _last_events(db, batches), strict=True):
        if isinstance(last, Evicted):
            outcomes.append(last)
            continue
        new = batch.events
        objections = {index: effect(db) for index, effect in batch.effects.items()}
        if objections:
            new = [event for index, event in enumerate(new) if objections.get(index) is None]
        rows += events.rows(db, batch.journal.run_id, last, new)
        outcomes.append(objections)
    events.insert(db, rows)
    return outcomes


def _recheck(batches: list[_Batch], outcomes: _Outcomes, db: Connection) -> _Outcomes:
    fenced = zip(_last_events(db, batches), outcomes, strict=True)
    return [last if isinstance(last, Evicted) else outcome for last, outcome in fenced]


def _last_events(db: Connection, batches: Sequence[_Batch]) -> list[int | Evicted]:
    """The number of each run's last event, if the journal still owns the run."""
    found = runs.event_counts_by_epoch(db, [batch.journal.run_id for batch in batches])
    return [
        found.get((journal.run_id, journal._epoch))
        or Evicted(f"run {journal.run_id} was taken over by another process")
        for journal in (batch.journal for batch in batches)
    ]

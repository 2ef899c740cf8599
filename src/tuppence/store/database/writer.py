"""The one thread that writes. Jobs that are ready together share a commit."""

import asyncio
import contextlib
import logging
import queue
import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from tuppence.errors import StoreError
from tuppence.store.database.backend import Backend, Connection, Unavailable, with_reconnects
from tuppence.store.database.bulk import replacing
from tuppence.store.database.overlap import MOST_LOCKS, MustWriteAlone, Overlap, Server

T = TypeVar("T")
Outcome = tuple[object, Exception | None]
Locks = Collection[str] | None  # with None a job writes alone. `overlap.py` explains the others

UPKEEP_INTERVAL_S = 0.1
MAX_GROUP = 2000
MAX_OVERLAPPING_GROUP = 256  # jobs, or their locks if those are more
OVERLAPPING_TRIES = 3
RETRY_S = 0.5

log = logging.getLogger("tuppence.store")

_NOTE_COMMIT = replacing("commits", ("writer", "number", "at"))
_KEEPING = (
    "Replies that were paid for are kept in memory, and no new call starts. Put that right, and the work "
    "goes on by itself. If you end this process first, those calls will be paid for again."
)


class BufferedConnection(Connection, Protocol):
    """The connection that jobs are given. It may put some writes off, to make them together."""

    def flush(self) -> None: ...


class _Job(NamedTuple):
    work: Callable[[Connection], object]
    loop: asyncio.AbstractEventLoop | None
    done: Callable[[Any, Exception | None], None]
    then: Callable[[], object] | None = None
    locks: Locks = None


class Writer:
    """A job that raises is undone, and the others of its group run again. So a job may run more than once.

    When the database itself fails, so does every job, unless a paid reply is at stake. Then the group is
    tried until it is written. Later jobs wait behind it, holds included, so no new call starts meanwhile.
    """

    def __init__(
        self,
        backend: Backend,
        upkeep: Callable[[Callable[[], Connection]], None],
        deferring: Callable[[Connection], BufferedConnection],
    ) -> None:
        self.unsaved_calls: set[str] = set()  # those that were sent, and whose end is not on disk yet
        self.trouble: str | None = None  # what is wrong, for as long as a group is being tried again
        self._closing = False
        self._backend = backend
        self._upkeep, self._deferring = upkeep, deferring
        self._db: Connection | None = None
        self._id, self._number = secrets.token_hex(8), 0  # of the group that is being written
        self._in_doubt: list[Outcome] | None = None  # the group's, while its commit is unanswered
        self._jobs: deque[_Job] = deque()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()  # wakes the thread
        self._ringing: asyncio.AbstractEventLoop | None = None  # a loop that is about to ring it
        self._thread = threading.Thread(target=self._serve, name="tuppence-writer", daemon=True)
        self._thread.start()

    def submit(
        self,
        work: Callable[[Connection], object],
        done: Callable[[Any, Exception | None], None],
        loop: asyncio.AbstractEventLoop | None = None,
        locks: Locks = None,
    ) -> None:
        """Call `done` with the result or the error once it is on disk: on `loop`, or else on this thread."""
        self._jobs.append(_Job(work, loop, done, None, locks))
        self._bell.put(None)

    def write(self, work: Callable[[Connection], T], locks: Locks = None) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # a write cannot be called back
        self.submit(
            work,
            lambda value, error: future.set_exception(error) if error else future.set_result(value),
            locks=locks,
        )
        return future

    def write_soon(
        self,
        work: Callable[[Connection], T],
        then: Callable[[], object] | None = None,
        delay: float = 0,
        locks: Locks = None,
    ) -> asyncio.Future[T]:
        """`write` for an event loop, which a whole group wakes only once.

        The job waits up to `delay` for others to join it. `then` is called on this thread once it is over.
        """
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def done(value: T, error: Exception | None) -> None:
            if future.cancelled():
                return
            if error:
                future.set_exception(error)
                future.exception()  # there may be nobody who waits
            else:
                future.set_result(value)

        self._jobs.append(_Job(work, loop, done, then, locks))
        if self._ringing is not loop:  # the loop's other ready tasks first add their jobs to the group
            self._ringing = loop
            loop.call_later(delay, self._ring)
        return future

    def _ring(self) -> None:
        self._ringing = None
        self._bell.put(None)

    def close(self) -> None:
        self._closing = True
        self._bell.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while self._serve_one_group():
            pass
        self._disconnect()

    def _serve_one_group(self) -> bool:
        if not self._jobs:
            with contextlib.suppress(queue.Empty):
                self._bell.get(timeout=UPKEEP_INTERVAL_S)
        while not self._bell.empty():
            self._bell.get()
        closing = self._closing
        group = [self._jobs.popleft() for _ in range(min(len(self._jobs), MAX_GROUP))]
        if self._backend.shared and group:
            size = _of_one_kind(group)
            self._jobs.extendleft(reversed(group[size:]))
            del group[size:]
        self._deliver(group, self._perform(group))
        return not closing or bool(self._jobs)

    def _perform(self, group: list[_Job]) -> list[Outcome]:
        self._number, self._in_doubt = self._number + 1, None
        if not group:
            with contextlib.suppress(Exception):  # the next write will report it
                self._attempt(group)
            return []
        while True:
            try:
                outcomes = with_reconnects(self._backend, lambda: self._attempt(group))
            except StoreError as error:
                failure = error
            except MemoryError:
                failure = Unavailable(self._backend.name, "this process is out of memory")
            else:
                if self.trouble:
                    log.warning("The database %s works again, and no reply was lost.", self._backend.name)
                self.trouble = None
                return outcomes
            if self._closing or not self.unsaved_calls:
                self.trouble = None
                return [(None, failure)] * len(group)
            if self.trouble != (cause := failure.cause if isinstance(failure, Unavailable) else str(failure)):
                self.trouble = cause
                log.warning("Waiting: %s. %s", cause, _KEEPING)
            time.sleep(RETRY_S)

    def _attempt(self, group: list[_Job]) -> list[Outcome]:
        try:
            self._upkeep(self._connection)
            return self._write(self._connection(), group) if group else []
        except BaseException:
            self._disconnect()
            raise

    def _write(self, db: Connection, group: list[_Job]) -> list[Outcome]:
        # If the last commit's outcome is unknown, write alone, which waits for that transaction to end.
        may_overlap = self._backend.shared and group[0].locks is not None and not self._in_doubt
        if may_overlap and (outcomes := self._write_overlapping(db, group)):
            return outcomes
        self._backend.begin_write(db)
        if self._in_doubt:  # the connection broke at the commit, which may have gone through all the same
            noted = "SELECT 1 FROM commits WHERE writer = ? AND number = ?"
            if db.execute(noted, (self._id, self._number)).fetchone():
                db.execute("ROLLBACK")
                return self._in_doubt
        try:
            return self._commit(db, self._run(db, group))
        except Exception as error:
            failure = self._own_failure(error)
            db.execute("ROLLBACK")
            if len(group) == 1:
                return [(None, failure)]
        self._backend.begin_write(db)  # savepoints cost time, so they are used only once a job has failed
        return self._commit(db, [self._in_savepoint(db, job) for job in group])

    def _write_overlapping(self, db: Connection, group: list[_Job]) -> list[Outcome] | None:
        """None if the group must be written alone, which is also how a job's failure is dealt with."""
        server, locks = cast(Server, self._backend), {lock for job in group for lock in job.locks or ()}
        for _ in range(OVERLAPPING_TRIES if len(locks) <= MOST_LOCKS else 0):
            overlap = server.begin_overlap(db, locks)
            try:
                return self._commit(db, self._run(overlap, group), overlap)
            except MustWriteAlone:
                conflict = False
            except Exception as error:
                if not (conflict := server.is_conflict(error)):
                    self._own_failure(error)
            db.execute("ROLLBACK")
            locks, self._in_doubt = overlap.locked, None
            if not conflict:
                break
        return None

    def _in_savepoint(self, db: Connection, job: _Job) -> Outcome:
        db.execute("SAVEPOINT job")
        try:
            (outcome,) = self._run(db, [job])
            db.execute("RELEASE SAVEPOINT job")
        except Exception as error:
            failure = self._own_failure(error)
            db.execute("ROLLBACK TO SAVEPOINT job")
            db.execute("RELEASE SAVEPOINT job")
            return None, failure
        return outcome

    def _run(self, db: Connection, jobs: list[_Job]) -> list[Outcome]:
        shared = self._deferring(db)
        outcomes: list[Outcome] = [(job.work(shared), None) for job in jobs]
        shared.flush()
        return outcomes

    def _own_failure(self, error: Exception) -> Exception:
        """The error to fail one job with. If the database itself has failed, all jobs do, so it is raised."""
        if isinstance(error, MemoryError):
            raise error
        if not isinstance(error, self._backend.errors):
            return error
        if not self._backend.blames_statement(error):
            raise error
        return self._backend.explain(error)

    def _commit(
        self, db: Connection, outcomes: list[Outcome], overlap: Overlap | None = None
    ) -> list[Outcome]:
        if self._backend.shared:
            db.execute(_NOTE_COMMIT, (self._id, self._number, time.time()))
            if overlap:
                overlap.finish()
            self._in_doubt = outcomes
        db.execute("COMMIT")
        return outcomes

    def _connection(self) -> Connection:
        self._db = self._db or self._backend.connect()
        return self._db

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            with contextlib.suppress(*self._backend.errors):
                db.close()

    @staticmethod
    def _deliver(group: list[_Job], outcomes: list[Outcome]) -> None:
        by_loop = defaultdict(list)
        for job, outcome in zip(group, outcomes, strict=True):
            if job.then:
                job.then()
            by_loop[job.loop].append((job, outcome))
        for loop, finished in by_loop.items():
            if loop is None:
                _tell(finished)
            else:
                with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody waits
                    loop.call_soon_threadsafe(_tell, finished)


def _of_one_kind(jobs: list[_Job]) -> int:
    """How many of the first jobs go together. Those between two that write alone go with them."""
    if jobs[0].locks is None:
        return max(number for number, job in enumerate(jobs, 1) if job.locks is None)
    weight = 0
    for index, job in enumerate(jobs):
        weight += len(job.locks or ()) or 1
        if job.locks is None or (index and weight > MAX_OVERLAPPING_GROUP):
            return index
    return len(jobs)


def _tell(finished: list[tuple[_Job, Outcome]]) -> None:
    for job, outcome in finished:
        job.done(*outcome)

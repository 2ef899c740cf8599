"""The one thread that writes. Jobs that are ready together share a commit."""

import asyncio
import contextlib
import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from tuppence.errors import StoreError
from tuppence.store.backend import Backend, Connection

T = TypeVar("T")
Outcome = tuple[Any, Exception | None]

CHORE_INTERVAL_S = 0.1
MAX_GROUP = 2000


class _Job(NamedTuple):
    work: Callable[[Connection], Any]
    loop: asyncio.AbstractEventLoop | None
    done: Callable[[Any, Exception | None], None]


class Writer:
    """A job that raises is undone, and the others of its group run again. So a job may run more than once."""

    def __init__(self, backend: Backend, chore: Callable[[Connection], None]) -> None:
        self._backend = backend
        self._chore = chore
        self._db: Connection | None = None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="tuppence-writer", daemon=True)
        self._thread.start()

    def submit(
        self,
        work: Callable[[Connection], Any],
        done: Callable[[Any, Exception | None], None],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        """Call `done` with the result or the error once it is on disk: on `loop`, or else on this thread."""
        self._jobs.put(_Job(work, loop, done))

    def write(self, work: Callable[[Connection], T]) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # a write cannot be called back
        self.submit(
            work, lambda value, error: future.set_exception(error) if error else future.set_result(value)
        )
        return future

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _serve(self) -> None:
        closing = False
        while not closing:
            group: list[_Job] = []
            with contextlib.suppress(queue.Empty):
                job = self._jobs.get(timeout=CHORE_INTERVAL_S)
                while job:
                    group.append(job)
                    if len(group) == MAX_GROUP:
                        break
                    job = self._jobs.get_nowait()
                else:
                    closing = True
            self._deliver(group, self._perform(group))
        self._disconnect()

    def _perform(self, group: list[_Job]) -> list[Outcome]:
        try:
            if group and not self._db:
                self._db = self._backend.connect()
            if not self._db:
                return []
            self._chore(self._db)
            return self._commit(self._db, group) if group else []
        except StoreError as error:
            failure = error
        except self._backend.errors as error:
            failure = self._backend.explain(error)
        self._disconnect()
        return [(None, failure)] * len(group)

    def _commit(self, db: Connection, group: list[_Job], apart: bool = False) -> list[Outcome]:
        outcomes: list[Outcome] = []
        self._backend.begin_write(db)
        for job in group:
            if apart:
                db.execute("SAVEPOINT job")
            try:
                outcomes.append((job.work(db), None))
            except self._backend.errors:
                raise
            except Exception as error:
                if not apart and len(group) > 1:  # savepoints cost time, so they wait for a job to fail
                    db.execute("ROLLBACK")
                    return self._commit(db, group, apart=True)
                db.execute("ROLLBACK TO SAVEPOINT job" if apart else "ROLLBACK")
                outcomes.append((None, error))
                if not apart:
                    return outcomes
            if apart:
                db.execute("RELEASE SAVEPOINT job")
        db.execute("COMMIT")
        return outcomes

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            with contextlib.suppress(*self._backend.errors):
                db.close()

    @staticmethod
    def _deliver(group: list[_Job], outcomes: list[Outcome]) -> None:
        def call(finished: list[tuple[_Job, Outcome]]) -> None:
            for job, outcome in finished:
                job.done(*outcome)

        by_loop = defaultdict(list)
        for job, outcome in zip(group, outcomes, strict=True):
            by_loop[job.loop].append((job, outcome))
        for loop, finished in by_loop.items():
            if loop is None:
                call(finished)
            else:
                with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody waits
                    loop.call_soon_threadsafe(call, finished)

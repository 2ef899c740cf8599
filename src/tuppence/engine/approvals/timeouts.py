"""Ending the requests whose `timeout` has passed.

A deadline holds whether or not any process is running at the time. So whoever takes a run, or decides on it,
first calls `expire`, and the sweeper only makes that prompt.
"""

import time

from tuppence.engine.results import is_open
from tuppence.engine.stored import StoredRun
from tuppence.events import Verdict
from tuppence.status import Status
from tuppence.store import waits
from tuppence.store.database.backend import Connection
from tuppence.store.history import inbox, runs
from tuppence.store.store import Store
from tuppence.store.waits import Awaited


def schedule(db: Connection, run_id: str, request: str, deadline: float) -> None:
    waits.schedule(db, Awaited.DEADLINE, [f"{run_id} {request}"], deadline)


def forget(db: Connection, run_id: str, request: str) -> None:
    waits.forget(db, Awaited.DEADLINE, f"{run_id} {request}")


def expire(db: Connection, stored: StoredRun) -> bool:
    """Decide each overdue request as its `on_timeout` says. Returns whether there was any."""
    progress, overdue = stored.progress, False
    for request in progress.requests.values():
        if request.deadline and request.is_overdue and is_open(progress, request.id):
            verdict = Verdict(
                approved=request.on_timeout == "approve",
                comment="nobody decided before the timeout",
                decided_at=request.deadline,
                timed_out=True,
            )
            inbox.post_decision(db, stored.row.id, request.id, verdict)
            forget(db, stored.row.id, request.id)
            overdue = True
    return overdue


class DeadlineWaiter:
    kind = Awaited.DEADLINE

    def __init__(self, store: Store) -> None:
        self._store = store

    def due(self, db: Connection) -> list[str]:
        return waits.due(db, self.kind)

    async def serve(self, subject: str) -> float | None:
        run_id, _, id = subject.partition(" ")

        def end(db: Connection) -> float | None:
            if not runs.find(db, run_id):
                return None
            stored = StoredRun.load(db, run_id)
            if expire(db, stored) and stored.row.status == Status.WAITING:
                waits.schedule(db, Awaited.WAKE, [run_id])
            request = stored.progress.requests.get(id)
            deadline = request and request.deadline
            return deadline if deadline and deadline > time.time() else None  # the clock was set back

        return await self._store.write(end)

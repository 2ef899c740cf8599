"""Batch jobs as a kind of wait: which of them a process serves, and how often it looks."""

import time
from collections.abc import Callable
from functools import partial

from tuppence.engine.jobs import settling
from tuppence.engine.resources import shared_resources
from tuppence.engine.sweeper import Sweeper
from tuppence.gate.queueing import job_client, spec_of
from tuppence.providers.protocol import ModelError
from tuppence.providers.registry import limit_key
from tuppence.providers.wire.reader import GARBLED
from tuppence.store import waits
from tuppence.store.database.backend import Connection
from tuppence.store.history import batches
from tuppence.store.spending import jobs
from tuppence.store.spending.jobs import JobRow, JobState
from tuppence.store.store import Store
from tuppence.store.waits import Awaited

QUIET_S, LONGEST_GATHERING_S = 5.0, 300.0  # a job that nobody closes is submitted after either
SOONEST_S, LATEST_S = 0.5, 60.0  # between looks, which grow rarer as a job grows older


class JobWaiter:
    """Serves the jobs that are its `own`, and any other whose address and key this process has too."""

    kind = Awaited.JOB

    def __init__(self, store: Store, own: Callable[[JobRow], bool]) -> None:
        self._store, self._own = store, own

    def due(self, db: Connection) -> list[str]:
        found = ((id, jobs.find(db, id)) for id in waits.due(db, self.kind))
        return [id for id, job in found if not job or self._own(job) or limit_key(spec_of(job)) == job.route]

    async def serve(self, subject: str) -> float | None:
        store = self._store
        if await store.write(partial(_gathers, id=subject)):
            return time.time() + QUIET_S
        trouble, wait = None, 0.0
        if job := await store.read(partial(jobs.find, id=subject)):
            try:
                await self._look_at(job)
            except ModelError as error:
                trouble, wait = str(error), error.retry_after or 0
        if not (job := await store.read(partial(jobs.find, id=subject))):
            return None
        if trouble != job.error:
            await store.write(lambda db: jobs.update(db, subject, error=trouble))
        now = time.time()
        age = now - (job.doubted_at or job.changed_at)
        due, deadline = now + min(max(SOONEST_S, age / 10, wait), LATEST_S), settling.deadline_of(job)
        return min(due, deadline) if deadline > now else min(due, now + max(SOONEST_S, (now - deadline) / 10))

    async def _look_at(self, job: JobRow) -> None:
        async with shared_resources() as resources:
            await (model := resources.connections.model(spec_of(job))).prepare(lambda *_: None)
            client = job_client(model)
            from tuppence.engine.jobs.polling import look_at  # it needs the libraries that are now loaded

            try:
                await look_at(self._store, job.id, client)
            except GARBLED:
                url = client.endpoint.shown_url
                raise ModelError(
                    f"{job.model}: {url} did not answer as a batch API does; check base_url"
                ) from None


def _gathers(db: Connection, id: str) -> bool:
    """Whether a job stays open for more calls. If not, it is closed, or ended if it has none to send."""
    if not (job := jobs.find(db, id)) or job.state not in (JobState.OPEN, JobState.CLOSED):
        return False
    now = time.time()
    busy = now < min(job.changed_at + QUIET_S, job.created_at + LONGEST_GATHERING_S)
    if job.state == JobState.OPEN and (busy or batches.is_running(db, job.pool)):
        return True
    if settling.trim(db, job):
        jobs.update(db, id, state=JobState.CLOSED.value)
    return False


async def tend(store: Store, find: Callable[[Connection], list[JobRow]]) -> None:
    """Look at some jobs now, and at any other that is due. Those that no running batch adds to are sent."""

    def close(db: Connection) -> set[str]:
        found = [
            job for job in find(db) if job.state != JobState.OPEN or not batches.is_running(db, job.pool)
        ]
        jobs.close(db, found)
        return {job.id for job in found}

    ids = await store.write(close)
    await Sweeper(store, JobWaiter(store, lambda job: job.id in ids)).sweep()

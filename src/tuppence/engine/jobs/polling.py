"""One look at a batch job, which takes it as far as it can go for now."""

import contextlib
import time
from functools import partial

from tuppence.engine.job_calls import OVERDUE
from tuppence.engine.jobs import collecting, settling, submitting
from tuppence.providers.clients.jobs.api import JobApiError, RemoteJob
from tuppence.providers.clients.jobs.client import JobClient
from tuppence.providers.protocol import ModelError
from tuppence.store.spending import jobs
from tuppence.store.spending.jobs import JobRow, JobState
from tuppence.store.store import Store

RESULTS_KEPT_S = 31 * 86_400  # no provider keeps them longer


async def look_at(store: Store, id: str, client: JobClient) -> None:
    find = partial(jobs.find, id=id)
    if (job := await store.read(find)) and job.state == JobState.SENDING:
        await submitting.recover(store, job, client.jobs)
    if (job := await store.read(find)) and job.state == JobState.CLOSED:
        await submitting.submit(store, job, client.jobs)
    if (job := await store.read(find)) and job.state == JobState.SENT:
        await _follow(store, job, client)


async def _follow(store: Store, job: JobRow, client: JobClient) -> None:
    assert job.remote_id
    wanted = await store.read(partial(jobs.is_wanted, job=job.id))
    try:
        remote = await client.jobs.get(job.remote_id)
        if not remote.ending:
            job = await _note_progress(store, job, remote, wanted)
        if not remote.ending and job.cancelled_as:
            with contextlib.suppress(JobApiError):  # it is ending already, or the next look asks again
                await client.jobs.cancel(remote.id)
            remote = await client.jobs.get(remote.id)
        if remote.ending:
            await collecting.collect(store, job, client, remote)
    except JobApiError as error:
        if error.status not in (404, 410):
            raise
        if wanted and time.time() < job.changed_at + RESULTS_KEPT_S:
            raise ModelError(f"{error}. Is this the key that submitted it? {settling.WAY_OUT}") from None
        await store.write(partial(settling.give_up, job=job))


async def _note_progress(store: Store, job: JobRow, remote: RemoteJob, wanted: bool) -> JobRow:
    """The reason to cancel is stored first, so that whoever collects the job knows why it was cut short."""
    overdue = OVERDUE if time.time() >= settling.deadline_of(job) else None
    why, answered = job.cancelled_as or (overdue if wanted else "unwanted"), remote.succeeded + remote.failed
    await store.write(lambda db: jobs.update(db, job.id, answered=answered, cancelled_as=why))
    return job._replace(answered=answered, cancelled_as=why)

"""Settling the calls of a batch job. Whoever collects one charges and journals it in one transaction."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, cast

from tuppence.engine.job_calls import OVERDUE
from tuppence.engine.jobs import duplicates
from tuppence.engine.replay.records import reply_record
from tuppence.events import Ticket
from tuppence.gate.queueing import spec_of
from tuppence.gate.sending import priced
from tuppence.providers.protocol import CountedError, ModelError, Reply
from tuppence.status import Status
from tuppence.store import waits
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, runs
from tuppence.store.spending import holds, jobs, ledger
from tuppence.store.spending.jobs import JobRow
from tuppence.store.waits import Awaited

DOUBT_S = 30.0  # for a request that had wholly left to show among the provider's jobs


class Unanswered(NamedTuple):
    """A call that is to be asked again. Its `fault`, if it has one, says in what other way."""

    error: str
    fault: str | None = None
    billed: bool = False


CallEnd = Reply | ModelError | Unanswered
WITHDRAWN = Unanswered("taken out of its batch job, as its run had stopped")
LATE = Unanswered("its batch job had not answered it by the deadline", OVERDUE)
WAY_OUT = "To give the job up, cancel its batch or run"


def settle(db: Connection, job: JobRow, ends: Iterable[tuple[str, CallEnd]]) -> None:
    """A call that is not in the job, or is settled already, is passed over."""
    spec, woken = spec_of(job), set[str]()
    for id, end in ends:
        if not ((call := jobs.remove_call(db, job.id, id)) and (held := holds.find(db, id))):
            continue
        if isinstance(end, Reply):
            charged = priced(held, spec, end.usage, end)._replace(overhead=0)
            holds.settle(db, id, charged)
            duplicates.keep(db, call, held, spec, end)
            finished = replace(ledger.finished(charged), reply=reply_record(end), **cast(Ticket, call.ticket))
        else:
            usage = end.usage if isinstance(end, CountedError) else None
            billed = priced(held, spec, usage) if end.billed else None
            holds.settle(db, id, billed)
            stated = billed or held._replace(cost=0, estimated=0, input_tokens=0, output_tokens=0)
            error, fault = (str(end), end.kind) if isinstance(end, ModelError) else end[:2]
            finished = replace(ledger.finished(stated, error), fault=fault)
        reply = end if isinstance(end, Reply) else None
        for told, event in [(call, finished), *duplicates.ends(db, call, spec, finished, reply)]:
            if (run := runs.find(db, told.run_id)) and run.status != Status.COMPLETED:
                events.append(db, told.run_id, told.path, replace(event, job=job.remote_id or job.id))
                woken.add(told.run_id)
    waits.schedule(db, Awaited.WAKE, woken)


def finish(db: Connection, job: JobRow, end: CallEnd) -> None:
    """Settle all that is left of a job in one way, and forget the job."""
    settle(db, job, ((id, end) for id in jobs.call_ids(db, job.id)))
    jobs.delete(db, job.id)


def give_up(db: Connection, job: JobRow) -> None:
    """The provider may have billed a job that cannot be found, so its calls are charged in full."""
    finish(db, job, ModelError(f"{job.model}: its batch job could not be found", "setup", billed=True))


def trim(db: Connection, job: JobRow) -> bool:
    """Take out of an unsent job the calls that are no longer wanted. Returns whether any is left to send."""
    settle(db, job, ((id, WITHDRAWN) for id in jobs.call_ids(db, job.id, unwanted_only=True)))
    if jobs.is_wanted(db, job.id) and time.time() < deadline_of(job):
        return True
    finish(db, job, LATE)
    return False


def deadline_of(job: JobRow) -> float:
    return job.created_at + (spec_of(job).deadline or math.inf)

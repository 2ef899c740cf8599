"""Providers' batch jobs, and the calls that wait in them. A job is deleted once they are all settled."""

import json
import time
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from tuppence.json_types import JsonObject
from tuppence.status import ENDED
from tuppence.store import texts, waits
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.database.bulk import insert_into, literals, select_in
from tuppence.store.database.overlap import holding
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.waits import Awaited


class JobState(StrEnum):
    OPEN = "open"  # it gathers calls
    CLOSED = "closed"  # it takes no more, and the provider does not have it
    SENDING = "sending"  # the provider may have it
    SENT = "sent"


class JobRow(NamedTuple):
    """A row of `jobs`, in the order of its columns."""

    id: str
    gathers: str  # a hash of all that its calls have in common
    workflow: str
    pool: str | None
    model: str
    settings: str  # the model's, as JSON
    route: str  # the model's `limit_key`, which tells whether a process has the same address and key
    betas: str
    created_at: float
    changed_at: float  # when it was last given a call, or a new state
    state: str = JobState.OPEN.value
    calls: int = 0
    bytes: int = 0
    file: str = ""  # the provider's name for its uploaded lines
    remote_id: str | None = None
    answered: int = 0  # as the provider last said
    doubted_at: float | None = None  # when it was first looked for at the provider, and not found
    cancelled_as: str | None = None  # why we cancelled it: "overdue" or "unwanted"
    error: str | None = None  # why the last look at it failed


class JobCall(NamedTuple):
    id: str
    run_id: str
    path: str
    ticket: JsonObject  # what its caller needs to file the result
    cache_key: str | None = None
    cache_seconds: float = 0.0


_COLUMNS = ", ".join(JobRow._fields)
_CALL = ("id", "job", "run_id", "path", "ticket", "line")
_INSERT_CALL = insert_into("job_calls", (*_CALL, "cache_key", "cache_seconds", "added_at"))
_INSERT_DUPLICATE = insert_into("job_calls", (*_CALL, "duplicate_of"))
_WANTED = (
    f"EXISTS (SELECT 1 FROM runs WHERE runs.id = job_calls.run_id AND status NOT IN ({literals(*ENDED)}))"
)


def add(db: Connection, new: JobRow, call: JobCall, line: str, max_calls: int, max_bytes: int) -> None:
    """Put a call into the open job that gathers its like. If there is none with room, `new` is opened."""
    size = len(line) + 1
    job = next(iter(_select(db, f"WHERE gathers = ? AND state = '{JobState.OPEN}'", (new.gathers,))), None)
    if job and (job.calls >= max_calls or job.bytes + size > max_bytes):
        close(db, [job])
        job = None
    if not job:
        db.execute(insert_into("jobs", JobRow._fields), job := new)
        waits.schedule(db, Awaited.JOB, [job.id])
    update(db, job.id, calls=job.calls + 1, bytes=job.bytes + size, changed_at=time.time())
    packed = texts.pack(db, call.run_id, line)
    place = call.id, job.id, call.run_id, call.path, texts.dumps(call.ticket)
    db.execute(_INSERT_CALL, (*place, packed, call.cache_key, call.cache_seconds, time.time()))


def call_with_key(db: Connection, key: str, since: float, settings: str) -> str | None:
    """The id of a call whose answer a job is still to bring, on the same terms."""
    query = (
        "SELECT job_calls.id FROM job_calls JOIN jobs ON jobs.id = job "
        "WHERE cache_key = ? AND added_at >= ? AND settings = ? AND cancelled_as IS NULL LIMIT 1"
    )
    return row[0] if (row := db.execute(query, (key, since, settings)).fetchone()) else None


def add_duplicate(db: Connection, original: str, call: UnsentCall, ticket: JsonObject) -> bool:
    """Have a call wait for another's end, unless that has come. It has no line, and keeps its row there."""
    if job := db.execute("SELECT job FROM job_calls WHERE id = ?", (original,)).fetchone():
        place = call.id, job[0], call.run_id, call.path, texts.dumps(ticket)
        db.execute(_INSERT_DUPLICATE, (*place, texts.dumps(call), original))
    return bool(job)


def remove_duplicates(db: Connection, original: str) -> list[tuple[JobCall, UnsentCall]]:
    query = "DELETE FROM job_calls WHERE duplicate_of = ? RETURNING id, run_id, path, ticket, line"
    return [
        (JobCall(id, run_id, path, json.loads(ticket)), UnsentCall(*json.loads(row)))
        for id, run_id, path, ticket, row in db.execute(query, (original,)).fetchall()
    ]


def close(db: Connection, found: Sequence[JobRow]) -> None:
    """Have these looked at now, and submitted if they were still gathering."""
    query = f"UPDATE jobs SET state = '{JobState.CLOSED}' WHERE id = ? AND state = '{JobState.OPEN}'"
    db.executemany(query, [(job.id,) for job in found])
    waits.schedule(db, Awaited.JOB, [job.id for job in found])


def update(db: Connection, id: str, **values: SqlValue) -> None:
    columns = ", ".join(f"{name} = ?" for name in values)
    db.execute(f"UPDATE jobs SET {columns} WHERE id = ?", (*values.values(), id))


def delete(db: Connection, id: str) -> None:
    db.execute("DELETE FROM jobs WHERE id = ?", (id,))
    waits.wake_those_behind_jobs(db)


def find(db: Connection, id: str) -> JobRow | None:
    return next(iter(_select(db, "WHERE id = ?", (id,))), None)


def every(db: Connection) -> list[JobRow]:
    return _select(db, "")


def any_exists(db: Connection) -> bool:
    return bool(holding(db).execute("SELECT 1 FROM jobs LIMIT 1").fetchone())


def of_run(db: Connection, run_id: str) -> list[JobRow]:
    return _select(db, "WHERE id IN (SELECT job FROM job_calls WHERE run_id = ?)", (run_id,))


def of_pool(db: Connection, pool: str) -> list[JobRow]:
    """A batch's own jobs, and those of others that its duplicates have joined."""
    joined = (
        "SELECT job FROM job_calls JOIN runs ON runs.id = run_id "
        "WHERE duplicate_of IS NOT NULL AND runs.pool = ?"
    )
    return _select(db, f"WHERE pool = ? OR id IN ({joined})", (pool, pool))


def runs_in_jobs(db: Connection) -> set[str]:
    return {id for (id,) in db.execute("SELECT DISTINCT run_id FROM job_calls").fetchall()}


def with_calls(db: Connection, run_ids: Sequence[str]) -> set[str]:
    """Those of these runs that have a call in a job."""
    return {id for (id,) in select_in(db, "SELECT DISTINCT run_id FROM job_calls WHERE run_id IN", run_ids)}


def still_waiting(db: Connection, run_ids: Sequence[str]) -> set[str]:
    """Those of these runs that wait for a job, and have had no news since they stopped."""
    waiting = with_calls(db, run_ids) | waits.among(db, Awaited.ANY_JOB, run_ids)
    return waiting and waiting - waits.among(db, Awaited.WAKE, run_ids)


def call_ids(db: Connection, job: str, unwanted_only: bool = False) -> list[str]:
    """In the order of the job's lines. A call is unwanted once its run has ended."""
    where = f"job = ? AND duplicate_of IS NULL {f'AND NOT {_WANTED}' * unwanted_only}"
    query = f"SELECT id FROM job_calls WHERE {where} ORDER BY id"
    return [id for (id,) in db.execute(query, (job,)).fetchall()]


def is_wanted(db: Connection, job: str) -> bool:
    return bool(db.execute(f"SELECT 1 FROM job_calls WHERE job = ? AND {_WANTED} LIMIT 1", (job,)).fetchone())


def has_call(db: Connection, job: str, id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM job_calls WHERE id = ? AND job = ?", (id, job)).fetchone())


def line_of(db: Connection, id: str) -> str:
    (stored,) = db.execute("SELECT line FROM job_calls WHERE id = ?", (id,)).fetchone()
    return texts.dumps(texts.unpack(db, stored))


def remove_call(db: Connection, job: str, id: str) -> JobCall | None:
    query = f"DELETE FROM job_calls WHERE id = ? AND job = ? RETURNING {', '.join(JobCall._fields[1:])}"
    rows = db.execute(query, (id, job)).fetchall()
    return JobCall(id, rows[0][0], rows[0][1], json.loads(rows[0][2]), *rows[0][3:]) if rows else None


def held_on(db: Connection, job: str, account: str) -> list[CallRow]:
    """The worst cases that a job holds on the account with this key."""
    query = "SELECT accounts, worst_case FROM holds WHERE id IN (SELECT id FROM job_calls WHERE job = ?)"
    rows = db.execute(query, (job,)).fetchall()
    return [CallRow(*json.loads(call)) for keys, call in rows if account in json.loads(keys)]


def _select(db: Connection, where: str, values: Sequence[SqlValue] = ()) -> list[JobRow]:
    rows = db.execute(f"SELECT {_COLUMNS} FROM jobs {where} ORDER BY created_at", values).fetchall()
    return [*map(JobRow._make, rows)]

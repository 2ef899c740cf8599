"""Matching a file and its rows with what the store has of an earlier batch."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tuppence.batch.earlier_runs import agree
from tuppence.batch.spool import RowResult, Spool
from tuppence.engine.outcome import QUEUED
from tuppence.engine.results import RunResult
from tuppence.engine.start import new_run_id
from tuppence.engine.stopping import shared_shortfall
from tuppence.engine.stored import StoredRun, cancel
from tuppence.errors import UsageError
from tuppence.events import CallFinished, RunStopped
from tuppence.json_types import Json, JsonObject
from tuppence.money import to_nano
from tuppence.status import Status
from tuppence.store import waits
from tuppence.store.database.backend import Connection
from tuppence.store.history import batches, events, runs
from tuppence.store.history.batches import BatchFile
from tuppence.store.scratch.spool import RowEntry
from tuppence.store.spending import jobs
from tuppence.store.texts import digest
from tuppence.store.waits import Awaited
from tuppence.workflow.values import as_fields

_COMPARED = 200  # rows, to recognise a file that was both moved and edited


class Changes(NamedTuple):
    workflow: bool
    rows: Counter[str]


def recognise(db: Connection, workflow: str, file: Path, spool: Spool) -> BatchFile | None:
    known, here = batches.files(db, workflow), str(file.absolute().resolve())

    def is_same(other: BatchFile) -> bool:
        if other.content == spool.content:
            return True
        if os.path.exists(other.path):
            return False
        shared = [spool.has(fingerprint) for _, fingerprint, _ in batches.rows(db, other.batch, _COMPARED)]
        return 2 * sum(shared) > len(shared)

    return next((k for k in known if k.path == here), None) or next(filter(is_same, known), None)


def identify(db: Connection, workflow: str, file: Path, spool: Spool, fresh: bool) -> tuple[str, str | None]:
    """The batch of this file. If it was recognised by the rows of another path, that path too."""
    found, here = recognise(db, workflow, file, spool), str(file.absolute().resolve())
    if fresh and found:
        if found.path == here:
            _refuse_to_abandon(db, found.batch)
        found = None
    path, _, batch = found or (here, None, new_run_id())
    batches.add_file(db, workflow, BatchFile(here, spool.content, batch))
    return batch, None if path == here else path


def _refuse_to_abandon(db: Connection, batch: str) -> None:
    """A new batch takes the file's place, and no command could then fetch what the old one has paid for."""
    if any(jobs.is_wanted(db, job.id) for job in jobs.of_pool(db, batch) if job.pool == batch):
        raise UsageError(
            "these rows still wait for batch jobs, and --fresh would pay for them a second time. "
            f"Leave it out to pick up the answers, or give those up first with: tuppence cancel {batch}"
        )


def run_id_of(batch: str, version: str, row: RowEntry) -> str:
    """The same row of the same workflow always has the same run, so none is made twice."""
    return f"{batch}-{digest(f'{row.fingerprint} {version}')[:16]}"


def update(db: Connection, batch: str, version: str, spool: Spool) -> Changes | None:
    """Remember the rows and the workflow as they are now. None if this is the first time."""
    earlier_version, earlier_content = batches.swap_hashes(db, batch, version, spool.content)
    seen = spool.align(batches.rows(db, batch))
    if earlier_content != spool.content:
        entries = map(spool.entry, range(1, spool.count + 1))
        batches.replace_rows(db, batch, ((e.number, e.fingerprint, e.earlier) for e in entries))
    return Changes(earlier_version != version, seen) if earlier_version else None


def worth_reusing(db: Connection, run_id: str | None, input: JsonObject, in_place: bool) -> str | None:
    """This run, or one that it reruns if it stopped before it had any reply of its own.

    A rerun takes over the results of functions and tools, which may have read any of a row's values. So a run
    with other values serves only if the row was edited `in_place`, and not if the two are merely alike.
    """
    while run_id and runs.find(db, run_id):
        stored = StoredRun.load(db, run_id)
        then = as_fields(stored.progress.created.input)
        if not (in_place or agree(then, input)):
            return None
        if stored.progress.requests and then != input:
            return None  # a rerun keeps approvals, and these were given for other values
        calls = (entry.event for entry in stored.events if isinstance(entry.event, CallFinished))
        if stored.row.status == Status.COMPLETED or any(call.reply and not call.reused for call in calls):
            return run_id
        if not (before := stored.progress.created.rerun_of):
            return run_id
        run_id = before
    return None


def supersede(db: Connection, earlier: list[str]) -> RowResult | None:
    """Stop a row's earlier runs from going on after their batch jobs.

    While one has a call in a job, this gives the row's result: it waits, as it may not have to pay again.
    """
    if in_jobs := jobs.with_calls(db, earlier):
        waits.forget_run(db, first := min(in_jobs))
        return RowResult(Status.WAITING, error=QUEUED, queued=first)
    for id in waits.among(db, Awaited.WAKE, earlier) | waits.among(db, Awaited.ANY_JOB, earlier):
        if runs.get(db, id).status == Status.WAITING:
            cancel(db, id)
        waits.forget_run(db, id)
    for id in earlier:  # nobody should correct a value that is out of date, and no timeout should approve one
        waiting = (row := runs.find(db, id)) and row.status == Status.WAITING
        requests = StoredRun.load(db, id).result().approvals if waiting else ()
        if any(request.schema is not None or request.deadline for request in requests):
            cancel(db, id)
    return None


def stored_result(db: Connection, run_id: str) -> RowResult:
    if not (row := runs.find(db, run_id)):
        return RowResult()
    if row.status != Status.COMPLETED:
        stored = StoredRun.load(db, run_id)
        shortfall = shared_shortfall(stored.progress)
        result = result_of(stored.result())
        crowded = stored.progress.stopped.shortfall if result.queued else None
        return result._replace(shared_budget=shortfall["account"] if shortfall else None, crowded=crowded)
    (last,) = events.read(db, run_id, after=events.last_seq(db, run_id) - 1)
    assert isinstance(last.event, RunStopped)
    return RowResult(row.status, run_id, last.event.output, row.cost, row.basis)


def result_of(run: RunResult) -> RowResult:
    result = RowResult(run.status, run.run_id, run.output, to_nano(run.cost_usd), run.cost_basis, run.error)
    if run.status == Status.WAITING and run.queued:
        result = result._replace(error=QUEUED, queued=run.run_id)
    if run.status != Status.WAITING or not run.approvals:
        return result
    request = run.approvals[0]
    error = f"{request.step} waits for approval: tuppence approve {run.run_id} {request.id}"
    return result._replace(error=error, approval=(request.step, request.id), under_review=_under_review(run))


def _under_review(run: RunResult) -> Json:
    """One value as it is, and several each under its step."""
    values = {request.step: request.value for request in run.approvals if request.schema is not None}
    return values if len(values) > 1 else next(iter(values.values()), None)

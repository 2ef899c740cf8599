"""Deleting old runs and traces. The ledger stays, so totals and daily budgets are not changed by it."""

import time
from collections.abc import Callable

from tuppence.status import ENDED, Status
from tuppence.store import cache, files, notifications, ownership, pruned, students, texts, waits
from tuppence.store.clients import refusals, sessions, stored_ids
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.history import batches, runs, turns
from tuppence.store.history.runs import RunRow
from tuppence.store.quality import evals, feedback
from tuppence.store.spending import accounts, budgets, jobs
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store
from tuppence.store.tracing import spans

_AT_ONCE = 500  # runs to a transaction, so that running workflows are not kept waiting


def prunable(db: Connection, before: float, workflow: str | None, unfinished: bool) -> list[RunRow]:
    """Runs created before a time. One that may still be wanted counts only if `unfinished` is set."""
    rows = runs.select(db, "WHERE created_at < ? AND workflow = coalesce(?, workflow)", (before, workflow))
    in_jobs = jobs.runs_in_jobs(db)  # a job's bill has yet to come, and its lines may be unsent
    rows = [row for row in rows if row.id not in in_jobs]
    return [row for row in rows if row.status in ENDED or (unfinished and row.status != Status.RUNNING)]


def outlived(db: Connection, before: float) -> list[RunRow]:
    """What may go with nobody watching. A run that waited for long has a result that is yet to be fetched.

    A batch that is being run needs its finished rows for its results, and would pay for them again.
    """
    rows = prunable(db, before, None, unfinished=False)
    last = "(SELECT at FROM events WHERE run_id = runs.id ORDER BY seq DESC LIMIT 1)"
    query = f"SELECT id FROM runs WHERE created_at < ? AND {last} >= ?"
    recent = {id for (id,) in db.execute(query, (before, before)).fetchall()}
    running = {pool for pool in {row.pool for row in rows} if batches.is_running(db, pool)}
    return [row for row in rows if row.id not in recent and row.pool not in running]


def prune(
    store: Store,
    rows: list[RunRow],
    before: float,
    workflow: str | None,
    with_feedback: bool = False,
    stopped: Callable[[], bool] = lambda: False,
    shrink: bool = True,
) -> int:
    """Delete these runs, and the conversations, traces and batches that have been silent since `before`.

    A run or a trace that has feedback is left, unless `with_feedback` is set.
    """
    deleted = 0
    for start in range(0, len(rows), _AT_ONCE):
        if stopped():
            return deleted
        some = rows[start : start + _AT_ONCE]
        deleted += store.write_sync(lambda db: sum(delete_run(db, row, with_feedback) for row in some))  # noqa: B023
    while store.write_sync(lambda db: spans.delete_old(db, before, workflow, _AT_ONCE, with_feedback)):
        if stopped():
            return deleted
    clear_cache(store, before, workflow)
    store.write_sync(lambda db: _forget_batches(db, before, workflow))
    store.write_sync(lambda db: _sweep(db, before, workflow))
    if shrink:
        store.reclaim()
    return deleted


def clear_cache(store: Store, before: float, workflow: str | None) -> None:
    while store.write_sync(lambda db: cache.delete_old(db, before, workflow, _AT_ONCE)):
        pass


def delete_run(db: Connection, row: RunRow, with_feedback: bool) -> bool:
    if runs.find(db, row.id) != row or jobs.of_run(db, row.id):  # it has been resumed since it was listed
        return False
    if not with_feedback and feedback.is_on_run(db, row.id):
        return False
    db.execute("DELETE FROM feedback WHERE run_id = ? AND call_id = ''", (row.id,))
    if row.owner:
        ownership.evict(db, row.id)
    for table in ("events", "chunk_uses", "inbox"):
        db.execute(f"DELETE FROM {table} WHERE run_id = ?", (row.id,))
    db.execute("DELETE FROM runs WHERE id = ?", (row.id,))
    refused = row.status == Status.OVER_BUDGET and not row.cost  # such a run is in no average
    pruned.note(db, row.workflow, "refused" if refused else "run", row.created_at)
    waits.forget_run(db, row.id)
    files.forget_run(db, row.id)
    waits.forget_deadlines(db, row.id)
    notifications.forget_run(db, row.id)
    # A later run may take the same id, and must start with nothing spent and no place in a conversation.
    accounts.delete_of_run(db, row.id)
    db.execute("UPDATE turns SET run_id = ? WHERE run_id = ?", (f"{row.id} {row.created_at}", row.id))
    db.execute(
        "UPDATE chunk_uses SET run_id = ? WHERE run_id = ?",
        (turns.text_user(f"{row.id} {row.created_at}"), turns.text_user(row.id)),
    )
    return True


def _forget_batches(db: Connection, before: float, workflow: str | None) -> None:
    """A batch goes, and its budget with it, once none of its runs is left."""
    idle = db.execute(
        "SELECT id, owner FROM batches WHERE id IN (SELECT id FROM batches "
        "EXCEPT SELECT pool FROM runs "
        "EXCEPT SELECT batch FROM batch_files WHERE at >= ? OR workflow <> coalesce(?, workflow))",
        (before, workflow),
    ).fetchall()
    gone = [(id,) for id, owner in idle if not owners.is_alive(db, owner, id)]
    for table, column in (("batch_rows", "batch"), ("batch_files", "batch"), ("batches", "id")):
        db.executemany(f"DELETE FROM {table} WHERE {column} = ?", gone)
    accounts.delete(db, [Account.of_pool(id) for (id,) in gone])


def _sweep(db: Connection, before: float, workflow: str | None) -> None:
    ownership.charge_dead_holders(db)  # a call outside any run has no `resume` to do this
    silent = db.execute(
        "SELECT t.workflow, t.conversation FROM turns t LEFT JOIN runs r ON r.id = t.run_id "
        "WHERE t.workflow = coalesce(?, t.workflow) GROUP BY 1, 2 HAVING max(t.at) < ? AND count(r.id) = 0",
        (workflow, before),
    ).fetchall()
    turns.delete(db, silent)
    accounts.delete_ended(db, min(before, time.time()))
    budgets.forget(db, before, workflow)
    students.forget_idle(db, before, workflow)
    notifications.forget_old(db, before, workflow)
    refusals.forget(db, before, workflow)
    stored_ids.forget(db, before)
    sessions.forget_expired(db)
    evals.forget_unfinished(db, before, workflow)
    runs.drop_unused_definitions(db)
    db.execute("DELETE FROM owners WHERE lease_until < ?", (time.time(),))
    db.execute("DELETE FROM commits WHERE at < ?", (time.time() - 86_400,))
    texts.drop_unused(db)
    files.drop_unused(db, 0 if workflow else before)  # an upload belongs to no workflow

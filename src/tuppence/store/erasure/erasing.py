"""The erasure itself. What leads to a row goes after that row, so one that is cut short can be run again."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from tuppence.errors import UsageError
from tuppence.status import Status
from tuppence.store import cache, files, notifications, ownership, pruning, students, texts
from tuppence.store.database.backend import Connection
from tuppence.store.erasure.customer import Customer
from tuppence.store.erasure.finding import CustomerData, Search
from tuppence.store.erasure.renaming import Renaming
from tuppence.store.history import runs, turns
from tuppence.store.quality import evals
from tuppence.store.spending import jobs
from tuppence.store.store import Store
from tuppence.store.tracing import spans

T = TypeVar("T")

_AT_ONCE = 200  # rows to a transaction, so that other customers' calls are not kept waiting
_ROUNDS = 3


class Erased(NamedTuple):
    counts: dict[str, int]
    alias: str  # what the ledger now calls them
    kept_for_budgets: list[str]


def count(store: Store, customer: Customer) -> dict[str, int]:
    return store.read_sync(lambda db: Search(db, customer).run()).counts()


def erase(store: Store, customer: Customer) -> Erased:
    """It returns once a new search finds nothing. The bytes stay in the database's files until a scrub."""
    renaming, total = Renaming(customer), Counter[str]()

    def search(db: Connection) -> CustomerData:
        found = Search(db, customer).run()
        _refuse_if_busy(db, found, begun=bool(total.total()))
        renaming.prepare(db, found.calls)
        return found

    store.write_sync(ownership.charge_dead_holders)
    for _ in range(_ROUNDS):
        found = store.read_sync(search)
        total.update(counts := found.counts())
        if not any(counts.values()):
            store.write_sync(_drop_unused)
            return Erased(dict(total), renaming.alias, sorted(renaming.kept_for_budgets))
        _delete(store, found, renaming)
    raise UsageError("more of this customer's data keeps arriving. Stop its traffic, then erase again")


def _refuse_if_busy(db: Connection, found: CustomerData, begun: bool) -> None:
    """What is under way would be written after the erasure."""
    so_far = "A part has been erased" if begun else "Nothing was erased"
    running = {row.id for row in runs.recent(db, 2**31, status=Status.RUNNING)}
    for busy, state in ((running, "is being executed"), (jobs.runs_in_jobs(db), "waits for a batch job")):
        if id := min(busy.intersection(found.runs), default=None):
            raise UsageError(f"run {id} {state}. {so_far}. Wait for it or cancel it, then erase again")
    if found.in_flight:
        raise UsageError(f"this customer has a call in flight. {so_far}. Stop its traffic, then erase again")


def _delete(store: Store, found: CustomerData, renaming: Renaming) -> None:
    def in_parts(work: Callable[[Connection, Sequence[T]], object], items: Sequence[T]) -> None:
        for start in range(0, len(items), _AT_ONCE):
            store.write_sync(partial(_on, work, items[start : start + _AT_ONCE]))

    copies = len(found.runs) - found.own_runs
    in_parts(cache.forget, found.answers)
    in_parts(students.forget, found.students)
    in_parts(_eval_rows, found.eval_rows)
    in_parts(_refusals, found.refusals)
    in_parts(_reports, found.reports)
    in_parts(notifications.forget, found.messages)
    in_parts(_runs, found.runs[:copies])
    in_parts(turns.delete, found.conversations)
    in_parts(_runs, found.runs[copies:])
    in_parts(_traces, found.traces)
    in_parts(students.forget, found.students)  # again, as one may have learnt from the history meanwhile
    in_parts(renaming.accounts, found.accounts)
    in_parts(renaming.calls, found.calls)


def _on(work: Callable[[Connection, Sequence[T]], object], items: Sequence[T], db: Connection) -> None:
    work(db, items)


def _runs(db: Connection, ids: Sequence[str]) -> None:
    pools = set[str | None]()
    for id in ids:
        if (row := runs.find(db, id)) and row.status != Status.RUNNING:
            files.forget_uploads_of(db, id)
            pruning.delete_run(db, row, with_feedback=True)
            pools.add(row.pool)
    for pool in filter(None, pools):  # without `content`, a batch lists its rows anew when it is next run
        among = ", ".join("?" * len(ids))
        db.execute(f"DELETE FROM batch_rows WHERE batch = ? AND run_id IN ({among})", (pool, *ids))
        db.execute("UPDATE batches SET content = NULL WHERE id = ?", (pool,))


def _traces(db: Connection, ids: Sequence[str]) -> None:
    spans.delete(db, [row for id in ids if (row := spans.find(db, id))])


def _refusals(db: Connection, keys: Sequence[tuple[str, ...]]) -> None:
    where = "day = ? AND app = ? AND key_name = ? AND cause = ? AND account = ?"
    db.executemany(f"DELETE FROM refusals WHERE {where}", keys)


def _reports(db: Connection, ids: Sequence[str]) -> None:
    db.executemany("DELETE FROM reports WHERE id = ?", [(id,) for id in ids])


def _eval_rows(db: Connection, keys: Sequence[tuple[str, int]]) -> None:
    """An eval keeps its scores, and loses the parts of its summary that quote rows."""
    db.executemany("DELETE FROM eval_rows WHERE eval = ? AND number = ?", keys)
    for id in {id for id, _ in keys}:
        lines = {json.loads(row)["line"] for row in evals.rows(db, id)}
        if not lines:
            db.execute("DELETE FROM evals WHERE id = ?", (id,))
        elif stored := evals.summary(db, id):
            summary = json.loads(stored) | {"confusions": []}
            for check in summary["checks"]:
                if check["name"] == "completes":
                    check["message"] = "The workflow failed on every row."
            for side in ("broke", "fixed") if summary["against"] else ():
                summary["against"][side] = [row for row in summary["against"][side] if row["line"] in lines]
            db.execute("UPDATE evals SET summary = ? WHERE id = ?", (texts.dumps(summary), id))


def _drop_unused(db: Connection) -> None:
    runs.drop_unused_definitions(db)
    texts.drop_unused(db)
    files.drop_unused(db, uploaded_before=0)

"""Taking a run, leaving it, and charging what a dead process left in flight."""

from collections.abc import Callable

from tuppence.status import UNFINISHED, Status
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import holding_run
from tuppence.store.history import events, runs
from tuppence.store.history.runs import RunBusy, RunRow
from tuppence.store.spending import holds, ledger
from tuppence.store.texts import storable

Force = bool | Callable[[RunRow], bool]  # whether a run may be taken from its living owner

_TAKE = (
    f"UPDATE runs SET status = '{Status.RUNNING}', error = NULL, owner = ?, epoch = epoch + 1 "
    "WHERE id = ? RETURNING epoch"
)


def claim(db: Connection, run_id: str, owner: str, force: Force, unfinished_only: bool) -> RunRow | None:
    """Take a run over. `force` is for a caller who knows that a living owner has lost it."""
    row = runs.get(db, run_id)
    if row.status == Status.RUNNING and not (force(row) if callable(force) else force):
        raise RunBusy.of(row)
    if row.status == Status.COMPLETED or (unfinished_only and row.status not in UNFINISHED):
        return None
    if row.owner:
        evict(db, run_id)
    [(epoch,)] = holding_run(db, run_id).execute(_TAKE, (owner, run_id)).fetchall()
    return row._replace(status=Status.RUNNING, owner=owner, epoch=epoch)


def release(db: Connection, run_id: str, status: Status, error: str | None, duration: float) -> None:
    holding_run(db, run_id).execute(
        "UPDATE runs SET status = ?, error = ?, duration = ?, owner = NULL WHERE id = ?",
        (status.value, error and storable(error, 500), duration, run_id),
    )


def evict(db: Connection, run_id: str) -> None:
    """Shut a run's owner out, and charge each call that it had in flight at its hold."""
    db.execute(
        f"UPDATE runs SET status = '{Status.INTERRUPTED}', owner = NULL, epoch = epoch + 1 WHERE id = ?",
        (run_id,),
    )
    for call in holds.of_run(db, run_id):
        holds.charge_in_full(db, call.id)
        lost = ledger.finished(call, "the run was interrupted before the reply was stored")
        events.append(db, run_id, call.path, lost)


def abandon(db: Connection, run_id: str, owner: owners.Owner) -> None:
    """Mark a run that a store error made its owner drop. Other processes see only that the owner lives."""
    held = f"SELECT 1 FROM runs WHERE id = ? AND owner = ? AND status = '{Status.RUNNING}'"
    if run_id not in owner.leased and db.execute(held, (run_id, owner.id)).fetchall():
        evict(db, run_id)


def charge_dead_holders(db: Connection) -> None:
    """Charge in full the holds of every process that has died: the provider may have billed those calls."""
    for owner, run_id, call_id in holds.holders(db):
        if owners.is_alive(db, owner, run_id or call_id):
            continue
        if run_id:
            evict(db, run_id)
        else:
            holds.charge_in_full(db, call_id)

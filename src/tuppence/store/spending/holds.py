"""Holds: the most that a call can cost, set aside on its accounts until the call is settled."""

import json
from collections.abc import Callable, Sequence

from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import holding, write_alone
from tuppence.store.database.owners import JOB
from tuppence.store.notifications import Recipient
from tuppence.store.spending import accounts, alerts
from tuppence.store.spending.accounts import Account, Balance
from tuppence.store.spending.buffered_accounts import BufferedAccounts
from tuppence.store.spending.ledger import CallRow
from tuppence.store.texts import dumps

_OF_PROCESSES = f"coalesce(owner, '') <> '{JOB}'"


def take(
    db: Connection,
    worst_case: CallRow,
    payers: Sequence[Account],
    owner: str,
    in_a_run: bool = True,
    notify: Sequence[Recipient] = (),
) -> Balance | None:
    """Set a call's worst case aside on every account, or return the one that has no room for it.

    An account that could never pay is returned before one that lacks room only because of other holds.
    """
    buffered = _buffered(db)
    watch = alerts.watch_for(notify, payers, worst_case) if notify else None
    refusal = buffered.take(worst_case, payers, owner, worst_case.run_id if in_a_run else "", watch)
    if buffered is not db:
        buffered.flush()
    if refusal and notify:
        alerts.after_refusal(db, notify, refusal, worst_case)
    return refusal


def settle(db: Connection, call_id: str, call: CallRow | None) -> None:
    """Release a hold, and charge what the call cost. None is a call that was not billed."""
    buffered = _buffered(db)
    buffered.settle(call_id, call)
    if buffered is not db:
        buffered.flush()


def _buffered(db: Connection) -> BufferedAccounts:
    if isinstance(db, BufferedAccounts):
        return db
    write_alone(db)  # only the transaction's own buffered accounts have their figures checked at the commit
    return BufferedAccounts(db)


def charge_in_full(db: Connection, call_id: str) -> None:
    if worst_case := find(db, call_id):
        settle(db, call_id, worst_case)


def add_payer(db: Connection, key_for: Callable[[CallRow], str | None]) -> None:
    """Have one more account pay for calls that are already in flight."""
    for id, payers, worst_case in db.execute("SELECT id, accounts, worst_case FROM holds").fetchall():
        call, keys = CallRow(*json.loads(worst_case)), json.loads(payers)
        if (key := key_for(call)) and key not in keys:
            accounts.add(db, [(key, 0, call.cost or 0)])
            db.execute("UPDATE holds SET accounts = ? WHERE id = ?", (dumps([*keys, key]), id))


def exists(db: Connection, call_id: str) -> bool:
    return bool(holding(db).execute("SELECT 1 FROM holds WHERE id = ?", (call_id,)).fetchone())


def of_run(db: Connection, run_id: str) -> list[CallRow]:
    """Those that its process has."""
    query = f"SELECT worst_case FROM holds WHERE run_id = ? AND {_OF_PROCESSES} ORDER BY id"
    rows = db.execute(query, (run_id,)).fetchall()
    return [CallRow(*json.loads(worst_case)) for (worst_case,) in rows]


def holders(db: Connection) -> list[tuple[str | None, str, str]]:
    """The owner of each run that has holds, with the run's id; and of each other hold, with the call's."""
    query = "SELECT DISTINCT owner, run_id, CASE WHEN run_id = '' THEN id ELSE '' END FROM holds"
    return holding(db).execute(f"{query} WHERE {_OF_PROCESSES}").fetchall()


def held_by_processes(db: Connection, key: str) -> int:
    """The part of an account's holds that will be settled soon, as it is not in batch jobs."""
    rows = db.execute(f"SELECT accounts, worst_case FROM holds WHERE {_OF_PROCESSES}").fetchall()
    return sum(CallRow(*json.loads(call)).cost or 0 for keys, call in rows if key in json.loads(keys))


def find(db: Connection, call_id: str) -> CallRow | None:
    row = db.execute("SELECT worst_case FROM holds WHERE id = ?", (call_id,)).fetchone()
    return CallRow(*json.loads(row[0])) if row else None

"""Spend that is held, and not yet in the ledger.

A dead process's holds will be charged in full, so readers count them at once. They do not settle them: a
process that only seems dead, because the store is stalled, may still have a reply to store.
"""

import json
from collections import Counter
from functools import cache, partial
from typing import NamedTuple

from tuppence.money import Money
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import holding_run
from tuppence.store.spending.ledger import CallRow


class Unsettled(NamedTuple):
    """Each call at its worst case."""

    lost: list[CallRow]  # its process has died
    in_flight: list[CallRow]

    @property
    def money(self) -> Money:
        return sum((Money.of(call.cost) for call in self.in_flight), Money())

    @property
    def held(self) -> int:
        return sum(call.cost or 0 for call in self.in_flight)


def lost_by_account(db: Connection) -> Counter[str]:
    """By each account's key, the part of what it holds that belongs to dead processes."""
    lost, found = {call.id: call.cost or 0 for call in calls(db).lost}, Counter[str]()
    for id, keys in db.execute("SELECT id, accounts FROM holds").fetchall() if lost else ():
        found.update(dict.fromkeys(json.loads(keys), lost.get(id, 0)))
    return found


def calls(db: Connection, run_id: str | None = None) -> Unsettled:
    query = "SELECT owner, run_id, worst_case FROM holds"
    if run_id is None:
        rows = db.execute(query)
    else:
        rows = holding_run(db, run_id).execute(f"{query} WHERE run_id = ?", (run_id,))
    found, is_alive = Unsettled([], []), cache(partial(owners.is_alive, db))
    for owner, its_run, worst_case in rows.fetchall():
        call = CallRow(*json.loads(worst_case))
        (found.in_flight if is_alive(owner, its_run or call.id) else found.lost).append(call)
    return found

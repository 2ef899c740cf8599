"""The store's figures for monitoring. Each query reads a few rows, however long the history is."""

import time
from typing import NamedTuple

from tuppence.status import PAUSED, UNFINISHED, Status
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import literals
from tuppence.store.spending import budgets, unsettled
from tuppence.store.spending.ledger import day_of
from tuppence.store.waits import Awaited


class SpentToday(NamedTuple):
    workflow: str
    model: str
    cost: int
    calls: int
    unpriced: int
    estimated: int
    input_tokens: int
    output_tokens: int


class Vitals(NamedTuple):
    spent: list[SpentToday]  # the dearest first
    held: int
    runs: dict[str, int]  # that have not ended, by status
    budgets: dict[str, float]  # the share that is spent, of an entry's fullest account
    undelivered: int


def read(db: Connection) -> Vitals:
    now, sums = time.time(), ", ".join(f"sum({name})" for name in SpentToday._fields[2:])
    today = f"SELECT workflow, model, {sums} FROM spend WHERE day = ? GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"
    spent = [SpentToday(w, m, *map(int, rest)) for w, m, *rest in db.execute(today, (day_of(now),))]
    runs = dict.fromkeys((status.value for status in (*UNFINISHED, *PAUSED)), 0)
    open_runs = f"status <> '{Status.COMPLETED}' AND status IN ({literals(*runs)})"  # as the index has it
    runs.update(db.execute(f"SELECT status, count(*) FROM runs WHERE {open_runs} GROUP BY 1").fetchall())
    (undelivered,) = db.execute(f"SELECT count(*) FROM waits WHERE kind = '{Awaited.WEBHOOK}'").fetchone()
    return Vitals(spent, unsettled.calls(db).held, runs, _budgets(db, now), undelivered)


def _budgets(db: Connection, now: float) -> dict[str, float]:
    shares: dict[str, float] = {}
    for budget in {use.budget.id: use.budget for use in budgets.registered(db)}.values():
        key, name = budgets.account_of(budget).key(now), budget.name or budget.id
        query = "SELECT max(spent) FROM accounts WHERE name >= ? AND name < ?"
        (spent,) = db.execute(query, (key, f"{key}!")).fetchone()
        shares[name] = max(shares.get(name, 0), (spent or 0) / budget.nano if budget.nano else 1.0)
    return shares

"""The entries of `budgets` that have been used on this store, and their accounts."""

import json
import time
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import replacing
from tuppence.store.database.overlap import holding
from tuppence.store.spending import accounts, holds
from tuppence.store.spending.accounts import Account, AccountKind, Period
from tuppence.store.spending.ledger import CallRow, day_of
from tuppence.store.texts import digest, dumps, storable
from tuppence.workflow.budgets import Budget
from tuppence.workflow.frozen import as_data

_LONGEST_VALUE = 150  # characters; PostgreSQL indexes keys of up to 2,700 bytes, and JSON takes 12 at most
_PERIODS = {period.value: period for period in Period}


class Registration(NamedTuple):
    """An entry, as a workflow or the gateway last used it."""

    workflow: str
    budget: Budget


def account_of(budget: Budget, value: str = "") -> Account:
    """The account of an entry, or of one value of its `each`."""
    name, called = budget.id, budget.called
    if value:
        kept = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}... {digest(value)}"
        name, called = f"{name} {dumps(kept)}", f"{called} for {budget.each} {value[:80]!r}"
    selective = bool(budget.attributes)
    return Account(name, budget.nano, _PERIODS[budget.per], AccountKind.BUDGET, called, selective)


def rows_of(db: Connection, budget: Budget, at: float) -> list[tuple[str, int, int]]:
    """The key, spend and holds of each of an entry's accounts in one period."""
    return accounts.starting_with(db, account_of(budget).key(at))


def registered(db: Connection) -> list[Registration]:
    """The most recently used come last."""
    rows = db.execute("SELECT workflow, entry FROM budgets ORDER BY used_at, id").fetchall()
    return [Registration(workflow, Budget.model_validate(json.loads(entry))) for workflow, entry in rows]


def register(db: Connection, budgets: Sequence[Budget], workflow: str) -> None:
    """Note the entries that a workflow, or the gateway, now spends under. New ones catch up."""
    now, workflow = time.time(), storable(workflow, 1000)
    query = "SELECT id, file FROM budgets WHERE workflow = ?"
    own = holding(db, f"budgets {workflow}")  # enough to renew entries. A new one catches up alone
    before = dict[str, str](own.execute(query, (workflow,)).fetchall())
    lowest = {budget.id: budget for budget in sorted(budgets, key=lambda budget: -budget.limit)}
    if new := [budget for id, budget in lowest.items() if id not in before]:
        catching_up = BudgetBackfill(registered(db), budgets, workflow)
        for budget in new:
            accounts.raise_spent(db, catching_up.spent(db, budget, now))
            holds.add_payer(db, partial(_key_in_flight, budget, catching_up.workflows(budget), now))
    own.executemany(
        replacing("budgets", ("id", "workflow", "file", "entry", "used_at"), key_size=2),
        [(id, workflow, dumps(budget.file), dumps(as_data(budget)), now) for id, budget in lowest.items()],
    )
    files = {dumps(budget.file) for budget in budgets}
    removed = [(id, workflow) for id, file in before.items() if id not in lowest and file in files]
    db.executemany("DELETE FROM budgets WHERE id = ? AND workflow = ?", removed)


def forget(db: Connection, before: float, workflow: str | None) -> None:
    """Drop the entries that nothing has used since a time, unless they have spent in this period."""
    entries = {use.budget.id: use.budget for use in registered(db)}
    db.executemany(
        "DELETE FROM budgets WHERE id = ? AND used_at < ? AND workflow = coalesce(?, workflow)",
        [(id, before, workflow) for id, budget in entries.items() if not rows_of(db, budget, time.time())],
    )


class BudgetBackfill:
    """What an entry starts from when it comes into use in mid-period, as one of `budgets`.

    Each figure is a floor and not an addition, so catching up twice counts nothing twice.
    """

    def __init__(
        self, known: Sequence[Registration], budgets: Sequence[Budget], workflow: str | None
    ) -> None:
        self._known, self._workflow = known, workflow
        self._ids, self._files = {budget.id for budget in budgets}, {budget.file for budget in budgets}

    def workflows(self, budget: Budget) -> set[str]:
        """Those whose earlier calls count."""
        if budget.covers:
            return {budget.covers}
        users = {
            workflow
            for workflow, other in self._known
            if other.id == budget.id or (budget.file and other.file == budget.file)
        }
        # The ledger does not say which configuration a call was made under, and a trial's budget must not
        # be filled by what production has spent.
        mixed = {
            workflow
            for workflow, other in self._known
            if not (other.covers or other.id in self._ids or other.file in self._files)
        }
        return (users if self._workflow is None else {self._workflow, *users}) - mixed

    def spent(self, db: Connection, budget: Budget, now: float) -> Counter[str]:
        """By the key of each account."""
        since, spent = _PERIODS[budget.per].start(now), Counter[str]()
        query = "SELECT attributes, sum(cost) FROM calls WHERE workflow = ? AND started_at >= ? GROUP BY 1"
        if not budget.attributes:
            query = "SELECT '{}', sum(cost) FROM spend WHERE workflow = ? AND day >= ?"
        for workflow in self.workflows(budget):
            values = storable(workflow, 1000), since if budget.attributes else day_of(since)
            for attributes, cost in db.execute(query, values).fetchall():
                if cost and (key := _key(budget, attributes, now)):
                    spent[key] += int(cost)
        for former in (use.budget for use in self._known if self._renamed(use, budget)):
            rows = rows_of(db, former, now)
            spent |= Counter({key.replace(former.id, budget.id, 1): paid for key, paid, _ in rows})
        return spent

    def _renamed(self, use: Registration, budget: Budget) -> bool:
        """Whether `budget` is that entry under a new name."""
        former = use.budget
        if former.id in self._ids or former.selects != budget.selects or not (budget.file or budget.covers):
            return False
        return former.file == budget.file or (former.name is None and use.workflow == self._workflow)


def _key(budget: Budget, attributes: str, at: float) -> str | None:
    value = budget.value_for(json.loads(attributes))
    return None if value is None else account_of(budget, value).key(at)


def _key_in_flight(budget: Budget, workflows: Collection[str], now: float, call: CallRow) -> str | None:
    counts = call.workflow in workflows and call.started_at >= _PERIODS[budget.per].start(now)
    return _key(budget, call.attributes, now) if counts else None

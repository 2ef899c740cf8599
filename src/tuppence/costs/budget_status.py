"""How each budget stands now: its limit, what is spent and held, and when it starts again."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tuppence.engine.stored import definition_of
from tuppence.errors import WorkflowError
from tuppence.store import activity
from tuppence.store.database.backend import Connection
from tuppence.store.spending import accounts, budgets, unsettled
from tuppence.store.spending.accounts import Account, Period
from tuppence.store.spending.budgets import BudgetBackfill, Registration
from tuppence.store.texts import dumps
from tuppence.workflow.budgets import Budget
from tuppence.workflow.definition import Definition
from tuppence.workflow.loading.current_budgets import of_configuration, of_workflow

DAILY_BUDGET = "daily_budget"


class BudgetStatus(NamedTuple):
    """One account. `value` is that of the entry's `each`, and None until some value has spent."""

    budget: Budget
    value: str | None
    spent: int
    held: int
    resets_at: float | None

    def key(self, now: float) -> str:
        """Its row in the store, if it is of an entry of `budgets`."""
        entry = budgets.account_of(self.budget).key(now)
        return entry if self.value is None else f"{entry} {dumps(self.value)}"


def standings(db: Connection, now: float, given: Definition | None = None) -> list[list[BudgetStatus]]:
    """The accounts of each entry, the fullest first: those of `given`, or else all in the store."""
    known, lost = budgets.registered(db), unsettled.lost_by_account(db)
    workflow = given.id if given and given.file else None
    entries = given.every_budget if given else _as_they_are_now(known)
    used = {use.budget.id for use in known if workflow in (None, use.workflow)}
    catching_up, found = BudgetBackfill(known, entries, workflow), []
    for budget in entries:
        earlier = Counter[str]() if budget.id in used else catching_up.spent(db, budget, now)
        found.append(_accounts(db, budget, now, earlier, lost))
    for one in {one.id: one for one in (given.workflows if given else _run_today(db, now))}.values():
        if one.daily_budget is not None:
            _, key, _, spent, held = accounts.balance(db, Account.of_workflow(one.id), now)
            daily = Budget(name=DAILY_BUDGET, limit=one.daily_budget, per="day", covers=one.id)
            found.append(
                [BudgetStatus(daily, None, spent + lost[key], held - lost[key], Period.DAY.resets_at(now))]
            )
    return found


def _accounts(
    db: Connection, budget: Budget, now: float, earlier: Counter[str], lost: Counter[str]
) -> list[BudgetStatus]:
    account = budgets.account_of(budget)
    prefix, resets_at = account.key(now), account.period.resets_at(now)
    rows = {key: (spent, held) for key, spent, held in budgets.rows_of(db, budget, now)}
    found = []
    for key in sorted({*rows, *earlier}) or [prefix]:
        spent, held = rows.get(key, (0, 0))
        value = json.loads(key.removeprefix(prefix) or "null")
        found.append(
            BudgetStatus(budget, value, max(spent, earlier[key]) + lost[key], held - lost[key], resets_at)
        )
    return sorted(found, key=lambda standing: -standing.spent - standing.held)


def _as_they_are_now(known: Sequence[Registration]) -> list[Budget]:
    """Each entry as it was last used, unless its file is here to say what has become of it."""
    last = {use.budget.id: use.budget for use in known}
    names = {budget.name: budget.file for budget in last.values() if budget.name and not budget.covers}
    found: dict[str, Budget] = {}
    for file, covers in dict.fromkeys((budget.file, budget.covers) for budget in last.values()):
        entries: Sequence[Budget] = [b for b in last.values() if (b.file, b.covers) == (file, covers)]
        if file and os.path.isfile(file):
            with suppress(WorkflowError):
                entries = of_workflow(file, covers) if covers else of_configuration([file])
        for budget in entries:
            replaced = not covers and names.get(budget.name or "", file) != file  # by a later configuration
            if not replaced and budget.limit <= found.get(budget.id, budget).limit:
                found[budget.id] = budget
    return sorted(found.values(), key=lambda budget: (budget.covers or "", budget.file or ""))


def _run_today(db: Connection, now: float) -> Iterator[Definition]:
    """The workflows that have spent today, each as its latest run had it."""
    today = Period.DAY.label(now)
    for key, _, _ in accounts.starting_with(db, today):
        for row in activity.newest_runs(db, key.removeprefix(f"{today} "), 0, 1):
            yield from definition_of(db, row).workflows

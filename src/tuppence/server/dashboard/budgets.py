"""How full each budget is. The figures are those of `tuppence budgets`, and runs' own."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuppence.costs.standings import DAILY_BUDGET, standings
from tuppence.money import Money, to_nano
from tuppence.server.dashboard import flows, formats
from tuppence.server.dashboard.pages import Visit
from tuppence.store import activity
from tuppence.store.activity import Flow
from tuppence.store.spending import accounts
from tuppence.store.spending.accounts import Account
from tuppence.store.texts import storable
from tuppence.workflow.definition import Definition

_RUNS = 100  # of each workflow, the newest
_PERIODS = {"day": "today", "week": "this week", "month": "this month", "total": "in all"}


class BudgetUse(NamedTuple):
    name: str
    kind: str
    money: Money
    limit: int
    link: str

    @property
    def used(self) -> float:
        return self.money.nano / self.limit if self.limit else 1.0


def in_use(visit: Visit, shown: Sequence[Flow], since: float) -> list[BudgetUse]:
    """Those on record, and those of the workflows that are served or `shown`. The fullest come first."""
    names = dict.fromkeys([*(flow.name for flow in shown if flow.kind == "run"), *visit.served])
    definitions = {name: one for name in names if (one := flows.definition_of(visit, name))}
    found = [*_entries(visit, [*definitions.values()])]
    found += [use for definition in definitions.values() for use in _of_runs(visit, definition, since)]
    return sorted(found, key=lambda use: -use.used)


def _entries(visit: Visit, definitions: Sequence[Definition]) -> Iterator[BudgetUse]:
    """An entry with `each` is shown by its fullest account."""
    now = time.time()
    fullest = {first.budget.id: first for first, *_ in standings(visit.db, now)}
    for definition in definitions:
        for first, *_ in standings(visit.db, now, definition):
            # The file of a workflow that is not served may have dropped an entry since it last ran.
            if first.budget.name == DAILY_BUDGET:
                fullest[first.budget.id] = first
            elif definition.id in visit.served:
                fullest.setdefault(first.budget.id, first)
    for budget, value, spent, _, _ in fullest.values():
        whose = budget.each and (f"each {budget.each}" if value is None else f"{budget.each} {value}")
        called = budget.covers if budget.name in (None, DAILY_BUDGET) else budget.name
        name = storable(", ".join(filter(None, (called, budget.conditions, whose))), 80) or "all calls"
        link = formats.url("/runs", workflow=budget.covers)
        yield BudgetUse(name, _PERIODS[budget.per], Money(spent), budget.nano, link)


def _of_runs(visit: Visit, definition: Definition, since: float) -> Iterator[BudgetUse]:
    name, all_runs = definition.id, formats.url("/runs", workflow=definition.id)
    newest = activity.newest_runs(visit.db, name, since, _RUNS)
    capped = [
        BudgetUse(name, "fullest recent run", row.money, row.budget, formats.url("/runs", row.id))
        for row in newest
        if row.budget is not None
    ]
    if capped:
        yield max(capped, key=lambda use: use.used)
    elif definition.budget is not None:
        yield BudgetUse(name, "each run", Money(), to_nano(definition.budget), all_runs)
    if pool := next((row.pool for row in newest if row.pool), None):
        shared = accounts.balance(visit.db, Account.of_pool(pool))
        if shared.limit is not None:
            yield BudgetUse(name, "latest shared budget", Money(shared.spent), shared.limit, all_runs)

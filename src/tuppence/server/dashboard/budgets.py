"""How full each budget is. The figures are those of `tuppence budgets`, and runs' own."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastapi import Response

from tuppence.costs.budget_status import DAILY_BUDGET, BudgetStatus, standings
from tuppence.money import Money, to_nano
from tuppence.server.dashboard import flows, formats
from tuppence.server.dashboard.pages import DAY_S, Visit
from tuppence.store import activity
from tuppence.store.clients import refusals
from tuppence.store.spending import accounts
from tuppence.store.spending.accounts import Account, Period
from tuppence.store.spending.alerts import WARNING_PERCENT
from tuppence.store.texts import storable
from tuppence.workflow.definition import Definition

ROWS, VALUES = 200, 5  # on the page; the second is for each entry with `each`
FULL = 0.95  # a budget seldom reaches its limit, since a call must fit at its worst case
_RUNS, _WORKFLOWS = 100, 50  # of each workflow the newest, and of workflows the first
_PERIODS = {"day": "today", "week": "this week", "month": "this month", "total": "in all"}


class BudgetUse(NamedTuple):
    name: str
    kind: str
    money: Money
    limit: int
    link: str
    held: int = 0
    resets_at: float | None = None
    runs_out_at: float | None = None
    refused: int = 0  # a gateway's calls, in this period

    @property
    def used(self) -> float:
        return self.money.nano / self.limit if self.limit else 1.0

    @property
    def counted(self) -> int:
        """What counts against the limit. An account does not keep how much of that was estimated."""
        return self.money.nano

    @property
    def left(self) -> int:
        return max(0, self.limit - self.counted - self.held)

    @property
    def state(self) -> str:
        return _state(self.money.nano, self.limit)


def page(visit: Visit) -> Response:
    since, words, known = visit.period()[1], visit.text("q").casefold().split(), definitions(visit)
    found = entries(visit, known)
    if words:
        found = [
            [one for one in each if all(word in _name(one).casefold() for word in words)] for each in found
        ]
    most = visit.rows(ROWS if words else VALUES)
    return visit.render(
        "budgets.html",
        uses=fullest_first(uses_of(visit, [one for each in found for one in each[:most]])),
        states=states(found),
        search=visit.text("q"),
        rows=ROWS,
        values=VALUES,
        of_runs=of_runs(visit, known, since),
    )


def definitions(visit: Visit, names: Sequence[str] | None = None) -> list[Definition]:
    """Of the workflows that are served, and of those named, or else of those on record."""
    names = [flow.name for flow in visit.flows if flow.kind == "run"][:_WORKFLOWS] if names is None else names
    return [
        one for name in dict.fromkeys([*names, *visit.served]) if (one := flows.definition_of(visit, name))
    ]


def entries(visit: Visit, known: Sequence[Definition]) -> list[list[BudgetStatus]]:
    """The accounts of each entry, the fullest first: those on record, and those of these workflows."""
    now = time.time()
    found = {each[0].budget.id: each for each in standings(visit.db, now)}
    for definition in known:
        # The file of a workflow that is not served may have dropped an entry since it last ran.
        new = definition.id in visit.served and any(b.id not in found for b in definition.every_budget)
        if new or any(one.daily_budget is not None for one in definition.workflows):
            for each in standings(visit.db, now, definition):
                if each[0].budget.name == DAILY_BUDGET or (new and each[0].budget.id not in found):
                    found[each[0].budget.id] = each
    return [*found.values()]


def states(found: Sequence[Sequence[BudgetStatus]]) -> Counter[str]:
    return Counter(_state(one.spent, one.budget.nano) for each in found for one in each)


def uses_of(visit: Visit, chosen: Sequence[BudgetStatus]) -> list[BudgetUse]:
    now, refused = time.time(), refusals.by_account(visit.db)
    return [_use(one, now, refused) for one in chosen]


def of_runs(visit: Visit, known: Sequence[Definition], since: float) -> list[BudgetUse]:
    return fullest_first([use for definition in known for use in _of_runs(visit, definition, since)])


def fullest_first(uses: Sequence[BudgetUse]) -> list[BudgetUse]:
    return sorted(uses, key=lambda use: -use.used)


def _state(spent: int, limit: int) -> str:
    return "full" if spent >= FULL * limit else "near" if 100 * spent >= WARNING_PERCENT * limit else "fine"


def _name(standing: BudgetStatus) -> str:
    budget, value = standing[:2]
    whose = budget.each and (f"each {budget.each}" if value is None else f"{budget.each} {value}")
    called = budget.covers if budget.name in (None, DAILY_BUDGET) else budget.name
    return storable(", ".join(filter(None, (called, budget.conditions, whose))), 600) or "all calls"


def _use(standing: BudgetStatus, now: float, refused: Counter[str]) -> BudgetUse:
    budget, value, spent, held, resets_at = standing
    only = {"where": budget.each, "is": value} if value else {}
    link = formats.url("/spend", by="step", workflow=budget.covers, **only)
    runs_out_at, elapsed = None, now - Period(budget.per).start(now)
    if resets_at and elapsed > DAY_S and 0 < spent < FULL * budget.nano:
        at = now + elapsed * (budget.nano - spent) / spent
        runs_out_at = at if at < resets_at else None
    figures = Money(spent), budget.nano, link, held, resets_at, runs_out_at
    return BudgetUse(_name(standing), _PERIODS[budget.per], *figures, _refused(standing, now, refused))


def _refused(standing: BudgetStatus, now: float, refused: Counter[str]) -> int:
    """An entry with `each` has no account until some value has spent."""
    key = standing.key(now)
    return (
        sum(n for name, n in refused.items() if name.startswith(key))
        if standing.value is None
        else refused[key]
    )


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

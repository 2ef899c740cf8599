"""Which accounts of `budgets` pay for a call."""

import time
import weakref
from collections.abc import Mapping, Sequence

from tuppence.errors import SetupError
from tuppence.json_types import Json
from tuppence.store.spending import budgets as stored
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store
from tuppence.workflow.budgets import Budget

RENEW_S = 60.0  # so that `prune` can tell which entries are still in use

_registered = weakref.WeakKeyDictionary[Store, dict[str, tuple[Sequence[Budget], float]]]()


class MissingAttribute(SetupError):
    def __init__(self, budget: Budget, attribute: str) -> None:
        super().__init__(f"{budget.called} requires the attribute '{attribute}', which this call lacks")
        self.attribute = attribute


def accounts_for(budgets: Sequence[Budget], attributes: Mapping[str, Json]) -> list[Account]:
    accounts = []
    for budget in budgets:
        if (value := budget.value_for(attributes)) is not None:
            accounts.append(stored.account_of(budget, value))
        elif budget.required and (lacking := budget.lacking(attributes)):
            raise MissingAttribute(budget, lacking)
    return accounts


async def register(store: Store, budgets: Sequence[Budget], workflow: str = "gateway") -> None:
    """Await this before a call under `budgets`. It writes only when they have changed, or once a minute.

    `workflow` is the name that the ledger files the calls under. An entry that is new counts what that name
    has already spent in the period, and `tuppence budgets` shows it from now on.
    """
    if not budgets:
        return
    known = _registered.setdefault(store, {})
    last, until = known.get(workflow, ((), 0.0))
    if (last is not budgets and last != budgets) or time.monotonic() > until:
        # The store writes in order, so the calls that come meanwhile need not wait to take their holds.
        known[workflow] = budgets, time.monotonic() + RENEW_S
        try:
            await store.write(lambda db: stored.register(db, budgets, workflow), locks=())
        except BaseException:
            known.pop(workflow, None)
            raise

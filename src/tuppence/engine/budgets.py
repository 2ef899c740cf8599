"""A run keeps the workflow that it began with, but the `budgets` and `daily_budget` of today's files bind."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence

from tuppence.engine.stored import definition_of
from tuppence.errors import SetupError, WorkflowError
from tuppence.gate.budgets import MissingAttribute, accounts_for
from tuppence.json_types import Json
from tuppence.status import Status
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs
from tuppence.store.spending.accounts import Account, AccountKind
from tuppence.store.store import Store
from tuppence.workflow import loading
from tuppence.workflow.budgets import Budget
from tuppence.workflow.definition import Definition
from tuppence.workflow.editing import with_budgets, with_daily_budgets
from tuppence.workflow.loading.current_budgets import CurrentBudgets

log = logging.getLogger("tuppence.engine")

_NO_BUDGETS = CurrentBudgets((), ())
_MOST_WATCHED = 1000
_watched: dict[str, CurrentBudgets] = {}  # by the hash of a definition, so that its runs share one


def of_run(definition: Definition, replay: bool) -> CurrentBudgets:
    if replay or not definition.file:  # the optimiser chooses which entries bind its replays
        return CurrentBudgets((), entries) if (entries := definition.every_budget) else _NO_BUDGETS
    if found := _watched.get(hash := runs.hash_of(definition.frozen)):
        found.get(at_once=True)
        return found
    if len(_watched) >= _MOST_WATCHED:
        _watched.clear()
    return _watched.setdefault(hash, CurrentBudgets.of(definition))


def payers(
    budgets: Sequence[Budget], others: Sequence[Account], attributes: Mapping[str, Json]
) -> list[Account]:
    """All the accounts of a step's call. `others` has a day's account for each workflow around the step."""
    around = {None, *(account.name for account in others if account.kind is AccountKind.WORKFLOW)}
    try:
        return [*others, *accounts_for([budget for budget in budgets if budget.covers in around], attributes)]
    except MissingAttribute as error:
        raise SetupError(f"{error}. Start a new run that has this attribute") from None


async def refresh(store: Store, run_id: str, current: Definition | None = None) -> None:
    """Give a run that is about to go on the limits of `current`, or else those that its file has now."""

    def stored(db: Connection) -> Definition | None:
        row = runs.get(db, run_id)
        return None if row.status in (Status.RUNNING, Status.COMPLETED) else definition_of(db, row)

    if not (then := await store.read(stored)):
        return
    if not (now := current or await asyncio.to_thread(_from_its_file, then)):
        return
    limits = _limits(then) | _limits(now)
    still_there = {None, *(workflow.id for workflow in now.workflows)}
    entries = (*now.every_budget, *(old for old in then.every_budget if old.covers not in still_there))
    if entries != then.every_budget or any(limits[id] != limit for id, limit in _limits(then).items()):
        frozen = with_budgets(with_daily_budgets(then, lambda workflow: limits[workflow.id]), entries).frozen
        await store.write(lambda db: runs.set_definition(db, run_id, frozen))


def _from_its_file(definition: Definition) -> Definition | None:
    if not (definition.file and os.path.exists(definition.file)):
        return None
    try:
        return loading.load(definition.file, definition.overrides, import_code=False)
    except WorkflowError as error:
        log.warning(
            "The run keeps the daily budget and `budgets` that it had, as its file does not load: %s",
            error.faults[0],
        )
        return None


def _limits(definition: Definition) -> dict[str, float | None]:
    """By workflow id. Where nested files share an id, they share an account, and the lowest limit binds."""
    every = definition.workflows
    every.sort(key=lambda one: (one.daily_budget is not None, -(one.daily_budget or 0)))
    return {one.id: one.daily_budget for one in every}

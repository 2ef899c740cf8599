"""Setting a call's worst case aside before it is sent, and waiting when only other holds are in the way."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tuppence.gate.call import BudgetHeldByJobs, Call, OverBudget, Unpriced
from tuppence.gate.caller import Caller
from tuppence.gate.limits import SharedPermit
from tuppence.providers.protocol import Reply, Request
from tuppence.store import ownership, waits
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.journal import Effect
from tuppence.store.spending import holds, jobs
from tuppence.store.spending.accounts import Balance
from tuppence.store.spending.ledger import CallRow
from tuppence.store.store import Store
from tuppence.store.waits import Awaited

POLL_S = 0.1  # for holds that another process settles
MODEL_FULL = "the model"  # what is full when a cluster has no rate permit to spare


@dataclass(slots=True)
class Hold:
    call: Call
    caller: Caller
    worst_case: CallRow  # what the ledger gets if the call's fate is never known
    shared_permit: SharedPermit | None  # on a cluster, it is taken in the same transaction
    enqueue: Effect | None = None  # puts the call into a batch job, which then owns the hold
    loaded: Request | None = None  # what is sent, if the call has files


class Holds:
    def __init__(self, store: Store) -> None:
        self._owner = store.owner.id
        self._lines: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._settled = asyncio.Event()

    async def take(self, hold: Hold, check_for_dead: bool) -> str | None:
        """Store the hold. If calls in flight leave no room for it, return the name of what is full."""
        worst_case = hold.worst_case = hold.worst_case._replace(started_at=time.time())
        permit = hold.shared_permit
        owner = owners.JOB if hold.enqueue else self._owner

        def take(db: Connection) -> BudgetHeldByJobs | Balance | str | None:
            if check_for_dead:
                ownership.charge_dead_holders(db)
            if permit and permit.is_full(db):
                return MODEL_FULL
            refusal = holds.take(
                db, worst_case, hold.call.accounts, owner, hold.caller.in_a_run, hold.caller.notify
            )
            if permit and not refusal:
                permit.take(db, worst_case.id)
            if hold.enqueue and not refusal:
                hold.enqueue(db)
            if not (refusal and _only_jobs_leave_no_room(db, refusal, worst_case.cost)):
                return refusal
            if hold.caller.can_wait:  # in this transaction, so that no job's end is missed
                waits.schedule(db, Awaited.ANY_JOB, [hold.caller.run_id])
            return BudgetHeldByJobs(refusal, worst_case.cost or 0)

        try:
            refusal = await hold.caller.hold(hold.call, worst_case, take)
        except asyncio.CancelledError:  # the hold may have been written all the same
            if not hold.enqueue:
                self.settle_unsent(hold)
            raise
        if isinstance(refusal, BudgetHeldByJobs):
            raise refusal
        if not isinstance(refusal, Balance):
            return refusal
        if worst_case.cost is None:
            raise Unpriced(worst_case.model)
        if refusal.spent + worst_case.cost > (refusal.limit or 0):
            raise OverBudget(refusal, worst_case.cost)
        return refusal.key

    async def until_room(self, admit: Callable[[bool], Awaitable[str | None]]) -> None:
        """Call `admit` until it no longer gives the name of a line to wait in.

        Only the first in each line tries again: when a call settles, or after a poll. A poll with no such
        news also looks for holds whose process has died. A call that is given another name changes lines,
        or it might wait for a rate permit that a call behind it has.
        """
        line = await admit(False)
        while line:
            line = await self._wait_in(line, admit)

    async def _wait_in(self, line: str, admit: Callable[[bool], Awaitable[str | None]]) -> str | None:
        async with self._lines.setdefault(line, asyncio.Lock()):
            quiet = False
            while True:
                settled = self._settled
                if (full := await admit(quiet)) != line:
                    return full
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(POLL_S):
                        await settled.wait()
                quiet = not settled.is_set()

    def settle(
        self, hold: Hold, charged: CallRow | None, end: Reply | str, also: Effect | None = None
    ) -> None:
        """Release a hold. `charged` is None for a call that was not billed; `end` is its reply or error."""

        def effect(db: Connection) -> None:
            holds.settle(db, hold.worst_case.id, charged)
            if also:
                also(db)

        stated = charged or hold.worst_case._replace(cost=0, estimated=0, input_tokens=0, output_tokens=0)
        hold.caller.settle(hold.call, stated, end, effect)
        self._settled.set()
        self._settled = asyncio.Event()

    def settle_unsent(self, hold: Hold) -> None:
        self.settle(hold, None, "stopped before it was sent")


def _only_jobs_leave_no_room(db: Connection, full: Balance, amount: int | None) -> bool:
    """Whether a call would fit but for batch jobs, and would not if every other call cost nothing."""
    room = (full.limit or 0) - full.spent
    if amount is None or amount > room or not jobs.any_exists(db):
        return False
    return full.held - holds.held_by_processes(db, full.key) + amount > room

"""How a run's owner leaves it, and what the run says when it cannot afford its next call."""

import time
from collections.abc import Sequence
from dataclasses import replace

from tuppence.engine import conversation, notices
from tuppence.engine.approvals import timeouts
from tuppence.engine.context import RunContext
from tuppence.engine.jobs import crowding
from tuppence.engine.outcome import Outcome
from tuppence.engine.progress import Progress
from tuppence.events import RunStopped, Shortfall
from tuppence.gate.call import OverBudget
from tuppence.money import dollars, rounded_up
from tuppence.status import Status
from tuppence.store import ownership
from tuppence.store.database.backend import Connection
from tuppence.store.history import inbox, turns
from tuppence.store.history.inbox import Mail
from tuppence.store.history.runs import RunRow
from tuppence.store.spending import accounts
from tuppence.store.spending.accounts import Account, AccountKind

SELECTIVE = "selective"  # in a shortfall, an entry of `budgets` that other attributes would not meet
_CALLED = {AccountKind.WORKFLOW: "the daily budget", AccountKind.POOL: "the shared budget"}


async def last_event(run: RunContext, outcome: Outcome, worker: str | None) -> RunStopped:
    error = outcome.error
    if outcome.status is Status.FAILED and worker:
        error = f"{error} (on the worker that is {worker})"
    state = run.writes.seen_by(None) if run.writes else None
    stopped = RunStopped(outcome.status, outcome.output, error, state, queued=outcome.queued)
    if outcome.crowded and outcome.status is Status.WAITING:
        return replace(stopped, shortfall=await _crowding(run, outcome.crowded))
    if not (refusal := outcome.over_budget):
        return stopped
    await run.journal.sync()
    return await run.store.read(lambda db: _over_budget(db, run.id, stopped, refusal))


async def leave(run: RunContext, row: RunRow, stopped: RunStopped, awaits_approval: bool) -> Mail | None:
    """Store the run's last event and give the run up. If mail has come that it waits for, return that."""
    progress, status = run.progress, stopped.status
    duration = progress.duration + time.time() - (progress.running_since or 0)
    overdue = [id for id, r in progress.requests.items() if r.is_overdue and r.open and not r.decision]
    tells = bool(run.notify) and status is Status.FAILED
    exchange, is_final = None, tells and notices.failed_only_by_rejection(progress)
    if row.conversation and status is Status.COMPLETED:
        exchange = conversation.exchange(run.definition, progress, stopped.output)

    def unless_mail(db: Connection) -> Mail | None:
        if awaits_approval and (mail := inbox.read(db, run.id)) != inbox.NO_MAIL:
            return mail
        if status is not Status.INTERRUPTED:
            inbox.remove_cancel(db, run.id)
        if exchange:
            turns.finish(db, run.id, *exchange)
        # A request may have been asked again after the sweeper found it closed.
        for request in overdue if awaits_approval else ():
            timeouts.schedule(db, run.id, request, time.time())
        if tells:
            notices.run_failed(db, run.notify, run.id, stopped.error, is_final)
        ownership.release(db, run.id, status, stopped.error, duration)
        return None

    return await run.journal.append_unless("", stopped, unless_mail)


async def _crowding(run: RunContext, refusals: Sequence[OverBudget]) -> Shortfall:
    """Warns that a run's calls must go in several jobs. A batch does so itself, for all of its rows."""
    full = refusals[0].balance
    amount = sum(refusal.amount for refusal in refusals if refusal.balance.key == full.key)
    kind = SELECTIVE if full.account.selective else full.account.kind
    short = Shortfall(account=kind, limit=full.limit or 0, spent=full.spent, amount=amount, key=full.key)
    if not run.pool:
        step = next(step for step in run.progress.steps.values() if step.queued)
        run.warn(step.path, await run.store.read(lambda db: crowding.advice(db, short)))
    return short


def _over_budget(db: Connection, run_id: str, stopped: RunStopped, refusal: OverBudget) -> RunStopped:
    """The spend is read again, because calls that were in flight have ended since the refusal."""
    balance, kind = refusal.balance, refusal.balance.account.kind
    spent = accounts.spent_under(db, balance.key)
    shortfall = Shortfall(account=kind, limit=balance.limit or 0, spent=spent, amount=refusal.amount)
    if kind is AccountKind.BUDGET:
        shortfall["account"] = SELECTIVE if balance.account.selective else kind
        said = OverBudget(balance._replace(spent=spent), refusal.amount)
        shortfall["refusal"] = str(said)
        advice = (
            "Resume then, or raise its limit and resume" if said.resets_at else "Raise its limit and resume"
        )
        return replace(stopped, error=f"{said}. {advice}", shortfall=shortfall)
    if kind is AccountKind.RUN:  # a nested workflow's budget gives way to the total that `resume` is given
        spent = accounts.balance(db, Account.of_run(run_id)).spent
    needed = None if kind is AccountKind.WORKFLOW else rounded_up(spent + refusal.amount)
    error = explain(shortfall, needed, _CALLED.get(kind, "the budget"))
    return replace(stopped, error=error, needed=needed, shortfall=shortfall)


def explain(shortfall: Shortfall, needed: int | None, called: str) -> str:
    error = f"{dollars(shortfall['spent'])} of {called} of {dollars(shortfall['limit'])} is spent"
    if shortfall["amount"]:
        error += f", and the next call may cost up to {dollars(shortfall['amount'])}"
    if needed is None:
        return f"{error}. Resume after midnight UTC, or raise daily_budget and resume"
    return f"{error}. To go on it needs a budget of at least {dollars(needed)}"


def shared_shortfall(progress: Progress) -> Shortfall | None:
    """Why a run stopped, if the cause was a budget that other runs draw on too."""
    shortfall = progress.stopped.shortfall if progress.status is Status.OVER_BUDGET else None
    return shortfall if shortfall and shortfall["account"] != AccountKind.RUN else None

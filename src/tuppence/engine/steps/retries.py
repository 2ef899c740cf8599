"""Attempts at one instance of a step: its slot, its timeout and its retries. No other layer retries."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable

from tuppence.agents.functions import describe
from tuppence.agents.host import AwaitingApproval, AwaitingBudget, AwaitingJob, NotReplayable, Pause, Rejected
from tuppence.agents.mcp import ServerDown
from tuppence.engine.deadline import Deadline, TimedOut
from tuppence.engine.outcome import QUEUED, Outcome
from tuppence.engine.steps.attempt import Attempt
from tuppence.engine.steps.pool import standing_aside
from tuppence.engine.steps.scope import StepInstance
from tuppence.errors import SetupError, StepError
from tuppence.events import AttemptFailed, CallFinished, StepStarted
from tuppence.gate.routing import Unusable
from tuppence.providers.protocol import FailedInJob, ModelError
from tuppence.status import Status
from tuppence.workflow.definition import RetryPolicy

Body = Callable[[StepInstance, Attempt], Awaitable[Outcome]]

JITTER = 0.2
TAKES_A_SLOT = ("agent", "call", "tool")
_AT_ONCE = contextlib.nullcontext()


def announce(at: StepInstance) -> None:
    step = at.step
    agent = step.agent if isinstance(step.agent, str) else None
    at.run.journal.append(at.path, StepStarted(step.kind, step.name or None, agent))


async def run(at: StepInstance, body: Body) -> Outcome:
    stalled: set[str] = set()
    while True:
        known = at.run.progress.steps.get(at.path)
        failures, streak = (known.failures, known.streak) if known else (0, 0)
        attempt = Attempt(at, failures + 1, Deadline(at.step.timeout, at.scope.deadline), stalled)
        error: BaseException | None = None
        try:
            outcome = await _in_slot(at, attempt, body)
        except (Exception, Pause, BaseExceptionGroup) as raised:
            if at.run.journal.failure:
                raise at.run.journal.failure from None
            outcome = _outcome_of(at, attempt, error := _cause(raised))
        if attempt.pauses:
            return _paused(attempt.pauses)
        if outcome.dropped and isinstance(
            call := at.run.recorded.find(at.path, outcome.dropped), CallFinished
        ):
            await attempt.discard([call.call])
        if (
            outcome.status != Status.FAILED
            or (delay := _delay(at, attempt, outcome, error, streak + 1)) is None
        ):
            return outcome
        at.run.journal.append(at.path, AttemptFailed(outcome.error, round(delay, 3), outcome.dropped))
        del attempt, error, outcome  # very many steps may be asleep
        with standing_aside():
            await asyncio.sleep(delay)


async def _in_slot(at: StepInstance, attempt: Attempt, body: Body) -> Outcome:
    scope, held = at.scope, 0
    outer = scope.deadline
    try:
        with outer.waiting() if outer else _AT_ONCE:
            if at.step.kind in TAKES_A_SLOT:
                for slots in scope.slots:
                    await slots.acquire()
                    held += 1
            announce(at)
            await scope.run.journal.sync()  # what this step builds on is now on disk
        if not at.step.timeout and not (outer and held):
            return await body(at, attempt)
        async with attempt.deadline.running():
            return await body(at, attempt)
    finally:
        for slots in scope.slots[:held]:
            slots.release()


def _cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _outcome_of(at: StepInstance, attempt: Attempt, error: BaseException) -> Outcome:
    if isinstance(error, Pause):
        attempt.pauses.append(error)
        return _paused(attempt.pauses)
    if isinstance(error, NotReplayable):
        at.run.unreplayable = str(error)
    outcome = Outcome(Status.FAILED, error=describe(error))
    outcome.permanent = isinstance(error, StepError) and error.permanent
    # `on_error: continue` would make the output null for good, though a key, credit or consent may yet come.
    if isinstance(error, ModelError):
        outcome.needs_user = error.kind in ("quota", "setup")
        outcome.retry_after = error.retry_after or 0
    elif isinstance(error, NotReplayable | SetupError | Rejected):
        outcome.needs_user = True
    elif isinstance(error, TimedOut):
        outcome.needs_user = any(
            part.needs_user or part.status == Status.WAITING
            for part in at.run.progress.steps[at.path].within()
        )
    elif not isinstance(error, ServerDown):  # a reply is, or may be, the cause
        cause = error.calls[-1] if isinstance(error, Unusable) else attempt.last_call
        outcome.dropped = attempt.keys.get(cause or "")
    return outcome


def _paused(pauses: list[Pause]) -> Outcome:
    approvals = [pause.request for pause in pauses if isinstance(pause, AwaitingApproval)]
    refusals = (pause.refusal for pause in pauses if isinstance(pause, AwaitingBudget))
    dearest = max(refusals, key=lambda refusal: refusal.amount, default=None)
    in_jobs = [pause for pause in dict.fromkeys(pauses) if isinstance(pause, AwaitingJob)]
    return Outcome(
        Status.OVER_BUDGET if dearest else Status.WAITING,
        approvals=approvals,
        asked=approvals,
        over_budget=dearest,
        reason=QUEUED if in_jobs else None,
        queued=bool(in_jobs),
        crowded=[pause.crowded for pause in in_jobs if pause.crowded],
    )


def _delay(
    at: StepInstance, attempt: Attempt, outcome: Outcome, error: BaseException | None, failures: int
) -> float | None:
    """Seconds until the next attempt, or None if there is to be none."""
    if outcome.needs_user or outcome.permanent:
        return None
    policy = at.step.retry_policy
    if policy is None:
        passing = isinstance(error, ModelError | ServerDown) or (
            isinstance(error, TimedOut) and attempt.stalled
        )
        if not passing or at.scope.retried:
            return None
        policy = RetryPolicy()
    if failures >= policy.max_attempts:
        return None
    if isinstance(error, FailedInJob):
        return 0
    backoff = policy.initial_delay * policy.backoff_multiplier ** min(failures - 1, 50)
    delay = min(policy.max_delay, min(policy.max_delay, backoff) * random.uniform(1 - JITTER, 1 + JITTER))
    return max(delay, outcome.retry_after)

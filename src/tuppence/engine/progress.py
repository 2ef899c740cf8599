"""Where a run stands, folded from its events. The runner, `show` and the live display all use this fold."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tuppence import events as e
from tuppence.events import BaseEvent, Entry, Verdict, Write
from tuppence.json_types import Json
from tuppence.money import Money, basis_of
from tuppence.status import Status
from tuppence.store.spending import ledger
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.unsent import UnsentTotal
from tuppence.workflow.paths import parent_of

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Spend:
    cost: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    calls: int = 0
    reused: int = 0
    estimated: bool = False
    unpriced: tuple[str, ...] = ()  # the models whose cost is unknown, in whole or in part
    unpriced_units: tuple[str, ...] = ()
    unsent: tuple[UnsentTotal, ...] = ()

    @property
    def money(self) -> Money:
        return Money.of(self.cost, self.estimated, self.unpriced)

    @property
    def basis(self) -> str:
        return basis_of(self.estimated, self.unpriced)

    def add(self, call: e.CallFinished) -> None:
        if call.reused:
            self.reused += 1
            return
        if by := call.answered_by:
            if not (total := next((total for total in self.unsent if total.answered_by == by), None)):
                self.unsent += (total := UnsentTotal(by),)
            total.add(1, call.saved, call.saved_estimated)
            return
        self.cost += call.cost or 0
        self.calls += call.reply is not None or any(call.usage.values())
        self.estimated |= call.estimated
        if not call.estimated:  # else the counts are bounds, far above the truth
            self.input_tokens += call.usage["input_tokens"]
            self.output_tokens += call.usage["output_tokens"]
        if (call.cost is None or call.unpriced_units) and call.model not in self.unpriced:
            self.unpriced += (call.model,)
        if call.unpriced_units:
            self.unpriced_units = tuple(sorted({*self.unpriced_units, *call.unpriced_units}))


_NOTHING = Spend()  # shared by the steps that have made no call, and never added to
_NOT_CREATED = e.RunCreated(None, {}, {})
_NOT_STOPPED = e.RunStopped(Status.PENDING, None, None)


@dataclass(slots=True)
class StepProgress:
    path: str
    parent: str = ""  # its path, or empty at the top
    status: Status = Status.PENDING
    output: Json = None
    error: str | None = None
    reason: str | None = None
    model: str | None = None
    writes: Sequence[Write] = ()
    key: str | None = None
    continued: bool = False
    needs_user: bool = False
    permanent: bool = False
    queued: bool = False
    given_up: bool = False  # it failed, and only `resume` or an enclosing step's retry tries it again
    requests: Sequence["ApprovalRequest"] = ()
    attempts: int = 0
    failures: int = 0  # failed attempts, in all
    streak: int = 0  # those that count against its retry policy: a resume starts afresh
    started_at: float | None = None
    running_since: float | None = None
    duration: float = 0.0
    spend: Spend = _NOTHING  # with that of its parts
    calls: Sequence[str] = ()
    warnings: Sequence[str] = ()
    routing: Sequence[e.Routed] = ()
    parts: Sequence["StepProgress"] = ()

    @property
    def final(self) -> bool:
        return self.continued or self.status in (Status.COMPLETED, Status.SKIPPED)

    @property
    def rejected(self) -> bool:
        """Whether it failed because a person said no. An agent is only told of a no, and goes on."""
        said_no = any(r.decision and not r.decision["approved"] for r in self.requests)
        return said_no and self.needs_user and not self.calls

    def within(self) -> list["StepProgress"]:
        found = list(self.parts)
        for part in found:
            found += part.parts
        return found

    def waits_for(self) -> list[str]:
        """The requests that hold it up, if nothing else does and none of them has been decided."""
        unfinished = [step for step in (self, *self.within()) if not step.final]
        requests = [request for step in unfinished for request in step.requests if request.open]
        stuck = all(step.status == Status.WAITING and not step.queued for step in unfinished) and not any(
            r.decision for r in requests
        )
        return [request.id for request in requests] if stuck else []

    def halt(self, at: float) -> None:
        if self.running_since is not None:
            self.duration += max(0.0, at - self.running_since)
            self.running_since = None


@dataclass(slots=True)
class ApprovalRequest:
    id: str
    path: str
    text: str
    key: str
    asked_at: float
    edit: e.Editable | None
    deadline: float | None
    on_timeout: str | None
    decision: Verdict | None = None
    open: bool = True  # until its step ends, or pauses without asking again

    @property
    def is_overdue(self) -> bool:
        return self.deadline is not None and self.deadline <= time.time()


class Progress:
    def __init__(self, events: Iterable[Entry] = ()) -> None:
        self.created = _NOT_CREATED
        self.recalled: e.TurnRecalled | None = None
        self.stopped = _NOT_STOPPED
        self.status = Status.PENDING
        self.steps: dict[str, StepProgress] = {}
        self.requests: dict[str, ApprovalRequest] = {}
        self.defaults: dict[str, Mapping[str, Json]] = {}  # of each workflow's state, by its path
        self.spend = Spend()
        self.agents: dict[str, list[str]] = {}  # each that was asked, with its models
        self.budget_given = False  # by `resume`, which then stands for nested workflows' budgets too
        self.duration = 0.0
        self.running_since: float | None = None
        self._last_alive = 0.0
        for entry in events:
            self.apply(entry)

    def step(self, path: str) -> StepProgress:
        if not (step := self.steps.get(path)):
            step = StepProgress(path, parent_of(path))
            if step.parent:
                parent = self.step(step.parent)
                parent.parts = _with(parent.parts, step)
            self.steps[path] = step
        return step

    def apply(self, entry: Entry) -> None:
        if handler := _HANDLERS.get(type(entry.event)):
            handler(self, entry, entry.event)
        if is_sign_of_life(entry.event):
            self._last_alive = entry.at

    def failed_steps(self) -> tuple[list[StepProgress], list[StepProgress]]:
        """The top steps that a person rejected, which is final, and those that a resume would try again."""
        failed = [step for step in self.steps.values() if step.given_up and not (step.parent or step.final)]
        rejected = {step.path for step in failed if any(part.rejected for part in (step, *step.within()))}
        return [s for s in failed if s.path in rejected], [s for s in failed if s.path not in rejected]

    def interrupt(self) -> None:
        """Note that the owner died, some time after its last event."""
        self._halt(Status.INTERRUPTED, self._last_alive)

    def count_lost(self, calls: Iterable[CallRow]) -> None:
        """Count the calls that a dead owner had in flight, as whoever takes the run over will."""
        for call in calls:
            self.apply(Entry(call.run_id, call.path, ledger.finished(call), call.started_at))

    def _halt(self, status: Status, at: float) -> None:
        self.status = status
        if self.running_since is not None:
            self.duration += max(0.0, at - self.running_since)
            self.running_since = None
        if status != Status.COMPLETED:
            _stop_running(
                self.steps.values(),
                Status.CANCELLED if status == Status.CANCELLED else Status.INTERRUPTED,
                at,
            )

    def _unsettled(self) -> Iterator[StepProgress]:
        """The steps that are not final, with their parts unless the step is still `given_up` once yielded."""
        found = [step for step in self.steps.values() if not step.parent]
        for step in found:
            if not step.final:
                yield step
                found += () if step.given_up else step.parts

    def _run_created(self, entry: Entry, event: e.RunCreated) -> None:
        self.created = event

    def _turn_recalled(self, entry: Entry, event: e.TurnRecalled) -> None:
        self.recalled = event

    def _run_resumed(self, entry: Entry, event: e.RunResumed) -> None:
        self.budget_given |= event.budget_given
        for step in self._unsettled():
            step.given_up = False

    def _run_started(self, entry: Entry, event: e.RunStarted) -> None:
        if self.status is Status.RUNNING:
            self.interrupt()
        self.status, self.running_since, self.stopped = Status.RUNNING, entry.at, _NOT_STOPPED
        for step in self._unsettled():
            if not step.given_up and step.status is not Status.WAITING:
                step.status, step.reason, step.needs_user = Status.PENDING, None, False

    def _run_stopped(self, entry: Entry, event: e.RunStopped) -> None:
        self.stopped = event
        self._halt(event.status, self._last_alive if event.unattended else entry.at)

    def _step_started(self, entry: Entry, event: e.StepStarted) -> None:
        step = self.step(entry.step)
        step.halt(entry.at)
        step.status, step.running_since, step.reason = Status.RUNNING, entry.at, None
        step.attempts = step.failures + 1
        step.started_at = step.started_at or entry.at

    def _attempt_failed(self, entry: Entry, event: e.AttemptFailed) -> None:
        step = self.step(entry.step)
        step.error = event.error
        step.failures += 1
        step.streak += 1
        _stop_running(parts := step.within(), Status.CANCELLED, entry.at)
        for part in parts:
            part.given_up = False

    def _step_finished(self, entry: Entry, event: e.StepFinished) -> None:
        step = self.step(entry.step)
        step.halt(entry.at)
        step.status, step.output, step.error = event.status, event.output, event.error
        step.reason, step.key, step.writes = event.reason, event.key, event.writes
        step.model, step.continued = event.model or step.model, event.continued
        step.needs_user, step.permanent, step.queued = event.needs_user, event.permanent, event.queued
        for request in step.requests:
            request.open = request.id in event.asked
        if step.status is Status.FAILED:
            step.failures, step.streak, step.given_up = step.attempts, 0, True
            _stop_running(step.within(), Status.CANCELLED, entry.at)

    def _call_started(self, entry: Entry, event: e.CallStarted) -> None:
        self.step(entry.step).model = event.model
        if event.model not in (models := self.agents.setdefault(event.agent, [])):
            models.append(event.model)

    def _call_finished(self, entry: Entry, event: e.CallFinished) -> None:
        own = self.step(entry.step)
        own.calls = _with(own.calls, event.call)
        self.spend.add(event)
        step: StepProgress | None = own
        while step:
            if step.spend is _NOTHING:
                step.spend = Spend()
            step.spend.add(event)
            step = self.steps.get(step.parent)

    def _routed(self, entry: Entry, event: e.Routed) -> None:
        step = self.step(entry.step)
        step.routing = _with(step.routing, event)

    def _warning(self, entry: Entry, event: e.Warned) -> None:
        step = self.step(entry.step)
        step.warnings = _with(step.warnings, event.message)

    def _approval_requested(self, entry: Entry, event: e.ApprovalRequested) -> None:
        self.requests[event.id] = request = ApprovalRequest(
            event.id,
            entry.step,
            event.text,
            event.key,
            entry.at,
            event.edit,
            event.deadline,
            event.on_timeout,
        )
        step = self.step(entry.step)
        step.requests = _with(step.requests, request)

    def _state_started(self, entry: Entry, event: e.StateStarted) -> None:
        self.defaults[entry.step] = event.defaults

    def _approval_decided(self, entry: Entry, event: e.ApprovalDecided) -> None:
        self.requests[event.id].decision = event.verdict


# Each type of event is folded by the method that has its name, if there is one.
_HANDLERS = {kind: getattr(Progress, f"_{kind.type}", None) for kind in BaseEvent.__subclasses__()}


def is_sign_of_life(event: BaseEvent) -> bool:
    """Whether the run's owner wrote it. A lost call's event is written by whoever finds the owner dead."""
    return not isinstance(event, e.CallFinished) or (event.reply is not None and not event.job)


def _with(items: Sequence[T], item: T) -> list[T]:
    """Most steps have none of these, so each list is made when it is first needed."""
    grown = items if isinstance(items, list) else []
    grown.append(item)
    return grown


def _stop_running(steps: Iterable[StepProgress], status: Status, at: float) -> None:
    for step in steps:
        if step.status == Status.RUNNING:
            step.halt(at)
            step.status = status

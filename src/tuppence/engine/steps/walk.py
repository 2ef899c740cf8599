"""Executing a list of steps, with `when`, `for_each`, `repeat`, `on_error` and nesting.

A resumed run comes through here from the top. Whatever has a final record gives that record at once.
"""

import asyncio
from collections import ChainMap
from collections.abc import Awaitable, Callable
from dataclasses import replace

from tuppence.engine.context import RunContext
from tuppence.engine.outcome import Outcome, unfinished
from tuppence.engine.progress import StepProgress
from tuppence.engine.start import nano_budget
from tuppence.engine.state.typed import StateType
from tuppence.engine.state.writes import Writes, refuse_conflicts
from tuppence.engine.steps import kinds, retries
from tuppence.engine.steps.attempt import Attempt
from tuppence.engine.steps.pool import TaskPool
from tuppence.engine.steps.scheduler import Decision, Scheduler
from tuppence.engine.steps.scope import Scope, StepInstance
from tuppence.engine.steps.writing import declared_writes, with_writes
from tuppence.errors import StepError
from tuppence.events import StateStarted, Write
from tuppence.json_types import Json
from tuppence.money import to_nano
from tuppence.status import Status
from tuppence.store.spending.accounts import Account, merged
from tuppence.workflow.definition import Definition
from tuppence.workflow.templates import evaluate
from tuppence.workflow.values import excess, kind_of, size_of

MAX_ITEMS = 100_000
MAX_ITEMS_TEXT = 100_000_000


async def run_scope(scope: Scope, output: Json) -> Outcome:
    run, ids, walk = scope.run, scope.graph.ids, _Walk(scope)
    if scope.writes:  # before any step runs, so that a conflict is found in whichever order they are replayed
        for node, id in enumerate(ids):
            if (known := run.progress.steps.get(scope.prefix + id)) and known.final:
                scope.writes.add(node, known.writes)
    pool = TaskPool(run, walk.execute, run.definition.concurrency, walk.settled, walk.only_needs_a_slot)
    outcomes = await pool.run(walk.begin())
    if stopped := unfinished((ids[node], outcomes[node]) for node in sorted(outcomes)):
        return stopped
    try:
        return Outcome(Status.COMPLETED, scope.output(output))
    except StepError as error:
        return Outcome(Status.FAILED, error=f"output: {error}")


class _Walk:
    """Carries out the scheduler's decisions for one scope."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._scheduler = scope, Scheduler(scope.graph)

    def begin(self) -> list[int]:
        return self._act(self._scheduler.begin())

    def execute(self, node: int) -> Awaitable[Outcome]:
        return _step(self._scope.at(node))

    def settled(self, node: int, outcome: Outcome) -> list[int]:
        result = (
            Status.SKIPPED
            if outcome.status == Status.SKIPPED
            else Status.COMPLETED
            if outcome.settled
            else Status.FAILED
        )
        return self._act(self._scheduler.settle(node, result))

    def only_needs_a_slot(self, node: int) -> bool:
        step = self._scope.steps[node]
        return step.kind in retries.TAKES_A_SLOT and step.when is None and step.for_each is None

    def _act(self, decisions: list[Decision]) -> list[int]:
        scope, starting = self._scope, []
        for node, action, cause in decisions:
            if action == "start":
                starting.append(node)
            elif cause is not None:
                _finish(scope.at(node), Outcome(Status.BLOCKED, reason=f"{scope.graph.ids[cause]} failed"))
            else:
                at = scope.at(node)
                skipped = Outcome(Status.SKIPPED, reason="all of its dependencies were skipped")
                _compare(at, _recorded(at) or _finish(at, skipped))
        return starting


def start_state(run: RunContext, definition: Definition, path: str) -> tuple[StateType | None, Writes | None]:
    if not definition.state:
        return None, None
    state_type = StateType(definition)
    if path not in run.progress.defaults and (fresh := state_type.fresh_defaults()):
        run.journal.append(path, StateStarted(fresh))
    return state_type, state_type.unwritten(run.progress.defaults.get(path))


async def _step(at: StepInstance) -> Outcome:
    outcome = _recorded(at)
    if not outcome:
        outcome = await _guarded(at, _fresh_step)
        if outcome.writes and (writes := at.scope.writes):
            try:
                writes.check(at.node, outcome.writes)
                writes.add(at.node, outcome.writes)
            except StepError as conflict:
                outcome = Outcome(Status.FAILED, error=str(conflict))
        _finish(at, outcome)
    _compare(at, outcome)
    return outcome


async def _fresh_step(at: StepInstance) -> Outcome:
    step = at.step
    if step.once and (kept := at.run.kept.get(at.path)):
        return Outcome(Status.COMPLETED, reason="kept from the conversation's first turn", **kept)
    if step.when is not None and not evaluate(step.when, at):
        return Outcome(Status.SKIPPED, reason=f"`{step.when}` is false")
    return await (_items(at) if step.for_each is not None else _instance(at))


async def _items(at: StepInstance) -> Outcome:
    items = evaluate(at.step.for_each, at)
    items = [] if items is None else items
    if not isinstance(items, list):
        raise StepError(f"for_each needs a list, and `{at.step.for_each}` is {kind_of(items)}")
    if len(items) > MAX_ITEMS:
        raise StepError(
            f"for_each has {len(items):,} items; the limit is {MAX_ITEMS:,}. Use `tuppence batch`"
        )

    room = MAX_ITEMS_TEXT
    if len(items) > 1:
        at.run.fan_outs.add(at.path)

    async def one(index: int) -> Outcome:
        nonlocal room
        if room < 0:
            return Outcome(Status.FAILED)
        item = at.part(f"[{index}]", item=items[index])
        outcome = _recorded(item) or _finish(item, await _guarded(item, _instance))
        room -= size_of(outcome.output)
        return outcome

    retries.announce(at)
    # A step's own `concurrency` may be there to keep its items in order, so a retry keeps its place.
    strict = bool(at.step.concurrency) or at.step.kind not in retries.TAKES_A_SLOT
    pool = TaskPool(at.run, one, at.step.concurrency or at.definition.concurrency, strict=strict)
    by_index = await pool.run(range(len(items)))
    if room < 0:
        raise StepError(
            f"the items' outputs take more than {MAX_ITEMS_TEXT:,} characters together. Use `tuppence batch`"
        )
    outcomes = [by_index[index] for index in range(len(items))]
    if stopped := unfinished((f"item {index}", outcome) for index, outcome in enumerate(outcomes)):
        return stopped
    refuse_conflicts((outcome.writes for outcome in outcomes), at.definition.reducers)
    failed = sum(outcome.continued for outcome in outcomes)
    whole = Outcome(
        Status.COMPLETED,
        [outcome.output for outcome in outcomes],
        reason=f"{failed} of {len(items)} items failed and are null" if failed else None,
        writes=[write for outcome in outcomes for write in outcome.writes],
    )
    return with_writes(at, whole, declared_writes(at, whole_list=True))


def _instance(at: StepInstance) -> Awaitable[Outcome]:
    return _rounds(at) if at.step.repeat else retries.run(at, _body)


async def _rounds(at: StepInstance) -> Outcome:
    repeat = at.step.repeat
    assert repeat
    retries.announce(at)
    previous, changed, writes = None, at.changed, list[Write]()
    for number in range(1, repeat.max + 1):
        round = replace(
            at.part(f"#{number}", previous=previous), earlier_rounds=tuple(writes), changed=changed
        )
        outcome = _recorded(round) or _finish(round, await retries.run(round, _body))
        if not outcome.settled:
            return unfinished([(f"round {number}", outcome)]) or outcome
        replaced = {field for _, field, _ in outcome.writes if field not in at.definition.reducers}
        writes = [*(write for write in writes if write[1] not in replaced), *outcome.writes]
        previous, changed = outcome.output, changed or _differs(round, outcome)
        inner = {
            step.id: at.run.progress.steps[f"{round.path}/{step.id}"].output for step in at.step.steps or ()
        }
        after = replace(round, own={**round.own, **inner, "output": previous}, earlier_rounds=writes)
        if repeat.until is not None and evaluate(repeat.until, after):
            return Outcome(Status.COMPLETED, previous, model=outcome.model, writes=writes)
    reason = repeat.until and f"stopped at the limit of {repeat.max} rounds with `{repeat.until}` still false"
    return Outcome(Status.COMPLETED, previous, reason=reason, model=outcome.model, writes=writes)


async def _body(at: StepInstance, attempt: Attempt) -> Outcome:
    if at.step.kind not in ("steps", "workflow"):
        outcome = await kinds.KINDS[at.step.kind](at, attempt)
    else:
        scope = _nested(at, attempt)
        outcome = await run_scope(scope, at.step.workflow.output if at.step.workflow else at.step.output)
        if scope.outer and scope.writes and outcome.settled:
            outcome.writes = scope.writes.in_order()
    if outcome.output and (too := excess(outcome.output)):
        raise StepError(f"the step's output {too}")
    return with_writes(at, outcome, declared_writes(at)) if outcome.settled and at.scope.writes else outcome


def _nested(at: StepInstance, attempt: Attempt) -> Scope:
    step, outer, given = at.step, at.scope, at.input()
    scope = replace(
        outer,
        prefix=f"{at.path}/",
        given=given,
        attributes=at.attributes,
        deadline=attempt.deadline if step.timeout else outer.deadline,
        retried=outer.retried or step.retry_policy is not None,
        changed=at.changed,
        changed_steps=set(),
    )
    if not (inner := step.workflow):
        writes = outer.writes and Writes(step.graph, at.state(), at.definition.reducers)
        input = outer.input if step.input is None else given
        return replace(scope, steps=step.steps or (), graph=step.graph, input=input, outer=at, writes=writes)
    accounts = list(outer.accounts)
    if inner.budget is not None:
        limit = None if at.run.progress.budget_given else to_nano(inner.budget)
        accounts.append(Account.of_run(at.run.id, limit, at.path))
    accounts.append(Account.of_workflow(inner.id, nano_budget(inner.daily_budget)))
    state_type, inner_writes = start_state(at.run, inner, at.path)
    return replace(
        scope,
        definition=inner,
        steps=inner.steps,
        graph=inner.graph,
        input=given,
        variables=inner.variables,
        attributes=ChainMap(dict(at.attributes), inner.metadata),
        accounts=merged(accounts),
        slots=(asyncio.Semaphore(inner.concurrency), *outer.slots)
        if "concurrency" in inner.model_fields_set
        else outer.slots,
        state_type=state_type,
        writes=inner_writes,
        outer=None,
    )


async def _guarded(at: StepInstance, body: Callable[[StepInstance], Awaitable[Outcome]]) -> Outcome:
    """Turns a fault in one of the step's expressions into its failure, and applies `on_error`."""
    try:
        outcome = await body(at)
    except StepError as error:
        outcome = Outcome(Status.FAILED, error=str(error))
    outcome.continued = (
        outcome.status == Status.FAILED and at.step.on_error == "continue" and not outcome.needs_user
    )
    return outcome


def _recorded(at: StepInstance) -> Outcome | None:
    if not (known := at.run.progress.steps.get(at.path)):
        return None
    if known.status == Status.WAITING and not at.run.revised and (requests := known.waits_for()):
        return Outcome(Status.WAITING, approvals=requests)
    return _outcome_of(known) if known.final or known.given_up else None


def _outcome_of(known: StepProgress) -> Outcome:
    return Outcome(
        known.status,
        known.output,
        known.error,
        model=known.model,
        writes=known.writes,
        continued=known.continued,
        needs_user=known.needs_user,
        permanent=known.permanent,
    )


def _finish(at: StepInstance, outcome: Outcome) -> Outcome:
    at.run.journal.append(at.path, outcome.event())
    return outcome


def _compare(at: StepInstance, outcome: Outcome) -> None:
    if at.run.earlier and (at.changed or _differs(at, outcome)):
        at.scope.changed_steps.add(at.node)


def _differs(at: StepInstance, outcome: Outcome) -> bool:
    """In a rerun, whether this instance ended otherwise than in the earlier run."""
    if not at.run.earlier:
        return False
    before = at.run.earlier.progress.steps.get(at.path)
    return not before or (before.status, before.output, [*map(list, before.writes)]) != (
        outcome.status,
        outcome.output,
        [*map(list, outcome.writes)],
    )

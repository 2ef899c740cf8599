"""Replays. Each is an ordinary run whose id follows from what it replays, so none is paid for twice."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from tuppence.batch.version import version_of
from tuppence.engine import stored
from tuppence.engine.listeners import Listener
from tuppence.engine.run import Run
from tuppence.engine.start import Start, models_used, nano_budget, refuse_unpriced
from tuppence.engine.stopping import explain, shared_shortfall
from tuppence.engine.stored import StoredRun
from tuppence.errors import TuppenceError, UsageError
from tuppence.evaluate.timing import seconds_of
from tuppence.events import REUSED, CallFinished, CallStarted, Entry, StepFinished
from tuppence.gate.routing import models_behind
from tuppence.json_types import Json, JsonObject
from tuppence.money import basis_of
from tuppence.providers import prices
from tuppence.providers.caching_rules import rules_of
from tuppence.providers.protocol import Usage
from tuppence.status import Status
from tuppence.store import ownership
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, runs
from tuppence.store.spending import accounts
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store
from tuppence.store.texts import digest, dumps
from tuppence.workflow.definition import Definition, ModelSpec
from tuppence.workflow.edited import product_of
from tuppence.workflow.editing import changed, with_budgets, with_daily_budgets
from tuppence.workflow.paths import place_of

T = TypeVar("T")
R = TypeVar("R")

# Replays run as another workflow, which keeps them out of its history, its conversations and its daily
# budget, and gives their spend a line of its own.
OPTIMIZE, EVAL = "optimize:", "eval:"
FIRST_ROWS = 10  # if none of these can be used, the rest are not paid for
_POLL_S = 0.2  # for a replay that another process has

Tell = Callable[[str, int, int], None]  # what is being done, rows done, rows in all


class BudgetSpent(TuppenceError):
    """The command's own budget cannot pay for the next call."""


class SharedBudgetSpent(BudgetSpent):
    """An entry of the configuration's `budgets` cannot."""


class StepAnswer(NamedTuple):
    """What one run of a step was asked, and what it gave."""

    prompt: str | None  # None if the call that it reused is no longer stored
    output: Json
    cost: int
    probability: float | None  # that its first model gave its own answer
    reasoned: bool


@dataclass(frozen=True)
class Replay:
    """`cost` is what such a run costs at today's prices, had none of its calls been reused."""

    run_id: str
    output: Any = None
    failure: str | None = None
    left_out: str | None = None  # why there is no telling how it would have ended
    cost: int = 0
    steps: JsonObject = field(default_factory=dict)  # the outputs of the outermost steps
    costs: Counter[str] = field(default_factory=Counter)  # by the path of each step that asked a model
    answers: dict[str, StepAnswer] = field(default_factory=dict)  # by the path of each of those steps
    asked: str = ""  # a hash of its requests
    completed: frozenset[str] = frozenset()  # those of the outermost steps that did
    needs_user: bool = False  # it failed for want of a key, of credit or of a program
    basis: str = "exact"  # of its cost
    seconds: float | None = None  # what such a run takes, had none of its calls been reused
    sources: Counter[str] = field(default_factory=Counter)  # its answered calls, by who answered

    def answers_at(self, place: str) -> list[StepAnswer]:
        return [answer for path, answer in self.answers.items() if place_of(path) == place]


class Variant:
    """A workflow with some choice of models, ready to be replayed."""

    def __init__(self, definition: Definition, prefix: str = OPTIMIZE, needs_prices: bool = True) -> None:
        if needs_prices:
            refuse_unpriced(definition)
        self.definition = definition
        # A configuration's cap on all calls binds replays too. No workflow or customer is charged for them.
        overall = [budget for budget in definition.every_budget if not (budget.covers or budget.attributes)]
        uncapped = with_budgets(with_daily_budgets(definition, lambda _: None), overall)
        self.renamed = changed(uncapped, id=prefix + definition.id)
        self.version = version_of(self.renamed)
        anywhere = [*definition.aliased_models().values(), *models_used(definition)]
        self._specs = {("", spec.model): spec for spec in anywhere} | {
            (place, spec.model): spec
            for place, step, owner in definition.walk()
            if step.kind == "agent" or step.model
            for spec in models_behind(owner, owner.agent_of(step).model)
        }
        agents = (
            (place, owner.agent_of(step)) for place, step, owner in definition.walk() if not step.for_each
        )
        self._of_one_turn = {place for place, agent in agents if not (agent.tools or agent.memory)}

    def price(self, path: str, call: CallFinished) -> int | None:
        """A cache would not have a new input, so its answer counts as a call. A student's does not."""
        if call.answered_by == "student":
            return 0
        spec = self._specs.get((place_of(path), call.model)) or self._specs.get(("", call.model))
        named = call.reply.get("model") if call.reply else None
        spec, usage = spec or ModelSpec(model=call.model), Usage(**call.usage)
        # One call writes a prefix for all the others, and whether it is among a few rows is only chance.
        if usage.cache_write_tokens and place_of(path) in self._of_one_turn and rules_of(spec).needs_mark:
            usage = replace(
                usage, cached_tokens=usage.cached_tokens + usage.cache_write_tokens, cache_write_tokens=0
            )
        cost = prices.cost(spec, usage, reply_model=named)
        if cost is None:
            return None if call.reused or call.answered_by else call.cost
        return cost + call.extra_cost


class Replays:
    """Makes replays, a few at a time, on one budget."""

    def __init__(self, store: Store, concurrency: int, tell: Tell, listener: Listener | None = None) -> None:
        self.store = store
        self.estimated = False  # some call's usage never arrived
        self.unpriced = False  # some call that was sent has no known cost
        self._concurrency, self._tell, self._listener = concurrency, tell, listener
        self._paid: dict[str, int] = {}
        self._prompts: dict[str, str] = {}  # by the request's hash, which is all that a reused call has
        self._pool = ""

    @property
    def spent(self) -> int:
        """On the replays that were needed, whenever they were made."""
        return sum(self._paid.values())

    def variant(self, definition: Definition) -> Variant:
        return Variant(definition)

    async def open(self, identity: Sequence[str], budget: float) -> None:
        await self._draw_on(f"optimize-{digest(dumps(identity))[:16]}", budget)

    async def _draw_on(self, pool: str, budget: float | None) -> None:
        """With no budget, the pool keeps any that it was given before."""
        self._pool, cap = pool, nano_budget(budget)

        def prepare(db: Connection) -> None:
            ownership.charge_dead_holders(db)
            if cap is not None:
                accounts.set_limit(db, Account.of_pool(pool), cap)

        await self.store.write(prepare)

    async def each(
        self,
        doing: str,
        items: Sequence[T],
        work: Callable[[T], Awaitable[R]],
        before: int = 0,
        total: int = 0,
    ) -> list[R]:
        """After a failure nothing more starts, but what is in flight ends: it is paid for.

        If the items are a part of `total`, the progress counts the `before` that are done.
        """
        done: dict[int, R] = {}
        failures: list[Exception] = []
        waiting = iter(enumerate(items))

        async def worker() -> None:
            for index, item in waiting:
                try:
                    done[index] = await work(item)
                except Exception as failure:
                    failures.append(failure)
                if failures:
                    return
                self._tell(doing, before + len(done), total or len(items))

        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._concurrency, len(items))):
                group.create_task(worker())
        if failures:
            raise failures[-1]  # the last to stop knows best what has been spent
        return [done[index] for index in range(len(items))]

    async def run(self, variant: Variant, start: Start, base: Replay | None = None) -> Replay:
        """`base` is the same row on the workflow as it is, whose results stand in for side effects."""
        definition = variant.renamed
        start = replace(start, rerun_of=base.run_id) if base else start
        start = replace(await self._identified(variant, start), pool=self._pool, replay=True)
        run_id = start.run_id or ""
        left_out = None
        try:
            if await self.store.write(lambda db: _submit(db, definition, start, run_id), locks=()):
                left_out = await self._execute(run_id, definition)
        except UsageError as refusal:  # the row cannot be a run: it is too large, say
            return Replay(run_id, left_out=str(refusal))
        found = await self.store.read(lambda db: StoredRun.load(db, run_id))
        self._paid[run_id] = found.row.cost
        replies = _replies(found.events)
        estimated = any(call.estimated for _, call in replies)
        unpriced = any(call.unpriced_units or variant.price(path, call) is None for path, call in replies)
        self.estimated |= estimated
        self.unpriced |= bool(found.progress.spend.unpriced)
        error = found.progress.stopped.error or f"the run was {found.row.status}"
        if shortfall := shared_shortfall(found.progress):
            if "refusal" in shortfall:  # by an entry of `budgets`, so a larger --budget would not help
                raise SharedBudgetSpent(shortfall["refusal"])
            raise BudgetSpent(explain(shortfall, found.progress.stopped.needed, "the budget"))
        # A function that gave its recorded result asked no model, though a real run of it does.
        recorded = {path for path, step in found.progress.steps.items() if step.reason == REUSED}
        costs = Counter[str]()
        if recorded:
            costs = base.costs if base else await self._recorded_costs(variant, start.rerun_of or "")
            costs = Counter({path: cost for path, cost in costs.items() if path in recorded})
        costs.update(_costs(variant, found.events))
        outermost = [step for step in found.progress.steps.values() if not step.parent]
        return Replay(
            run_id,
            output=product_of(definition, found.progress.stopped.output),
            failure=None if found.row.status == Status.COMPLETED or left_out else error,
            left_out=left_out,
            cost=costs.total(),
            steps={step.path: step.output for step in outermost},
            costs=costs,
            answers=await self._answers(found, costs, start.rerun_of),
            asked=digest(dumps(sorted((path, call.key) for path, call in replies) or run_id)),
            completed=frozenset(step.path for step in outermost if step.status == Status.COMPLETED),
            needs_user=any(step.needs_user for step in found.progress.steps.values()) and not left_out,
            basis=basis_of(estimated, unpriced),
            seconds=seconds_of(definition, found.progress, replies),
            sources=Counter(call.answered_by or ("reused" if call.reused else "sent") for _, call in replies),
        )

    async def _identified(self, variant: Variant, start: Start) -> Start:
        """With the id of its run."""
        given = [variant.version, start.input, start.variables, start.history, start.rerun_of]
        return replace(start, run_id=f"opt-{digest(dumps(given))[:24]}")

    async def _answers(
        self, run: StoredRun, costs: Counter[str], rerun_of: str | None
    ) -> dict[str, StepAnswer]:
        calls = defaultdict[str, list[CallFinished]](list)
        for path, call in _replies(run.events):
            calls[path].append(call)
        self._prompts |= _prompts(run.events)
        if rerun_of and any(first.key not in self._prompts for first, *_ in calls.values()):
            self._prompts |= await self.store.read(lambda db: _prompts(events.read(db, rerun_of)))
        return {
            path: StepAnswer(
                self._prompts.get(made[0].key or ""),
                run.progress.steps[path].output,
                costs[path],
                made[0].reply.get("probability") if made[0].reply else None,
                any(call.usage.get("reasoning_tokens") for call in made),
            )
            for path, made in calls.items()
        }

    async def _recorded_costs(self, variant: Variant, run_id: str) -> Counter[str]:
        return _costs(variant, await self.store.read(lambda db: events.read_replies(db, run_id)))

    async def _execute(self, run_id: str, definition: Definition) -> str | None:
        """Returns why the row must be left out, if it must."""
        while True:
            with contextlib.suppress(runs.RunBusy):
                result = await (run := Run(self.store, self._listener)).resume(run_id, definition=definition)
                break
            await asyncio.sleep(_POLL_S)
        if not result.approvals:
            return run.context.unreplayable
        await self.store.write(lambda db: stored.cancel(db, run_id))  # or it would wait in the inbox
        return f"{place_of(result.approvals[0].step)} waits for a person's approval"


def _prompts(found: Iterable[Entry]) -> dict[str, str]:
    """The last message of each request that was answered, by the request's hash."""
    by_call, by_hash = dict[str, str](), dict[str, str]()
    for event in (entry.event for entry in found):
        if isinstance(event, CallStarted):
            if "files" not in (asked := event.request["messages"][-1]):  # its text alone is no example
                by_call[event.call] = asked["content"]
        elif isinstance(event, CallFinished) and event.key and event.call in by_call:
            by_hash[event.key] = by_call[event.call]
    return by_hash


def _submit(db: Connection, definition: Definition, start: Start, run_id: str) -> bool:
    """Whether the replay has work left."""
    if not (row := runs.find(db, run_id)):
        stored.submit(db, definition, start)
        return True
    if row.status == Status.COMPLETED:
        return False
    # Going on after a bad reply would pay for it again, and give the model a second chance.
    ended = (entry.event for entry in events.read(db, run_id) if isinstance(entry.event, StepFinished))
    if row.status == Status.FAILED and any(step.dropped for step in ended):
        return False
    runs.set_pool(db, run_id, start.pool)
    runs.set_budget(db, run_id, nano_budget(definition.budget))
    return True


def _replies(found: Iterable[Entry]) -> list[tuple[str, CallFinished]]:
    """Each call that was answered, with the path of its step."""
    return [(e.step, e.event) for e in found if isinstance(e.event, CallFinished) and e.event.reply]


def _costs(variant: Variant, found: Iterable[Entry]) -> Counter[str]:
    costs = Counter[str]()
    for path, call in _replies(found):
        costs[path] += variant.price(path, call) or 0
    return costs

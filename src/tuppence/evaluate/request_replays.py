"""Replays of captured requests. Each goes through the gate whole, as the gateway would send it."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import NamedTuple

from tuppence.engine.listeners import Listener
from tuppence.engine.resources import shared_resources
from tuppence.engine.start import Start
from tuppence.errors import StepError
from tuppence.evaluate.captured import CapturedRequest
from tuppence.evaluate.replays import (
    BudgetSpent,
    Replay,
    Replays,
    SharedBudgetSpent,
    StepAnswer,
    Tell,
    Variant,
)
from tuppence.evaluate.samples import Sample
from tuppence.events import Routed
from tuppence.gate import budgets
from tuppence.gate.call import BudgetHeldByJobs, Call, OverBudget
from tuppence.gate.caller import Caller
from tuppence.gate.fallbacks import with_fallbacks
from tuppence.gate.routing import AskTeacher, Candidate, Routing, Unusable
from tuppence.json_types import Json
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import ModelError, Reply, ToolCall
from tuppence.providers.registry import provider_of
from tuppence.store import cache
from tuppence.store.cache import CachedAnswer, CacheQuery
from tuppence.store.database.backend import Connection
from tuppence.store.spending import ledger
from tuppence.store.spending.accounts import Account, AccountKind
from tuppence.store.spending.ledger import CallRow
from tuppence.store.store import Store
from tuppence.store.texts import digest, dumps
from tuppence.workflow.definition import Definition, ModelSpec, RetryPolicy, StudentRouter
from tuppence.workflow.frozen import as_data

STEP = "prompt"  # a variant's only step, whose model is asked
KEPT_S = 30 * 86_400.0
_USUAL_LIMIT = 4096  # the gate gives an answer less room than this only when the budget is nearly spent
_BAD_REQUEST = (400, 413, 422)


class _Paid(NamedTuple):
    reply: Reply
    call: str
    model: str
    cost: int
    extra_cost: int
    estimated: int
    reasoning_tokens: int

    def packed(self) -> bytes:
        reply = self.reply
        return dumps([reply.text, reply.finish, [*map(astuple, reply.tool_calls)], *self[1:]]).encode()

    @classmethod
    def unpacked(cls, stored: bytes) -> "_Paid":
        text, finish, calls, *rest = json.loads(bytes(stored))
        return cls(Reply(text, finish, tool_calls=tuple(ToolCall(*call) for call in calls)), *rest)


class _ReplayCaller(Caller):
    """It stores a reply in the transaction of its charge, so that none is paid for twice."""

    overhead_if_answered = overhead_if_unanswered = ledger.REPLAY

    def __init__(
        self, store: Store, workflow: str, key: str, captured: CapturedRequest, spent: dict[str, int]
    ) -> None:
        super().__init__(store, workflow, STEP)
        self._key, self._captured, self._spent = key, captured, spent
        self.paid: _Paid | None = None

    def cache_policy(self, spec: ModelSpec) -> None:
        """A model is being measured, so it must answer."""

    def settle(
        self, call: Call, charged: CallRow, end: Reply | str, effect: Callable[[Connection], None]
    ) -> None:
        self._spent[charged.id] = cost = charged.cost or 0
        if isinstance(end, str) or (end.finish == "length" and self._was_squeezed(call)):
            super().settle(call, charged, end, effect)
            return
        reply, now = self._captured.as_given(end), time.time()
        beyond = charged.extra_cost, charged.estimated, charged.reasoning_tokens
        self.paid = _Paid(reply, charged.id, charged.model, cost, *beyond)
        kept = CachedAnswer(self._key, self.workflow, now, now, now + KEPT_S, self.paid.packed())

        def both(db: Connection) -> None:
            effect(db)
            cache.put(db, kept)

        super().settle(call, charged, end, both)

    def _was_squeezed(self, call: Call) -> bool:
        request: Forwarded = self._captured.request
        stated = call.model.max_tokens or any(map(request.body.get, request.api.limit_keys))
        usual = min(_USUAL_LIMIT, provider_of(call.model).output_limit)
        return not stated and 0 < call.request.max_tokens < usual


@dataclass
class _RouterView:
    """What a router sees of a request, as on the gateway."""

    definition: Definition
    captured: CapturedRequest
    path: str = STEP

    def __getitem__(self, name: str) -> Json:
        attributes: Json = defaultdict(type(None), self.captured.attributes)
        return {"input": self.captured.request.prompt, "attributes": attributes}[name]

    def calls_of(self, name: str) -> list[str]:
        return []


class RequestReplays(Replays):
    """Any other row, such as a judge's, is replayed as a run."""

    def __init__(self, store: Store, concurrency: int, tell: Tell, listener: Listener | None = None) -> None:
        super().__init__(store, concurrency, tell, listener)
        self._requests: dict[str | None, CapturedRequest] = {}
        self._refusals: set[str | None] = set()
        self._as_captured: dict[str, tuple[ModelSpec, _Paid]] = {}

    def reuse(self, captured: CapturedRequest, spec: ModelSpec, cost: int) -> None:
        """The app's own answer is this model's, so a router that moves up to it need not ask again."""
        self._as_captured[captured.key] = spec, _Paid(captured.reply, "", spec.model, cost, 0, 0, 0)

    def sample_of(self, captured: CapturedRequest) -> Sample:
        self._requests.setdefault(captured.key, captured)
        return Sample(captured.key, captured.task())

    def was_turned_down(self, replay: Replay) -> bool:
        """For something in the request, such as a setting that the model does not take."""
        return replay.failure in self._refusals

    async def run(self, variant: Variant, start: Start, base: Replay | None = None) -> Replay:
        if not (captured := self._requests.get(start.rerun_of)):
            return await super().run(variant, start, base)
        definition, costs, reasoning = variant.renamed, Counter[str](), list[int]()

        async def candidate(spec: ModelSpec, last: bool) -> Candidate:
            current, paid = self._as_captured.get(captured.key, (None, None))
            if not (paid and spec == current):
                paid = await self._kept_or_asked(definition, spec, captured)
            reasoning.append(paid.reasoning_tokens)
            costs[STEP] += paid.cost - paid.extra_cost
            try:
                return Candidate(captured.answer_in(paid.reply, last), paid.model, [paid.call])
            except ValueError as fault:
                raise Unusable(f"{paid.model}: {fault}", [paid.call]) from None

        routing = Routing(
            _RouterView(definition, captured), captured.request.prompt, candidate, _routed, _teacher
        )
        try:
            output = (await routing.route(definition.steps[0].model)).output
        except OverBudget as refusal:
            shared = refusal.balance.account.kind is AccountKind.BUDGET
            cause = str(refusal) if isinstance(refusal, BudgetHeldByJobs) else refusal.cause
            raise (SharedBudgetSpent if shared else BudgetSpent)(cause) from None
        except StepError as error:
            if (
                isinstance(error, ModelError)
                and error.kind == "permanent"
                and error.rejection
                and error.rejection.status in _BAD_REQUEST
            ):
                self._refusals.add(str(error))
            return Replay("", failure=str(error), cost=costs.total(), costs=costs)
        said = StepAnswer(None, output, costs.total(), None, any(reasoning))
        return Replay("", output, cost=said.cost, costs=costs, answers={STEP: said})

    async def _kept_or_asked(
        self, definition: Definition, spec: ModelSpec, captured: CapturedRequest
    ) -> _Paid:
        models = with_fallbacks(definition, spec)
        key = digest(json.dumps([definition.id, captured.key, *map(as_data, models)], default=str))
        wanted = CacheQuery(key, time.time(), KEPT_S, 0.0, None)
        if found := await self.store.read(lambda db: cache.find(db, wanted)):
            paid = _Paid.unpacked(found.answer)
        else:
            await budgets.register(self.store, definition.every_budget, definition.id)
            accounts = [Account.of_pool(self._pool), *budgets.accounts_for(definition.every_budget, {})]
            caller = _ReplayCaller(self.store, definition.id, key, captured, self._paid)
            await self._send(Call(captured.request, spec, accounts, fallbacks=models[1:]), caller)
            if not caller.paid:
                raise BudgetSpent("what is left of the budget cut an answer short")
            paid = caller.paid
        self._paid[paid.call] = paid.cost
        self.estimated |= bool(paid.estimated)
        return paid

    async def _send(self, call: Call, caller: Caller) -> None:
        """An app's SDK would try again, so a passing fault does not count against the model."""
        policy = RetryPolicy()
        async with shared_resources() as resources:
            for attempt in range(1, policy.max_attempts + 1):
                try:
                    await resources.gate(self.store).call(call, caller)
                    return
                except ModelError as error:
                    if error.permanent or attempt == policy.max_attempts:
                        raise
                    await asyncio.sleep(policy.initial_delay * policy.backoff_multiplier ** (attempt - 1))


async def _routed(decision: Routed, overhead: list[str], kind: int) -> None:
    """All of a replay's calls are overhead already."""


async def _teacher(router: StudentRouter, ask_teacher: AskTeacher) -> Candidate:
    return await ask_teacher("a replay measures models")

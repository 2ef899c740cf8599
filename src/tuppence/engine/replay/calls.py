"""A step's model call: answered from the journal if it can be, and otherwise sent through the gate."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from tuppence.agents.host import Asker
from tuppence.engine.context import RunContext
from tuppence.engine.deadline import Deadline
from tuppence.engine.job_calls import OVERDUE, SCHEMA
from tuppence.engine.replay.records import (
    replay_hash,
    reply_from,
    reply_record,
    request_record,
    unsent_record,
)
from tuppence.engine.resources import stand_ins
from tuppence.events import CallFinished, CallKey, CallStarted, Loading, TextStreamed, Ticket
from tuppence.gate.cache_keys import narrowed, next_key
from tuppence.gate.call import Answer, Call, Queued
from tuppence.gate.caller import Caller, new_call_id, write_unsent
from tuppence.json_types import JsonObject
from tuppence.providers.protocol import FailedInJob, FaultKind, Reply
from tuppence.store.database.backend import Connection
from tuppence.store.journal import Effect
from tuppence.store.spending import ledger
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.unsent import UnsentCall
from tuppence.workflow.cache_setting import Cache, CachePolicy, policy_of
from tuppence.workflow.definition import ModelSpec
from tuppence.workflow.paths import later_rounds

T = TypeVar("T")


class JournaledCall(Caller):
    """Its hold is written with a `call_started` event, and its charge with a `call_finished` event."""

    in_a_run = True
    step_cache: Cache | None = None

    def __init__(
        self,
        run: RunContext,
        path: str,
        call: Call,
        key: CallKey,
        asker: Asker,
        deadline: Deadline,
        stalled: set[str],
    ) -> None:
        super().__init__(run.store, run.definition.id, path)
        self._run, self._call, self._key, self._asker, self._deadline = run, call, key, asker, deadline
        self.run_id, self.stalled, self.exhausted = run.id, stalled, run.exhausted
        self.pool, self.can_wait = run.pool, not run.replay  # the optimiser needs its answers now
        self.reuse_hint = asker.reuse_hint._replace(alone=run.alone)
        self.scope = (run.key_name, *later_rounds(path), *map(repr, stand_ins[-1:]))
        self.notify = run.notify
        self.fresh_since = run.progress.created.fresh_since or 0.0
        if run.replay:
            self.overhead_if_answered = self.overhead_if_unanswered = ledger.REPLAY
        elif asker.on_trial:
            self.overhead_if_unanswered = ledger.PASSED_OVER

    async def answer(self) -> Answer:
        if isinstance(recorded := self._run.recorded.find(self.path, self._key), CallFinished):
            cache_key = self._count_as_asked(source := self._source_of(recorded))
            # An earlier attempt may have marked the call as overhead. This one will too, if it discards it.
            with self.waiting():
                await self.store.write(partial(ledger.unmark_failed, id=recorded.call), locks=())
        elif self._run.job_calls and self._run.job_calls.waits(self.path, self._key):
            self._count_as_asked(self._call.model)
            raise Queued("the call waits in a batch job")  # whichever tier its model has by now
        elif recorded := self._from_earlier_run():
            cache_key = self._count_as_asked(source := self._source_of(recorded))
        else:
            return await self._run.gate.call(self._call, self)
        assert recorded.reply
        # A reply that reached its limit shows what that was, even if its model is no longer configured.
        limit = self._call.to(source).request.max_tokens if source else recorded.usage["output_tokens"]
        answer = Answer(reply_from(recorded.reply), recorded.model, recorded.call, limit)
        return answer._replace(cache_key=cache_key) if cache_key else answer

    def _count_as_asked(self, source: ModelSpec | None) -> str | None:
        """As the gate would, so that the step's next identical call is not given this one's answer."""
        if not (source and (policy := self.cache_policy(source))):
            return None
        call = self._call.to(source)
        return narrowed(next_key(call, self), call, policy)

    def _from_earlier_run(self) -> CallFinished | None:
        earlier, key = self._run.earlier, self._key
        if not earlier or self._run.recorded.was_dropped(self.path, key):
            return None
        for found in earlier.recorded.take(self.path, key):
            if isinstance(found, CallFinished) and self._source_of(found):
                if self._run.replay and not _shows_its_model(found):
                    continue
                reused = replace(
                    found, call=new_call_id(), n=key.number, cost=0, estimated=False, reused=True, saved=None
                )
                self._run.journal.append(self.path, reused)
                return reused
        return None

    def _source_of(self, recorded: CallFinished) -> ModelSpec | None:
        """The model or fallback that gave a reply, if it would be asked the same thing today."""
        call = self._call
        if recorded.fallback:
            return next((m for m in call.fallbacks if replay_hash(call.to(m)) == recorded.fallback), None)
        # Database format 1 has only the name of a fallback.
        return next((m for m in (call.model, *call.fallbacks) if m.model == recorded.model), None)

    async def hold(self, call: Call, worst_case: CallRow, take: Callable[[Connection], T | None]) -> T | None:
        request = request_record(call.request)
        ticket = self._ticket(call) if call.model.tier == "batch" else None
        started = CallStarted(
            worst_case.id, worst_case.model, self._asker.agent, worst_case.cost, request, ticket
        )
        return await self._run.journal.append_unless(self.path, started, take)

    def settle(self, call: Call, charged: CallRow, end: Reply | str, effect: Effect) -> None:
        if isinstance(end, str):
            self._run.journal.append(self.path, ledger.finished(charged, end), effect)
            return
        hash, number = self._key
        finished = replace(
            ledger.finished(charged),
            key=hash,
            n=number,
            reply=reply_record(end),
            fallback=self._fallback(call),
            duration=charged.duration if self._run.replay else 0,
        )
        self._run.journal.append(self.path, finished, effect)
        self.warn_once(end.warnings)

    def ticket(self, call: Call) -> JsonObject:
        return cast(JsonObject, self._ticket(call))

    def _ticket(self, call: Call) -> Ticket:
        return Ticket(key=self._key.hash, n=self._key.number, fallback=self._fallback(call))

    def is_overdue(self, call: Call) -> bool:
        known = self._run.job_calls
        failed = known.failure(self.path, self._key, self._fallback(call)) if known else None
        if failed and failed.fault != OVERDUE:
            kind = "permanent" if failed.fault == SCHEMA else failed.fault
            raise FailedInJob(failed.error or "", cast(FaultKind, kind))
        return failed is not None

    def job_refused_schema(self, call: Call) -> bool:
        known = self._run.job_calls
        return bool(known and known.refused_schema(self.path, self._key, self._fallback(call)))

    def cache_policy(self, spec: ModelSpec) -> CachePolicy | None:
        """The optimiser and `eval --fresh` measure models, so they neither read nor fill the cache."""
        if self._run.replay and (self.fresh_since or not self._run.progress.created.evaluates):
            return None
        return policy_of(self.step_cache, self._asker.cache, spec.cache)

    def accepts(self, reply: Reply) -> bool:
        return super().accepts(reply) and (not self._asker.accepts or self._asker.accepts(reply))

    async def record_unsent(
        self, call: Call, row: UnsentCall, reply: Reply, also: Effect | None = None
    ) -> None:
        journal, (hash, number) = self._run.journal, self._key
        journal.append(
            self.path, CallStarted(row.id, row.model, self._asker.agent, 0, request_record(call.request))
        )
        if reply.text:
            self.on_text(row.id, reply.text)
        finished = replace(unsent_record(row, reply), key=hash, n=number, fallback=self._fallback(call))
        journal.append(self.path, finished, partial(write_unsent, row, also))
        await journal.sync()

    def _fallback(self, call: Call) -> str | None:
        """The hash of a fallback's request. The first model on another tier is no fallback."""
        if call.model is self._call.model or (hash := replay_hash(call)) == self._key.hash:
            return None
        return hash

    def sync(self) -> asyncio.Future[None]:
        return self._run.journal.sync()

    async def checkpoint(self) -> None:
        await self._run.drain.checkpoint(self._deadline)

    def waiting(self) -> contextlib.AbstractContextManager[object]:
        return self._deadline.waiting()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        with self._deadline.working(), self._run.drain.working():
            yield

    def on_progress(self, what: str, done: int, total: int | None) -> None:
        self._run.announce(self.path, Loading(what, done, total))

    def on_text(self, call_id: str, text: str) -> None:
        if self._run.listeners:
            asker = self._asker
            self._run.announce(self.path, TextStreamed(call_id, text, asker.tentative, asker.unless_tools))

    def warn(self, message: str) -> None:
        self._run.warn(self.path, message)

    def warn_once(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._run.recorded.warnings:
                self.warn(message)


def _shows_its_model(call: CallFinished) -> bool:
    """Whether the optimiser can learn from a call what its model answers, and at what price."""
    return not call.answered_by or (call.answered_by == "cache" and any(call.usage.values()))

"""A client's request as a caller of the gate, and the gate's answer as that client's reply."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pydantic_core import to_json

from tuppence.agents import structured
from tuppence.agents.forwarded import output_of, with_bare_json
from tuppence.gate.call import Call
from tuppence.gate.caller import Caller, write_unsent
from tuppence.json_types import JsonObject
from tuppence.money import NANO
from tuppence.providers import prices
from tuppence.providers.forwarding.apis import CHAT, EMBEDDINGS
from tuppence.providers.forwarding.cacheability import depends_on_state
from tuppence.providers.forwarding.request import EVENTS, JSON, LIMIT_HEADER, Forwarded, ForwardedReply
from tuppence.providers.forwarding.signed_turns import SIGNED_TURNS
from tuppence.providers.forwarding.writing import ChatWriter, written
from tuppence.providers.protocol import RawHeaders, Reply
from tuppence.server.gateway.cache_control import CacheTerms
from tuppence.server.gateway.outlet import ClientOutlet
from tuppence.server.gateway.recording import RequestOrigin, SpanRecorder, content_of, span_of, span_of_unsent
from tuppence.server.gateway.stored import with_ids
from tuppence.store.database.backend import Connection
from tuppence.store.journal import Effect
from tuppence.store.spending import ledger
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.store import Store
from tuppence.store.tracing import spans
from tuppence.tracing.ids import new_id
from tuppence.workflow.cache_setting import CachePolicy, policy_of
from tuppence.workflow.definition import ModelSpec

T = TypeVar("T")

CACHE_HEADER = b"x-tuppence-cache"
STORED_S = 29 * 86_400.0  # an app may go on from a response's id, which its provider keeps for 30 days


class GatewayCaller(Caller):
    """Without an `outlet` its answer is on trial, and nothing of it goes to the client yet."""

    def __init__(
        self,
        store: Store,
        recorder: SpanRecorder,
        origin: RequestOrigin,
        request: Forwarded,
        outlet: ClientOutlet | None,
        capture: bool,
        terms: CacheTerms,
    ) -> None:
        super().__init__(store, origin.app)
        self._recorder, self._origin, self._request, self._outlet = recorder, origin, request, outlet
        self._capture, self._placed_at, self.scope = capture, 0.0, (origin.key_name,)
        self._terms, self._cache_note = terms, list[tuple[bytes, bytes]]()
        self._writer: ChatWriter | None = None  # for a request that was translated
        self.notes: list[tuple[bytes, bytes]] = []
        self.reply: tuple[RawHeaders, bytes] | None = None  # the headers, and the body or the stream's rest
        if not outlet:
            self.overhead_if_unanswered = ledger.PASSED_OVER

    @property
    def committed(self) -> bool:
        return bool(self._outlet and self._outlet.started)

    def place(self) -> tuple[str, str, str, str, str]:
        """The id is one that its span leads to."""
        origin, span, self._placed_at = self._origin, f"{new_id():016x}", time.time()
        id = spans.call_id(origin.trace, span, self._placed_at, metered=True)
        return id, origin.trace, origin.app, origin.step, span

    async def hold(self, call: Call, worst_case: CallRow, take: Callable[[Connection], T | None]) -> T | None:
        self.notes = [*_notes_on(worst_case), *self._cache_note]
        body, self._writer = self._request.body, None
        if not isinstance(call.request, Forwarded):
            self._writer = ChatWriter(call.model.name, body)
            if call.request.max_tokens not in map(body.get, self._request.api.limit_keys):
                self.notes.append((LIMIT_HEADER, b"%d" % call.request.max_tokens))
        if (refusal := await super().hold(call, worst_case, take)) is None and self._outlet:
            self._outlet.notes, self._outlet.input_counted = self.notes, None
            if self._writer and body.get("stream"):
                self._outlet.expect([EVENTS])
        return refusal

    def on_text(self, call_id: str, text: str) -> None:
        streams = self._request.body.get("stream")
        if streams and self._outlet and self._writer and (piece := self._writer.piece(text)):
            self._outlet.queue(piece)

    def charged_if_cut_off(self, call: Call, worst_case: CallRow) -> CallRow:
        """If the input was counted by then, only the output is taken at its most."""
        counted, request = self._outlet and self._outlet.input_counted, call.request
        if not (counted and isinstance(request, Forwarded) and request.bound.plain and worst_case.cost):
            return worst_case
        usage = replace(counted, output_tokens=worst_case.output_tokens)
        charge = prices.charge(call.model, usage)
        if charge.cost is None or charge.unpriced_units or charge.cost > worst_case.cost:
            return worst_case
        return worst_case.counted(usage)._replace(cost=charge.cost)

    def settle(
        self, call: Call, charged: CallRow, end: Reply | str, effect: Callable[[Connection], None]
    ) -> None:
        if isinstance(end, ForwardedReply) and isinstance(call.request, Forwarded):
            effect = with_ids(effect, call.request, call.model.name, end, self._origin.key_name)
        super().settle(call, charged, end, effect)
        span = span_of(self._origin, charged, self._placed_at, end)
        self._recorder.add(span._replace(content=content_of(self._request, end)) if self._capture else span)
        if isinstance(end, str):
            if self._outlet and not self._outlet.started:
                self._outlet.forget()
            return
        if charged.cost is not None and not (charged.estimated or charged.unpriced_units):
            self.notes.append((b"x-tuppence-cost", b"%d.%09d" % divmod(charged.cost, NANO)))
        self.reply = self._as_sent(end)
        if self._outlet:
            self._outlet.paid_for(*self.reply)

    def cache_policy(self, spec: ModelSpec) -> CachePolicy | None:
        self._cache_note = []
        if not (policy := policy_of(spec.cache, self._terms.default)):
            return None
        request, (no_store, self.fresh_since) = self._request, self._terms.of_the_client()
        lacking = not all(name in self._origin.attributes for name in policy.each)
        bypassed = no_store or lacking or depends_on_state(request, spec.name)
        self._cache_note = [(CACHE_HEADER, b"bypass" if bypassed else b"miss")]
        if bypassed:
            self.fresh_since = time.time()
        if request.api.is_stored(request.body):
            policy = policy._replace(seconds=min(policy.seconds, STORED_S))
        return None if bypassed else policy

    def accepts(self, reply: Reply) -> bool:
        if (
            not (isinstance(reply, ForwardedReply) or reply.tool_calls)
            and CHAT.answer_format(self._request.body) is not None
        ):
            reply = with_bare_json(reply)
        try:
            output_of(self._request, reply)
            for call in reply.tool_calls:
                structured.decode(call.arguments or "{}")
        except ValueError:
            return False
        return self._request.api is not EMBEDDINGS or reply.usage is not None

    async def record_unsent(
        self, call: Call, row: UnsentCall, reply: Reply, also: Effect | None = None
    ) -> None:
        await self.store.write(partial(write_unsent, row, also), locks=())
        span = span_of_unsent(self._origin, row)
        self._recorder.add(span._replace(content=content_of(self._request, reply)) if self._capture else span)
        self.notes = [*_notes_on(row), (b"x-tuppence-cost", b"0.000000000")]
        self.notes += [(CACHE_HEADER, b"hit")] if row.answered_by == "cache" else self._cache_note
        if isinstance(reply, ForwardedReply) or self._request.api is CHAT:
            self._writer = ChatWriter(call.model.name, self._request.body)
            self.reply = self._as_sent(reply)
        else:
            self.reply = _framed(written(self._request.api, self._request.body, call.model.name, reply))

    def _as_sent(self, reply: Reply) -> tuple[RawHeaders, bytes]:
        if isinstance(reply, ForwardedReply):
            return reply.headers, reply.body
        assert self._writer
        SIGNED_TURNS.keep(reply)
        self.notes += [(b"x-tuppence-warning", text.encode("ascii", "replace")) for text in reply.warnings]
        if self._writer.wants_json and not (self._writer.begun or reply.tool_calls):
            reply = with_bare_json(reply)
        return _framed(
            self._writer.rest(reply) if self._request.body.get("stream") else self._writer.whole(reply)
        )


def _notes_on(call: CallRow | UnsentCall) -> list[tuple[bytes, bytes]]:
    return [
        (b"x-tuppence-call", call.id.encode()),
        (b"x-tuppence-trace", call.run_id.encode()),
        (b"x-tuppence-model", call.model.encode("ascii", "replace")),
    ]


def _framed(reply: JsonObject | bytes) -> tuple[RawHeaders, bytes]:
    return ([EVENTS], reply) if isinstance(reply, bytes) else ([JSON], to_json(reply))

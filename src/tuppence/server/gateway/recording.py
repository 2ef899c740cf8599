"""Each call through the gateway as a span, so that it shows among the traces."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

from tuppence.json_types import Json, JsonObject
from tuppence.money import to_usd
from tuppence.providers.forwarding.request import Forwarded, ForwardedReply
from tuppence.providers.protocol import Reply
from tuppence.store.clients import refusals
from tuppence.store.clients.refusals import RefusedCalls
from tuppence.store.database.backend import Connection
from tuppence.store.spending import ledger
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.store import Store
from tuppence.store.texts import storable
from tuppence.store.tracing import spans
from tuppence.store.tracing.span_tree import CallReport
from tuppence.store.tracing.spans import SpanRecord
from tuppence.tracing import conventions as names

GATHER_S = 0.05  # under load, spans wait this long for a shared write. The ledger never waits
_NOT_SETTINGS = ("model", "stream", "stream_options", "user", "safety_identifier", "metadata")
_BEYOND_TOKENS = ("reply_model", "estimated", "unpriced_units", "extra_cost")
_BETAS = ("anthropic-beta", "openai-beta")  # the headers that decide what a body may hold

log = logging.getLogger("tuppence.server")


class RequestOrigin(NamedTuple):
    """Where a client's request belongs."""

    app: str
    step: str
    trace: str
    parent: str | None
    attributes: Mapping[str, Json]
    key_name: str | None = None  # unlike the attribute `key`, no client can choose it


class SpanRecorder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[SpanRecord] = []
        self._refused: list[RefusedCalls] = []
        self._written_at = 0.0

    def add(self, span: SpanRecord) -> None:
        self._waiting.append(span)
        if len(self._waiting) == 1:
            if (wait := self._written_at + GATHER_S - time.monotonic()) > 0:
                asyncio.get_running_loop().call_later(wait, self.flush)
            else:
                self.flush()

    def refuse(self, refused: RefusedCalls) -> None:
        """A refused call has no span, since a client that keeps trying would fill the store."""
        self._refused.append(refused)
        if len(self._refused) == 1:
            asyncio.get_running_loop().call_later(GATHER_S, self.flush_refused)

    def flush_refused(self) -> None:
        batch, self._refused = self._refused, []
        if batch:
            written = self._store.writer.write(lambda db: refusals.add(db, batch), [refusals.LOCK])
            written.add_done_callback(_report_loss)

    def flush(self) -> Future[None]:
        batch, self._waiting, self._written_at = self._waiting, [], time.monotonic()

        def add(db: Connection) -> None:
            if batch:
                spans.add(db, batch)

        (written := self._store.writer.write(add, spans.locks_of(batch))).add_done_callback(_report_loss)
        return written


def _report_loss(written: Future[None]) -> None:
    if error := written.exception():
        log.error("some calls through the gateway are missing from the traces: %s", error)


def span_of(origin: RequestOrigin, call: CallRow, started_at: float, end: Reply | str) -> SpanRecord:
    provider, _, model = call.model.partition(":")
    billed = not isinstance(end, str) or call.input_tokens or call.cost
    tokens = {name: getattr(call, name) for name in ledger.TOKENS}
    beyond = {name: getattr(call, name) for name in _BEYOND_TOKENS}
    attributes: JsonObject = {**origin.attributes, names.PROVIDER: provider, names.MODEL: model}
    if billed:
        attributes |= names.usage_attributes(tokens)
    return SpanRecord(
        *(origin.trace, call.path, origin.parent, origin.app, origin.step, started_at, time.time()),
        attributes,
        origin.attributes,
        error=storable(end, 500) if isinstance(end, str) else None,
        session=names.as_name(origin.attributes.get("session")),
        response=names.as_name(end.id) if isinstance(end, ForwardedReply) else None,
        report=CallReport(call.model, call.cost, **tokens, **beyond, metered=1) if billed else None,
        call_id=call.id,
        key_name=origin.key_name,
    )


def span_of_unsent(origin: RequestOrigin, call: UnsentCall) -> SpanRecord:
    provider, _, model = call.model.partition(":")
    attributes: JsonObject = {**origin.attributes, names.PROVIDER: provider, names.MODEL: model}
    attributes[names.ANSWERED_BY] = call.answered_by
    if call.saved is not None:
        attributes[names.SAVED] = to_usd(call.saved)
    place = origin.trace, call.path, origin.parent, origin.app, origin.step, call.started_at, time.time()
    session = names.as_name(origin.attributes.get("session"))
    return SpanRecord(
        *place, attributes, origin.attributes, session=session, call_id=call.id, key_name=origin.key_name
    )


def content_of(request: Forwarded, end: Reply | str) -> JsonObject:
    """The prompt and the answer, with the tools and settings that it takes to ask again."""
    api, body = request.api, request.body
    apart = (api.turns_key, api.instructions_key, *_NOT_SETTINGS)
    content: JsonObject = {
        "input": body.get(api.turns_key),
        "asked_for": body.get("model"),
        "request": {"api": api.name, **{key: value for key, value in body.items() if key not in apart}},
    }
    if system := body.get(api.instructions_key):
        content["system"] = system
    if betas := {name: request.headers[name] for name in _BETAS if name in request.headers}:
        content["betas"] = dict(betas)
    if isinstance(end, Reply):
        parts: list[Json] = [{"type": "text", "content": end.text}] if end.text else []
        parts += [{"type": "tool_call", "name": c.name, "arguments": c.arguments} for c in end.tool_calls]
        content["output"] = [{"role": "assistant", "parts": parts, "finish_reason": end.finish}]
    kept: JsonObject = names.plain(content, 64)
    return kept

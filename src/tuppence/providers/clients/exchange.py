"""One HTTP request and its reply, read event by event. Every way that it can fail becomes a `ModelError`."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress

import httpx2
from pydantic_core import from_json

from tuppence.json_types import Json
from tuppence.providers import surrogates
from tuppence.providers.clients.transport import Transport
from tuppence.providers.endpoint import Endpoint
from tuppence.providers.protocol import CountedError, FaultKind, ModelError, Rejection
from tuppence.providers.provider import Provider
from tuppence.providers.wire.event_stream import framing_of
from tuppence.providers.wire.faults import ErrorReply, never_sent
from tuppence.providers.wire.framing import DONE, Framing
from tuppence.providers.wire.logprobs import Token, tokens_in
from tuppence.providers.wire.reader import GARBLED, Reader, WireEvent, as_object, is_error

MAX_REPLY_BYTES = 64 * 2**20  # a stream takes some 250 bytes a token, so 128,000 tokens fit twice
MAX_ERROR_BYTES = 2**16
STALL_SECONDS = 600.0
FLEX_STALL_SECONDS = 900.0  # a call on the flex tier may stand in line for this long


class Exchange:
    """`fault` keeps what went wrong, since an SDK in between may wrap or swallow the exception."""

    def __init__(self, provider: Provider, endpoint: Endpoint, transport: Transport, reader: Reader) -> None:
        self.endpoint = endpoint
        self.reader = reader
        self.request: httpx2.Request | None = None
        self.fault: ModelError | None = None
        self.error_reply: ErrorReply | None = None
        self.served_model: str | None = None  # as a header names it
        self.stall_seconds = STALL_SECONDS
        self.on_event: Callable[[], None] = lambda: None
        self._provider, self._transport = provider, transport
        self._response: httpx2.Response | None = None
        self._events: AsyncGenerator[WireEvent, None] | None = None
        self._framing = Framing()
        self.lost_from: Callable[[bytes], str | None] = lambda body: None  # a setting that a library dropped
        self.tokens: list[Token] | None = None  # a list, if their log-probabilities were asked for
        self._start = b""  # the first bytes of the body, to quote if it is no model's reply
        self._pairs = surrogates.SplitPairs()

    async def open(self, request: httpx2.Request) -> AsyncIterator[WireEvent]:
        if self.request is not None:
            raise self.fault or self.fail("the client library tried to send the request again", billed=True)
        if lost := self.lost_from(request.content):
            raise self.refuse(f"`{lost}` cannot be translated for it. Leave that out, or use another model")
        self.request = request
        request.headers["accept-encoding"] = "identity"
        try:
            response = await self._transport.send(request, self.stall_seconds)
        except httpx2.RequestError as error:
            raise self._broken(error) from None
        self._response = response
        if not response.is_success:
            body = await _error_body(response)
            error_reply = self._provider.error_reply(body, response.status_code, response.headers)
            raise self._rejected(error_reply, f"HTTP {response.status_code}")
        self.served_model = response.headers.get(self._provider.model_header)
        self.reader.service_tier = response.headers.get("x-gemini-service-tier")
        self._events = self._read(response)
        return self._events

    async def aclose(self) -> None:
        """Drop the connection if the reply is unfinished, which is what stops a model."""
        if self._response:
            await self._response.aclose()
        if self._events:
            with suppress(RuntimeError):  # an SDK's own task is still reading, and will meet the closed reply
                await self._events.aclose()

    async def start_over(self) -> None:
        """Allow another request, after one that was turned down before any model saw it."""
        assert self.error_reply
        assert not self.error_reply.billed
        await self.aclose()
        self.request = self.fault = self.error_reply = self._response = None

    def fail(self, message: str, kind: FaultKind = "permanent", *, billed: bool) -> ModelError:
        message, usage = f"{self.endpoint.model}: {message}", self.reader.usage
        self.fault = CountedError(message, kind, usage) if usage else ModelError(message, kind, billed=billed)
        return self.fault

    def refuse(self, message: str) -> ModelError:
        """The fault for a request that cannot be sent as it was asked."""
        fault = self.fail(message, billed=False)
        fault.rejection = Rejection(400)
        return fault

    @property
    def sent(self) -> bytes:
        return self.request.content if self.request else b""

    async def _read(self, response: httpx2.Response) -> AsyncGenerator[WireEvent, None]:
        reader = self.reader
        try:
            async for event in self._parse(response):
                if is_error(event):
                    reader.error = event
                    break
                reader.read(event)
                if not reader.error:
                    if reader.recognised:
                        self.on_event()
                        if self.tokens is not None:
                            self.tokens += tokens_in(reader.logprobs(event))
                        yield event
                elif reader.usage or not reader.counts_after_finish:
                    break
        except httpx2.RequestError as error:
            if not (reader.finish or reader.error):
                raise self._broken(error) from None
        except GARBLED:
            if reader.recognised and not reader.error:
                raise self.fail("the reply was garbled midway", "passing", billed=True) from None
        if reader.error:
            error_reply = self._provider.error_reply(reader.error, self._framing.refused_with)
            raise self._rejected(error_reply, "the reply ended in an error")
        if reader.finish:
            return
        if reader.recognised or self._start.lstrip()[:1] in (b"", b":"):
            raise self.fail("the reply stopped before its end", "passing", billed=True)
        start = self.endpoint.redact(self._start.decode(errors="replace"))[:120]
        url = self.endpoint.shown_url
        raise self.fail(f"{url} did not answer as a model does; check base_url ({start})", billed=True)

    async def _parse(self, response: httpx2.Response) -> AsyncIterator[WireEvent]:
        framing = self._framing = framing_of(response.headers.get("content-type", ""))
        size, chunks = 0, response.aiter_bytes()
        async for chunk in chunks:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise self.fail(f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MiB", billed=True)
            if len(self._start) < 2000:
                self._start += chunk[:2000]
            for data, _ in framing.feed(chunk):
                if data == DONE:
                    self.reader.done()
                    # Read to the body's end, so that the connection can be used again.
                    with suppress(TimeoutError):
                        async with asyncio.timeout(0.25):
                            async for _chunk in chunks:
                                pass
                    return
                if data:
                    yield self._event(data)
        for data, _ in framing.end():
            if data == DONE:
                self.reader.done()
            elif data:
                yield self._event(data)
        if framing.document:
            whole = surrogates.mended(json.loads(b"\n".join(framing.document).decode(errors="replace")))
            for event in [whole] if self.reader.always_streams else self.reader.as_events(whole):
                yield event

    def _event(self, data: bytes) -> WireEvent:
        if not self._pairs.waiting:
            try:
                event: WireEvent = from_json(data, cache_strings="keys")
                return event
            except ValueError:  # such as half of a surrogate pair, which only the slower parser takes
                pass
        return as_object(self._pairs.mend(json.loads(data.decode(errors="replace"))))

    def _broken(self, error: httpx2.RequestError) -> ModelError:
        detail = self.endpoint.redact(str(error)) or type(error).__name__
        if never_sent(error):
            usual = "check the network and the address"
            if self.endpoint.on_this_machine:
                usual = "start the server, or correct base_url"
            advice = self._provider.connection_advice or usual
            message = f"cannot connect to {self.endpoint.shown_url} ({detail}); {advice}"
            return self.fail(message, "passing", billed=False)
        if isinstance(error, httpx2.TimeoutException):
            return self.fail(f"nothing arrived for {self.stall_seconds:g} seconds", "passing", billed=True)
        return self.fail(f"the connection broke before the reply's end ({detail})", "passing", billed=True)

    def _rejected(self, error_reply: ErrorReply, what: str) -> ModelError:
        self.error_reply = error_reply
        message = ": ".join(filter(None, (what, self.endpoint.redact(error_reply.message))))
        if advice := self._advice(error_reply):
            message = f"{message.rstrip('.')}; {advice}"
        fault = self.fail(message, error_reply.kind, billed=error_reply.billed)
        fault.retry_after = error_reply.retry_after
        fault.rejection = Rejection(status) if (status := error_reply.status or 0) >= 400 else None
        return fault

    def _advice(self, error_reply: ErrorReply) -> str | None:
        source, status = self.endpoint.key_source, error_reply.status or 0
        if error_reply.kind == "quota":
            return "add credit or raise the account's limit, then resume the run"
        if error_reply.too_long:
            larger = self._provider.context_advice
            return f"the prompt does not fit the model's context: shorten it, or {larger}"
        if status in (401, 403) and self.endpoint.identity:
            return self.endpoint.identity.denied_advice
        if status == 401:
            return f"check the key in {source}" if source else "name the key's variable with api_key_env"
        if status in (404, 405) or 300 <= status < 400:
            return self._provider.not_found_advice(self.endpoint, status, error_reply.message)
        return None


async def _error_body(response: httpx2.Response) -> Json:
    body = b""
    with suppress(httpx2.RequestError, TimeoutError):
        async with asyncio.timeout(10):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_ERROR_BYTES:
                    break
    with suppress(ValueError, RecursionError):
        parsed: Json = json.loads(body)
        return parsed
    return body[:MAX_ERROR_BYTES].decode(errors="replace")

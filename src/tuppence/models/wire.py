"""One HTTP exchange with a provider: sent once, bounded, read event by event, and every fault named."""

import asyncio
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import httpx2

from tuppence.models.endpoint import Endpoint
from tuppence.models.faults import Complaint
from tuppence.models.protocol import FaultKind, ModelError
from tuppence.models.readings import Event, Reading

MAX_REPLY_BYTES = 64 * 2**20  # a stream takes some 250 bytes a token, so 128,000 tokens fit twice
MAX_ERROR_BYTES = 2**16
STALL_SECONDS = 600.0

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


@cache
def ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def timeout() -> httpx2.Timeout:
    return httpx2.Timeout(STALL_SECONDS, connect=15)


class Exchange:
    """`fault` keeps what went wrong, since an SDK in between may wrap or swallow the exception."""

    def __init__(self, endpoint: Endpoint, reading: Reading) -> None:
        self.endpoint = endpoint
        self.reading = reading
        self.request: httpx2.Request | None = None
        self.fault: ModelError | None = None
        self.complaint: Complaint | None = None
        self._response: httpx2.Response | None = None
        self._events: AsyncGenerator[Event, None] | None = None
        self._start = b""

    async def open(self, client: httpx2.AsyncClient, request: httpx2.Request) -> AsyncIterator[Event]:
        if self.request is not None:
            raise self.fault or self.fail("the client library tried to send the request again", billed=True)
        self.request = request
        request.headers["accept-encoding"] = "identity"
        request.extensions["timeout"] = timeout().as_dict()
        try:
            response = await httpx2.AsyncClient.send(client, request, stream=True, follow_redirects=False)
        except httpx2.RequestError as error:
            raise self._broken(error) from None
        self._response = response
        if not response.is_success:
            raise self._turned_down(response, await _error_body(response))
        self._events = self._read(response)
        return self._events

    async def aclose(self) -> None:
        """Drop the connection if the reply is unfinished, which is what stops a model."""
        if self._response:
            await self._response.aclose()
        if self._events:
            with suppress(RuntimeError):  # an SDK's own task is still reading, and will meet the closed reply
                await self._events.aclose()

    def fail(self, message: str, kind: FaultKind = "permanent", *, billed: bool) -> ModelError:
        message = f"{self.endpoint.model}: {message}"
        self.fault = ModelError(message, kind, billed=billed, usage=self.reading.usage)
        return self.fault

    @property
    def _url(self) -> str:
        return self.endpoint.quoted(self.endpoint.url.partition("?")[0])

    async def _read(self, response: httpx2.Response) -> AsyncGenerator[Event, None]:
        reading = self.reading
        try:
            async for event in self._parse(response):
                if event.get("error") or event.get("type") == "error":
                    reading.error = event
                else:
                    reading.read(event)
                if reading.error:
                    raise self._complained(Complaint(reading.error), "the reply ended in an error")
                if reading.understood:
                    yield event
        except httpx2.RequestError as error:
            if not reading.finish:
                raise self._broken(error) from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            if reading.understood:
                raise self.fail("the reply was garbled midway", "passing", billed=True) from None
        if reading.finish:
            return
        if reading.understood or self._start.lstrip()[:1] in (b"", b":"):
            raise self.fail("the reply stopped before its end", "passing", billed=True)
        start = self.endpoint.quoted(self._start.decode(errors="replace"))[:120]
        raise self.fail(f"{self._url} did not answer as a model does; check base_url ({start})", billed=True)

    async def _parse(self, response: httpx2.Response) -> AsyncIterator[Event]:
        """Server-sent events, lines of JSON, or one JSON document, whatever the server calls it."""
        by_line = "ndjson" in response.headers.get("content-type", "")
        data: list[bytes] = []
        document: list[bytes] = []
        lines = self._lines(response)
        async for line in lines:
            if by_line:
                data = [line] if line else []
            elif document or line.lstrip().startswith(b"{"):
                document.append(line)
            elif line.startswith(b"data:") and line[5:].strip():
                data.append(line[5:].strip())
            if data == [b"[DONE]"]:
                # Read to the body's end, so that the connection can be used again.
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.25):
                        async for _ in lines:
                            pass
                return
            if data and (by_line or not line):
                yield json.loads(b"\n".join(data))
                data = []
        if document:
            yield self.reading.as_event(json.loads(b"\n".join(document)))

    async def _lines(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        size, unfinished = 0, bytearray()
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise self.fail(f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MB", billed=True)
            if len(self._start) < 2000:
                self._start += chunk[:2000]
            unfinished += chunk
            if b"\n" in chunk:
                *lines, unfinished = unfinished.split(b"\n")
                for line in lines:
                    yield bytes(line.rstrip(b"\r"))
        yield bytes(unfinished)
        yield b""

    def _broken(self, error: httpx2.RequestError) -> ModelError:
        detail = self.endpoint.quoted(str(error)) or type(error).__name__
        if isinstance(error, _NEVER_SENT):
            if self.endpoint.model.startswith("ollama:"):
                advice = "start it with `ollama serve`, or set base_url"
            elif self.endpoint.on_this_machine:
                advice = "start the server, or correct base_url"
            else:
                advice = "check the network and the address"
            return self.fail(f"cannot connect to {self._url} ({detail}); {advice}", "passing", billed=False)
        if isinstance(error, httpx2.TimeoutException):
            return self.fail(f"nothing arrived for {STALL_SECONDS:g} seconds", "passing", billed=True)
        return self.fail(f"the connection broke before the reply's end ({detail})", "passing", billed=True)

    def _turned_down(self, response: httpx2.Response, body: Any) -> ModelError:
        complaint = Complaint(body, response.status_code, response.headers)
        return self._complained(complaint, f"HTTP {response.status_code}")

    def _complained(self, complaint: Complaint, what: str) -> ModelError:
        self.complaint = complaint
        message = ": ".join(filter(None, (what, self.endpoint.quoted(complaint.message))))
        if advice := self._advice(complaint):
            message = f"{message.rstrip('.')}; {advice}"
        fault = self.fail(message, complaint.kind, billed=complaint.billed)
        fault.retry_after = complaint.retry_after
        return fault

    def _advice(self, complaint: Complaint) -> str | None:
        provider, _, name = self.endpoint.model.partition(":")
        source, status = self.endpoint.key_source, complaint.status or 0
        if complaint.kind == "quota":
            return "add credit or raise the account's limit, then resume the run"
        if complaint.too_long:
            larger = (
                "raise OLLAMA_CONTEXT_LENGTH" if provider == "ollama" else "use a model with a larger one"
            )
            return f"the prompt does not fit the model's context: shorten it, or {larger}"
        if status == 401:
            return f"check the key in {source}" if source else "name the key's variable with api_key_env"
        if status == 404 and provider == "ollama" and "model" in complaint.message:
            return f"get it with `ollama pull {name}`"
        if status in (404, 405) or 300 <= status < 400:
            usual = ", which usually ends in /v1" if provider == "compatible" else ""
            return f"check the model's name and the address {self._url}{usual}"
        return None


async def _error_body(response: httpx2.Response) -> Any:
    body = b""
    with suppress(httpx2.RequestError, TimeoutError):
        async with asyncio.timeout(10):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_ERROR_BYTES:
                    break
    with suppress(ValueError, RecursionError):
        return json.loads(body)
    return body[:MAX_ERROR_BYTES].decode(errors="replace")


current: ContextVar[Exchange] = ContextVar("exchange")


class _Relay(httpx2.AsyncByteStream):
    def __init__(self, events: AsyncIterator[Event], named: bool) -> None:
        self._events, self._named = events, named

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for event in self._events:
            name = f"event: {event['type']}\n" if self._named and "type" in event else ""
            yield f"{name}data: {json.dumps(event)}\n\n".encode()


class Client(httpx2.AsyncClient):
    """Sends an SDK's request through the current exchange, and hands it back a clean stream of events."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(
            verify=ssl_context(),
            timeout=timeout(),
            # Many servers close an idle connection after 5 s. A call that met that would count as billed.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=3),
            trust_env=not endpoint.on_this_machine,
        )

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = current.get()
        provider = exchange.endpoint.model.partition(":")[0]
        if provider not in ("openai", "anthropic", "google"):
            # OpenAI's SDK adds headers from OPENAI_* variables, which are not for other servers to see.
            kept = ("host", "content-type", "content-length", "accept", "user-agent")
            request.headers = httpx2.Headers({k: v for k, v in request.headers.items() if k in kept})
            if exchange.endpoint.key:
                request.headers["authorization"] = f"Bearer {exchange.endpoint.key}"
        relay = _Relay(await exchange.open(self, request), named=provider == "anthropic")
        return httpx2.Response(
            200, headers={"content-type": "text/event-stream"}, stream=relay, request=request
        )

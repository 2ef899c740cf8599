"""Stands between an SDK and the network. An `Exchange` sends the SDK's request and checks the reply."""

import json
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar

import httpx2

from tuppence.json_types import JsonObject
from tuppence.providers import extra_body
from tuppence.providers.clients.exchange import STALL_SECONDS, Exchange
from tuppence.providers.clients.transport import ssl_context
from tuppence.providers.clients.visible import VisibleText
from tuppence.providers.prefixes.marks import marked
from tuppence.providers.protocol import Request
from tuppence.providers.wire.reader import WireEvent

# pydantic-ai puts this character into special tokens in a prompt. It must then see the reply, to remove it.
_JOINERS = ("\u200d".encode(), rb"\u200d")

current: ContextVar["Relay"] = ContextVar("relay")


def final_body(written: JsonObject, request: Request) -> JsonObject:
    """With what is not left to the SDKs: none of them merges fields, or marks the middle of instructions."""
    body = marked(written, request.marks) if request.marks else written
    return extra_body.merged(body, request.extra_body or {})


class RelayClient(httpx2.AsyncClient):
    """The HTTP client that an SDK is given. It passes each request to the current `Relay`."""

    def __init__(self, edit_headers: Callable[[httpx2.Headers], httpx2.Headers] | None = None) -> None:
        # Left at its default, the timeout is one that Anthropic's SDK shortens in mid-reply.
        super().__init__(verify=ssl_context(), timeout=STALL_SECONDS, trust_env=False)
        self._edit_headers = edit_headers

    async def send(self, request: httpx2.Request, **options: object) -> httpx2.Response:
        relay = current.get()
        if relay.request.extra_body or relay.request.marks:
            body = final_body(json.loads(request.content), relay.request)
            del request.headers["content-length"]
            request = httpx2.Request(request.method, request.url, headers=request.headers, json=body)
        self.finish(request)
        return await relay.send(request)

    def finish(self, request: httpx2.Request) -> None:
        """The last change to a request, once its body is final."""
        if self._edit_headers:
            request.headers = self._edit_headers(request.headers)


class OnlyText(Exception):
    """Raised through the SDK when the reply was plain text, which the relay has already shown."""


class Relay(httpx2.AsyncByteStream):
    """Shows a reply's text as it comes, and passes the reply on to the SDK only if it calls a tool.

    Passing every piece of text through the libraries would be half of a call's CPU.
    """

    def __init__(self, exchange: Exchange, text: VisibleText, request: Request) -> None:
        self.shows_text, self.request = False, request
        self._exchange, self._text = exchange, text

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        self._events = await self._exchange.open(request)
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, stream=self, request=request)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        reader = self._exchange.reader
        self.shows_text = holding = not any(joiner in self._exchange.sent for joiner in _JOINERS)
        held: list[WireEvent] = []
        async for event in self._events:
            if self.shows_text:
                self._text.feed(reader.text(event))
            held.append(event)
            holding = holding and not reader.calls_a_tool(event)
            if not holding:
                for earlier in held:
                    yield reader.encode(earlier)
                held.clear()
        if holding:
            raise OnlyText

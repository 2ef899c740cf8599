"""Between an SDK and the network: its request leaves through an exchange, and it gets clean events back."""

import json
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

import httpx2

from tuppence.models.pool import ssl_context
from tuppence.models.readings import Event
from tuppence.models.visible import VisibleText
from tuppence.models.wire import STALL_SECONDS, Exchange

# pydantic-ai defuses an open model's special tokens with this joiner, and takes it out of the reply again.
_JOINERS = ("\u200d".encode(), rb"\u200d")

current: ContextVar["Relay"] = ContextVar("relay")


class Client(httpx2.AsyncClient):
    """What an SDK is given. It has no connections of its own."""

    def __init__(self) -> None:
        # Left at its default, the timeout is one that Anthropic's SDK shortens in mid-reply.
        super().__init__(verify=ssl_context(), timeout=STALL_SECONDS, trust_env=False)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return await current.get().send(request)


class OnlyText(Exception):
    """Stops the libraries at a reply that is all shown, and holds nothing else for them to read."""


class Relay(httpx2.AsyncByteStream):
    """Passing each piece of text through the libraries would be half of a call's CPU.

    So where the API allows, the pieces are shown from here as they come. The SDK gets the reply only if it
    calls a tool, and then with the pieces joined.
    """

    def __init__(self, exchange: Exchange, text: VisibleText) -> None:
        self.shows_text = False
        self._exchange, self._text = exchange, text
        self._endpoint = exchange.endpoint

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        if self._endpoint.provider == "openrouter":
            # OpenAI's SDK adds headers from OPENAI_* variables, which are not for other servers to see.
            kept = ("host", "content-type", "content-length", "accept", "user-agent")
            request.headers = httpx2.Headers({k: v for k, v in request.headers.items() if k in kept})
            request.headers["authorization"] = f"Bearer {self._endpoint.key}"
        self._events = await self._exchange.open(request)
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, stream=self, request=request)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        text_in = _TEXT_IN.get(self._endpoint.provider)
        if not text_in or any(joiner in self._exchange.sent for joiner in _JOINERS):
            async for event in self._events:
                yield self._frame(event)
            return
        self.shows_text = True
        kept: list[Event] = []
        runs: list[tuple[Event, str, list[str]]] = []  # the first holder of each run of pieces, and the run
        pieces: list[str] | None = None
        async for event in self._events:
            holder, key = text_in(event)
            if holder is None:
                kept.append(event)
                pieces = None
                continue
            if pieces is None:
                kept.append(event)
                runs.append((holder, key, pieces := []))
            pieces.append(holder.get(key) or "")
            self._text.feed(pieces[-1])
        if not any(map(_calls_a_tool, kept)):
            raise OnlyText
        for holder, key, pieces in runs:
            holder[key] = "".join(pieces)
        yield b"".join(map(self._frame, kept))

    def _frame(self, event: Event) -> bytes:
        named = self._endpoint.provider == "anthropic" and "type" in event
        name = f"event: {event['type']}\n" if named else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()


def _calls_a_tool(event: Event) -> bool:
    return (event.get("item") or event.get("content_block") or {}).get("type") in (
        "function_call",
        "tool_use",
    )


def _responses_text(event: Event) -> tuple[Event | None, str]:
    return (event if event.get("type") == "response.output_text.delta" else None), "delta"


def _anthropic_text(event: Event) -> tuple[Event | None, str]:
    part = event.get("content_block") or event.get("delta") or {}
    return (part if part.get("type") in ("text", "text_delta") else None), "text"


# The object in an event that holds a piece of the answer, if any does, and the piece's key in it.
_TEXT_IN = {"openai": _responses_text, "anthropic": _anthropic_text}

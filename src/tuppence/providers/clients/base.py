"""What every client shares: its connections, and moving a schema that is refused into the prompt."""

import base64
import json
from collections import deque
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import lru_cache

import httpx2

from tuppence.json_types import JsonObject
from tuppence.providers import schemas, surrogates
from tuppence.providers.clients import flex
from tuppence.providers.clients.exchange import Exchange
from tuppence.providers.clients.transport import Transport
from tuppence.providers.clients.visible import VisibleText
from tuppence.providers.endpoint import Endpoint
from tuppence.providers.prefixes.marks import refuses_marks
from tuppence.providers.protocol import MediaPart, Message, ModelError, OnText, Reply, Request, ToolCall
from tuppence.providers.provider import Provider
from tuppence.providers.wire.logprobs import probability_of
from tuppence.providers.wire.reader import Reader

_parsed = lru_cache(maxsize=256)(httpx2.URL)


class HttpClient:
    reader: type[Reader]
    may_reason_first = False  # its reasoning may come as text, with only a closing tag

    def __init__(self, provider: Provider, endpoint: Endpoint) -> None:
        self.provider, self.endpoint = provider, endpoint
        self._transport = Transport(endpoint)
        self._refused: deque[schemas.Schema] = deque(maxlen=100)  # a gateway's clients may send any number
        self._reasons_first = False  # its last reply did
        self._takes_marks = True

    def takes_schema(self, request: Request) -> bool:
        return self.provider.takes_schema(request)

    async def aclose(self) -> None:
        await self._transport.aclose()

    def post(self, path: str, body: JsonObject) -> httpx2.Request:
        address, mark, query = self.endpoint.url.partition("?")
        headers = {"accept": "*/*", "user-agent": "tuppence"}
        if self.endpoint.key:
            headers["authorization"] = f"Bearer {self.endpoint.key}"
        url = _parsed(address.rstrip("/") + path + mark + query)
        return httpx2.Request("POST", url, json=body, headers=headers)

    async def send(self, request: Request, exchange: Exchange, text: VisibleText) -> Reply:
        raise NotImplementedError

    def sendable(self, request: Request) -> Request:
        """With text that can be encoded, and with a schema that cannot be enforced moved into the prompt."""
        if not surrogates.is_whole(request):
            request = surrogates.mended(request)
        if request.output_schema is not None and (
            request.output_schema in self._refused or not self.takes_schema(request)
        ):
            request = schemas.in_prompt(request)
        if request.marks and not self._takes_marks:
            request = replace(request, marks=())
        return request

    async def complete(self, request: Request, on_text: OnText) -> Reply:
        request = self.sendable(request)
        exchange = Exchange(self.provider, self.endpoint, self._transport, self.reader())
        exchange.on_event, exchange.tokens = request.on_begun, [] if request.logprobs else None
        text = VisibleText(on_text, wait=self.may_reason_first or self._reasons_first)
        try:
            async with aclosing(exchange):
                if request.tier == "flex":
                    reply = await flex.send(self.send, request, exchange, text)
                else:
                    reply = await self.send(request, exchange, text)
            if (
                exchange.reader.finish_assumed
                and reply.usage
                and reply.usage.output_tokens >= request.max_tokens
            ):
                reply = replace(reply, finish="length")
            if exchange.tokens:
                reply = replace(reply, probability=probability_of(reply.text, exchange.tokens))
            return self._without_reasoning(request, reply, text)
        except ModelError as error:
            fault = error
        except Exception as error:
            detail = self.endpoint.redact(f"{type(error).__name__}: {error}")
            if exchange.request is None:
                fault = exchange.fault or exchange.refuse(f"the request could not be made ({detail})")
            else:
                fault = exchange.fault or exchange.fail(
                    f"the reply could not be read ({detail})", billed=True
                )
        if request.marks and refuses_marks(exchange.error_reply):
            self._takes_marks = False
            return await self.complete(request, on_text)
        if request.output_schema is not None and (
            exchange.request is None or (exchange.error_reply and exchange.error_reply.refuses_schema)
        ):
            # No model has seen the request, so it is safe to send it again with the schema in the prompt.
            reply = await self.complete(schemas.in_prompt(request), on_text)
            # Only now is it sure that the schema was the cause.
            if request.output_schema not in self._refused:
                self._refused.append(request.output_schema)
            return reply
        raise fault

    def not_sent(self, setting: str) -> str:
        return f"{self.endpoint.model} takes no {setting}; none was sent"

    def _without_reasoning(self, request: Request, reply: Reply, text: VisibleText) -> Reply:
        """Learns from a reply whether this model's text starts with reasoning that has no opening tag."""
        if reply.finish == "length" and (text.unclosed or (self._reasons_first and text.waiting)):
            return replace(reply, text="")  # it was cut off before its answer began
        text.pass_on()
        if text.closed_only:
            self._reasons_first = True
        elif reply.finish == "stop" and not reply.tool_calls and request.output_schema is None:
            self.may_reason_first = self._reasons_first = False
        return reply


def arguments_of(call: ToolCall) -> JsonObject:
    """A past call's arguments, or {} if they are broken, since a server would refuse the whole history."""
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments), dict):
            return surrogates.mended(arguments) if surrogates.ESCAPED.search(call.arguments) else arguments
    return {}


def images_in(message: Message) -> list[tuple[str, str]]:
    """Each one's media type, and its bytes in base64."""
    media = (part for part in message.parts if isinstance(part, MediaPart))
    return [(part.media_type, base64.b64encode(part.data).decode()) for part in media]


def reply_of(reader: Reader, text: str, calls: list[ToolCall]) -> Reply:
    refused = reader.finish == "refusal"
    return Reply(
        text=(reader.refusal or text) if refused else text,
        finish=reader.finish or "stop",
        usage=reader.usage,
        tool_calls=() if refused else tuple(calls),
        model=reader.model,
        service_tier=reader.service_tier,
    )

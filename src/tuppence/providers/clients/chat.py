"""Chat Completions without an SDK, for compatible servers and the embedded one.

No library can know the quirks of somebody's own server, and an SDK would cost seconds to import and most
of each call's CPU, so the request is written here.
"""

import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict, replace

from tuppence.json_types import Json, JsonObject
from tuppence.providers import extra_body, schemas
from tuppence.providers.clients.base import HttpClient, arguments_of, images_in, reply_of
from tuppence.providers.clients.exchange import Exchange
from tuppence.providers.clients.pieces import TurnPieces
from tuppence.providers.clients.visible import VisibleText
from tuppence.providers.clients.workarounds import Workaround, with_workarounds, workaround_for
from tuppence.providers.endpoint import Endpoint
from tuppence.providers.protocol import Message, ModelError, Reply, Request, ToolCall
from tuppence.providers.provider import Provider
from tuppence.providers.wire.chat import ChatReader
from tuppence.providers.wire.reader import WireEvent, as_object, as_objects

_REASONERS = re.compile(r"\br1\b|qwq|thinking", re.IGNORECASE)  # their templates open the reasoning


class ChatClient(HttpClient):
    reader = ChatReader

    def __init__(self, provider: Provider, endpoint: Endpoint, *, strict_schemas: bool = True) -> None:
        super().__init__(provider, endpoint)
        self._strict_schemas = strict_schemas
        self._workarounds: list[Workaround] = []  # those that this endpoint is known to need
        self.may_reason_first = bool(_REASONERS.search(endpoint.name))

    async def send(self, request: Request, exchange: Exchange, text: VisibleText) -> Reply:
        reader, pieces, body = exchange.reader, TurnPieces(), self._body(request)
        async for event in await self._open(body, exchange):
            for choice in as_objects(event.get("choices")):
                pieces.add(as_object(choice.get("delta")))
            if pieces.thoughts and not text.reasoned_apart and pieces.has_reasoning:
                text.reasoned_apart, text.waiting = True, False
            text.feed(reader.text(event))
        reply = reply_of(reader, text.end(), pieces.tool_calls())
        if request.temperature is not None and "temperature" not in body:
            reply = replace(reply, warnings=(self.not_sent("temperature"),))
        if reply.tool_calls and (carried := pieces.carried()):
            return replace(reply, carried={"model": self.endpoint.model, **carried})
        if request.output_schema is not None and reply.finish == "stop" and not reply.text.strip():
            # LM Studio may hold the reasoning to the schema, which leaves the answer there.
            thought = "".join(next(iter(pieces.thoughts.values()), ()))
            with suppress(ValueError, RecursionError):
                json.loads(thought)
                return replace(reply, text=thought)
        return reply

    async def _open(self, body: JsonObject, exchange: Exchange) -> AsyncIterator[WireEvent]:
        """Amends the body for as long as the server turns it down, at no charge, in a way that we know."""
        made = [*self._workarounds]
        while True:
            try:
                events = await exchange.open(self.post("/chat/completions", with_workarounds(body, made)))
            except ModelError:
                refusal = exchange.error_reply
                workaround = refusal and refusal.refuses_form and workaround_for(refusal.reason, body)
                if not workaround or workaround in made:
                    raise
                made.append(workaround)
                await exchange.start_over()
            else:
                # Only now, so that a guess which did not help changes no other call.
                self._workarounds += [new for new in made if new not in self._workarounds]
                return events

    def _body(self, request: Request) -> JsonObject:
        body: JsonObject = {
            "model": self.endpoint.name,
            "messages": [self._message(message) for message in request.messages],
            "max_tokens": request.max_tokens,  # some servers ignore max_completion_tokens
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.reasoning_effort:
            body["reasoning_effort"] = request.reasoning_effort
        if request.logprobs:
            body |= {"logprobs": True, "top_logprobs": 1}  # llama.cpp gives 20 by default, and none for 0
        if request.tools:
            body["tools"] = [{"type": "function", "function": asdict(tool)} for tool in request.tools]
        if controls := request.controls:
            asked: JsonObject = {"stop": [*controls.stop], "tool_choice": controls.tool_choice}
            body |= {**controls.sampling, **{key: value for key, value in asked.items() if value}}
            body |= {"parallel_tool_calls": False} if controls.one_tool_call else {}
        if request.output_schema is not None:
            schema = schemas.typed(request.output_schema)
            strict = schemas.strict(schema) if self._strict_schemas else None
            wanted: JsonObject = {"name": "answer", "schema": strict or schema, "strict": bool(strict)}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        return extra_body.merged(body, request.extra_body) if request.extra_body else body

    def _message(self, message: Message) -> JsonObject:
        content = message.content
        sent: JsonObject = {"role": message.role, "content": content}
        if len(message.parts) > 1 or not content:
            sent["content"] = _with_images(message) or content
        if message.answers:
            sent["tool_call_id"] = message.answers.id
        carried = message.carried
        if not (isinstance(carried, dict) and carried.get("model") == self.endpoint.model):
            carried = {}  # after a fallback the turn may be another model's
        if message.tool_calls:
            opaque = as_objects(carried.get("calls")) or [{}] * len(message.tool_calls)
            sent["content"] = content or None
            sent["tool_calls"] = [*map(_call, message.tool_calls, opaque)]
        return {**sent, **as_object(carried.get("turn"))}


def _with_images(message: Message) -> list[Json]:
    urls = [f"data:{kind};base64,{data}" for kind, data in images_in(message)]
    shown: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [*shown, {"type": "text", "text": message.content}] if shown and message.content else shown


def _call(call: ToolCall, opaque: WireEvent) -> JsonObject:
    arguments = json.dumps(arguments_of(call), ensure_ascii=False)
    function = {**as_object(opaque.get("function")), "name": call.name, "arguments": arguments}
    return {**opaque, "id": call.id, "type": "function", "function": function}

"""Writes the requests of Ollama's own chat API."""

import json
import secrets
from dataclasses import asdict

import httpx2

from tuppence.json_types import JsonObject
from tuppence.providers import extra_body
from tuppence.providers.clients.base import HttpClient, arguments_of, images_in, reply_of
from tuppence.providers.clients.exchange import Exchange
from tuppence.providers.clients.visible import VisibleText
from tuppence.providers.protocol import Message, Reply, Request, ToolCall
from tuppence.providers.wire.ollama import OllamaReader
from tuppence.providers.wire.reader import as_object, as_objects, as_text

# Ollama has three levels.
_THINK: dict[str, str | bool] = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}


class OllamaClient(HttpClient):
    reader = OllamaReader

    async def send(self, request: Request, exchange: Exchange, text: VisibleText) -> Reply:
        if request.files and any(map(images_in, request.messages)) and not await self._sees():
            raise exchange.refuse("it cannot see images. Use one that `ollama show` lists with `vision`")
        calls = []
        async for event in await exchange.open(self.post("/api/chat", self._body(request))):
            text.feed(exchange.reader.text(event))
            for call in as_objects(as_object(event.get("message")).get("tool_calls")):
                function = as_object(call["function"])
                arguments = json.dumps(function.get("arguments") or {}, ensure_ascii=False)
                call_id = str(call.get("id") or "") or f"call_{secrets.token_hex(4)}"
                calls.append(ToolCall(call_id, as_text(function["name"]), arguments))
        return reply_of(exchange.reader, text.end(), calls)

    async def _sees(self) -> bool:
        """Ollama drops an image in silence if its model cannot see. An older one cannot be asked."""
        try:
            shown = await self._transport.send(self.post("/api/show", {"model": self.endpoint.name}), 5)
            await shown.aread()
            return "vision" in shown.json()["capabilities"]
        except (httpx2.HTTPError, ValueError, LookupError, TypeError):  # the call reports what is wrong
            return True

    def _body(self, request: Request) -> JsonObject:
        options: dict[str, float] = {"num_predict": request.max_tokens}
        if request.temperature is not None:
            options["temperature"] = request.temperature
        body: JsonObject = {
            "model": self.endpoint.name,
            "messages": [_message(message) for message in request.messages],
            "stream": True,
            "truncate": False,
            "shift": False,
            "options": options,
        }
        if request.output_schema is not None:
            body["format"] = request.output_schema
        if request.logprobs:
            body["logprobs"] = True
        if request.tools:
            body["tools"] = [{"type": "function", "function": asdict(tool)} for tool in request.tools]
        if effort := request.reasoning_effort:
            body["think"] = _THINK.get(effort, effort)
        return extra_body.merged(body, request.extra_body) if request.extra_body else body


def _message(message: Message) -> JsonObject:
    sent: JsonObject = {"role": message.role, "content": message.content}
    if images := images_in(message):
        sent["images"] = [data for _, data in images]
    if message.tool_calls:
        sent["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": arguments_of(call)}}
            for call in message.tool_calls
        ]
    if message.answers:
        sent |= {"tool_name": message.answers.name, "tool_call_id": message.answers.id}
    return sent

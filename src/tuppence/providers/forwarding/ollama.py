"""Forwarding to Ollama, whose OpenAI and Anthropic routes cut a long prompt in silence.

Only its own API can refuse one. So a prompt that may not fit goes there first, for one token. It is written
as Ollama would write it, so that the real call finds the prompt already in the model's cache.
"""

import json
import time
from collections.abc import Iterator
from contextlib import suppress

import httpx2
from pydantic_core import to_json

from tuppence.json_types import Json, JsonObject
from tuppence.providers.clients.exchange import STALL_SECONDS
from tuppence.providers.clients.transport import CONNECT_SECONDS, ssl_context
from tuppence.providers.forwarding.apis import EMBEDDINGS, MESSAGES, Api, text_of
from tuppence.providers.forwarding.billable import billable_content
from tuppence.providers.forwarding.client import Forwarder
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import ModelError, OnText, Rejection, Reply, Request
from tuppence.providers.wire.faults import ErrorReply
from tuppence.providers.wire.reader import GARBLED, WireEvent
from tuppence.providers.wire.units import listed

ALWAYS_FITS = 256  # bytes of a request
WINDOW_TRUSTED_S = 60.0  # Ollama may be started again with another


class OllamaForwarder(Forwarder):
    _window, _known_until = 0, 0.0

    async def complete(self, request: Request, on_text: OnText) -> Reply:
        assert isinstance(request, Forwarded)
        window = self._window if time.monotonic() < self._known_until else 0
        if request.size > ALWAYS_FITS and billable_content(request, self.endpoint.name).input_tokens > window:
            with suppress(httpx2.HTTPError, *GARBLED):  # the real call will meet it too, and report it
                await self._try(request, window)
        return await super().complete(request, on_text)

    async def _try(self, request: Forwarded, window: int) -> None:
        endpoint, (path, body) = self.endpoint, _native(request.api, request.body, window)
        async with httpx2.AsyncClient(
            base_url=endpoint.url,
            headers={"authorization": f"Bearer {endpoint.key}"} if endpoint.key else None,
            timeout=httpx2.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS),
            verify=ssl_context(),
            trust_env=not endpoint.on_this_machine,
        ) as http:
            # Ollama's cloud lists no running models, and would bill the trial.
            if endpoint.name.endswith("cloud") or not (await http.get("/api/ps")).is_success:
                return
            tried = await http.post(
                path, content=to_json({**body, "model": endpoint.name, "truncate": False})
            )
            running = listed((await http.get("/api/ps")).json()["models"])
        names = endpoint.name.lower(), f"{endpoint.name.lower()}:latest"
        for model in running:
            size = model.get("context_length")
            if str(model.get("name")).lower() in names and isinstance(size, int):
                self._window, self._known_until = size, time.monotonic() + WINDOW_TRUSTED_S
        if tried.is_error and ErrorReply(tried.json(), tried.status_code).too_long:
            raise self._too_long(request.api)

    def _too_long(self, api: Api) -> ModelError:
        """With the code and the words that make a coding agent shorten its conversation."""
        error = ModelError(
            f"{self.endpoint.model}: the prompt is too long for the model's context, and Ollama would "
            "cut it. Shorten it, or raise OLLAMA_CONTEXT_LENGTH"
        )
        body = to_json(api.error(400, str(error), "context_length_exceeded"))
        error.rejection = Rejection(400, [(b"content-type", b"application/json")], body)
        return error


def _native(api: Api, body: JsonObject, window: int) -> tuple[str, JsonObject]:
    if api is EMBEDDINGS:
        texts = given if isinstance(given := body["input"], list) else [given]
        return "/api/embed", {"input": [text for text in texts if len(str(text).encode()) + 8 > window]}
    system = text_of(body.get(api.instructions_key))
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    messages += [message for turn in api.turns(body) for message in _messages(turn)]
    tools: list[Json] = [{"type": "function", "function": _tool(api, t)} for t in listed(body.get("tools"))]
    once: JsonObject = {"stream": False, "shift": False, "options": {"num_predict": 1}}
    return "/api/chat", {"messages": messages, "tools": tools, **once}


def _messages(turn: WireEvent) -> Iterator[JsonObject]:
    """A turn in any of the three APIs."""
    if "role" not in turn:
        if "output" in turn:
            yield {"role": "tool", "content": text_of(turn["output"])}
        elif "call_id" in turn:
            yield {"role": "assistant", "tool_calls": [_call(turn)]}
        return
    parts = listed(turn.get("content"))
    results = [part for part in parts if part.get("type") == "tool_result"]
    for result in results:
        yield {"role": "tool", "content": text_of(result.get("content"))}
    calls = [*listed(turn.get("tool_calls")), *(part for part in parts if part.get("type") == "tool_use")]
    message: JsonObject = {
        "content": text_of(turn.get("content")),
        "thinking": str(turn.get("reasoning") or "") + "".join(str(p.get("thinking", "")) for p in parts),
        "tool_calls": [_call(_inner(call, "function")) for call in calls],
        "images": [image for image in map(_image, parts) if image],
    }
    if any(message.values()):
        yield {"role": turn["role"], **message}


def _call(call: WireEvent) -> JsonObject:
    arguments = call.get("input", call.get("arguments"))
    with suppress(*GARBLED):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    whole = arguments if isinstance(arguments, dict) else {"input": arguments}
    return {"function": {"name": call.get("name"), "arguments": whole}}


def _tool(api: Api, tool: WireEvent) -> JsonObject:
    function = _inner(tool, "function")
    parameters = function.get("input_schema" if api is MESSAGES else "parameters")
    return {
        "name": function.get("name"),
        "description": function.get("description"),
        "parameters": parameters,
    }


def _image(part: WireEvent) -> str:
    holder = _inner(_inner(part, "source"), "image_url")
    return str(holder.get("data") or holder.get("url") or holder.get("image_url") or "").rpartition(",")[2]


def _inner(holder: WireEvent, key: str) -> WireEvent:
    """Chat Completions nests what the other APIs have at the top."""
    return found if isinstance(found := holder.get(key), dict) else holder

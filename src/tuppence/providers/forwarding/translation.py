"""A Chat Completions request as our own, for a provider that speaks another protocol."""

import base64
import re
from collections.abc import Mapping
from typing import Any, get_args

from tuppence.json_types import Json, JsonObject
from tuppence.providers import images
from tuppence.providers.forwarding.apis import CHAT
from tuppence.providers.forwarding.request import unfit
from tuppence.providers.forwarding.signed_turns import SIGNED_TURNS
from tuppence.providers.protocol import (
    Controls,
    Effort,
    MediaPart,
    Message,
    ModelConfig,
    ModelError,
    Part,
    Rejection,
    Request,
    TextPart,
    ToolCall,
    ToolOffer,
    text_parts,
)
from tuppence.providers.registry import provider_of
from tuppence.providers.schemas import Schema, malformed
from tuppence.providers.wire.reader import GARBLED

_SAMPLING = ("top_p", "seed", "frequency_penalty", "presence_penalty")
_TRANSLATED = (
    *("model", "messages", "stream", "stream_options", "temperature", "response_format", "reasoning_effort"),
    *("tools", "tool_choice", "parallel_tool_calls", "stop"),
    *_SAMPLING,
    *CHAT.limit_keys,
)
_NO_BEARING = (  # on the answer
    *("user", "safety_identifier", "metadata", "store"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)
_DEFAULTS: Mapping[str, tuple[Json, ...]] = {
    "n": (1,),
    "top_p": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logprobs": (False,),
    "verbosity": ("medium",),
    "service_tier": ("auto", "default"),
    "modalities": (["text"],),
}
_DATA_URL = re.compile(r"data:(image/(?:png|jpeg|webp|gif));base64,")


def translated(body: JsonObject, spec: ModelConfig) -> Request:
    """Its `max_tokens` is left at 0. Whatever would be lost on the way is refused by its name."""
    given = {k: v for k, v in body.items() if v not in (None, [], {}, *_DEFAULTS.get(k, ()))}
    try:
        return _request(given, spec)
    except _Untranslatable as what:
        raise LostInTranslation(f"{what} cannot be translated for {spec.model}") from None
    except GARBLED:
        raise unfit("`messages`, `tools` or `tool_choice` is not in the form of Chat Completions") from None


class LostInTranslation(ModelError):
    rejection = Rejection(400)

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Leave that out, or use another model")
        self.cause = cause


class _Untranslatable(Exception):
    pass


def _request(body: Mapping[str, Any], spec: ModelConfig) -> Request:
    for key in body:
        if key not in (*_TRANSLATED, *_NO_BEARING):
            raise _Untranslatable(f"`{key[:60]}`")
    calls: dict[str, ToolCall] = {}
    messages = tuple(_message(message, calls, spec) for message in body.get("messages", ()))
    if not messages:
        raise unfit("`messages` is empty")
    if (effort := body.get("reasoning_effort")) not in (None, *get_args(Effort)):
        raise unfit(f"`reasoning_effort` is one of {', '.join(get_args(Effort))}")
    tools, choice = _chosen(tuple(map(_tool, body.get("tools", ()))), body.get("tool_choice", "auto"))
    controls = Controls(
        sampling={key: _number(body, key) for key in _SAMPLING if key in body},
        stop=_stops(body.get("stop")),
        tool_choice="none" if choice == "none" and tools else "required" if choice == "required" else None,
        one_tool_call=bool(tools) and body.get("parallel_tool_calls") is False,
    )
    temperature = _number(body, "temperature") if "temperature" in body else None
    return Request(messages, 0, temperature, _schema(body), tools, reasoning_effort=effort, controls=controls)


def _number(body: Mapping[str, Json], key: str) -> float:
    value = body[key]
    if isinstance(value, bool) or not isinstance(value, int if key == "seed" else int | float):
        raise unfit(f"`{key}` must be a {'whole ' * (key == 'seed')}number")
    return value


def _stops(stop: Json) -> tuple[str, ...]:
    stops = stop if isinstance(stop, list) else [stop or ""]
    if not all(isinstance(text, str) for text in stops):
        raise unfit("`stop` must be text, or a list of texts")
    return tuple(str(text) for text in stops if text)


def _schema(body: Mapping[str, Any]) -> dict[str, Any] | None:
    match body.get("response_format"):
        case None | {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} if schema:
            return _well_formed(schema, "`response_format`")
        case {"type": "json_object"} | {"type": "json_schema", "json_schema": dict()}:
            return {"type": "object"}
    raise _Untranslatable("this `response_format`")


def _well_formed(schema: Schema, where: str) -> Schema:
    if word := malformed(schema):
        raise unfit(f"in {where}, the value of `{word}` is not in the form of JSON Schema")
    return schema


def _chosen(tools: tuple[ToolOffer, ...], choice: Json) -> tuple[tuple[ToolOffer, ...], str]:
    """A choice among the tools is made by offering only those, which every model understands."""
    names: list[Any]
    match choice:
        case "none" | "auto" | "required":
            mode, names = str(choice), [tool.name for tool in tools]
        case {"type": "function", "function": {"name": name}}:
            mode, names = "required", [name]
        case {"allowed_tools": {"mode": "auto" | "required" as allowed, "tools": list(listed)}}:
            mode, names = str(allowed), [tool["function"]["name"] for tool in listed]
        case _:
            raise _Untranslatable("this `tool_choice`")
    if set(names) - {tool.name for tool in tools} or (mode == "required" and not names):
        raise unfit("`tool_choice` asks for a tool that is not in `tools`")
    return tuple(tool for tool in tools if tool.name in names), mode


def _message(message: Mapping[str, Any], calls: dict[str, ToolCall], spec: ModelConfig) -> Message:
    role, content = message["role"], message.get("content") or message.get("refusal") or ""
    if role not in ("system", "developer", "user", "assistant", "tool"):
        raise _Untranslatable(f"the role `{str(role)[:60]}`")
    for key in ("function_call", "audio"):
        if message.get(key):
            raise _Untranslatable(f"a message's `{key}`")
    parts = text_parts(content) if isinstance(content, str) else _parts(content, role, spec)
    if role == "tool":
        if message["tool_call_id"] not in calls:
            raise unfit("a message with the role `tool` answers no earlier tool call")
        return Message("tool", parts, answers=calls[message["tool_call_id"]])
    made = tuple(
        ToolCall(str(call["id"]), str(call["function"]["name"]), str(call["function"]["arguments"]))
        for call in message.get("tool_calls") or ()
    )
    calls.update({call.id: call for call in made})
    turn = Message("system" if role == "developer" else role, parts, made)
    return SIGNED_TURNS.restored(turn) if made else turn


def _parts(content: list[Any], role: str, spec: ModelConfig) -> tuple[Part, ...]:
    parts: list[Part] = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                parts.append(TextPart(f"\n{text}" if parts and isinstance(parts[-1], TextPart) else text))
            case {"type": "image_url"} if role == "user":
                parts.append(_image(part["image_url"], spec))
            case _:
                raise _Untranslatable(f"a part of type `{str(part['type'])[:60]}` from the role `{role}`")
    return tuple(parts)


def _image(image: str | Mapping[str, Any], spec: ModelConfig) -> MediaPart:
    """One at an address is refused, since the client library would fetch it from this machine."""
    url = image if isinstance(image, str) else image["url"]
    if provider_of(spec).sees(spec.name) is False:
        raise _Untranslatable("a part of type `image_url`")
    if not (start := _DATA_URL.match(url)):
        raise _Untranslatable("an `image_url` that is not a data URL of a PNG, JPEG, WebP or GIF")
    try:
        data = base64.b64decode(encoded := url[start.end() :])
    except ValueError:
        raise unfit("an `image_url` is not valid base64") from None
    return MediaPart(start[1], data, spec.image_tokens or images.tokens(spec.name, images.size_of(encoded)))


def _tool(tool: Mapping[str, Any]) -> ToolOffer:
    if tool["type"] != "function":
        raise _Untranslatable(f"a tool of type `{str(tool['type'])[:60]}`")
    function = tool["function"]
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    parameters = _well_formed(dict(parameters), "a tool's `parameters`")
    return ToolOffer(str(function["name"]), str(function.get("description") or ""), parameters)

"""The APIs that an app can speak to the gateway: where each keeps its parts, and how it words an error."""

import json
from collections.abc import Iterable, Sequence

from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import ToolCall
from tuppence.providers.wire.chat import ChatReader, EmbeddingsReader
from tuppence.providers.wire.messages import MessagesReader
from tuppence.providers.wire.reader import Reader, WireEvent
from tuppence.providers.wire.responses import ResponsesReader
from tuppence.providers.wire.units import listed

ANTHROPIC_VERSION = "2023-06-01"  # for a client that names none
_INSTRUCTING = ("system", "developer")


class Api:
    """Its methods read bodies that nobody has validated, and pass over what they do not understand."""

    name: str
    title: str
    path: str
    reader: type[Reader]
    counting_path = ""
    turns_key = "messages"
    instructions_key = ""
    limit_keys: tuple[str, ...] = ()  # the fields that limit the output
    last_events: tuple[str, ...] = ()
    ping = b": keep-alive\n\n"

    def user(self, body: JsonObject) -> Json:
        return body.get("user") or body.get("safety_identifier")

    def turns(self, body: JsonObject) -> list[WireEvent]:
        turns = body.get(self.turns_key)
        return [{"role": "user", "content": turns}] if isinstance(turns, str) else listed(turns)

    def instructions(self, body: JsonObject) -> str:
        """What stands before the conversation."""
        texts = [text_of(body.get(self.instructions_key))]
        for turn in self.turns(body):
            if turn.get("role") not in _INSTRUCTING:
                break
            texts.append(text_of(turn.get("content")))
        return "\n\n".join(filter(None, texts))

    def prompt(self, body: JsonObject) -> str:
        """The newest text from the user."""
        said = (text_of(t.get("content")) for t in reversed(self.turns(body)) if t.get("role") == "user")
        return next(filter(None, said), "")

    def answer_format(self, body: JsonObject) -> WireEvent | None:
        """If the answer must be JSON, an object that has its `schema` where there is one."""
        return None

    def tool_calls(self, events: Sequence[WireEvent]) -> list[ToolCall]:
        return []

    def is_stored(self, body: JsonObject) -> bool:
        """Whether the provider keeps the reply, for a later request to name."""
        return False

    def previous(self, body: JsonObject) -> str | None:
        """The id of the stored reply that the request continues."""
        return None

    def item_ids(self, body: JsonObject) -> list[str]:
        return []

    def conversation(self, body: JsonObject) -> str | None:
        return None

    def error(self, status: int, message: str, code: str | None = None) -> JsonObject:
        kinds = {401: "authentication_error", 402: "insufficient_quota", 429: "rate_limit_error"}
        kind = kinds.get(status, "server_error" if status >= 500 else "invalid_request_error")
        codes = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
        return {"error": {"message": message, "type": kind, "param": None, "code": code or codes.get(status)}}

    def error_event(self, status: int, message: str) -> bytes:
        return self.frame(self.error(status, message))

    def frame(self, event: WireEvent) -> bytes:
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()


class ChatApi(Api):
    name, title, path, reader = "chat", "Chat Completions", "/chat/completions", ChatReader
    limit_keys = ("max_completion_tokens", "max_tokens", "n_predict")  # the last is llama.cpp's

    def answer_format(self, body: JsonObject) -> WireEvent | None:
        return _json_format(_inner(body, "response_format"), "json_schema")

    def tool_calls(self, events: Sequence[WireEvent]) -> list[ToolCall]:
        from tuppence.providers.clients.pieces import TurnPieces

        pieces = TurnPieces()
        for event in events:
            for choice in listed(event.get("choices"))[:1]:
                pieces.add(_inner(choice, "delta"))
        return pieces.tool_calls()


class ResponsesApi(Api):
    name, title, path, reader = "responses", "the Responses API", "/responses", ResponsesReader
    counting_path = "/responses/input_tokens"
    turns_key, instructions_key = "input", "instructions"
    limit_keys = ("max_output_tokens", *ChatApi.limit_keys)  # llama.cpp lets the others replace the first
    last_events = ("response.completed", "response.incomplete", "response.failed")

    def answer_format(self, body: JsonObject) -> WireEvent | None:
        return _json_format(_inner(_inner(body, "text"), "format"))

    def tool_calls(self, events: Sequence[WireEvent]) -> list[ToolCall]:
        items = listed(_inner(events[-1], "response").get("output")) if events else []
        return [
            ToolCall(str(item.get("call_id")), str(item.get("name") or item.get("type")), _arguments(item))
            for item in items
            if "call_id" in item
        ]

    def is_stored(self, body: JsonObject) -> bool:
        return body.get("store") is not False or bool(body.get("conversation"))

    def previous(self, body: JsonObject) -> str | None:
        return _id(body.get("previous_response_id"))

    def item_ids(self, body: JsonObject) -> list[str]:
        # Any item may be only a reference: one of reasoning, say, is looked up by its id.
        return [id for item in self.turns(body) if (id := _id(item.get("id")))]

    def conversation(self, body: JsonObject) -> str | None:
        return _id(body.get("conversation")) or _id(_inner(body, "conversation").get("id"))

    def error_event(self, status: int, message: str) -> bytes:
        # OpenAI's SDK raises on the inner form, and its documentation has the flat one.
        flat = {"type": "error", "code": "server_error", "message": message, "param": None}
        return self.frame({**flat, **self.error(status, message)})


class MessagesApi(Api):
    name, title, path, reader = "messages", "Anthropic's Messages API", "/messages", MessagesReader
    counting_path = "/messages/count_tokens"
    instructions_key, limit_keys, last_events = "system", ("max_tokens",), ("message_stop",)
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'

    def user(self, body: JsonObject) -> Json:
        return _inner(body, "metadata").get("user_id")

    def is_stored(self, body: JsonObject) -> bool:
        return bool(body.get("thread"))

    def previous(self, body: JsonObject) -> str | None:
        return _id(_inner(body, "thread").get("previous_message_id"))

    def answer_format(self, body: JsonObject) -> WireEvent | None:
        return _json_format(_inner(_inner(body, "output_config"), "format") or _inner(body, "output_format"))

    def tool_calls(self, events: Sequence[WireEvent]) -> list[ToolCall]:
        blocks: list[tuple[WireEvent, list[str]]] = []
        for event in events:
            if "content_block" in event:
                blocks.append((_inner(event, "content_block"), []))
            elif blocks:
                blocks[-1][1].append(str(_inner(event, "delta").get("partial_json", "")))
        return [
            ToolCall(str(use.get("id")), str(use.get("name")), "".join(said) or json.dumps(use.get("input")))
            for use, said in blocks
            if use.get("type") == "tool_use"
        ]

    def error(self, status: int, message: str, code: str | None = None) -> JsonObject:
        kinds = {
            401: "authentication_error",
            402: "billing_error",
            403: "permission_error",
            404: "not_found_error",
            413: "request_too_large",
            429: "rate_limit_error",
            503: "overloaded_error",
        }
        kind = kinds.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


class EmbeddingsApi(Api):
    name, title, path, reader = "embeddings", "embeddings", "/embeddings", EmbeddingsReader
    turns_key = "input"


CHAT, RESPONSES, MESSAGES, EMBEDDINGS = APIS = ChatApi(), ResponsesApi(), MessagesApi(), EmbeddingsApi()
APIS_BY_NAME = {api.name: api for api in APIS}


def text_of(content: Json) -> str:
    """The text of a message's content, which may be in parts."""
    if isinstance(content, str):
        return content
    texts: Iterable[Json] = (part.get("text") for part in listed(content))
    return "\n".join([text for text in texts if isinstance(text, str)])


def _arguments(call: WireEvent) -> str:
    """Only a function has `arguments`. A custom tool has `input`, and a shell an `action`."""
    if isinstance(written := call.get("arguments"), str):
        return written
    keys = ("arguments", "input", "action", "actions", "operation")
    return json.dumps({key: call[key] for key in keys if call.get(key) is not None})


def _id(value: Json) -> str | None:
    return value if isinstance(value, str) else None


def _inner(holder: WireEvent, key: str) -> WireEvent:
    return found if isinstance(found := holder.get(key), dict) else {}


def _json_format(wanted: WireEvent, schema_under: str = "") -> WireEvent | None:
    if wanted.get("type") not in ("json_schema", "json_object"):
        return None
    return _inner(wanted, schema_under) if schema_under else wanted

"""Gives a reply that did not come in an API's own shape that shape, whole or as a stream."""

import secrets
import time

from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.apis import CHAT, Api
from tuppence.providers.forwarding.reshaping import AS_EVENTS
from tuppence.providers.protocol import Reply, Usage

_CHAT_FINISH = {"stop": "stop", "length": "length", "refusal": "content_filter"}


class ChatWriter:
    def __init__(self, model: str, body: JsonObject) -> None:
        self.id = f"chatcmpl-{secrets.token_hex(12)}"
        self._head: JsonObject = {"id": self.id, "created": int(time.time()), "model": model}
        options = body.get("stream_options")
        self._with_usage = isinstance(options, dict) and options.get("include_usage")
        self._sent: list[str] = []
        self.wants_json = CHAT.answer_format(body) is not None
        self._holds_back = False

    def whole(self, reply: Reply) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.finish == "refusal":
            message |= {"content": None, "refusal": reply.text}
        if reply.tool_calls:
            message |= {"content": reply.text or None, "tool_calls": _calls(reply)}
        choice: JsonObject = {"index": 0, "message": message, "logprobs": None, "finish_reason": _end(reply)}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)}

    def piece(self, text: str) -> bytes:
        """JSON that starts with prose or a code fence is held back, since the app must get it bare."""
        if self.wants_json and not self._sent and not text.startswith(("{", "[")):
            self._holds_back = True
        return b"" if self._holds_back else self._text(text)

    def rest(self, reply: Reply) -> bytes:
        """The end of the stream, with whatever of the reply has not been sent as pieces."""
        refused = reply.finish == "refusal"
        unsent = "" if refused else reply.text.removeprefix("".join(self._sent))
        frames = [self._text(unsent)] if unsent or not self._sent else []
        frames += [self._chunk({"refusal": reply.text})] if refused else []
        frames += [
            self._chunk({"tool_calls": [{"index": at, **call}]}) for at, call in enumerate(_calls(reply))
        ]
        frames.append(self._chunk({}, _end(reply)))
        if self._with_usage and reply.usage:
            frames.append(self._frame(choices=[], usage=_usage(reply.usage)))
        return b"".join([*frames, b"data: [DONE]\n\n"])

    @property
    def begun(self) -> bool:
        return bool(self._sent)

    def _text(self, text: str) -> bytes:
        opening = {} if self._sent else {"role": "assistant"}
        self._sent.append(text)
        return self._chunk({**opening, "content": text})

    def _chunk(self, delta: JsonObject, finish: str | None = None) -> bytes:
        return self._frame(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    def _frame(self, **fields: Json) -> bytes:
        return CHAT.frame({**self._head, "object": "chat.completion.chunk", **fields})


def written(api: Api, body: JsonObject, model: str, reply: Reply) -> JsonObject | bytes:
    """A document, or a stream's bytes if `body` asks for one. Only Chat Completions can have tool calls."""
    if api is CHAT:
        writer = ChatWriter(model, body)
        return writer.rest(reply) if body.get("stream") else writer.whole(reply)
    shape = _message if api.name == "messages" else _response
    document = shape(model, reply.text, reply.usage or Usage())
    return b"".join(map(api.frame, AS_EVENTS[api](document))) if body.get("stream") else document


def _calls(reply: Reply) -> list[JsonObject]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.tool_calls
    ]


def _end(reply: Reply) -> str:
    return "tool_calls" if reply.tool_calls and reply.finish == "stop" else _CHAT_FINISH[reply.finish]


def _usage(usage: Usage | None) -> JsonObject | None:
    if not usage:
        return None
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _message(model: str, text: str, usage: Usage) -> JsonObject:
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens},
    }


def _response(model: str, text: str, usage: Usage) -> JsonObject:
    id = secrets.token_hex(12)
    part: JsonObject = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    item: JsonObject = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed"}
    head: JsonObject = {"id": f"resp_{id}", "object": "response", "created_at": int(time.time())}
    head |= {"model": model, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "error": None}
    counts: JsonObject = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens},
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
    return {**head, "status": "completed", "output": [{**item, "content": [part]}], "usage": counts}

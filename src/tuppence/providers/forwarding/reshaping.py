"""A stream as the document that its provider would have sent, and a document as the stream.

Whatever is not known to have a place in the other form raises LossyConversion.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from tuppence.providers.forwarding.apis import CHAT, MESSAGES, RESPONSES, Api

Wire = dict[str, Any]  # unvalidated. What lacks its protocol's shape raises one of `GARBLED`

_CHAT_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_CHAT_HEAD = ("id", "created", "model", "service_tier", "system_fingerprint")
_BLOCK_TEXTS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class LossyConversion(Exception):
    pass


def _only(holder: Wire, *known: str) -> None:
    if any(value for key, value in holder.items() if key not in known):
        raise LossyConversion


def _chat_document(events: list[Any]) -> Wire:
    document: Wire = {"object": "chat.completion"}
    choices: dict[int, Wire] = {}
    calls: dict[int, dict[int, Wire]] = {}
    for event in events:
        _only(event, *_CHAT_HEAD, "object", "choices", "usage", "obfuscation", "provider")
        document |= {key: event[key] for key in (*_CHAT_HEAD, "usage", "provider") if event.get(key)}
        for piece in event.get("choices") or ():
            _only(piece, "index", "delta", "finish_reason", "native_finish_reason")
            _only(delta := piece.get("delta") or {}, "role", "tool_calls", *_CHAT_TEXTS)
            message = {"role": "assistant", "content": None, "refusal": None}
            index = piece.get("index", 0)
            choice = choices.setdefault(index, {"index": index, "message": message, "logprobs": None})
            choice |= {key: piece[key] for key in ("finish_reason", "native_finish_reason") if piece.get(key)}
            for key in filter(delta.get, _CHAT_TEXTS):
                choice["message"][key] = (choice["message"].get(key) or "") + delta[key]
            for part in delta.get("tool_calls") or ():
                _add_to_call(calls.setdefault(index, {}), part)
    for index, made in calls.items():
        choices[index]["message"]["tool_calls"] = [made[place] for place in sorted(made)]
    if not all("finish_reason" in choice for choice in choices.values()):
        raise LossyConversion
    return {**document, "choices": [choices[index] for index in sorted(choices)]}


def _add_to_call(calls: dict[int, Wire], part: Wire) -> None:
    _only(part, "index", "id", "type", "function")
    function = part["function"]
    if part["index"] not in calls:
        named = {"name": function["name"], "arguments": ""}
        calls[part["index"]] = {"id": part["id"], "type": "function", "function": named}
    call = calls[part["index"]]
    # Some servers give all their calls one index, or send a name in pieces.
    id, name = call["id"], call["function"]["name"]
    if part.get("id") not in (None, "", id) or function.get("name") not in (None, "", name):
        raise LossyConversion
    call["function"]["arguments"] += function.get("arguments") or ""


def _chat_events(document: Wire) -> list[Any]:
    _only(document, *_CHAT_HEAD, "object", "choices", "usage", "provider")
    head = {key: document[key] for key in (*_CHAT_HEAD, "provider") if key in document}
    head["object"], events = "chat.completion.chunk", []
    for choice in document["choices"]:
        _only(choice, "index", "message", "finish_reason", "native_finish_reason")
        _only(message := choice["message"], "role", "tool_calls", *_CHAT_TEXTS)
        deltas: list[Wire] = [{"role": "assistant", "content": ""}]
        deltas += [{key: "" + message[key]} for key in reversed(_CHAT_TEXTS) if message.get(key)]
        deltas += [
            {"tool_calls": [{**call, "index": n}]} for n, call in enumerate(message.get("tool_calls") or ())
        ]
        start = {"index": choice.get("index", 0), "logprobs": None, "finish_reason": None}
        end = {key: value for key, value in choice.items() if key != "message"}
        pieces = [*({**start, "delta": delta} for delta in deltas), {**start, **end, "delta": {}}]
        events += [{**head, "choices": [piece]} for piece in pieces]
    return events + ([{**head, "choices": [], "usage": document["usage"]}] if document.get("usage") else [])


def _message_document(events: list[Any]) -> Wire:
    message: Wire = {}
    blocks: dict[int, Wire] = {}
    inputs: dict[int, str] = {}
    for event in events:
        match event:
            case {"type": "message_start", "message": opening}:
                message = dict(opening)
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = dict(block)
            case {"index": index, "delta": {"type": "input_json_delta", "partial_json": piece}}:
                inputs[index] = inputs.get(index, "") + piece
            case {"index": index, "delta": {"type": "citations_delta", "citation": citation}}:
                blocks[index]["citations"] = [*(blocks[index].get("citations") or ()), citation]
            case {"index": index, "delta": {"type": kind} as delta} if kind in _BLOCK_TEXTS:
                key = _BLOCK_TEXTS[kind]
                blocks[index][key] = blocks[index].get(key, "") + delta[key]
            case {"type": "message_delta", "delta": delta}:
                counts = {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
                rest = {key: value for key, value in event.items() if key not in ("type", "delta")}
                message |= {**delta, **rest, "usage": {**(message.get("usage") or {}), **counts}}
            case {"type": "content_block_stop" | "message_stop" | "ping"}:
                pass
            case _:
                raise LossyConversion
    for index, written in inputs.items():
        blocks[index]["input"] = json.loads(written or "{}")
    return {**message, "content": [blocks[index] for index in sorted(blocks)]}


def _message_events(document: Wire) -> list[Any]:
    end = {key: document[key] for key in ("stop_reason", "stop_sequence", "stop_details") if key in document}
    events: list[Wire] = [
        {"type": "message_start", "message": {**document, **dict.fromkeys(end), "content": []}}
    ]
    for index, block in enumerate(document["content"]):
        empty, deltas = _block_in_pieces(block)
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [
        *events,
        {"type": "message_delta", "delta": end, "usage": document["usage"]},
        {"type": "message_stop"},
    ]


def _block_in_pieces(block: Wire) -> tuple[Wire, list[Wire]]:
    """The fields that are empty when the block starts, and the deltas that fill them."""
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    if block["type"] not in ("text", "thinking", "redacted_thinking"):
        raise LossyConversion
    texts = {kind: key for kind, key in _BLOCK_TEXTS.items() if key in block}
    deltas = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or ()]
    empty: Wire = {"citations": []} if deltas else {}
    deltas += [{"type": kind, key: block[key]} for kind, key in texts.items()]
    return empty | dict.fromkeys(texts.values(), ""), deltas


def _response_document(events: list[Any]) -> Wire:
    document: Wire = events[-1]["response"]
    if not document["output"]:  # some servers leave out what they have streamed
        raise LossyConversion
    return document


def _response_events(document: Wire) -> list[Any]:
    opening: Wire = {"response": {**document, "status": "in_progress", "output": [], "usage": None}}
    named: list[tuple[str, Wire]] = [("created", opening), ("in_progress", opening)]
    for index, item in enumerate(document["output"]):
        named += [(name, {"output_index": index, **rest}) for name, rest in _item_in_pieces(item)]
    named.append(("completed", {"response": document}))
    return [
        {"type": f"response.{name}", "sequence_number": n, **rest} for n, (name, rest) in enumerate(named)
    ]


def _item_in_pieces(item: Wire) -> Iterator[tuple[str, Wire]]:
    emptied: dict[str, Wire] = {
        "message": {"content": []},
        "function_call": {"arguments": ""},
        "reasoning": {"summary": []},
    }
    if item["type"] not in emptied or (item["type"] == "reasoning" and item.get("content")):
        raise LossyConversion
    within, status = {"item_id": item["id"]}, {"status": "in_progress"} if "status" in item else {}
    yield "output_item.added", {"item": {**item, **emptied[item["type"]], **status}}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {**within, "delta": item["arguments"]}
        yield "function_call_arguments.done", {**within, "name": item["name"], "arguments": item["arguments"]}
    for index, part in enumerate(item.get("content") or ()):
        _only(part, "type", "text")
        yield from _part_in_pieces(
            part, "content_part", "output_text", {**within, "content_index": index}, {"logprobs": []}
        )
    for index, part in enumerate(item.get("summary") or ()):
        at = {**within, "summary_index": index}
        yield from _part_in_pieces(part, "reasoning_summary_part", "reasoning_summary_text", at, {})
    yield "output_item.done", {"item": item}


def _part_in_pieces(part: Wire, whole: str, text: str, at: Wire, more: Wire) -> Iterator[tuple[str, Wire]]:
    yield f"{whole}.added", {**at, "part": {**part, "text": ""}}
    yield f"{text}.delta", {**at, **more, "delta": part["text"]}
    yield f"{text}.done", {**at, **more, "text": part["text"]}
    yield f"{whole}.done", {**at, "part": part}


AS_DOCUMENT: dict[Api, Callable[[list[Any]], Wire]] = {
    CHAT: _chat_document,
    MESSAGES: _message_document,
    RESPONSES: _response_document,
}
AS_EVENTS: dict[Api, Callable[[Wire], list[Any]]] = {
    CHAT: _chat_events,
    MESSAGES: _message_events,
    RESPONSES: _response_events,
}

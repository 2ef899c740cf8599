"""Puts Anthropic's `cache_control` into a body of Messages or of Chat Completions."""

import re
from collections.abc import Sequence
from typing import cast

from tuppence.json_types import Json, JsonObject
from tuppence.providers.prefixes.prompt import MARK, SYSTEM, USER, blocks_in, contents, text_in
from tuppence.providers.protocol import CacheMark
from tuppence.providers.wire.faults import ErrorReply

_FIVE_MINUTES: JsonObject = {"type": "ephemeral"}
_MARKABLE = ("text", "image", "image_url", "document", "tool_use", "tool_result", "search_result")
_ABOUT_MARKS = re.compile(r"cache.?control|prompt.cach", re.IGNORECASE)

_Spot = tuple[JsonObject, str, int]  # a block's holder, its key there, and its index


def marked(body: JsonObject, marks: Sequence[CacheMark]) -> JsonObject:
    """A copy, since a fallback needs the body as it was. `marks` are in the order of their places."""
    if not isinstance(turns := body.get("messages"), list):
        return body
    body = {**body, "messages": [dict(turn) if isinstance(turn, dict) else turn for turn in turns]}
    spots: list[_Spot] = []
    numbered: dict[str, list[int]] = {SYSTEM: [], USER: []}
    for role, holder, key in contents(body):
        for index, block in enumerate(blocks_in(holder.get(key))):
            if text_in(block) != "":
                numbered.get(role, []).append(len(spots))
                spots.append((holder, key, index))
    for mark in reversed(marks):  # a split moves only the blocks after it
        for found in numbered[SYSTEM if mark.in_instructions else USER][mark.number :][:1]:
            if mark.offset == 0 or not _mark(spots[found], mark.offset):
                _mark_last(body, spots[:found])
    return body


def refuses_marks(refusal: ErrorReply | None) -> bool:
    """Some proxies, and some older models on the clouds, take none."""
    if not refusal or refusal.billed or refusal.status not in (400, 403, 422):
        return False
    return bool(_ABOUT_MARKS.search(refusal.reason))


def _mark(spot: _Spot, offset: int | None) -> bool:
    """Mark a block, or its start up to `offset`. A provider refuses a block that is only space."""
    holder, key, index = spot
    blocks = list(blocks_in(holder[key]))
    block = {"type": "text", "text": given} if isinstance(given := blocks[index], str) else given
    if not isinstance(block, dict) or block.get("type") not in _MARKABLE:
        return False
    text = text_in(block)
    if text is not None and not text[:offset].strip():
        return False
    pieces: list[Json] = [{**block, MARK: _FIVE_MINUTES}]
    if text is not None and offset is not None and text[offset:].strip():
        pieces = [
            {"type": "text", "text": text[:offset], MARK: _FIVE_MINUTES},
            {**block, "text": text[offset:]},
        ]
    holder[key] = [*blocks[:index], *pieces, *blocks[index + 1 :]]
    return True


def _mark_last(body: JsonObject, spots: list[_Spot]) -> None:
    if not any(_mark(spot, None) for spot in reversed(spots)):
        tools = body.get("tools")
        if isinstance(tools, list) and tools and isinstance(last := tools[-1], dict):
            body["tools"] = cast(Json, [*tools[:-1], {**last, MARK: _FIVE_MINUTES}])

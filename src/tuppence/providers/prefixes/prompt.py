"""A request as one text, in the order in which a provider reads it, so that two can be compared."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic_core import to_json

from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import CacheMark, FilePart, Request

SYSTEM, USER, ASSISTANT = "\x01", "\x02", "\x03"  # each starts a block of that role. A tool's is the user's
MARK = "cache_control"

_ROLES = {"system": SYSTEM, "developer": SYSTEM, "assistant": ASSISTANT, "model": ASSISTANT}
_ASSISTANTS_ITEMS = ("function_call", "reasoning")  # the Responses API gives these no role
_INSTRUCTIONS = ("system", "instructions", "systemInstruction")
# A change to any of these makes a provider read the prompt anew.
_SETTINGS = (
    *("tools", "functions", "tool_choice", "thinking", "speed"),
    *("output_config", "output_format", "response_format", "text"),
)
_MEDIA = ("image", "image_url", "input_image", "input_audio")
_MEDIA_CHARACTERS = 4000  # as much text as has the tokens of a usual picture
_NOT_WORTH_A_SPLIT = 256  # characters


class PromptBlock(NamedTuple):
    role: str
    start: int
    end: int
    divisible: bool  # it is plain text, and may be sent as two blocks


class FlatPrompt:
    """A place in it is a count of characters. A prefix ends at a place that `snap` gave."""

    __slots__ = ("blocks", "has_marks", "head", "last_turn", "text")

    def __init__(self, settings: str, blocks: Iterable[tuple[str, str, bool]]) -> None:
        texts, at, before = [settings], len(settings), SYSTEM
        self.blocks: list[PromptBlock] = []
        self.head = at  # where the tools and instructions end
        self.last_turn = 0  # where the request ended that the assistant's last turn answered
        self.has_marks = False
        for role, text, divisible in blocks:
            if role == ASSISTANT and before != ASSISTANT:
                self.last_turn = at
            end, before = at + 1 + len(text), role
            if role == SYSTEM and self.head == at:
                self.head = end
            self.blocks.append(PromptBlock(role, at + 1, end, divisible))
            texts += (role, text)
            at = end
        self.text = "".join(texts)

    @classmethod
    def of_request(cls, request: Request) -> "FlatPrompt":
        """It has one block for each message, after one for each of its files."""
        tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        settings = (tools, request.output_schema, request.reasoning_effort, request.extra_body)
        blocks = []
        for message in request.messages:
            for part in message.parts if request.files else ():
                if isinstance(part, FilePart):
                    blocks.append(
                        (USER, f"{part.facts.hash} {part.page}".ljust(_MEDIA_CHARACTERS, "."), False)
                    )
            text = message.content + "".join([call.name + call.arguments for call in message.tool_calls])
            blocks.append((_ROLES.get(message.role, USER), text, message.role in ("system", "user")))
        return cls(_written(settings) if any(settings) else "", blocks)

    @classmethod
    def of_body(cls, body: JsonObject, translated: bool = False) -> "FlatPrompt":
        """For any provider's API. A body that is `translated` has one block for a message of only text."""
        given = [body[key] for key in _SETTINGS if key in body]
        settings = _written(given) if given else ""
        blocks, marked = list[tuple[str, str, bool]](), MARK in body or f'"{MARK}"' in settings
        for role, holder, key in contents(body):
            first = len(blocks)
            for block in blocks_in(holder.get(key)):
                if (text := text_in(block)) is None:
                    blocks.append((role, text := _opaque(block), False))
                    marked = marked or f'"{MARK}"' in text
                elif text:
                    blocks.append((role, text, role != ASSISTANT and holder.get("role") != "tool"))
                    marked = marked or (type(block) is dict and MARK in block)
            if translated and len(blocks) > first + 1 and all(block[2] for block in blocks[first:]):
                blocks[first:] = [(role, "\n".join([block[1] for block in blocks[first:]]), True)]
            if role == ASSISTANT and (calls := holder.get("tool_calls")):
                blocks.append((role, _written(calls), False))
            marked = marked or (holder is not body and MARK in holder)
        prompt = cls(settings, blocks)
        prompt.has_marks = marked
        return prompt

    def size(self, place: int) -> int:
        """The bytes before a place."""
        return place if self.text.isascii() else len(self.text[:place].encode(errors="replace"))

    def digest(self, place: int) -> str:
        return hashlib.sha256(self.text[:place].encode(errors="replace")).hexdigest()[:12]

    def snap(self, place: int) -> int:
        """The last place, up to this one, where a mark can stand: a block's end, or a line's or a word's."""
        blocks = self.blocks
        index = self._block_at(place)
        if index < len(blocks):
            _, start, end, divisible = blocks[index]
            if place == end and blocks[index].role != ASSISTANT:
                return place
            if divisible and place - start > _NOT_WORTH_A_SPLIT:
                near = max(start + 1, place - 2 * _NOT_WORTH_A_SPLIT)
                after_line = self.text.rfind("\n", near, place) + 1
                return after_line or self.text.rfind(" ", near, place) + 1 or place
            if place == end:
                index += 1
        while 0 < index < len(blocks) and blocks[index - 1].role == ASSISTANT == blocks[index].role:
            index -= 1
        return blocks[index - 1].end if index else min(place, blocks[0].start - 1 if blocks else place)

    def mark_at(self, place: int) -> CacheMark | None:
        """A place as a request's writer finds it again, whatever it does with the assistant's turns."""
        blocks, index = self.blocks, self._block_at(place)
        if index == len(blocks):
            return None
        role, start, end, _ = blocks[index]
        offset = max(0, place - start) if place < end else None
        if offset is None and index + 1 < len(blocks) and blocks[index + 1].role == USER:
            index, role, offset = index + 1, USER, 0  # so that it covers what is added to the instructions
        if role == ASSISTANT:
            return None
        earlier = sum([block.role == role and block.start < block.end for block in blocks[:index]])
        return CacheMark(role == SYSTEM, earlier, offset)

    def _block_at(self, place: int) -> int:
        return bisect_left(self.blocks, place, key=lambda block: block.end)


def contents(body: JsonObject) -> Iterator[tuple[str, JsonObject, str]]:
    """The instructions and each turn: its role, and the object and key that hold its blocks."""
    for key in _INSTRUCTIONS:
        if given := body.get(key):
            yield (SYSTEM, given, "parts") if type(given) is dict else (SYSTEM, body, key)
    turns = body.get("messages") or body.get("input") or body.get("contents")
    if type(turns) is str:
        yield USER, {"content": turns}, "content"
    for turn in turns if type(turns) is list else ():
        if type(turn) is not dict:
            continue
        if type(role := turn.get("role")) is str:
            yield _ROLES.get(role, USER), turn, "parts" if "parts" in turn else "content"
        else:
            yield ASSISTANT if turn.get("type") in _ASSISTANTS_ITEMS else USER, {"content": [turn]}, "content"


def blocks_in(content: Json) -> list[Json]:
    return content if type(content) is list else [content] if content else []


def text_in(block: Json) -> str | None:
    text = block.get("text") if type(block) is dict else block
    return text if type(text) is str else None


def _opaque(block: Json) -> str:
    written = _written(block)
    if type(block) is not dict or MARK in block or not (block.get("type") in _MEDIA or "inlineData" in block):
        return written
    return hashlib.sha256(written.encode(errors="replace")).hexdigest().ljust(_MEDIA_CHARACTERS, ".")


def _written(value: object) -> str:
    try:
        return to_json(value).decode()
    except ValueError:  # half an emoji, or nested too deeply
        return ascii(value).replace("'", '"')

"""Tool calls that reach us as text, because the server has no parser for the way its model writes them."""

import json
import re
from collections.abc import Collection

from tuppence.agents import structured
from tuppence.json_types import Json
from tuppence.providers.protocol import ToolCall

# How each family of models starts a call. In mid-sentence it is only being talked about.
_MARK = re.compile(
    r"(?:^|(?<=[.!?\u3002\uff01\uff1f]))[ \t]*("
    r"(?:<(?:\w+:)?(?:tool_calls?|function_calls?)>|\[TOOL_(?:CALLS|REQUEST)\])(?! [a-z]+ \w)"
    r"|<function(?:=| name=)|functools\["
    r"|<\|(?:python_tag|tool_call\w*)\|?>|<\uff5c(?:tool\u2581call|DSML)|<\|(?:start|channel)\|>.{0,60}to=)",
    re.MULTILINE,
)
_BEGUN, _LONGEST_MARK = re.compile(r"[<\[]|(?:^|[.!?]\s*)f[unctols]*\Z", re.MULTILINE), 80
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_CODE = re.compile(r"(```|~~~).*?(?:\1|\Z)|(?<=\S\n)\n+(?:(?: {4}|\t)[^\n]*\n?)+", re.DOTALL)
_WRAPPING = re.compile(r"\A(?:```\w*\s*)?(?:<\w+>)?|(?:</\w+>\s?)?(?:```)?\Z")
_AS_PYTHON = re.compile(r"\[([\w.-]+)\((?:\w+=.*)?\)\]", re.DOTALL)  # as Llama writes calls


def read(text: str, turn: int) -> tuple[str, tuple[ToolCall, ...]]:
    """The calls in `<tool_call>` tags that end a reply, and the text before them. All are read, or none."""
    start = _start(text)
    if start is None or not text.startswith(_OPEN, start):
        return text, ()
    calls: list[ToolCall] = []
    for block in text[start:].split(_OPEN)[1:]:
        if not (call := _call_in(block.strip().removesuffix(_CLOSE))):
            return text, ()
        # A replay must make the same id, and Mistral takes only nine letters and digits.
        calls.append(ToolCall(f"t{turn:05}{len(calls):03}", call[0], json.dumps(call[1], ensure_ascii=False)))
    return text[:start].strip(), tuple(calls)


def is_unread(text: str, tools: Collection[str], bare: bool) -> bool:
    """Whether a reply is a call of one of these tools. With `bare`, one that has no mark counts too."""
    if (start := _start(text)) is not None:
        return any(name in text[start:] for name in tools)
    if not (bare and any(name in text for name in tools)):
        return False
    text = _WRAPPING.sub("", text.strip()).strip()
    if written := _AS_PYTHON.fullmatch(text):
        return written[1] in tools
    call = _call_in(text.removeprefix("[").removesuffix("]"))
    return call is not None and call[0] in tools and bool(re.search(r'"(arguments|parameters)"', text))


def sure_length(text: str, sure: int) -> int:
    """How much of an unfinished reply is no part of a call, as its first `sure` characters are not."""
    if not sure and text.lstrip()[:1] in ("", "{", "[", "<", "`"):
        return 0
    if mark := _MARK.search(text, sure):
        return mark.start()
    begun = _BEGUN.search(text, max(sure, len(text) - _LONGEST_MARK))
    return begun.start() if begun else len(text)


def _start(text: str) -> int | None:
    if text.lstrip().startswith(('{"', '["', "[{", "{\n", "[\n")):
        return None
    mark = _MARK.search(_CODE.sub(lambda code: "`" * len(code[0]), text))
    return mark.start(1) if mark else None


def _call_in(text: str) -> tuple[str, Json] | None:
    try:
        call = structured.decode(text)
    except ValueError:
        return None
    if not isinstance(call, dict) or call.keys() - {"type", "id", "name", "arguments", "parameters"}:
        return None
    name, arguments = call.get("name"), call.get("arguments", call.get("parameters", {}))
    return (name, arguments) if isinstance(name, str) and isinstance(arguments, dict) else None

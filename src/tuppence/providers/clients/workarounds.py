"""Changes to a Chat Completions request that some servers demand, each told by how a server refuses it.

None drops the output limit, and none adds more than the margins in a call's hold allow for.
"""

import hashlib
import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, NamedTuple

from tuppence.providers import schemas
from tuppence.providers.clients.pieces import CALL_KEYS, FUNCTION_KEYS, THOUGHTS

ChatBody = dict[str, Any]

_UNKNOWN = (
    r"unsupported|n[o']t (?:\w+ )?(?:support|permit|allow|accept|recogni)|unknown|unrecogni|unexpected"
    r"|extra.(?:input|field|forbid|param|arg)|deprecated|no longer|instead"
)
_WRONG_SIZE = (
    r"too (?:large|big|high|small|long)|(?:less|greater|more|larger) than|at (?:most|least)|exceed|[<>]=? ?\d"
    r"|maximum|up to|range|between|above"
)
_WRONG_LIMIT = r"(?:invalid|unsupported) value|limit (?:is|of)|smaller|lower|or (?:less|fewer)|tokens[ =]+\d"
_NOT_ECHOED = r"(?!['\"]: ?(?:\d|true|\{['\"]include))"  # a refusal may quote the whole request


class Workaround(NamedTuple):
    apply: Callable[[ChatBody], None]
    signs: tuple[str, ...]  # patterns, all of which the refusal must match
    unless: str = r"(?!)"

    def answers(self, refusal: str) -> bool:
        found = all(re.search(sign, refusal, re.IGNORECASE) for sign in self.signs)
        return found and not re.search(self.unless, refusal, re.IGNORECASE)


def _turns(body: ChatBody) -> list[ChatBody]:
    return [message for message in body["messages"] if message["role"] == "assistant"]


def _calls(body: ChatBody) -> list[ChatBody]:
    return [call for turn in _turns(body) for call in turn.get("tool_calls", ())]


def _rename_limit(body: ChatBody) -> None:
    if "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")


def _without(*names: str) -> Callable[[ChatBody], None]:
    def apply(body: ChatBody) -> None:
        for name in names:
            body.pop(name, None)

    return apply


def _without_in_turns(name: str) -> Callable[[ChatBody], None]:
    def apply(body: ChatBody) -> None:
        for turn in _turns(body):
            turn.pop(name, None)

    return apply


def _fill_reasoning(body: ChatBody) -> None:
    """An example, a remembered turn or another model's has none. Moonshot refuses an empty text too."""
    for turn in _turns(body):
        turn["reasoning_content"] = turn.get("reasoning_content") or turn.pop("reasoning", None) or " "


def _fill_signatures(body: ChatBody) -> None:
    """Google has this value for a call that another model made."""
    unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    for turn in _turns(body):
        for call in turn.get("tool_calls", ())[:1]:
            call.setdefault("extra_content", unsigned)


def _bare_calls(body: ChatBody) -> None:
    for call in _calls(body):
        for fields, usual in ((call, CALL_KEYS), (call["function"], FUNCTION_KEYS)):
            for key in fields.keys() - usual:
                del fields[key]


def _short_ids(body: ChatBody) -> None:
    results = [(message, "tool_call_id") for message in body["messages"] if "tool_call_id" in message]
    for holder, key in [(call, "id") for call in _calls(body)] + results:
        if not re.fullmatch(r"[A-Za-z0-9]{9}", holder[key]):
            holder[key] = hashlib.sha256(holder[key].encode()).hexdigest()[:9]


def _name_results(body: ChatBody) -> None:
    names: dict[str, str] = {}
    for message in body["messages"]:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        if name := names.get(message.get("tool_call_id")):
            message["name"] = name


def _empty_content(body: ChatBody) -> None:
    for turn in _turns(body):
        turn["content"] = turn["content"] or ""


def _system_as_user(body: ChatBody) -> None:
    first, *rest = body["messages"]
    if first["role"] == "system" and rest and rest[0]["role"] == "user":
        told, said = f"{first['content']}\n\n", rest[0]["content"]
        rest[0]["content"] = (
            [{"type": "text", "text": told}, *said] if isinstance(said, list) else told + said
        )
        body["messages"] = rest


def _plain_parameters(body: ChatBody) -> None:
    for tool in body.get("tools", ()):
        tool["function"]["parameters"] = schemas.plain(tool["function"]["parameters"])


_WORKAROUNDS = (
    # A server that only finds the limit too large might ignore it under the other name.
    Workaround(
        _rename_limit,
        (rf"max_(?:completion_)?tokens{_NOT_ECHOED}", rf"{_UNKNOWN}|\buse\b|required"),
        rf"{_WRONG_SIZE}|{_WRONG_LIMIT}",
    ),
    Workaround(_without("stream_options"), (rf"(?:stream.?options|include_usage){_NOT_ECHOED}",)),
    Workaround(_without("logprobs", "top_logprobs"), (rf"logprobs{_NOT_ECHOED}", _UNKNOWN)),
    Workaround(_fill_reasoning, ("reasoning_content", r"missing|passed back|required"), _UNKNOWN),
    *(
        Workaround(_without_in_turns(name), (rf"\b{name}\b", rf"{_UNKNOWN}|remove"))
        for name in (*THOUGHTS, "reasoning_details", "extra_content")
    ),
    Workaround(_fill_signatures, (r"missing.{0,5}thought.?signature",)),
    Workaround(_short_ids, (r"tool.?call.{0,8}\bid\b|tool_call_id", r"length|too long|pattern|a-z")),
    Workaround(_bare_calls, (r"tool_calls|extra_content", _UNKNOWN)),
    Workaround(_name_results, (r"function_response\.name|\btool\W{1,4}name\b", r"empty|required|missing")),
    Workaround(_empty_content, (r"\bcontent\b", r"null|none|string|required|missing|'content' field")),
    Workaround(
        _system_as_user,
        (rf"(?:system|developer).(?:role|message|instruction|prompt).*(?:{_UNKNOWN}|not enabled)"
         r"|roles must alternate|only user and assistant roles|does not support.{0,3}system",),
    ),
    Workaround(_plain_parameters, (r"tools|function", r"parameters")),
    Workaround(
        _without("temperature"), (rf"temperature{_NOT_ECHOED}", rf"{_UNKNOWN}|\bonly\b"), _WRONG_SIZE
    ),
    Workaround(
        _without("stream", "stream_options"),
        (rf"\bstream(?:ing)?\b{_NOT_ECHOED}", rf"{_UNKNOWN}|verified"),
        r"response.?format|schema",
    ),
)  # fmt: skip


def with_workarounds(body: ChatBody, workarounds: Iterable[Workaround]) -> ChatBody:
    """Changes the body in place."""
    for workaround in workarounds:
        workaround.apply(body)
    return body


def workaround_for(refusal: str, body: ChatBody) -> Workaround | None:
    """The first that the refusal asks for, and that would change this body."""
    asked = (workaround for workaround in _WORKAROUNDS if workaround.answers(refusal))
    return next(
        (workaround for workaround in asked if with_workarounds(deepcopy(body), [workaround]) != body), None
    )

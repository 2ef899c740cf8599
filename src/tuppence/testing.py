"""A scripted model, for testing workflows without calling a real one."""

import inspect
import json
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, Self

from tuppence.agents.functions import jsonable
from tuppence.engine import resources
from tuppence.gate.bounds import size
from tuppence.providers.protocol import ModelError, OnProgress, OnText, Reply, Request, ToolCall, Usage
from tuppence.workflow.paths import place_of
from tuppence.workflow.values import to_text

__all__ = ["Replies", "Request", "ScriptedModel", "tool_call"]


class Replies:
    """Several replies, given in turn. The last one repeats."""

    def __init__(self, first: Any, /, *later: Any) -> None:
        self._replies = (first, *later)


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls a tool. A list of them calls several at once."""
    return ToolCall("", name, json.dumps(jsonable(arguments)))


class ScriptedModel:
    """Inside its `with` block it answers in place of every model, so that no real call can be made.

    A reply is text, any value to be sent as JSON, a `tool_call`, an exception to raise, `Replies`, or a
    function (sync or async) from the `Request` to one of these. `steps` gives each step its own, by id or
    path. Calls are priced as the workflow's models are, at four bytes a token, so budgets can be tested.
    `requests` lists what was asked, in order.
    """

    def __init__(self, reply: Any = None, *, steps: Mapping[str, Any] | None = None) -> None:
        self.requests: list[Request] = []
        self._reply, self._steps = reply, dict(steps or {})
        self._given: Counter[Replies] = Counter()
        self._stand_in = _StandIn(self._answer)

    def __enter__(self) -> Self:
        resources.stand_ins.append(self._stand_in)
        return self

    def __exit__(self, *_: object) -> None:
        resources.stand_ins.remove(self._stand_in)

    async def _answer(self, request: Request) -> Reply:
        self.requests.append(request)
        names = request.step, (place := place_of(request.step)), place.rpartition("/")[2]
        reply = next((self._steps[name] for name in names if name in self._steps), self._reply)
        while isinstance(reply, Replies) or callable(reply):
            if isinstance(turns := reply, Replies):
                reply = turns._replies[min(self._given[turns], len(turns._replies) - 1)]
                self._given[turns] += 1
            elif inspect.isawaitable(reply := reply(request)):
                reply = await reply
        if reply is None:
            raise ModelError(f"the scripted model has no reply for the step {request.step}")
        if isinstance(reply, BaseException):
            raise reply
        wanted = [
            call for call in (reply if isinstance(reply, list) else [reply]) if isinstance(call, ToolCall)
        ]
        calls = tuple(replace(call, id=f"call_{len(request.messages)}_{n}") for n, call in enumerate(wanted))
        text = "" if calls else to_text(jsonable(reply))
        asked = sum(size(message.content) for message in request.messages)
        said = size(text) + sum(size(call.arguments) for call in calls)
        return Reply(
            text, usage=Usage(-(-asked // 4), min(request.max_tokens, -(-said // 4))), tool_calls=calls
        )


class _StandIn:
    def __init__(self, answer: Callable[[Request], Awaitable[Reply]]) -> None:
        self._answer, self._name = answer, f"scripted {secrets.token_hex(8)}"

    def __repr__(self) -> str:
        """Its cached answers are kept under this name, apart from a real model's and any other script's."""
        return self._name

    async def prepare(self, on_progress: OnProgress) -> None:
        pass

    async def complete(self, request: Request, on_text: OnText) -> Reply:
        reply = await self._answer(request)
        if reply.text:
            on_text(reply.text)
        return reply

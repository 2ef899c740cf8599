"""A request that the gateway captured, put together again with the answer that it got."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from tuppence.agents.forwarded import output_of, tool_calls_of, with_bare_json
from tuppence.engine.start import Start
from tuppence.evaluate.tool_calls import ToolCalls
from tuppence.gate.bounding import can_take
from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.apis import ANTHROPIC_VERSION, APIS_BY_NAME, CHAT, EMBEDDINGS, MESSAGES
from tuppence.providers.forwarding.cacheability import depends_on_state
from tuppence.providers.forwarding.request import Forwarded, ForwardedReply
from tuppence.providers.forwarding.settings import filled_in
from tuppence.providers.forwarding.translation import LostInTranslation, translated
from tuppence.providers.protocol import ModelError, Reply, ToolCall
from tuppence.providers.registry import provider_of
from tuppence.providers.wire.units import listed
from tuppence.store.texts import digest, dumps
from tuppence.store.tracing.traces import CapturedCall
from tuppence.workflow.definition import ModelSpec

_ENCODED = re.compile(r"[A-Za-z\d+/=_-]{400,}")  # an image or a signature, which a judge cannot read


class NotCovered(Exception):
    """Why a call is not replayed."""


class UnsupportedCall(NotCovered):
    """A call of a kind that cannot be replayed. The replayed calls do not show how a model would do on it."""


@dataclass(frozen=True)
class CapturedRequest:
    key: str
    request: Forwarded
    reply: Reply  # that the app got
    attributes: JsonObject
    asked_for: str  # the app's name for its model

    def answer(self) -> Json:
        try:
            return self.answer_in(self.reply)
        except ValueError:
            raise NotCovered("their own answers were empty, or did not fit their schemas") from None

    def answer_in(self, reply: Reply, last: bool = True) -> Json:
        """Raises ValueError if the app could not use it, or a router would move up from it."""
        if last and reply.finish == self.reply.finish:  # an app may mean to cut its answers off
            reply = replace(reply, finish="stop")
        output = output_of(self.request, reply)
        return ToolCalls(tool_calls_of(reply)) if reply.tool_calls else output

    def as_given(self, reply: Reply) -> Reply:
        """As the gateway would give it to the app."""
        wants_json = self.request.api.answer_format(self.request.body) is not None
        is_translated = not isinstance(reply, ForwardedReply)
        return with_bare_json(reply) if wants_json and is_translated and not reply.tool_calls else reply

    def why_unfit(self, spec: ModelSpec) -> str | None:
        """Why the gateway could not send it to a model."""
        api = self.request.api
        if not can_take(spec, api):
            return f"{spec.model} does not speak {api.title}"
        if api.name not in provider_of(spec).apis(spec.name):
            try:
                translated(self.request.body, spec)
            except ModelError as error:
                return error.cause if isinstance(error, LostInTranslation) else str(error)
        return None

    @property
    def sets_its_effort(self) -> bool:
        """If so, a model's `reasoning_effort` changes nothing."""
        return filled_in(self.request, "low", None).body == filled_in(self.request, "high", None).body

    def task(self) -> Start:
        """What a judge or a function is shown of it."""
        api, body = self.request.api, self.request.body
        turns = [turn for turn in api.turns(body) if turn.get("role") not in ("system", "developer")]
        history = _ENCODED.sub("...", json.dumps(turns, ensure_ascii=False)) if turns[1:] else ""
        variables = {"system": api.instructions(body), "conversation": history}
        return Start(self.request.prompt, variables=variables, rerun_of=self.key)


def request_of(call: CapturedCall, model: str, attributes: JsonObject) -> CapturedRequest | None:
    """None if the call was only traced, so that its tools and settings are not known."""
    if not (api := APIS_BY_NAME.get(str(call.settings.get("api")))):
        return None
    if api is EMBEDDINGS:
        raise NotCovered("they ask for embeddings, which no other model can stand in for")
    content: dict[str, Any] = call.content
    body = {key: value for key, value in call.settings.items() if key != "api"}
    body[api.turns_key] = content["input"]
    if "system" in content:
        body[api.instructions_key] = content["system"]
    headers = {"anthropic-version": ANTHROPIC_VERSION} if api is MESSAGES else {}
    headers |= content.get("betas", {})
    written = dumps([api.name, body, headers])
    request = Forwarded(
        (), 0, api=api, body=body, size=len(written.encode()), headers=headers, keeps_answer=True
    )
    if depends_on_state(request, model.partition(":")[2]):
        raise UnsupportedCall(
            "they depend on state at the provider, on an address, or on a tool that the provider runs"
        )
    unusual_tools = body.get("functions") or any(
        t.get("type") != "function" for t in listed(body.get("tools"))
    )
    if api is CHAT and (body.get("n") not in (None, 1) or unusual_tools):
        raise UnsupportedCall(
            "they use `n`, `functions` or custom tools, whose answers are not captured whole"
        )
    reply, asked_for = _reply(content["output"][0]), str(content.get("asked_for"))
    return CapturedRequest(digest(written), request, reply, attributes, asked_for)


def _reply(message: dict[str, Any]) -> Reply:
    text = "".join(part["content"] for part in message["parts"] if part["type"] == "text")
    calls = (ToolCall("", p["name"], p["arguments"]) for p in message["parts"] if p["type"] == "tool_call")
    return Reply(text, message["finish_reason"], tool_calls=tuple(calls))

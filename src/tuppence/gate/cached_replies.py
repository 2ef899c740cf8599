"""A reply as the cache keeps it, and what asking for it again would have cost."""

import json
import time
import zlib
from dataclasses import astuple, replace
from typing import NamedTuple

from tuppence.providers import prices
from tuppence.providers.forwarding import repeating
from tuppence.providers.forwarding.request import Forwarded, ForwardedReply
from tuppence.providers.protocol import Reply, Request, ToolCall, Usage, counts_of
from tuppence.store.cache import CachedAnswer
from tuppence.store.texts import dumps
from tuppence.workflow.definition import ModelSpec

MAX_ANSWER_BYTES = 4 * 2**20
_PROMPT_KEPT_S = 300.0  # no provider drops a prompt from its own cache sooner


class Hit(NamedTuple):
    reply: Reply
    saved: int | None


def is_complete(reply: Reply) -> bool:
    return reply.finish == "stop" and bool(reply.text.strip() or reply.tool_calls)


def packed(reply: Reply, spec: ModelSpec, request: Request | None = None) -> bytes | None:
    """None if it is too large, or could not be given again as it came."""
    wire = None
    if isinstance(reply, ForwardedReply):
        assert isinstance(request, Forwarded)
        if not (wire := repeating.kept(request.api, reply)):
            return None
    usage, extra = reply.usage, 0
    if usage:
        extra = prices.charge(spec, usage, reply_model=reply.model).extra_cost
    said = reply.text, [*map(astuple, reply.tool_calls)], reply.model, reply.carried
    written = dumps([*said, usage and counts_of(usage), extra, wire, reply.probability])
    return zlib.compress(written.encode(), 1) if len(written) <= MAX_ANSWER_BYTES else None


def unpacked(found: CachedAnswer, spec: ModelSpec, request: Request | None = None) -> Hit | None:
    """None if it cannot be given in the form that the request asks for."""
    try:
        text, calls, model, carried, counts, extra, wire, probability = json.loads(
            zlib.decompress(found.answer)
        )
    except (zlib.error, ValueError):  # a damaged answer is asked for again
        return None
    usage, calls = counts and Usage(*counts), tuple(ToolCall(*call) for call in calls)
    reply = Reply(text, "stop", usage, calls, model, carried=carried, probability=probability)
    if wire and isinstance(request, Forwarded):
        if not (sent := repeating.again(request.api, wire, request.body)):
            return None
        reply = ForwardedReply(text, "stop", usage, calls, model, id=None, headers=sent[0], body=sent[1])
    cost = cost_again(reply, spec, time.time() - found.answered_at)
    return Hit(reply, None if cost is None else cost + extra)


def cost_again(reply: Reply, spec: ModelSpec, age: float) -> int | None:
    if not (usage := reply.usage):
        return 0 if prices.is_free(spec) else None
    if age < _PROMPT_KEPT_S:  # what the first call wrote to the provider's cache, this one would have read
        usage = replace(
            usage, cached_tokens=usage.cached_tokens + usage.cache_write_tokens, cache_write_tokens=0
        )
    return prices.charge(spec, usage, reply_model=reply.model, service_tier=spec.tier).cost

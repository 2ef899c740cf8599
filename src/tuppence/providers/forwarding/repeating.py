"""Giving a provider's reply again: in the form that it came in, or in the other if nothing is lost."""

import json

from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.apis import CHAT, EMBEDDINGS, RESPONSES, Api
from tuppence.providers.forwarding.request import EVENTS, JSON, ForwardedReply
from tuppence.providers.forwarding.reshaping import AS_DOCUMENT, AS_EVENTS, LossyConversion
from tuppence.providers.protocol import RawHeaders
from tuppence.providers.request_hashes import LABELS
from tuppence.providers.wire.reader import GARBLED, WireEvent, as_object

Kept = str | list[WireEvent]  # a document as it came, or a stream's events


def kept(api: Api, reply: ForwardedReply) -> Kept | None:
    if reply.garbled or not reply.events:
        return None
    if not reply.streamed:
        return reply.body.decode(errors="surrogateescape")
    return list(reply.events) if api is CHAT or reply.events[-1].get("type") in api.last_events else None


def again(api: Api, reply: Kept, body: JsonObject) -> tuple[RawHeaders, bytes] | None:
    """The headers and the content for a request with this body."""
    streams = body.get("stream") and api is not EMBEDDINGS
    try:
        if isinstance(reply, str):
            if not streams and api is not RESPONSES:
                return [JSON], reply.encode(errors="surrogateescape")
            document = json.loads(reply)
            if streams:
                return [EVENTS], _framed(api, AS_EVENTS[api](document), body)
        elif streams:
            return [EVENTS], _framed(api, reply, body)
        else:
            document = AS_DOCUMENT[api](reply)
        return [JSON], json.dumps(_relabelled(document, body) if api is RESPONSES else document).encode()
    except (LossyConversion, *GARBLED):
        return None


def _framed(api: Api, events: list[WireEvent], body: JsonObject) -> bytes:
    if api is RESPONSES:
        events = [
            {**e, "response": _relabelled(e["response"], body)} if "response" in e else e for e in events
        ]
    if api is not CHAT:
        return b"".join(map(api.frame, events))
    if not as_object(body.get("stream_options")).get("include_usage"):
        events = [event for event in events if event.get("choices") or not event.get("usage")]
    return b"".join([*map(api.frame, events), b"data: [DONE]\n\n"])


def _relabelled(response: Json | WireEvent, body: JsonObject) -> JsonObject:
    """A response repeats its request's labels, and nobody must see those of whoever asked first."""
    assert isinstance(response, dict)
    own = {key: body.get(key, {} if key == "metadata" else None) for key in LABELS if key in response}
    return {**response, **own}

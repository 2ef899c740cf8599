"""Reads a provider's reply as it passes through, for its usage and its end. It changes no event."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from pydantic_core import from_json

from tuppence.providers.endpoint import Endpoint
from tuppence.providers.forwarding.request import Forwarded, ForwardedReply
from tuppence.providers.protocol import RawHeaders
from tuppence.providers.wire.event_stream import framing_of
from tuppence.providers.wire.framing import DONE
from tuppence.providers.wire.reader import GARBLED, WireEvent, is_error

_VECTOR = re.compile(rb'"embedding": ?\[[^\]]*]')


class Meter:
    """What it cannot read is passed on all the same. At worst the call is then charged at its hold."""

    def __init__(self, request: Forwarded, endpoint: Endpoint, content_type: str, hides_usage: bool) -> None:
        self._api, self._endpoint, self._hides_usage = request.api, endpoint, hides_usage
        self._events: list[WireEvent] | None = [] if request.keeps_answer else None
        self.reader, self.framing = request.api.reader(), framing_of(content_type)
        self.ended = False  # the stream's last event, or an error, has come
        self._streamed, self._garbled = True, False

    def feed(self, chunk: bytes) -> bytes:
        """The whole events that this chunk completes, as the app is to get them."""
        return self._shown(self.framing.feed(chunk))

    def rest(self) -> bytes:
        return self._shown(self.framing.end()) if self.framing.unfinished.strip() else b""

    def whole(self, body: bytes) -> bytes:
        """Read a reply that is one document."""
        self._streamed = False
        with suppress(*GARBLED):
            document = _parsed(_VECTOR.sub(b'"":0', body) if self._api.name == "embeddings" else body)
            if is_error(document):
                self.reader.error = document
            for event in self.reader.as_events(document):
                self._read(event)
        self.reader.usage = self.reader.usage or self.reader.latest_usage
        return self.without_secrets(body) if self.reader.error else body

    def without_secrets(self, error: bytes) -> bytes:
        return self._endpoint.without_secrets(error.decode(errors="replace")).encode()

    def reply(self, headers: RawHeaders, body: bytes, served_model: str | None) -> ForwardedReply:
        reader, events, text, calls = self.reader, self._events or (), "", []
        if events:
            with suppress(*GARBLED):
                text, calls = "".join(map(reader.text, events)), self._api.tool_calls(events)
        # A deployment's name that is echoed says nothing, and may even be another model's.
        named = self._endpoint.name if reader.model == self._endpoint.target else reader.model
        return ForwardedReply(
            text or reader.refusal,
            reader.finish or "stop",
            reader.usage,
            tuple(calls),
            served_model or named,
            reader.service_tier,
            id=reader.id if isinstance(reader.id, str) else None,
            item_ids=reader.item_ids,
            headers=headers,
            body=body,
            events=events,
            streamed=self._streamed,
            garbled=self._garbled,
        )

    def _shown(self, frames: Iterable[tuple[bytes, list[bytes]]]) -> bytes:
        shown: list[bytes] = []
        for data, lines in frames:
            if data == DONE:
                self.reader.done()
                self.ended = True
            elif data:
                try:
                    self._read(event := _parsed(data))
                except GARBLED:
                    event, self._garbled = {}, True
                if self._hides_usage and event.get("usage") and not event.get("choices"):
                    continue
                lines = lines or [self._api.frame(event)[:-1]]  # Bedrock's binary frames have none
                if is_error(event):
                    self.reader.error, self.ended = event, True
                if self.reader.error:
                    lines = [*map(self.without_secrets, lines)]
                self.ended = self.ended or event.get("type") in self._api.last_events
            shown += lines
        return b"\n".join([*shown, b""])

    def _read(self, event: WireEvent) -> None:
        self.reader.read(event)
        if self._events is not None:
            self._events.append(event)


def _parsed(data: bytes) -> WireEvent:
    try:
        event = from_json(data, cache_strings="keys")
    except ValueError:  # half an emoji, which a stream may split between two events
        event = json.loads(data.decode(errors="replace"))
    if not isinstance(event, dict):
        raise TypeError("an object was expected")
    return event

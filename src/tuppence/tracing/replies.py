"""A traced reply as a span's attributes. The reading is done by the same readers as in the engine."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import ItemisedUsage, Usage, counts_of
from tuppence.providers.wire.reader import GARBLED, Reader, WireEvent, as_objects, is_error
from tuppence.providers.wire.units import grounding
from tuppence.tracing import conventions as names
from tuppence.tracing import items

CHARACTERS_PER_TOKEN = 4
_PROMPT = ("messages", "input", "contents", "system", "instructions", "systemInstruction", "tools")
_NOT_TEXT = ("type", "role", "stop_reason", "data", "file_data", "encrypted_content", "signature")


class TracedReply:
    """What cannot be read is skipped: the app's SDK judges it, and at worst the cost is estimated."""

    def __init__(self, reader: Reader, capture: bool) -> None:
        self._reader, self._capture = reader, capture
        self.text: list[str] = []
        self.failed = False
        self._written = 0  # characters of any kind: text, reasoning and the arguments of tools
        self.in_background = False
        self._lookups = Counter[str]()  # a stream of Gemini's may tell them before it tells its usage
        self._counted = False  # the latest usage is final, even if the model never said why it stopped

    def read_whole(self, body: bytes) -> None:
        with suppress(*GARBLED):
            events = [document := json.loads(body)]
            self.failed, self._counted = is_error(document), True
            with suppress(*GARBLED):
                events = self._reader.as_events(document)
            for event in events:
                self._read(event)

    def read_event(self, data: bytes) -> bool:
        """Whether the event holds only usage, which an app that did not ask for it may trip over."""
        try:
            return self._read(json.loads(data))
        except GARBLED:
            return False

    def attributes(self, request: JsonObject) -> JsonObject:
        """The call as a span reports it. Usage that never came is estimated from the text."""
        reader = self._reader
        facts = {names.RESPONSE_ID: reader.id, names.REPLY_MODEL: reader.model}
        facts[names.SERVICE_TIER] = reader.service_tier
        if reader.finish in ("length", "refusal"):
            facts[names.FINISH_REASONS] = [reader.finish]
        usage = reader.latest_usage or Usage()
        if self._lookups:
            usage = usage if isinstance(usage, ItemisedUsage) else ItemisedUsage(*counts_of(usage))
            usage = replace(usage, units={**usage.units, **self._lookups})
        counts, stated = dict(zip(names.TOKENS, counts_of(usage), strict=True)), None
        if isinstance(usage, ItemisedUsage):
            facts[names.ITEMS], stated = items.written(usage), usage.stated
        if not ((counts["input_tokens"] or stated) and (reader.usage or self._counted)):
            asked = [request.get(key) for key in _PROMPT]
            counts["input_tokens"] = counts["input_tokens"] or characters(asked) // CHARACTERS_PER_TOKEN + 1
            counts["output_tokens"] = max(counts["output_tokens"], self._written // CHARACTERS_PER_TOKEN + 1)
            facts[names.ESTIMATED] = True
        known = {name: names.plain(fact) for name, fact in facts.items() if fact}
        return known | names.usage_attributes(counts)

    def _read(self, event: WireEvent) -> bool:
        reader, choices = self._reader, event.get("choices")
        self.failed = self.failed or is_error(event)
        reader.read(event)
        if "candidates" in event:
            self._lookups |= grounding(event)
        if isinstance(response := event.get("response"), dict) and response.get("background") is True:
            self.in_background = True
        self._written += characters(reader.output(event))
        # Of `n` answers, only the first is captured.
        if self._capture and not (choices and as_objects(choices)[0].get("index")):
            self.text.append(reader.text(event))
        only_usage = not choices and bool(event.get("usage"))
        self.failed, self._counted = self.failed or bool(reader.error), self._counted or only_usage
        return only_usage


def characters(value: Json) -> int:
    """The length of the text in a value, without attached files, which are not billed by their length."""
    if isinstance(value, str):
        return 0 if value.startswith("data:") else len(value)
    if isinstance(value, dict):
        return sum([characters(item) for key, item in value.items() if item and key not in _NOT_TEXT])
    return sum(map(characters, value)) if isinstance(value, list) else 0

"""Whose data is to go, and the texts by which its copies are known."""

import json
import re
from collections import defaultdict
from functools import lru_cache

from tuppence.json_types import Json, JsonObject
from tuppence.store.texts import digest
from tuppence.workflow.budgets import attribute_text
from tuppence.workflow.values import as_fields, to_text

_BESIDE_THE_INPUT = ("(variables)", "(history)")  # in an eval's row
_BREAK = re.compile(r"(?=\n\n)")


class Customer:
    def __init__(self, attribute: str, value: str) -> None:
        self.attribute, self.value = attribute, value
        self.value_in = lru_cache(maxsize=4096)(self._value_in)

    def _value_in(self, attributes: str) -> str:
        """Whom some attributes, as JSON, belong to. Empty if they do not say."""
        return attribute_text(json.loads(attributes).get(self.attribute))

    def has(self, attributes: str) -> bool:
        return self.value_in(attributes) == self.value

    def is_named_in(self, fields: Json) -> bool:
        return isinstance(fields, dict) and attribute_text(fields.get(self.attribute)) == self.value


class SentInputs:
    """Hashes of what the customer sent. An exported row loses its attributes, but keeps its input."""

    def __init__(self) -> None:
        self._rows, self._texts = set[str](), set[str]()
        self._lengths = defaultdict[str, set[int]](set)  # of the texts, by their first paragraph

    def add(self, input: Json) -> None:
        if input and (text := to_text(input).strip()):
            self._rows.add(_hash_of(as_fields(input)))
            self._texts.add(digest(text))
            self._lengths[digest(text.partition("\n\n")[0])].add(len(text))

    def has(self, input: Json) -> bool:
        return _hash_of(as_fields(input)) in self._rows

    def is_quoted_in(self, input: Json) -> bool:
        """Whether a field has one of them as whole paragraphs, as a judge's task does."""
        return any(self._is_in(text) for text in as_fields(input).values() if isinstance(text, str))

    def _is_in(self, text: str) -> bool:
        start = 0
        for piece in _BREAK.split(text):
            paragraph = piece.lstrip()
            at, start = start + len(piece) - len(paragraph), start + len(piece)
            heads = {digest(paragraph), digest(paragraph.rstrip())} & self._lengths.keys()
            if any(digest(text[at : at + n]) in self._texts for head in heads for n in self._lengths[head]):
                return True
        return False


def _hash_of(fields: JsonObject) -> str:
    own = {name: value for name, value in fields.items() if name not in _BESIDE_THE_INPUT}
    return digest(json.dumps(own, sort_keys=True))

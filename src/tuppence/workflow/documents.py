"""Dicts and lists that remember the file and line of each entry, for error messages."""

import io
import json
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from tuppence.errors import Fault, WorkflowError

MAX_DEPTH = 100
MAX_ALIASED = 1_000_000  # values that aliases may add to a file; ten characters count as one more
_NESTED = (dict, list, tuple)

Place = tuple[str | None, int | None]
Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Numeral:
    """A number that Python would print differently, such as 1.10."""

    value: int | float
    text: str

    def __str__(self) -> str:
        return self.text


class Map(dict[Any, Any]):
    """A mapping, and where each key was written."""

    __slots__ = ("places",)

    def __init__(self) -> None:
        self.places: dict[Hashable, Place] = {}

    def put(self, key: Hashable, value: object, place: Place | None) -> None:
        self[key] = value
        if place:
            self.places[key] = place

    def take(self, other: "Map", key: Hashable) -> None:
        """Copies one entry of another mapping, along with its place."""
        self.put(key, other[key], other.places.get(key))

    def rename(self, old: Hashable, new: Hashable) -> None:
        self.put(new, self.pop(old), self.places.get(old))

    def peek(self, key: str) -> "Map":
        """The mapping under a key, or else an empty one. Validation reports a value of the wrong type."""
        return found if isinstance(found := self.get(key), Map) else Map()

    def section(self, key: str) -> "Map":
        """Like `peek`, but adds the mapping if the key has no value."""
        if self.get(key) is None:
            self[key] = Map()
        return self.peek(key)


class Seq(list[Any]):
    """A list, and where each member was written."""

    __slots__ = ("places",)

    def __init__(self) -> None:
        self.places: dict[Hashable, Place] = {}


def locate(data: object, keys: Keys) -> Place:
    """Where the value under `keys` was written, or else the nearest one around it."""
    place: Place = (None, None)
    for key in keys:
        if not isinstance(data, Map | Seq):
            break
        place = data.places.get(key, place)
        try:
            data = data[key]  # type: ignore[index]
        except (LookupError, TypeError):
            break
    return place


def copied(value: object, depth: int = 0) -> Any:
    """A deep copy of the mappings and lists in a value, which the loader may then change."""
    if not isinstance(value, _NESTED):
        return value
    if depth > MAX_DEPTH:
        raise WorkflowError([Fault(f"values are nested more than {MAX_DEPTH} deep")])
    copy: Map | Seq
    if isinstance(value, dict):
        copy = Map()
        for key, member in value.items():
            copy[key] = copied(member, depth + 1) if isinstance(member, _NESTED) else member
    else:
        copy = Seq()
        for member in value:
            copy.append(copied(member, depth + 1) if isinstance(member, _NESTED) else member)
    if places := getattr(value, "places", None):
        copy.places = places.copy()
    return copy


class Measurer:
    """Measures values that no longer change. A part that they share is looked at once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[int, int, object]] = {}  # with the value, so its id is not reused

    def size(self, value: object) -> int:
        """How much one more copy of a value counts towards `MAX_ALIASED`."""
        return self.size_and_depth(value)[0]

    def size_and_depth(self, value: object) -> tuple[int, int]:
        if not isinstance(value, dict | list):
            return 1 + len(value) // 10 if isinstance(value, str) else 1, 0
        if id(value) not in self._known:
            size, deepest = 1, 0
            for member in chain(value, value.values()) if isinstance(value, dict) else value:
                more, depth = self.size_and_depth(member)
                size, deepest = size + more, max(deepest, depth)
            self._known[id(value)] = size, deepest + 1, value
        return self._known[id(value)][:2]


def decoded(content: bytes) -> str:
    """Decodes UTF-8, or the UTF-16 that PowerShell and Notepad save, and normalises line endings."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()

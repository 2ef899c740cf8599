"""Plain data that remembers the lines of its file."""

import io
import json
from dataclasses import dataclass
from typing import Any

from tuppence.errors import Fault, WorkflowError

MAX_DEPTH = 100
MAX_ALIASED = 1_000_000  # values that aliases may add to a file; ten characters count as one more

Place = tuple[str | None, int | None]
Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Written:
    """A number that Python would print differently, such as 1.10."""

    value: int | float
    text: str

    def __str__(self) -> str:
        return self.text


class Map(dict[Any, Any]):
    """A mapping, and where each key was written."""

    def __init__(self) -> None:
        self.places: dict[Any, Place] = {}

    def put(self, key: Any, value: Any, place: Place | None) -> None:
        self[key] = value
        if place:
            self.places[key] = place

    def take(self, other: "Map", key: Any) -> None:
        self.put(key, other[key], other.places.get(key))

    def rename(self, old: Any, new: Any) -> None:
        self.put(new, self.pop(old), self.places.get(old))

    def peek(self, key: str) -> "Map":
        """The mapping under a key, or an empty one. If something else stands there, validation says so."""
        return found if isinstance(found := self.get(key), Map) else Map()

    def section(self, key: str) -> "Map":
        """Like `peek`, but adds the mapping if the key has no value."""
        if self.get(key) is None:
            self[key] = Map()
        return self.peek(key)


class Seq(list[Any]):
    """A list, and where each member was written."""

    def __init__(self) -> None:
        self.places: dict[Any, Place] = {}


def locate(data: Any, keys: Keys) -> Place:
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


def copied(value: Any, depth: int = 0) -> Any:
    """A deep copy of the mappings and lists in a value, which the loader may then change."""
    if not isinstance(value, dict | list | tuple):
        return value
    if depth > MAX_DEPTH:
        raise WorkflowError([Fault(f"values are nested more than {MAX_DEPTH} deep")])
    copy: Map | Seq
    if isinstance(value, dict):
        (copy := Map()).update((key, copied(member, depth + 1)) for key, member in value.items())
    else:
        (copy := Seq()).extend(copied(member, depth + 1) for member in value)
    copy.places.update(getattr(value, "places", ()))
    return copy


def weight(value: Any) -> int:
    """What another copy of a value adds, in the units of `MAX_ALIASED`."""
    if isinstance(value, dict):
        return 1 + sum(map(weight, value)) + sum(map(weight, value.values()))
    if isinstance(value, list):
        return 1 + sum(map(weight, value))
    return 1 + len(value) // 10 if isinstance(value, str) else 1


def decoded(content: bytes) -> str:
    """UTF-8, or UTF-16 as PowerShell and Notepad save it, with any line ends."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()

"""Upper bounds on values that are not known until a run makes them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Final

from tuppence.errors import StepError
from tuppence.gate.bounds import size
from tuppence.json_types import Json
from tuppence.workflow.values import MissingField, field_of, to_text

BYTES_PER_TOKEN = 8  # the only guess: the size of an answer's token in a later prompt, with JSON escapes

Unknowns = frozenset[str]  # the reasons why a size has no bound. Its figures then cover only the known part

_LARGEST = 10**10  # bytes; no request comes near it, and it keeps a loop's growth from running away
_MOST_OPTIONS = 16


class _Unset(Enum):
    UNKNOWN = "unknown"


UNKNOWN: Final = _Unset.UNKNOWN


class BadInput(str):
    """The reason in `Unknowns` for a template that fails on the given input."""

    error: StepError

    @classmethod
    def of(cls, error: StepError) -> BadInput:
        why = cls(f"with this input, {error}")
        why.error = error
        return why


@dataclass(frozen=True, slots=True)
class Size:
    """The most bytes that a value takes, and what else is known of it."""

    text: int  # written into a prompt
    escaped: int  # that text, inside a JSON string
    json: int  # as a member of a list or an object
    unknowns: Unknowns = frozenset()
    value: Json | _Unset = UNKNOWN
    length: int | None = None  # set when it is a list of at most so many items, or null
    each: Size | None = None  # a bound on every member
    members: Mapping[str, Size] = field(default_factory=dict)
    schemas: tuple[dict[str, Any], dict[str, Any]] | None = None  # its own, and the root for `$ref`
    options: tuple[Size, ...] = ()  # it is one of these
    is_text: bool = False

    @property
    def known(self) -> bool:
        return self.value is not UNKNOWN

    def member(self, key: str | int | None) -> Size:
        """One field or item; with None, any of them."""
        if self.options:
            return either(option.member(key) for option in self.options)
        if self.value is not UNKNOWN and key is not None:
            try:
                return exact(field_of(self.value, key))
            except MissingField:
                return NULL
        if self.known and (self.value is None or isinstance(self.value, list)):
            return either(map(exact, self.value or ()))
        if found := (key is not None and self.members.get(str(key))) or self.each:
            return found
        part = structure(max(self.json, 8), self.unknowns)
        if not self.schemas:
            return part
        schema, root = self.schemas
        if schema.get("type") == "array" and "prefixItems" not in schema:
            return narrowed(part, schema.get("items"), root)
        return narrowed(part, schema.get("properties", {}).get(key), root) if isinstance(key, str) else part


def exact(value: Json) -> Size:
    text = to_text(value)
    escaped = size(json.dumps(text, ensure_ascii=False)) - 2
    as_json = escaped + 2 if isinstance(value, str) else 4 if value is None else size(text)
    length = 0 if value is None else len(value) if isinstance(value, list) else None
    return Size(size(text), escaped, as_json, value=value, length=length, is_text=isinstance(value, str))


def string(text: int, escaped: int, unknowns: Unknowns = frozenset()) -> Size:
    text, escaped, as_json = min(text, _LARGEST), min(escaped, _LARGEST), min(escaped + 2, _LARGEST)
    return Size(text, escaped, as_json, unknowns, is_text=True)


def structure(as_json: int, unknowns: Unknowns = frozenset(), **known_parts: Any) -> Size:
    """Any JSON value. Quoting JSON escapes only its quotation marks and backslashes."""
    if as_json >= _LARGEST:
        return Size(_LARGEST, _LARGEST, _LARGEST, unknowns, length=known_parts.get("length"))
    return Size(as_json, 2 * as_json, as_json, unknowns, **known_parts)


def unbounded(why: str) -> Size:
    return Size(0, 0, 4, frozenset([why]))


def answer(tokens: int, schema: dict[str, Any] | None) -> Size:
    most = tokens * BYTES_PER_TOKEN
    return string(most, most) if schema is None else narrowed(structure(most), schema, schema)


def narrowed(bound: Size, schema: object, root: dict[str, Any], depth: int = 4) -> Size:
    """A bound, tightened by the schema that the value has passed."""
    if not isinstance(schema, dict) or not depth:
        return bound
    if "$ref" in schema:
        inner = root.get("$defs", {}).get(str(schema["$ref"]).removeprefix("#/$defs/"))
        return narrowed(bound, inner, root, depth - 1)
    if (kind := schema.get("type")) in ("null", "boolean"):
        return NULL if kind == "null" else BOOLEAN
    if (labels := schema.get("enum")) and all(isinstance(label, str) for label in labels):
        return either(map(exact, labels))
    if isinstance(kind, list):
        return either(narrowed(bound, {**schema, "type": one}, root, depth) for one in kind)
    if kind is None and (choices := schema.get("anyOf")):
        return either(narrowed(bound, choice, root, depth - 1) for choice in choices)
    if kind == "string":
        characters = int(schema.get("maxLength", bound.json))
        return string(min(bound.text, 4 * characters), min(bound.json, 6 * characters), bound.unknowns)
    length = int(schema["maxItems"]) if kind == "array" and "maxItems" in schema else None
    return replace(bound, length=length, schemas=(schema, root))


def unknowns_of(sizes: Iterable[Size]) -> Unknowns:
    return frozenset[str]().union(*(one.unknowns for one in sizes))


def either(choices: Iterable[Size]) -> Size:
    sizes = list(choices)
    if len(sizes) < 2:
        return sizes[0] if sizes else NULL
    lengths = [one.length for one in sizes]
    options: list[Size] = []
    for option in (option for one in sizes for option in one.options or (one,)):
        # Keep any number of known values. Give up on too many bounds, such as one for each round of a loop.
        if len(options) > _MOST_OPTIONS and not option.known:
            options = []
            break
        if len(options) > _MOST_OPTIONS or option not in options:
            options.append(option)
    return Size(
        max(one.text for one in sizes),
        max(one.escaped for one in sizes),
        max(one.json for one in sizes),
        unknowns_of(sizes),
        length=None if None in lengths else max(filter(None, lengths), default=0),
        options=tuple(options),
        is_text=all(one.is_text for one in sizes),
    )


def joined(parts: Sequence[Size], times: int = 1) -> Size:
    """Their texts, one after another."""
    text, escaped = sum(part.text for part in parts), sum(part.escaped for part in parts)
    return string(times * text, times * escaped, unknowns_of(parts))


def list_of(items: Sequence[Size], times: int = 1) -> Size:
    as_json = 2 + times * sum(item.json + 2 for item in items)
    return structure(as_json, unknowns_of(items), length=times * len(items), each=either(items))


def object_of(members: Mapping[str, Size]) -> Size:
    as_json = 2 + sum(exact(key).json + member.json + 4 for key, member in members.items())
    return structure(as_json, unknowns_of(members.values()), members=dict(members))


def with_unknowns(bound: Size, unknowns: Unknowns) -> Size:
    """The bound of something that is made an unknown number of times."""
    return Size(bound.text, bound.escaped, bound.json, bound.unknowns | unknowns) if unknowns else bound


NULL = exact(None)
BOOLEAN = Size(5, 5, 5)
NUMBER = Size(24, 24, 24)

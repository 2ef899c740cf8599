"""The `cache` key of a model, an agent, a step or the gateway."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

from tuppence.json_types import JsonObject
from tuppence.workflow import fields as f
from tuppence.workflow.findings import suggest
from tuppence.workflow.frozen import Frozen

_FORMS = "must be a duration such as 7d, or {for: 7d, each: customer}, or false"


class CachePolicy(NamedTuple):
    seconds: float
    each: tuple[str, ...]  # calls share answers only if they agree on these attributes


def _duration(value: object, problem: str) -> str:
    try:
        seconds = f.seconds(value)
    except f.NotADuration:
        raise ValueError(problem) from None
    if not seconds:
        raise ValueError("must last longer than zero. To turn it off, write false")
    return value if isinstance(value, str) and not value[-1].isdigit() else f"{seconds:.9f}s"


def _setting(value: object) -> object:
    """It stays plain JSON, since no class can have a field named `for`."""
    if value is False:
        return value
    if not isinstance(value, dict):
        return _duration(value, _FORMS)
    for key in sorted(map(str, value.keys() - {"for", "each"})):
        raise ValueError(f"has an unknown key '{key[:60]}'; {suggest(key, ('for', 'each'), 'keys')}")
    lasts = _duration(value.get("for"), "needs `for`, a duration such as 7d")
    each = [f.text(name) for name in f.several(value.get("each", ()))]
    if not all(isinstance(name, str) and name.strip() for name in each):
        raise ValueError("must name an attribute under `each`, as in `each: customer`")
    return {"for": lasts, "each": each}


_TIME: JsonObject = {"type": ["string", "number"]}
_IN_FULL: JsonObject = {
    "type": "object",
    "properties": {
        "for": {**_TIME, "description": "How long an answer may be used again."},
        "each": {
            "type": ["string", "array"],
            "description": "An attribute whose values never share answers.",
        },
    },
    "required": ["for"],
    "additionalProperties": False,
}
Cache = Annotated[
    str | float | timedelta | dict[str, object],
    PlainValidator(_setting),
    WithJsonSchema({"anyOf": [_TIME, {"const": False}, _IN_FULL]}),
]


def policy_of(*settings: Cache | None) -> CachePolicy | None:
    """The first setting that is given decides. Every `each` counts, so that none is lost by overriding it."""
    for first in settings:
        if first is not None:
            break
    if not first:
        return None
    each = sorted({name for setting in settings for name in attributes_of(setting)})
    return CachePolicy(f.seconds(first["for"] if isinstance(first, dict) else first), tuple(each))


def attributes_of(setting: Cache | None) -> list[str]:
    return [str(name) for name in f.several(setting["each"])] if isinstance(setting, dict) else []


def caches_within(part: object) -> Iterator[Cache]:
    """Every setting of a definition that turns the cache on, at any depth."""
    if isinstance(part, Frozen):
        if setting := getattr(part, "cache", None):
            yield setting
        part = tuple(getattr(part, name) for name in part.model_fields_set)
    for member in part.values() if isinstance(part, dict) else part if isinstance(part, tuple) else ():
        yield from caches_within(member)


def attributes_within(part: object) -> set[str]:
    """Every `each` of a definition, at any depth."""
    return {name for setting in caches_within(part) for name in attributes_of(setting)}

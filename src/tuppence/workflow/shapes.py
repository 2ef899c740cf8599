"""Checks values against schemas, and reads a schema's fields."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from pydantic import ValidationError

from tuppence.json_types import Json, JsonObject
from tuppence.workflow.fields import Shape
from tuppence.workflow.patterns import BadPattern, compiled
from tuppence.workflow.values import size_of

MAX_REFS = 50_000  # `$ref`s followed for one value, plus ten for each of its characters
MAX_PATTERN_SECONDS = 2  # for all the patterns in checking one value
MAX_PROBLEMS = 10
_ADD_FIELDS = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if")
_refs_left: ContextVar[int] = ContextVar("refs_left")
_seconds_left: ContextVar[float] = ContextVar("seconds_left")


class _TooManyRefs(Exception):
    pass


class _SlowPattern(BadPattern):
    pass


class SchemaViolation(NamedTuple):
    keys: tuple[str | int, ...]  # that lead to the part of the value
    message: str


def problems(shape: Shape, value: object, folder: str | None) -> list[str]:
    """Why a value does not fit, in words that a person or a model can act on. Empty if it fits."""
    return [problem_at(*violation) for violation in violations(shape, value, folder)]


def violations(shape: Shape, value: object, folder: str | None) -> list[SchemaViolation]:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    _refs_left.set(allowed := MAX_REFS + 10 * size_of(value))
    _seconds_left.set(MAX_PATTERN_SECONDS)
    try:
        errors = [
            best_match([error])
            for error in islice(_validator(cache_key(shape)).iter_errors(value), MAX_PROBLEMS)
        ]
    except Unresolvable:
        return [SchemaViolation((), "a `$ref` in the schema points outside it")]
    except _TooManyRefs:
        message = f"checking it follows more than {allowed:,} of the schema's `$ref`s; simplify the schema"
        return [SchemaViolation((), message)]
    except _SlowPattern as slow:
        return [SchemaViolation((), f"in the schema, {slow}")]
    except BadPattern as bad:  # a server's schema is not checked at load, nor a pydantic model's
        if not shape.model:
            return [SchemaViolation((), f"in the schema, {bad}")]
        errors = []  # pydantic's patterns have a dialect of their own, and it checks them below
    except RecursionError:
        return [
            SchemaViolation((), "the value is nested too deeply, or the schema refers to itself without end")
        ]
    if errors or not shape.model:
        return [SchemaViolation(tuple(error.absolute_path), error.message) for error in errors]
    try:
        shape.model.load(folder).model_validate_json(json.dumps(value))
    except ValidationError as error:
        return [SchemaViolation(detail["loc"], detail["msg"]) for detail in error.errors()[:MAX_PROBLEMS]]
    return []


def problem_at(keys: Iterable[str | int], message: str) -> str:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
    if len(message) > 300:  # it begins with the value and ends with the rule
        message = f"{message[:80]} ... {message[-200:]}"
    return f"{path}: {message}" if path else message


def cache_key(shape: Shape) -> str:
    return json.dumps(shape.json)


@lru_cache(maxsize=1024)
def _validator(key: str) -> Any:
    from referencing import Registry

    dialect = dialect_of(schema := json.loads(key))
    return _with_limits(dialect)(schema, registry=Registry())  # an empty registry fetches nothing


def dialect_of(schema: Mapping[str, Json]) -> Any:
    from jsonschema import Draft202012Validator, validators

    known = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, Draft202012Validator) if known else Draft202012Validator


@cache
def _with_limits(dialect: Any) -> Any:
    """A validator class with limits on `$ref`s and patterns. Without them, a check could take years."""
    from jsonschema import validators

    def follow(*args: object) -> object:
        _refs_left.set(left := _refs_left.get() - 1)
        if left < 0:
            raise _TooManyRefs
        return dialect.VALIDATORS["$ref"](*args)

    def evolve(self: object, **changes: object) -> object:
        """Keeps the limits in a subschema that has its own `$schema`."""
        if type(inner := stock_evolve(self, **changes)) is limited:
            return inner
        fields = (field for field in inner.__attrs_attrs__ if field.init)
        return _with_limits(inner.__class__)(**{field.alias: getattr(inner, field.name) for field in fields})

    def additional(validator: object, rule: object, value: object, schema: Mapping[str, Any]) -> object:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            matched = [name for name in value if any(_search(pattern, name) for pattern in patterns)]
            if rule is False:
                return _unmatched(value.keys() - {*schema.get("properties", ()), *matched}, patterns)
            schema = {"properties": {*schema.get("properties", ()), *matched}}
        return stock["additionalProperties"](validator, rule, value, schema)

    stock = dialect.VALIDATORS
    keywords = {
        "$ref": follow,
        "pattern": _pattern,
        "patternProperties": _with_names(stock["patternProperties"], re=_TIMED),
        "additionalProperties": additional,
    }
    if unevaluated := stock.get("unevaluatedProperties"):
        finder = _with_names(unevaluated.__globals__["find_evaluated_property_keys_by_schema"], re=_TIMED)
        keywords["unevaluatedProperties"] = _with_names(unevaluated, **{finder.__name__: finder})
    limited = validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    stock_evolve, limited.evolve = limited.evolve, evolve
    return limited


def _with_names(function: FunctionType, **names: object) -> FunctionType:
    """A copy of one of jsonschema's functions, which call `re` with no way to give them another engine."""
    copy = FunctionType(function.__code__, seen := {**function.__globals__, **names})
    seen[function.__name__] = copy  # it may call itself
    return copy


def _pattern(_: object, pattern: str, value: object, schema: object) -> Iterator[Exception]:
    from jsonschema.exceptions import ValidationError as Mismatch

    if isinstance(value, str) and not _search(pattern, value):
        yield Mismatch(f"{value!r} does not match {pattern!r}")


def _unmatched(names: Collection[str], patterns: Iterable[str]) -> Iterator[Exception]:
    from jsonschema.exceptions import ValidationError as Mismatch

    if names:  # in jsonschema's words, since a repair's request quotes them and is matched by its hash
        found, wanted = (", ".join(map(repr, sorted(texts))) for texts in (names, patterns))
        verb = "does" if len(names) == 1 else "do"
        yield Mismatch(f"{found} {verb} not match any of the regexes: {wanted}")


def _search(pattern: str, text: str) -> bool:
    start, left = time.thread_time(), _seconds_left.get()
    try:
        if left <= 0:  # very many quick searches add up too
            raise TimeoutError
        found = compiled(pattern).search(text, timeout=left)
    except TimeoutError:
        slow = f"takes more than {MAX_PATTERN_SECONDS} seconds to check; simplify it"
        raise _SlowPattern(pattern, slow) from None
    _seconds_left.set(left - (time.thread_time() - start))
    return found is not None


_TIMED = SimpleNamespace(search=_search)


def listed_fields(schema: object) -> JsonObject | None:
    """An object's fields with their schemas, or None if the schema provides for other fields."""
    if not isinstance(schema, dict) or not isinstance(fields := schema.get("properties"), dict):
        return None
    if any(schema.get(word, False) is not False for word in _ADD_FIELDS):
        return None
    required = schema.get("required")
    return {**{str(name): {} for name in (required if isinstance(required, list) else ())}, **fields}


def top_level(shape: Shape) -> JsonObject:
    """The schema itself, or the one it points to: pydantic writes a recursive model as a `$ref`."""
    top = target_of(shape.json.get("$ref"), shape.json) if shape.model else None
    return top if isinstance(top, dict) else shape.json


def target_of(ref: Json, root: JsonObject) -> Json:
    """The part of a schema that a `$ref` within it points to, or None."""
    if not (isinstance(ref, str) and ref.startswith("#")):
        return None
    found: Json = root
    for key in ref.split("/")[1:]:
        found = found.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found

"""Checks values against schemas, and the schemas themselves."""

import json
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from pydantic import ValidationError

from tuppence.workflow.documents import Keys
from tuppence.workflow.fields import Shape
from tuppence.workflow.findings import Finding, closest
from tuppence.workflow.values import size_of

MAX_REFS = 50_000  # followed in checking one value, and ten more for each of its characters
MAX_PATTERN_SECONDS = 2  # for all the `pattern`s in checking one value
_MOST = 10
_OPENERS = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if")
_TYPES = "the types are string, number, integer, boolean, array, object and null"
_refs_left: ContextVar[int] = ContextVar("refs_left")
_seconds_left: ContextVar[float] = ContextVar("seconds_left")


class _TooManyRefs(Exception):
    pass


class _BadPattern(Exception):
    pass


def problems(shape: Shape, value: Any, folder: str | None) -> list[str]:
    """Why a value does not fit, in words that a person or a model can act on. Empty if it fits."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    _refs_left.set(allowed := MAX_REFS + 10 * size_of(value))
    _seconds_left.set(MAX_PATTERN_SECONDS)
    try:
        errors = [best_match([error]) for error in islice(_validator(_key(shape)).iter_errors(value), _MOST)]
    except Unresolvable:
        return ["a `$ref` in the schema points outside it"]
    except _TooManyRefs:
        return [f"checking it follows more than {allowed:,} of the schema's `$ref`s; simplify the schema"]
    except _BadPattern as bad:
        return [str(bad)]
    except RecursionError:
        return ["the value is nested too deeply, or the schema refers to itself without end"]
    if errors or not shape.model:
        return [_problem(error.absolute_path, error.message) for error in errors]
    try:
        shape.model.load(folder).model_validate_json(json.dumps(value))
    except ValidationError as error:
        return [_problem(detail["loc"], detail["msg"]) for detail in error.errors()[:_MOST]]
    return []


def _problem(keys: Iterable[str | int], message: str) -> str:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
    if len(message) > 300:  # it begins with the value and ends with the rule
        message = f"{message[:80]} ... {message[-200:]}"
    return f"{path}: {message}" if path else message


def _key(shape: Shape) -> str:
    return json.dumps(shape.json)


@lru_cache(maxsize=1024)
def _validator(key: str) -> Any:
    from referencing import Registry

    dialect = _dialect(schema := json.loads(key))
    schema.pop("$schema", None)  # or a `$ref` to the top would go on with the dialect's own, unmetered rules
    return _metered(dialect)(schema, registry=Registry())  # an empty registry fetches nothing


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    known = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, Draft202012Validator) if known else Draft202012Validator


@cache
def _metered(dialect: Any) -> Any:
    """A few definitions that each refer twice to the next would else take years to check."""
    from jsonschema import validators

    def follow(*args: Any) -> Any:
        _refs_left.set(left := _refs_left.get() - 1)
        if left < 0:
            raise _TooManyRefs
        return dialect.VALIDATORS["$ref"](*args)

    return validators.extend(dialect, {"$ref": follow, "pattern": _pattern})  # type: ignore[no-untyped-call]


def _pattern(_: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    """Python's own `re` cannot be stopped, and a pattern that backtracks would stall every run."""
    import regex  # type: ignore[import-untyped]
    from jsonschema.exceptions import ValidationError as Mismatch

    if not isinstance(value, str):
        return
    start, left = time.thread_time(), _seconds_left.get()
    try:
        found = regex.search(pattern, value, timeout=max(left, 0))
    except TimeoutError:
        slow = f"takes more than {MAX_PATTERN_SECONDS} seconds to check; simplify it"
        raise _BadPattern(f"the schema's pattern {pattern[:200]!r} {slow}") from None
    except regex.error as error:  # a server's schema is not checked at load
        raise _BadPattern(f"the schema's pattern {pattern[:200]!r} is not valid: {error}") from None
    _seconds_left.set(left - (time.thread_time() - start))
    if not found:
        yield Mismatch(f"{value!r} does not match {pattern!r}")


def schema_findings(shape: Shape, keys: Keys) -> Iterator[Finding]:
    if not shape.model:
        for inner, message, hint in _schema_faults(_key(shape)):
            yield Finding((*keys, *inner), f"`{keys[-1]}` is not a valid JSON Schema: {message}", hint)


@lru_cache(maxsize=1024)
def _schema_faults(key: str) -> list[tuple[Keys, str, str | None]]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    dialect = _dialect(schema := json.loads(key))
    meta = dialect(dialect.META_SCHEMA, format_checker=dialect.FORMAT_CHECKER)
    faults: list[tuple[Keys, str, str | None]] = []
    try:
        errors = list(islice(meta.iter_errors(schema), _MOST))
    except (RecursionError, OverflowError):  # as from a `pattern` of very many brackets
        return [((), "it is nested too deeply, or a `pattern` is too large", None)]
    for error in errors:
        keys = tuple(error.absolute_path)
        faults.append((keys, _problem(keys, error.message), _TYPES if keys[-1:] == ("type",) else None))
    if faults:
        return faults
    if schema and not schema.keys() & dialect.VALIDATORS.keys():
        return [((), "it has no rule, so anything would pass", "write {type: object, properties: {...}}")]

    root = specification_with(str(schema.get("$schema")), DRAFT202012).create_resource(schema)
    stack = [(root, Registry().resolver_with_root(root))]
    while stack:
        resource, resolver = stack.pop()
        stack += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
        for word, value in resource.contents.items() if isinstance(resource.contents, dict) else ():
            if word in ("$ref", "$dynamicRef"):
                try:
                    resolver.lookup(value)
                except (Unresolvable, ValueError, TypeError):
                    faults.append(((), f"a `{word}` points outside it", "put that schema under `$defs`"))
            elif word not in dialect.VALIDATORS and not word.startswith(("x-", "$")):
                meant = closest(word, ("properties", "required", "additionalProperties", "enum", "type"))
                if meant and abs(len(meant) - len(word)) < 3:
                    faults.append(((), f"unknown keyword '{word}'", f"did you mean '{meant}'?"))
    return faults


def listed_fields(schema: Any) -> dict[str, Any] | None:
    """An object's fields with their schemas, or None if its schema invites others."""
    if not isinstance(schema, dict) or not isinstance(fields := schema.get("properties"), dict):
        return None
    if any(schema.get(word, False) is not False for word in _OPENERS):
        return None
    required = schema.get("required")
    return {**{str(name): {} for name in (required if isinstance(required, list) else ())}, **fields}


def top_level(shape: Shape) -> dict[str, Any]:
    """The schema itself, or the one it points to: pydantic writes a recursive model as a `$ref`."""
    name = str(shape.json.get("$ref")).removeprefix("#/$defs/")
    top: dict[str, Any] = shape.json["$defs"][name] if shape.model and "$ref" in shape.json else shape.json
    return top

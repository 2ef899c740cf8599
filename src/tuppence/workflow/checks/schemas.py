"""Checks a workflow's JSON Schemas themselves, when it is loaded."""

import copy
import json
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from tuppence.workflow.documents import Keys
from tuppence.workflow.fields import Shape
from tuppence.workflow.findings import Finding, closest
from tuppence.workflow.patterns import BadPattern, compiled
from tuppence.workflow.shapes import MAX_PROBLEMS, cache_key, dialect_of, problem_at

_TYPES = "the types are string, number, integer, boolean, array, object and null"
_MIXED = ("dependencies", "extends", "type", "disallow")
_Schema = dict[str, Any]
_Fault = tuple[Keys, str, str | None]


def schema_findings(shape: Shape, keys: Keys) -> Iterator[Finding]:
    if not shape.model:
        for inner, message, hint in _schema_faults(cache_key(shape)):
            yield Finding((*keys, *inner), f"`{keys[-1]}` is not a valid JSON Schema: {message}", hint)


@lru_cache(maxsize=1024)
def _schema_faults(key: str) -> list[_Fault]:
    dialect = dialect_of(schema := json.loads(key))
    if faults := _against_its_dialect(schema, dialect):
        return faults
    if schema and not schema.keys() & dialect.VALIDATORS.keys():
        return [((), "it has no rule, so anything would pass", "write {type: object, properties: {...}}")]
    return list(islice(_faults_within(schema, dialect), MAX_PROBLEMS))


def _against_its_dialect(schema: object, dialect: Any) -> list[_Fault]:
    formats = copy.deepcopy(dialect.FORMAT_CHECKER)
    del formats.checkers["regex"]  # patterns are checked on their own
    meta = dialect(dialect.META_SCHEMA, format_checker=formats)
    try:
        errors = [(tuple(e.absolute_path), e.message) for e in islice(meta.iter_errors(schema), MAX_PROBLEMS)]
    except RecursionError:
        return [((), "it is nested too deeply", None)]
    return [(at, problem_at(at, said), _TYPES if at[-1:] == ("type",) else None) for at, said in errors]


def _faults_within(root: _Schema, dialect: Any) -> Iterator[_Fault]:
    """Visits every part that a value could be checked against, wherever a `$ref` finds it."""
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    seen: set[int] = set()
    # The dialect's rules have not covered a part that only a `$ref` leads to. Those come last.
    parts = deque([(root, dialect, Registry().resolver_with_root(_resource(root, dialect)), True)])
    while parts:
        schema, outer, resolver, covered = parts.pop()
        if isinstance(schema, bool) or id(schema) in seen:
            continue
        seen.add(id(schema))
        named = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
        dialect = validator_for(schema, outer) if named else outer
        if (not covered or dialect is not outer) and (faults := _against_its_dialect(schema, dialect)):
            yield from (((), message, hint) for _, message, hint in faults)
            continue
        for inner in _subschemas(schema, dialect):
            parts.append((inner, dialect, resolver.in_subresource(_resource(inner, dialect)), True))
        for word, value in schema.items():
            if word in ("$ref", "$dynamicRef"):
                try:
                    found = resolver.lookup(value)
                    parts.appendleft((found.contents, dialect, found.resolver, False))
                except (Unresolvable, ValueError, TypeError, AttributeError):
                    yield (), f"a `{word}` points outside it", "put that schema under `$defs`"
            elif word in ("pattern", "patternProperties"):
                yield from _pattern_faults([value] if isinstance(value, str) else value)
            elif word not in dialect.VALIDATORS and not word.startswith(("x-", "$")):
                meant = closest(word, ("properties", "required", "additionalProperties", "enum", "type"))
                if meant and abs(len(meant) - len(word)) < 3:
                    yield (), f"unknown keyword '{word}'", f"did you mean '{meant}'?"


def _resource(schema: _Schema, dialect: Any) -> Any:
    from referencing.jsonschema import specification_with

    return specification_with(dialect.ID_OF(dialect.META_SCHEMA)).create_resource(schema)


def _subschemas(schema: _Schema, dialect: Any) -> list[_Schema]:
    """`referencing` misses some under the older drafts' keywords that mix schemas with other values."""
    mixed = {word: schema[word] for word in _MIXED if word in schema and word in dialect.VALIDATORS}
    plain = {word: value for word, value in schema.items() if word not in mixed}
    found = [inner.contents for inner in _resource(plain, dialect).subresources()]
    for word, value in mixed.items():
        found += value.values() if word == "dependencies" else value if isinstance(value, list) else [value]
    return [inner for inner in found if isinstance(inner, dict)]


def _pattern_faults(patterns: Iterable[str]) -> Iterator[_Fault]:
    for pattern in patterns:
        try:
            compiled(pattern)
        except BadPattern as bad:
            yield (), str(bad), None

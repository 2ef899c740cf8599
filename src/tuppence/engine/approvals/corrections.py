"""A reviewer's corrections: reading what they typed, checking it, and listing what it changes."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from pydantic_core import from_json

from tuppence.errors import StepError, UsageError
from tuppence.events import Change
from tuppence.json_types import Json, JsonObject
from tuppence.store.quality.feedback import MAX_OUTPUT
from tuppence.workflow.edited import alternatives, fields_of, member_schema, schema_like
from tuppence.workflow.fields import Shape
from tuppence.workflow.findings import suggest
from tuppence.workflow.shapes import SchemaViolation, problem_at, violations
from tuppence.workflow.values import MAX_DEPTH, excess, json_copy, kind_of, plain, size_of, spellings

_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_CALLED = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "object": "an object in JSON",
    "array": "a list in JSON",
    "null": "null",
}


class BadCorrection(UsageError):
    def __init__(self, message: str, parts: Sequence[SchemaViolation] = ()) -> None:
        super().__init__(message)
        self.parts = parts  # where it is known which parts of the value are at fault


def corrected(
    original: Json, shape: Shape, whole: object, fields: Mapping[str, object], folder: str | None
) -> Json:
    """The value with `whole` in its place, unless that is None, and then with `fields` set.

    Text that is given for anything but text is read as a person would type it.
    """
    root = shape.json
    value = json_copy(original) if whole is None else as_typed(_stored(whole), root, root, "the value")
    for name, given in fields.items():
        keys = [name] if isinstance(value, dict) and name in value else _keys(name)
        value = _with(value, keys, _stored(given), root, root, name[:80])
    if not changes(original, value := _stored(value)):
        return original
    _check_new_parts(original, value, root, root, ())
    try:
        if found := violations(shape, value, folder):
            raise BadCorrection("; ".join(problem_at(*violation) for violation in found), found)
        if shape.model:  # as its validators leave it
            instance = shape.model.load(folder).model_validate_json(json.dumps(value))
            value = instance.model_dump(mode="json", by_alias=True)
    except StepError as error:
        raise BadCorrection(f"it cannot be checked here: {error}") from None
    return value


def changes(before: Json, after: Json, path: str = "") -> list[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        parts = [(name, before.get(name), after.get(name)) for name in before | after]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        parts = [(str(index), *pair) for index, pair in enumerate(zip(before, after, strict=True))]
    elif before == after and isinstance(before, bool) == isinstance(after, bool):
        return []
    else:
        return [Change(field=path, before=before, after=after)]
    return [change for key, old, new in parts for change in changes(old, new, _joined(path, key))]


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _keys(name: str) -> list[str]:
    keys = [key.strip() for key in re.sub(r"\[(\d+)\]", r".\1", name).removeprefix(".").split(".")]
    if not all(keys) or len(keys) > MAX_DEPTH:
        raise BadCorrection(f"{name[:80]!r} is not a field's name, such as total or lines.0.amount")
    return keys


def _stored(given: object) -> Json:
    if hasattr(given, "model_dump"):
        given = given.model_dump(mode="json", by_alias=True)
    if size_of(given) > MAX_OUTPUT:
        raise BadCorrection(f"a corrected value is at most {MAX_OUTPUT:,} characters")
    if too := excess(given):
        raise BadCorrection(f"the corrected value {too}")
    try:
        return json_copy(str(given) if isinstance(given, Decimal) else given)
    except StepError as error:
        raise BadCorrection(str(error)) from None


def _with(
    holder: Json, keys: Sequence[str], given: Json, schema: JsonObject, root: JsonObject, name: str
) -> Json:
    if not keys:
        return as_typed(given, schema or schema_like(holder), root, name)
    key, rest = keys[0], keys[1:]
    if holder is None:
        holder = [] if "array" in types_of(schema, root) else {}
    if isinstance(holder, list):
        if not (key.isdecimal() and len(key) < 10 and int(key) <= len(holder)):
            raise BadCorrection(
                f"{name}: the list has {len(holder)} items, counted from 0. Set item {len(holder)} to add one"
            )
        index, rule = int(key), member_schema(schema, key, root) or {}
        item = _with(holder[index] if index < len(holder) else None, rest, given, rule, root, name)
        return [*holder[:index], item, *holder[index + 1 :]]
    if not isinstance(holder, dict):
        raise BadCorrection(f"{name}: {kind_of(holder)} has no fields. Replace it whole")
    if len(alike := spellings(key, fields_of(schema, root) | holder)) == 1:
        key = alike[0]
    return {**holder, key: _with(holder.get(key), rest, given, _field(holder, key, schema, root), root, name)}


def _field(holder: Json, key: str, schema: JsonObject, root: JsonObject) -> JsonObject:
    """A schema allows unlisted fields unless it says otherwise, but here one is far more likely a typo."""
    known = fields_of(schema, root)
    rule, present = member_schema(schema, key, root), holder if isinstance(holder, dict) else {}
    if rule is None and known and key not in present:
        raise BadCorrection(f"there is no field {key[:80]!r}; {suggest(key, known | present, 'fields')}")
    return rule or {}


def _check_new_parts(
    before: Json, after: Json, schema: JsonObject, root: JsonObject, path: tuple[str | int, ...]
) -> None:
    """Refuses the typos that a schema's validator lets pass: unknown fields, and impossible dates."""
    if before == after:
        return
    if isinstance(after, dict):
        for key, member in after.items():
            old = before.get(key) if isinstance(before, dict) else None
            _check_new_parts(old, member, _field(before, key, schema, root), root, (*path, key))
    elif isinstance(after, list):
        for index, item in enumerate(after):
            old = before[index] if isinstance(before, list) and index < len(before) else None
            rule = member_schema(schema, str(index), root) or {}
            _check_new_parts(old, item, rule, root, (*path, index))
    elif isinstance(after, str):
        from jsonschema import FormatChecker

        forms = [str(one.get("format")) for one in alternatives(schema, root) if "string" in _own_types(one)]
        if forms and not any(FormatChecker().conforms(after, form) for form in forms):
            example = ", such as 2031-01-31" * (forms[0] == "date")
            fault = f"{after[:60]!r} is not a valid {forms[0]}{example}"
            raise BadCorrection(
                f"{'.'.join(map(str, path)) or 'the value'}: {fault}", [SchemaViolation(path, fault)]
            )


def _own_types(schema: JsonObject) -> list[Json]:
    return given if isinstance(given := schema.get("type"), list) else [given] if given else []


def types_of(schema: JsonObject, root: JsonObject) -> set[str]:
    found = alternatives(schema, root)
    implied = {"object" for one in found if "properties" in one} | {
        "array" for one in found if "items" in one
    }
    return {str(kind) for one in found for kind in _own_types(one)} | implied


def choices_of(schema: JsonObject, root: JsonObject) -> Iterator[Json]:
    for one in alternatives(schema, root):
        yield from listed if isinstance(listed := one.get("enum"), list) else ()


def as_typed(given: Json, schema: JsonObject, root: JsonObject, name: str) -> Json:
    if not isinstance(given, str):
        return given
    types, word, choices = types_of(schema, root), plain(given), list(choices_of(schema, root))
    if given in choices:
        return given
    if len(alike := [choice for choice in choices if plain(choice) == word]) == 1:
        return alike[0]
    if "null" in types and word in ("", "null"):
        return None
    if "boolean" in types and word in _WORDS:
        return _WORDS[word]
    if types & {"number", "integer"} and (number := _number(given, name, "string" in types)) is not None:
        return number
    if not types or types & {"object", "array"}:
        with contextlib.suppress(ValueError):
            value: Json = from_json(given, allow_inf_nan=False)
            if not types or isinstance(value, dict | list):
                return value
    if not types or "string" in types:
        return given
    wanted = " or ".join(called for kind, called in _CALLED.items() if kind in types)
    fault = f"must be {wanted}, and {given[:60]!r} is not"
    raise BadCorrection(f"{name} {fault}", [SchemaViolation((), f"This {fault}")])


def _number(text: str, name: str, may_be_text: bool) -> int | float | None:
    from tuppence.workflow.templates.numbers import readings

    found = readings(text)
    if re.search(r"\.\d+[eE]", text):  # only a decimal point comes before an exponent
        found = found[:1]
    if len(found) > 1 and not may_be_text:
        small, large = sorted(found, key=abs)
        fault = f"{text.strip()!r} has two readings. Write {large:f} or {small:.4f}"
        raise BadCorrection(f"{name}: {fault}", [SchemaViolation((), fault)])
    if len(found) != 1 or not math.isfinite(found[0]):
        return None
    return int(found[0]) if found[0] == found[0].to_integral_value() else float(found[0])

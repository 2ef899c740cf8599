"""Answers that come from a fixed set, as a student learns them: one value for each field."""

import json
from collections.abc import Collection, Iterator, Mapping

from tuppence.json_types import Json, JsonObject
from tuppence.workflow.shapes import target_of

# Each field's value, as JSON. An object's fields are `.name`, and any other answer has the one field WHOLE.
# An empty label stands for an answer that no student could give.
Label = Mapping[str, str]

WHOLE = "$"
MAX_FIELDS = 32
MAX_LENGTH = 120  # characters in one value
_MAX_PARTS = 2000  # of a schema, with its `$ref`s followed


class Unlearnable(Exception):
    """Why a student cannot give answers of some schema."""


def label_of(output: Json) -> Label:
    if isinstance(output, dict) and output:
        label = {f".{name}": _written(value) for name, value in output.items()}
    else:
        label = {WHOLE: _written(output.strip() if isinstance(output, str) else output)}
    short = all(len(name) <= MAX_LENGTH and len(value) <= MAX_LENGTH for name, value in label.items())
    return label if short and len(label) <= MAX_FIELDS and label.get(WHOLE) != '""' else {}


def output_of(label: Label) -> Json:
    if WHOLE in label:
        whole: Json = json.loads(label[WHOLE])
        return whole
    return {name[1:]: json.loads(value) for name, value in label.items()}


def shown(value: str) -> str:
    """A field's value as people write it."""
    return plain if isinstance(plain := json.loads(value), str) else value


def is_named(field: str, value: str, names: Collection[str]) -> bool:
    """Whether `always_ask` names a value: as itself, as `field=value`, or as the field if it is true."""
    whole, field = json.loads(value), field[1:]
    members = [shown(_written(member)) for member in (whole if isinstance(whole, list) else [whole])]
    spellings = [*members, *(f"{field}={member}" for member in members), *([field] if whole is True else [])]
    return not {*map(_folded, spellings)}.isdisjoint(map(_folded, names))


def declared_values(schema: JsonObject | None) -> dict[str, list[str]]:
    """The values that a schema lists for each field. Raises Unlearnable if it leaves a field open."""
    if not schema:
        return {}
    reader = _SchemaReader(schema)
    fields = reader.followed(schema).get("properties")
    if not (isinstance(fields, dict) and fields):
        return {WHOLE: list(reader.values(schema, "its answer"))}
    if len(fields) > MAX_FIELDS:
        raise Unlearnable(f"its answer has more than {MAX_FIELDS} fields")
    return {
        f".{name}": list(reader.values(part, f"the field `{name[:60]}`")) for name, part in fields.items()
    }


class _SchemaReader:
    def __init__(self, root: JsonObject) -> None:
        self._root, self._parts = root, 0

    def followed(self, schema: Json, depth: int = 0) -> JsonObject:
        self._parts += 1
        if self._parts > _MAX_PARTS or depth > 20:
            raise Unlearnable("its schema is too deep, or refers to itself")
        if not isinstance(schema, dict):
            return {}
        if not isinstance(ref := schema.get("$ref"), str):
            return schema
        return self.followed(target_of(ref, self._root), depth + 1)

    def values(self, part: Json, what: str, depth: int = 0) -> Iterator[str]:
        """A list or an object of such values is learnt as one value, so its own are not given."""
        schema = self.followed(part, depth)
        kind, fields = schema.get("type"), schema.get("properties")
        kinds = kind if isinstance(kind, list) else [kind]
        options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if isinstance(listed := [schema["const"]] if "const" in schema else schema.get("enum"), list):
            yield from map(_written, listed)
        elif isinstance(options, list):
            for option in options:
                yield from self.values(option, what, depth + 1)
        elif kinds and all(one in ("boolean", "null") for one in kinds):
            yield from ["true", "false"] * ("boolean" in kinds) + ["null"] * ("null" in kinds)
        elif isinstance(fields, dict) and fields:
            for name, inner in fields.items():
                list(self.values(inner, f"the field `{name[:60]}`", depth + 1))
        elif "items" in schema:
            list(self.values(schema["items"], f"each item of {what}", depth + 1))
        else:
            number = "number" in kinds or "integer" in kinds
            raise Unlearnable(f"{what} is {'a number' if number else 'free text'}, not an enum or a boolean")


def _written(value: Json) -> str:
    text = json.dumps(value, ensure_ascii=False, sort_keys=True)
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair becomes JSON's escape


def _folded(name: str) -> str:
    return name.casefold().strip().rstrip(".")

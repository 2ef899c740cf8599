"""A form for a value under review: its fields, made from the schema, and the value that they give back.

A field is named by its path, as in `/lines/0/amount`. The browser sends only those that were edited, so every
other part of the value stays exactly as it was.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from pydantic_core import from_json

from tuppence.engine.approvals.corrections import BadCorrection, as_typed, choices_of, types_of
from tuppence.files.references import is_reference, name_of
from tuppence.json_types import Json, JsonObject
from tuppence.workflow.edited import alternatives, fields_of, member_schema, schema_like
from tuppence.workflow.shapes import SchemaViolation

MAX_FIELDS = 2000  # a value with more is edited as JSON
_DEEPEST = 8
_LINE = 80  # characters that one line of a form holds
_NEW = "*"  # stands for the number of an item that is yet to be added
_REMOVE = "!"  # ends the name of the box that removes an item. `quote` leaves neither sign in a key

Kind = Literal["object", "list", "choice", "number", "line", "text", "json", "file"]
Keys = tuple[str | int, ...]


@dataclass
class FormField:
    name: str
    label: str
    kind: Kind
    value: Json
    schema: JsonObject
    present: bool  # the value has it
    required: bool
    hint: str = ""
    example: str = ""
    text: str = ""  # what its box holds at first
    choices: dict[str, str] = field(default_factory=dict)  # each one's JSON, and its label
    members: dict[str, "FormField"] = field(default_factory=dict)
    blank: "FormField | None" = None  # a list's new item


class _TooMany(Exception):
    pass


class ValueForm:
    def __init__(self, value: Json, schema: JsonObject) -> None:
        self._schema, self._left = schema, MAX_FIELDS
        self.faults: dict[str, str] = {}  # by the name of the field
        # The name of each part of the value that was read, in which items may have moved.
        self._names: dict[Keys, str] = {}
        try:
            self.root = self._field("/", "Value", value, schema, True, True, ())
        except _TooMany:
            self.root = FormField("/", "Value", "json", value, schema, True, True, text=_json(value, 2))

    def read(self, typed: Mapping[str, str]) -> Json:
        """The value with what was typed. Look at `faults` afterwards."""
        self._left, self._typed = MAX_FIELDS, typed
        try:
            value = self._read(self.root, (), False)[1]
        except _TooMany:
            raise BadCorrection(f"a form adds at most {MAX_FIELDS:,} fields") from None
        if value is None and self.root.value is not None:
            self.faults.setdefault("/", "The whole value cannot be empty. Reject the request instead")
        return value

    def blame(self, violation: SchemaViolation) -> None:
        """Put a fault of the value that was read beside the nearest field."""
        keys = violation.keys
        while keys not in self._names:
            keys = keys[:-1]
        inside = ".".join(map(str, violation.keys[len(keys) :]))
        self.faults.setdefault(
            self._names[keys], f"{inside}: {violation.message}" if inside else violation.message
        )

    def _field(
        self,
        name: str,
        label: str,
        value: Json,
        schema: JsonObject,
        present: bool,
        required: bool,
        outer: tuple[int, ...],  # the schemas that it lies in
    ) -> FormField:
        if (left := self._left - 1) < 0:
            raise _TooMany
        self._left, root, schema = left, self._schema, schema or schema_like(value)
        ways = alternatives(schema, root)
        said = {word: rule for way in reversed(ways) for word, rule in way.items()}
        endless = len(outer) >= _DEEPEST or (value is None and id(schema) in outer)
        kind = self._kind(value, schema, endless)
        made = FormField(name, label, kind, value, schema, present, required)
        made.hint = str(said.get("description", ""))[:300]
        made.example = "YYYY-MM-DD" if said.get("format") == "date" else ""
        outer = (*outer, id(schema))
        if kind == "object":
            held = value if isinstance(value, dict) else {}
            lists = [keys for way in ways if isinstance(keys := way.get("required"), list)]
            for key in fields_of(schema, root) | held:
                rule = member_schema(schema, key, root) or {}
                must = bool(lists) and all(key in keys for keys in lists)
                title = str(rule.get("title") or _label(key))[:120]
                made.members[key] = self._field(
                    _inside(name, key), title, held.get(key), rule, key in held, must, outer
                )
        elif kind == "list":
            items, rule = value if isinstance(value, list) else [], member_schema(schema, "0", root) or {}
            for index, item in enumerate(items):
                made.members[str(index)] = self._field(
                    _inside(name, str(index)), label, item, rule, True, True, outer
                )
            rule = rule or schema_like(items[0] if items else None)
            made.blank = self._field(f"{name.rstrip('/')}/{_NEW}", label, None, rule, False, True, outer)
        elif kind == "choice":
            options = [*choices_of(schema, root)] or [True, False]
            options += [value] * present + [None] * ("null" in types_of(schema, root))
            made.choices = {} if present and required else {"": ""}
            made.choices |= {_json(option): _choice(option) for option in options}
            made.text = _json(value) if present else ""
        elif kind == "file":
            made.text = name_of(value) if isinstance(value, dict) else ""
        elif value is not None:
            made.text = value if isinstance(value, str) and kind != "json" else _json(value, 2)
        return made

    def _kind(self, value: Json, schema: JsonObject, endless: bool) -> Kind:
        types = types_of(schema, self._schema) - {"null"}
        if is_reference(value):
            return "file"
        if isinstance(value, dict) or (value is None and types == {"object"}):
            return "object" if (value or fields_of(schema, self._schema)) and not endless else "json"
        if isinstance(value, list) or (value is None and types == {"array"}):
            return "json" if endless or "prefixItems" in schema else "list"
        listed = all(
            "enum" in way or way.get("type") in (None, "null") for way in alternatives(schema, self._schema)
        )
        if types == {"boolean"} or (listed and [*choices_of(schema, self._schema)]):
            return "choice"
        if types and types <= {"number", "integer"}:
            return "number"
        long = isinstance(value, str) and (len(value) > _LINE or re.search("[\r\n]", value))
        return "text" if long else "line"

    def _read(self, part: FormField, keys: Keys, new: bool) -> tuple[bool, Json]:
        """Whether the value is to have this part, and what it holds. What holds a `new` part is new too."""
        self._names[keys] = part.name
        if part.kind not in ("object", "list"):
            return self._leaf(part, new)
        inner = f"{part.name.rstrip('/')}/"
        typed = [name.removeprefix(inner) for name in self._typed if name.startswith(inner)]
        if part.value is None and not (typed or (new and part.required)):
            return part.present, None
        if part.kind == "object":
            made = part.value is None
            read = {key: self._read(member, (*keys, key), made) for key, member in part.members.items()}
            order = (part.value if isinstance(part.value, dict) else {}) | read
            return True, {key: read[key][1] for key in order if read[key][0]}
        assert part.blank
        numbers = {name.partition("/")[0].removesuffix(_REMOVE) for name in typed} - part.members.keys()
        added = [
            self._field(inner + number, part.label, None, part.blank.schema, False, True, ())
            for number in sorted((n for n in numbers if n.isdecimal() and len(n) < 10), key=int)
        ]
        items: list[Json] = []
        for item in (*part.members.values(), *added):
            if item.name + _REMOVE not in self._typed:
                items.append(self._read(item, (*keys, len(items)), not item.present)[1])
        return True, items

    def _leaf(self, part: FormField, new: bool) -> tuple[bool, Json]:
        text = self._typed.get(part.name, "" if new else None)
        if text is None or part.kind == "file":
            return part.present, part.value
        types = types_of(part.schema, self._schema)
        try:
            if text.strip():
                if part.kind in ("choice", "json"):
                    return True, from_json(text, allow_inf_nan=False)
                return True, as_typed(text, part.schema, self._schema, part.label)
            if "null" in types and (part.present or part.required):
                return True, None
            if not part.required:
                return False, None
            if part.kind in ("line", "text") and part.present:
                return True, text
            self.faults[part.name] = "Choose one" if part.kind == "choice" else "Fill this in"
        except BadCorrection as error:
            self.faults[part.name] = error.parts[0].message if error.parts else str(error)
        except ValueError as error:
            self.faults[part.name] = f"This is not JSON: {error}"
        return part.present, part.value


def _inside(name: str, key: str) -> str:
    return f"{name.rstrip('/')}/{quote(key, safe='', errors='replace') or '%'}"


def _label(key: str) -> str:
    words = re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda found: f" {found[0].lower()}", key).replace("_", " ")
    return (words[:1].upper() + words[1:]).strip() or "Unnamed"


def _choice(option: Json) -> str:
    if isinstance(option, bool):
        return "Yes" if option else "No"
    return "None" if option is None else option if isinstance(option, str) else _json(option)


def _json(value: Json, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)

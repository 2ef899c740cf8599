"""What an approval's `edit` names, and the schema that the workflow gives that value."""

import json
import re
from collections.abc import Callable, Sequence

from tuppence.json_types import Json, JsonObject
from tuppence.workflow.definition import Definition, Step
from tuppence.workflow.shapes import target_of

Finder = Callable[[str], Step | None]  # gives a step by its id, if the approval can see it

_PATH = re.compile(r"\s*(?:\{\{\s*)?\.?([\w-]+(?:\.[\w-]+)*)(?:\s*\}\})?\s*")
_OTHER_REF = re.compile(r'"\$ref": "(?!#/(?:\$defs|definitions)/)')
_DEEPEST = 20  # of schemas that lead on to others


def path_of(text: object) -> list[str]:
    """`read.lines` as its parts. Empty for anything but a name and its fields."""
    found = _PATH.fullmatch(text) if isinstance(text, str) else None
    return found[1].split(".") if found else []


def _ends_with_review(definition: Definition) -> bool:
    finals = definition.graph.finals
    return definition.output is None and len(finals) == 1 and bool(definition.steps[finals[0]].edit)


def product_of(definition: Definition, output: Json) -> Json:
    """What a run made. If it ends with a review, that is the value, without the decision around it."""
    is_decision = isinstance(output, dict) and output.keys() == {"approved", "comment", "value"}
    if not (isinstance(output, dict) and is_decision and _ends_with_review(definition)):
        return output
    return output["value"] if output["approved"] else None


def declared_schema(
    workflow: Definition, path: Sequence[str], find: Finder, items: object = None, depth: int = 0
) -> JsonObject | None:
    """`items` is the `for_each` that `item` comes from."""
    if not path or depth > _DEEPEST:
        return None
    name, *fields = path
    if name == "item":
        listed = path_of(items)
        return declared_schema(workflow, [*listed, "0", *fields], find, None, depth + 1) if listed else None
    if not (step := find(name)):
        return None
    if step.for_each is not None and not fields:
        each = declared_schema(workflow, [name, "0"], find, items, depth + 1)
        return each and _moved({"type": "array", "items": _without_definitions(each)}, each)
    fields = fields[step.for_each is not None :]
    if step.edit and fields[:1] == ["value"]:
        edited = [*path_of(step.edit), *fields[1:]]
        return declared_schema(workflow, edited, find, step.for_each or items, depth + 1)
    if inner := step.workflow or (step if step.steps else None):
        steps = {each.id: each for each in inner.steps or ()}
        finals = [inner.graph.ids[node] for node in inner.graph.finals]
        given = finals if inner.output is None and len(finals) == 1 else path_of(inner.output)
        owner, wanted = step.workflow or workflow, [*given, *fields]
        return declared_schema(owner, wanted, steps.get, None, depth + 1) if given else None
    if step.kind != "agent":
        return None
    shape = workflow.agent_of(step).output_schema
    root: JsonObject = shape.json if shape else {"type": "string"}
    part: JsonObject | None = root
    for field in fields:
        part = part and member_schema(part, field, root)
    return _moved(part, root) if part and fields else part


def schema_like(value: Json) -> JsonObject:
    """For a value that no step gives a schema: a correction must keep its fields and their kinds."""
    if isinstance(value, dict):
        fields = {name: schema_like(member) for name, member in value.items()}
        return {"type": "object", "properties": fields, "required": list(value)}
    if isinstance(value, list):
        forms = list({json.dumps(form): form for form in map(schema_like, value)}.values())
        return {"type": "array", **({"items": forms[0]} if len(forms) == 1 else {})}
    if value is None:
        return {}
    return {
        "type": "boolean" if isinstance(value, bool) else "string" if isinstance(value, str) else "number"
    }


def alternatives(schema: Json, root: JsonObject) -> list[JsonObject]:
    """The schema, and all that it leads to through `$ref`, `anyOf`, `oneOf` and `allOf`."""
    found, seen = [schema] if isinstance(schema, dict) else [], {id(schema)}
    for one in found:
        inner = [target_of(one.get("$ref"), root)]
        for word in ("anyOf", "oneOf", "allOf"):
            inner += listed if isinstance(listed := one.get(word), list) else []
        for other in inner:
            if isinstance(other, dict) and id(other) not in seen:
                seen.add(id(other))
                found.append(other)
    return found


def fields_of(schema: Json, root: JsonObject) -> JsonObject:
    listed = (one.get("properties") for one in alternatives(schema, root))
    return {name: rule for fields in listed if isinstance(fields, dict) for name, rule in fields.items()}


def member_schema(schema: Json, key: str, root: JsonObject) -> JsonObject | None:
    """The schema of a field or an item, or None if the schema does not provide for it."""
    if (rule := fields_of(schema, root).get(key)) is not None:
        return rule if isinstance(rule, dict) else {}
    for one in alternatives(schema, root):
        if key.isdecimal() and isinstance(rule := one.get("items"), dict):
            return rule
        if (rule := one.get("additionalProperties")) is True or "patternProperties" in one:
            return {}
        if isinstance(rule, dict):
            return rule
    return None


def _without_definitions(schema: JsonObject) -> JsonObject:
    return {word: rule for word, rule in schema.items() if word not in ("$defs", "definitions", "$schema")}


def _moved(part: JsonObject, root: JsonObject) -> JsonObject | None:
    """A schema that stands alone. None if it has a `$ref` that would then point elsewhere."""
    whole = {**{word: root[word] for word in root.keys() - _without_definitions(root).keys()}, **part}
    return None if _OTHER_REF.search(json.dumps(whole)) else whole

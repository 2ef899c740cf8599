"""Asking for JSON of a given shape: natively where a provider can take the schema, else in the prompt."""

import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from types import UnionType
from typing import Any

from tuppence.providers.protocol import Message, Request, text_parts

Schema = dict[str, Any]

_BEYOND_STRICT = {
    *("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas"),
    *("patternProperties", "propertyNames", "prefixItems", "contains", "definitions"),
}
_TYPES = {str: "string", bool: "boolean", int: "integer"}
_HOLDS: dict[str, tuple[type | UnionType, type | UnionType]] = {  # each keyword's type, and its members'
    **dict.fromkeys(("properties", "patternProperties", "$defs", "definitions"), (dict, dict | bool)),
    **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), (list, dict | bool)),
    "enum": (list, object),
    "type": (str | list, str),
    "$ref": (str, str),
    "required": (list, str),
}


def in_prompt(request: Request) -> Request:
    """The same request with its schema moved into the instructions."""
    schema = json.dumps(request.output_schema, ensure_ascii=False, separators=(",", ":"))
    instruction = f"Give your final answer as JSON alone, matching this JSON Schema:\n{schema}"
    messages = request.messages
    if messages[0].role == "system":
        instruction, messages = f"{messages[0].content}\n\n{instruction}", messages[1:]
    return replace(
        request, output_schema=None, messages=(Message("system", text_parts(instruction)), *messages)
    )


def malformed(schema: Schema) -> str | None:
    """A keyword whose value has the wrong form. It is for an app's schema, which `check` has never seen."""
    nodes = [schema]
    for node in nodes:
        for word, value in node.items():
            if word in ("items", "additionalProperties", "not"):
                nodes += [value] if isinstance(value, dict) else []
            elif word in _HOLDS and not _is_harmless(node, word):
                whole, member = _HOLDS[word]
                members = value.values() if isinstance(value, dict) else value
                if not (isinstance(value, whole) and all(isinstance(one, member) for one in members)):
                    return word
                nodes += [one for one in members if isinstance(one, dict) and word != "enum"]
    return None


def _is_harmless(node: Schema, word: str) -> bool:
    """Clients in typed languages send an empty list as null, and the oldest drafts had `required: true`."""
    return word in ("required", "enum") and (
        node[word] is None or (word == "required" and "properties" not in node)
    )


def typed(schema: Schema) -> Schema:
    """A copy in which each bare `enum` states its type, as strict modes demand."""
    schema = deepcopy(schema)
    for node in _nodes(schema):
        if isinstance(node, dict) and "type" not in node:
            kinds = {_TYPES.get(type(value)) for value in node.get("enum") or ()}
            if len(kinds) == 1 and None not in kinds:
                node["type"] = kinds.pop()
    return schema


def is_closed(schema: Schema) -> bool:
    """Whether every value has a type and every object lists its keys, so that a strict mode loses nothing."""
    for node in _nodes(schema):
        if not isinstance(node, dict) or node.keys() & _BEYOND_STRICT:
            return False
        if not node.keys() & {"type", "anyOf", "$ref"}:
            return False
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if "array" in kinds and "items" not in node:
            return False
        if "object" in kinds:
            listed = node.get("properties", {}).keys()
            unlisted = node.get("additionalProperties", False) is not False
            if not listed or unlisted or set(node.get("required") or ()) - listed:
                return False
    return True


def strict(schema: Schema) -> Schema | None:
    """A copy for a strict mode, if the schema is closed and has no optional key."""
    schema = deepcopy(schema)
    objects = [node for node in _nodes(schema) if isinstance(node, dict) and "properties" in node]
    optional = (node["properties"].keys() - (node.get("required") or ()) for node in objects)
    if not is_closed(schema) or any(optional):
        return None
    for node in objects:
        node["additionalProperties"] = False
    return schema


def plain(schema: Schema) -> Schema:
    """A tool's parameters in the few keywords that every server knows. It allows whatever the schema does.

    References are written out only as deep as keeps it about as short, since the call's hold counted that.
    """
    room = len(json.dumps(schema)) + 32
    fitting: Schema = {}
    for depth in range(4):
        written = {"properties": {}, **_plain(schema, schema, depth), "type": "object"}
        if len(json.dumps(written)) > room:
            break
        fitting = written
    fitting.pop("anyOf", None)
    return fitting or schema


def _plain(node: object, root: Schema, depth: int) -> Schema:
    if not isinstance(node, dict):
        return {}
    if isinstance(ref := node.get("$ref"), str):
        target: object = root
        for key in ref.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        found = _plain(target, root, depth - 1) if depth >= 0 else {}
        found = found if depth > 0 else {key: found[key] for key in ("type",) if key in found}
        return found | {key: node[key] for key in ("description",) if key in node}
    kept = {key: node[key] for key in ("type", "description", "enum", "required") if key in node}
    if "const" in node:
        kept |= {"enum": [node["const"]]}
    if depth < 0:
        return kept
    if isinstance(properties := node.get("properties"), dict):
        kept["properties"] = {name: _plain(value, root, depth) for name, value in properties.items()}
    if "items" in node or kept.get("type") == "array":
        kept["items"] = _plain(node.get("items"), root, depth)
    if isinstance(kinds := kept.get("type"), list):
        del kept["type"]
        kept["anyOf"] = [{"type": kind} for kind in kinds]
    elif "type" not in kept and (options := node.get("anyOf") or node.get("oneOf")):
        kept["anyOf"] = [_plain(option, root, depth) for option in options]
    return kept


def _nodes(schema: Schema) -> Iterator[Any]:
    stack: list[Any] = [schema]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, dict):
            stack += [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
            stack += [*node.get("anyOf", ()), *([node["items"]] if "items" in node else [])]

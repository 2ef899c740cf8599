"""Whether a reply answers an app's request."""

import json
from contextlib import suppress
from dataclasses import replace

from tuppence.agents import structured
from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import Reply
from tuppence.workflow.definition import Shape
from tuppence.workflow.shapes import problems


def output_of(request: Forwarded, reply: Reply) -> Json:
    """Its text, or its value if the request asks for JSON. Raises ValueError if it is of no use."""
    wanted = request.api.answer_format(request.body)
    if reply.finish != "stop":
        raise ValueError("its answer was cut off" if reply.finish == "length" else "it refused")
    if not (reply.text.strip() or reply.tool_calls or not request.api.limit_keys):
        raise ValueError("its answer was empty")
    if wanted is None or reply.tool_calls:
        return reply.text
    try:
        value = structured.decode(reply.text)
    except ValueError as error:
        raise ValueError(f"its answer is not JSON ({error})") from None
    if isinstance(schema := wanted.get("schema"), dict) and (fault := _violation(value, schema)):
        raise ValueError(f"its answer does not fit the schema: {fault}")
    return value


def tool_calls_of(reply: Reply) -> JsonObject:
    calls: list[Json] = []
    for call in reply.tool_calls:
        arguments: Json = call.arguments
        with suppress(ValueError, RecursionError):
            arguments = json.loads(call.arguments or "{}")
        calls.append({"name": call.name, "arguments": arguments})
    return {"tool_calls": calls}


def with_bare_json(reply: Reply) -> Reply:
    """A model that had the schema only in its prompt may wrap its answer in prose or a code fence."""
    with suppress(ValueError):
        if reply.finish == "stop" and not reply.text.startswith(("{", "[")):
            return replace(reply, text=json.dumps(structured.parse(reply.text), ensure_ascii=False))
    return reply


def _violation(value: Json, schema: dict[str, Json]) -> str:
    try:
        return "; ".join(problems(Shape(schema), value, None))
    except Exception:  # the schema is the client's, and only its provider has checked it
        return ""

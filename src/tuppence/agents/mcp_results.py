"""What an MCP tool returned, as one value for a model or for a tool step's output."""

from __future__ import annotations

import base64
import json
import re
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tuppence.files.facts import PDF, BadFile
from tuppence.files.file import File, decoded
from tuppence.json_types import Json

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock

_TEXT_TYPE = re.compile(r"text/|.*\b(json|xml|yaml)\b")


async def with_files(result: CallToolResult) -> object:
    """Its value. If it has images or PDFs, an object with them as `file` and that value as `text`."""
    if not any(map(_encoded, result.content)):
        return value_of(result)
    from tuppence.files.decoder import in_turn

    files: list[File] = []
    parts = []
    for part in result.content:
        with suppress(BadFile):
            if encoded := _encoded(part):
                files.append(await in_turn(partial(decoded, encoded)))
                if part.type == "resource":  # its text would say that it is not shown
                    continue
        parts.append(part)
    value = value_of(result.model_copy(update={"content": parts}))
    return {"text": value, "file": files[0] if len(files) == 1 else files} if files else value


def _encoded(part: ContentBlock) -> str | None:
    if part.type == "resource" and (part.resource.mime_type or "").startswith(("image/", PDF)):
        return getattr(part.resource, "blob", None)
    return part.data if part.type == "image" else None


def text_of(result: CallToolResult) -> str:
    return "\n".join(map(_shown, result.content))


def value_of(result: CallToolResult) -> Json:
    """The structured content if there is any, with the resources that it lacks. Otherwise the text."""
    structured: Json = result.structured_content
    if structured is None or (structured == {} and text_of(result) not in ("", "{}")):
        return text_of(result)
    if isinstance(structured, dict) and list(structured) == ["result"]:  # how servers wrap other values
        structured = structured["result"]
    resources = [part for part in result.content if part.type in ("resource", "resource_link")]
    written = json.dumps(structured) if resources else ""
    if not (lacking := [_shown(part) for part in resources if not _is_in(written, part)]):
        return structured
    if isinstance(structured, str):
        return "\n".join([structured, *lacking])
    if isinstance(structured, dict) and "resources" not in structured:
        return {**structured, "resources": lacking}
    return {"result": structured, "resources": lacking}


def _is_in(written: str, part: ContentBlock) -> bool:
    facts = [str(part.uri)] if part.type == "resource_link" else []
    if part.type == "resource":
        facts = [str(part.resource.uri), getattr(part.resource, "text", "")]
    return all(json.dumps(fact)[1:-1] in written for fact in facts)


def _shown(part: ContentBlock) -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return " ".join(filter(None, [f"[{part.title or part.name}]({part.uri})", part.description]))
    if part.type != "resource":
        return f"[{part.type}]"
    resource = part.resource
    text: str | None = getattr(resource, "text", None)
    if text is None and _TEXT_TYPE.match(resource.mime_type or ""):
        with suppress(ValueError):
            text = base64.b64decode(getattr(resource, "blob", "")).decode()
    if text is None:
        return f"[resource {resource.uri}: {resource.mime_type or 'binary'}, not shown]"
    return f"[resource {resource.uri}]\n{text}"

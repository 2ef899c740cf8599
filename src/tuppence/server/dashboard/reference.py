"""The API's reference, from its OpenAPI document, with nothing fetched from elsewhere."""

import json
import re
import shlex
from typing import Any

from fastapi import Response

from tuppence.server.dashboard.pages import Visit
from tuppence.tracing.ingest import JSON

_EXAMPLES: dict[str, object] = {  # by the name of a field
    "message": "Where is my order?",
    "input": "Where is my order?",
    "messages": [{"role": "user", "content": "Where is my order?"}],
    "step": "STEP",
    "score": 1,
}


def page(visit: Visit) -> Response:
    document = visit.request.app.openapi()
    schemas = document.get("components", {}).get("schemas", {})
    routes = [
        {"method": method.upper(), "path": path, "id": f"route-{n}-{method}", **operation}
        for n, (path, operations) in enumerate(document["paths"].items())
        for method, operation in operations.items()
    ]

    def resolved(schema: dict[str, Any]) -> Any:
        """A body that may be left out is described as itself or null."""
        schema = next((one for one in schema.get("anyOf", ()) if one.get("type") != "null"), schema)
        return schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)

    base = str(visit.request.base_url).rstrip("/")
    values = _EXAMPLES | dict.fromkeys(("workflow", "model"), next(iter(visit.served), "WORKFLOW"))

    def example(route: dict[str, Any]) -> str:
        address = base + re.sub(r"{(\w+)(:\w+)?}", lambda name: name[1].upper(), route["path"])
        words = ["curl", *(["-X", route["method"]] if route["method"] != "GET" else []), shlex.quote(address)]
        lines = [" ".join(words)]
        if visit.request.scope["key"]:
            lines.append('-H "Authorization: Bearer $TUPPENCE_API_KEY"')
        if JSON in (content := route.get("requestBody", {}).get("content", {})):
            fields = resolved(content[JSON]["schema"]).get("properties", {})
            body = {name: values[name] for name in fields if name in values}
            lines += [f"-H 'Content-Type: {JSON}'", f"-d {shlex.quote(json.dumps(body, ensure_ascii=False))}"]
        elif content:
            lines.append("--data-binary @FILE")
        return " \\\n  ".join(lines)

    return visit.render(
        "reference.html",
        info=document["info"],
        source=visit.request.app.openapi_url,
        base=base,
        routes=routes,
        example=example,
        first=next(route for route in routes if route["path"] == "/agent"),
        schemas=schemas,
        resolved=resolved,
        type_of=_type_of,
    )


def _type_of(schema: object) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type_of, options))
    if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return " | ".join(map(json.dumps, values))
    kind = schema.get("type", "any")
    if kind == "array":
        return f"list of {_type_of(schema.get('items'))}"
    return " | ".join(kind) if isinstance(kind, list) else str(kind)

"""A span from any source, as the store takes it: without secrets, and with its labels and its call."""

import contextlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from tuppence.json_types import Json, JsonObject
from tuppence.store.texts import storable
from tuppence.store.tracing.app_calls import traced_id
from tuppence.store.tracing.spans import SpanRecord
from tuppence.tracing import conventions as names
from tuppence.tracing import openinference
from tuppence.tracing.conventions import MAX_NAME, as_name, plain
from tuppence.tracing.reports import report_of

_CAPTURED = frozenset(names.CONTENT.values())
_MAX_PARSED = 500_000
_GENERIC = re.compile(r"(?:chat|text_completion|generate_content|embeddings)(?: (.+))?")
_CLIENT_METHOD = re.compile(r"(?:openai|anthropic)\.[a-z_.]+")
_OLLAMA_ID = re.compile(r"chatcmpl-\d{1,3}")  # Ollama has only 1,000 ids, so different calls share one
_SECRET = re.compile(
    r"(?i)(?:authorization|cookie|password|secret|(?:api|access|private|secret)[-_.]?key"
    r"|(?:api|access|auth|bearer|refresh|security|session)[-_.]?token)$"
)
_NO_LABEL = re.compile(
    r"(?:gen_ai|tuppence|openai|anthropic|llm|input|output|error|exception|http|url|net|network|server|client"
    r"|user_agent|code|thread)\."
)
_LABELS_ANYWAY = (names.CONVERSATION, "gen_ai.agent.name", "http.route")


def read_span(
    trace_id: str,
    span_id: str,
    parent: str | None,
    app: object,
    name: object,
    started_at: float,
    ended_at: float,
    attributes: Mapping[str, object],
    error: str | None = None,
) -> SpanRecord:
    """A span from any source, with its call priced as of the time that it was made."""
    kept, labels = {}, {}
    for key, value in attributes.items():
        key, label = _classify(key[:MAX_NAME])
        if key and value is not None:
            value = value if type(value) is str and value.isascii() else plain(value)
            kept[key] = (
                _without_secrets(value) if type(value) in (dict, list) and key not in _CAPTURED else value
            )
            if label and (isinstance(value, (int, float)) or (type(value) is str and len(value) <= MAX_NAME)):
                labels[key] = value
    content = {part: _parsed(kept.pop(key)) for part, key in names.CONTENT.items() if key in kept}
    report = report_of(kept, started_at, error)
    response = as_name(kept.get(names.CALL_ID)) or as_name(kept.get(names.RESPONSE_ID))
    name = as_name(name) or "unnamed"
    run_id, since = as_name(kept.get(names.RUN_ID)), kept.get(names.RUN_MARK)
    return SpanRecord(
        trace_id,
        span_id,
        None if parent == span_id else parent,
        as_name(app) or "unknown_service",
        name,
        started_at,
        max(started_at, ended_at),
        kept,
        labels,
        error=storable(error, 500) if error else as_name(kept.get(names.ERROR)),
        session=as_name(kept.get(names.SESSION)) or as_name(kept.get(names.CONVERSATION)),
        generic=_is_generic(name, kept),
        response=response if report and response and not _OLLAMA_ID.fullmatch(response) else None,
        report=report,
        content=content or None,
        origin=(run_id, since) if run_id and isinstance(since, float) else None,
        gateway_call=as_name(kept.get(names.GATEWAY_CALL)),
        call_id=traced_id(trace_id, span_id, started_at) if report or names.MODEL in kept else None,
    )


def shared_attributes(resource: Mapping[str, object]) -> JsonObject:
    """The sender's own attributes that costs can be grouped by. Each of its spans gets them."""
    noise = ("telemetry.", "process.", "host.", "os.", "service.name", "service.instance.")
    useful = (
        (plain(key[:MAX_NAME]), plain(value[:MAX_NAME]))
        for key, value in resource.items()
        if isinstance(value, str) and not key.startswith(noise) and _classify(key[:MAX_NAME])[1]
    )
    return dict(islice(useful, 16))


@lru_cache(maxsize=4096)
def _classify(key: str) -> tuple[str, bool]:
    """An attribute's stored name, empty if it holds a secret, and whether costs can be grouped by it."""
    return "" if _SECRET.search(key) else plain(key), key in _LABELS_ANYWAY or not _NO_LABEL.match(key)


def _without_secrets(value: Json) -> Json:
    """A value such as an object of headers, with its secrets removed at any depth."""
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items() if not _SECRET.search(key)}
    return [_without_secrets(item) for item in value] if isinstance(value, list) else value


def _parsed(content: Json) -> Json:
    """Parse messages that came as JSON text, unless they hold so many values as to exhaust memory."""
    if isinstance(content, str) and content.startswith("[") and sum(map(content.count, ",[{")) <= _MAX_PARSED:
        with contextlib.suppress(ValueError, RecursionError):
            content = plain(json.loads(content))
    return content


def _is_generic(name: str, attributes: JsonObject) -> bool:
    if match := _GENERIC.fullmatch(name):
        return (
            match[1] in (attributes.get(names.MODEL), attributes.get(names.REPLY_MODEL))
            if match[1]
            else attributes.get(names.OPERATION) == name
        )
    if openinference.KIND in attributes:
        return openinference.is_generic(name, attributes)
    return names.MODEL in attributes and bool(_CLIENT_METHOD.fullmatch(name))

"""Hashes that two requests share if a model cannot tell them apart. The cache's keys are made of these.

Changing them would lose every cached answer, so they must stay the same from one release to the next.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from pydantic_core import to_json

from tuppence.json_types import Json
from tuppence.providers.protocol import ModelConfig, ModelError, Request
from tuppence.providers.registry import provider_of

SHORT = 16  # hex digits that the ledger keeps
# These say who asks, how the answer travels and what it costs. Any field that is not listed may change it.
LABELS = ("user", "safety_identifier", "metadata", "prompt_cache_key")
_NO_BEARING = frozenset(
    (
        *LABELS,
        *("model", "stream", "stream_options", "service_tier"),
        *("cache_control", "prompt_cache_options", "prompt_cache_retention"),
    )
)
# Likewise for headers: these name the client, or tie a request to its session or its trace.
_IDLE_HEADER = re.compile(
    r"accept.*|user-agent|http-referer|x-title|x-app|originator|cache-control|pragma|baggage|b3|sec-fetch-.*"
    r"|x-(stainless|datadog|b3)-.*|.*(trace|session|request-id|correlation|idempotency).*"
)


def request_hash(*parts: object) -> str:
    try:
        written = to_json(parts, bytes_mode="base64")
    except ValueError:  # half an emoji, or great depth
        written = ascii(parts).encode()
    return hashlib.sha256(written).hexdigest()[:32]


def destination(spec: ModelConfig) -> tuple[object, ...]:
    """Which model answers, and where. It has the name of the account's key, and never the key."""
    provider, address = provider_of(spec), spec.base_url
    if not provider.embedded:
        try:
            address = provider.address(spec)
        except ModelError:  # the call itself will report it
            address = spec.base_url
    elif provider.path_names and provider.path_names.match(spec.name):
        with suppress(OSError):  # new weights may be saved under the old name
            address = f"{(file := os.stat(spec.name)).st_size} {file.st_mtime_ns}"
    where = spec.deployment, spec.region, spec.api_key_env, spec.key_file
    return spec.model, address, *where, spec.context_window


def content_of(request: Request) -> tuple[object, ...]:
    settings = request.max_tokens, request.temperature, request.reasoning_effort, request.extra_body
    content = request.messages, request.tools, request.output_schema, request.controls, *settings
    files = (request.max_image_size, request.pdf) if request.files else ()
    return (*content, *files, "logprobs") if request.logprobs else (*content, *files)


def content_of_body(body: Mapping[str, Json], headers: Mapping[str, str]) -> tuple[object, ...]:
    """An app's own request. Only the outermost keys are sorted, as their order in a schema matters."""
    fields = [(key, body[key]) for key in sorted(body.keys() - _NO_BEARING)]
    return fields, [(name, headers[name]) for name in _bearing(tuple(headers))]


@lru_cache(maxsize=256)
def _bearing(headers: tuple[str, ...]) -> list[str]:
    return sorted(name for name in headers if not _IDLE_HEADER.fullmatch(name))

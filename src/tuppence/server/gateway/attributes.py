"""What a call is filed under: its attributes, its step and its trace."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from pydantic_core import to_json

from tuppence.agents.forwarded_question import without_ids
from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.apis import EMBEDDINGS, Api
from tuppence.server.admission import Refused
from tuppence.store.texts import digest, storable
from tuppence.tracing.conventions import MAX_NAME
from tuppence.tracing.ids import new_id

HEADER = b"x-tuppence-attributes"
MAX_ATTRIBUTES = 32
_REMEMBERED = 2**16  # characters
_TRACEPARENT = re.compile(rb"(?!ff)[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-[\da-f]{2}\b")


def attributes_of(headers: Iterable[tuple[bytes, bytes]], user: Json, key: str | None) -> dict[str, str]:
    """The header's pairs replace the body's `user`, and the name of the caller's key replaces any `key`."""
    found = {"user": _short(str(user))} if isinstance(user, str | int) and user != "" else {}
    for name, value in headers:
        if name == HEADER:
            found |= _pairs(value.decode(errors="replace"))
    if len(found) > MAX_ATTRIBUTES:
        raise Refused(400, f"{HEADER.decode()} has more than {MAX_ATTRIBUTES} attributes")
    return found | {"key": key} if key else found


def _pairs(header: str) -> dict[str, str]:
    """As in W3C baggage, a comma or a letter outside ASCII may be percent-encoded."""
    found = {}
    for pair in filter(str.strip, header.split(",")):
        name, sign, value = (part.strip() for part in pair.partition("="))
        if not (name and sign) or len(name) > MAX_NAME:
            shown = ascii(pair.strip()[:60])
            raise Refused(400, f"{HEADER.decode()} must be like customer=acme,step=classify, and has {shown}")
        if value:
            found[_short(unquote(name))] = _short(unquote(value))
    return found


def _short(value: str) -> str:
    """Two long values that begin alike must stay two customers."""
    if len(value) > MAX_NAME:
        value = f"{value[: MAX_NAME - 17]}~{digest(value)[:16]}"
    return value if value.isascii() and value.isprintable() else storable(value, MAX_NAME)


def step_of(api: Api, body: JsonObject) -> str:
    """A name that calls share if they have the same instructions and tools. It quotes neither.

    Numbers and UUIDs are left out, since apps put the date or a customer's id into their instructions.
    """
    if api is EMBEDDINGS:
        return "embeddings"
    instructions, tools = api.instructions(body), body.get("tools") or body.get("functions")
    if not (instructions or tools):
        return "no-instructions"
    written = to_json(tools)
    return (_step if len(instructions) + len(written) > _REMEMBERED else _recent_step)(instructions, written)


def _step(instructions: str, tools: bytes) -> str:
    return f"step-{hashlib.sha256(without_ids(instructions) + tools).hexdigest()[:8]}"


_recent_step = lru_cache(maxsize=128)(_step)


def trace_of(traceparent: bytes | None) -> tuple[str, str | None]:
    """The trace's id, and the span of the caller's that made the call. A bad header starts a new trace."""
    if traceparent and (found := _TRACEPARENT.match(traceparent)):
        return found[1].decode(), found[2].decode()
    return f"{new_id(128):032x}", None

"""An app's request as a question to a student."""

import re
from collections.abc import Sequence

from tuppence.gate.student.question import Question
from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.apis import EMBEDDINGS, text_of
from tuppence.providers.forwarding.billable import HISTORY
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.wire.reader import WireEvent
from tuppence.providers.wire.units import listed
from tuppence.workflow.labels import Unlearnable, declared_values

# A request with one of these wants more than a label, or depends on more than its text.
_BEYOND = (
    *HISTORY,
    *("tools", "functions", "mcp_servers", "web_search_options", "plugins", "container"),
    *("logprobs", "top_logprobs", "audio"),
)
_SETTINGS = (
    *("temperature", "top_p", "top_k", "logit_bias", "stop", "stop_sequences"),
    *("reasoning_effort", "reasoning", "thinking"),
)
_INSTRUCTING = ("system", "developer")
_TEXT = ("text", "input_text", "output_text")
_UUID = re.compile(rb"-[\da-f]{4}-[\da-f]{4}-[\da-f]{4}-[\da-f]{12}")


def question_of(request: Forwarded, app: str, step: str) -> Question | None:
    """None if a student could not answer it."""
    api, body = request.api, request.body
    if api is EMBEDDINGS or (sampling := sampling_of(body)) is None:
        return None
    turns = api.turns(body)
    if not all(_is_plain(turn) for turn in turns):
        return None
    wanted = api.answer_format(body)
    schema = None if wanted is None else wanted.get("schema") or {}
    if not isinstance(schema, dict | None):
        return None
    try:
        declared_values(schema)
    except Unlearnable:
        return None
    text = after_instructions([(str(turn["role"]), text_of(turn.get("content"))) for turn in turns])
    setting: Json = [without_ids(api.instructions(body)).hex(), *sampling]
    return Question(app, step, setting, schema, text) if text.strip() else None


def sampling_of(body: JsonObject) -> list[Json] | None:
    """The settings that bear on a request's answer. None if it has some that no student can take."""
    if any(map(body.get, _BEYOND)) or body.get("n") not in (None, 1):
        return None
    return [*map(body.get, _SETTINGS)]


def without_ids(instructions: str) -> bytes:
    pieces = _UUID.split(instructions.encode())
    return b"".join([*(piece[:-8] for piece in pieces[:-1]), pieces[-1]]).translate(None, b"0123456789")


def _is_plain(turn: WireEvent) -> bool:
    if turn.get("role") not in (*_INSTRUCTING, "user", "assistant") or turn.get("tool_calls"):
        return False
    return all(part.get("type") in _TEXT for part in listed(turn.get("content")))


def instructing(turns: Sequence[tuple[str, str]]) -> int:
    """How many of the first turns are instructions."""
    return next((at for at, (role, _) in enumerate(turns) if role not in _INSTRUCTING), len(turns))


def after_instructions(turns: Sequence[tuple[str, str]]) -> str:
    return "\n\n".join(content for _, content in turns[instructing(turns) :])

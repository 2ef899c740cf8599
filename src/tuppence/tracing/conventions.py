"""What a span's attributes mean: OpenTelemetry's GenAI names, old and new, and our own for what they lack."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from tuppence.errors import UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.store.texts import storable
from tuppence.workflow.definition import ModelSpec

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
OLD_PROVIDER = "gen_ai.system"
MODEL = "gen_ai.request.model"
REPLY_MODEL = "gen_ai.response.model"
REGION = "tuppence.model_region"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
SERVICE_TIER = "openai.response.service_tier"
CONVERSATION = "gen_ai.conversation.id"
SESSION = "session.id"
ERROR = "error.type"
COST = "tuppence.cost_usd"
ESTIMATED = "tuppence.estimated"
UNPRICED = "tuppence.unpriced_units"  # these two qualify COST
EXTRA_COST = "tuppence.extra_cost_usd"
COST_STATED = "tuppence.stated_cost_usd"  # the provider's figure, which a price of the user's replaces
ITEMS = "tuppence.usage"  # JSON: what the bill depends on besides the token counts
PRICE = "tuppence.price"  # JSON: the model's price in the sender's configuration
CALL_ID = "tuppence.call.id"
GATEWAY_CALL = "tuppence.gateway.call"  # the header x-tuppence-call of the reply
ANSWERED_BY = "tuppence.answered_by"  # in place of the model, which was not asked
SAVED = "tuppence.saved_usd"
REQUEST_HASH = "tuppence.request.hash"
PREFIX_HASH = "tuppence.prefix.hash"
PREFIX_SHARES = ("tuppence.prefix.share", "tuppence.prefix.continued_share")  # of the input, from 0 to 1
RUN_ID = "tuppence.run.id"
RUN_MARK = "tuppence.run.started_at"
CONTENT = {
    "input": "gen_ai.input.messages",
    "output": "gen_ai.output.messages",
    "system": "gen_ai.system_instructions",
}
# The attributes that may hold each of the ledger's counts, in its order. We write the first spelling.
TOKENS = {
    count: tuple(f"gen_ai.usage.{name}" for name in names)
    for count, names in {
        "input_tokens": ("input_tokens", "prompt_tokens"),
        "output_tokens": ("output_tokens", "completion_tokens"),
        "cached_tokens": ("cache_read.input_tokens", "cache_read_input_tokens"),
        "cache_write_tokens": (
            "cache_write.input_tokens",
            "cache_creation.input_tokens",
            "cache_creation_input_tokens",
        ),
        "reasoning_tokens": ("reasoning.output_tokens",),
    }.items()
}
UNITS = {unit: f"gen_ai.usage.{unit}" for unit in ("input_audio_tokens", "output_audio_tokens")}

MAX_NAME = 200
MAX_DEPTH = 24  # protobuf refuses a whole batch for a value that is much deeper
MAX_TOKENS = 10**9
_LATEST = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
_PROVIDERS = {  # OpenTelemetry's names, and ours or the price list's
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "gcp.vertex_ai": "vertex",
    "vertex_ai": "vertex",
    "gemini": "google",
    "azure.ai.openai": "azure",
    "az.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "az.ai.inference": "azure",
    "aws.bedrock": "bedrock",
    "aws_bedrock": "bedrock",
    "aws": "bedrock",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
    "vertexai": "vertex",  # the last three are OpenInference's
    "mistralai": "mistral",
    "xai": "x-ai",
}
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class BadSpan(UsageError):
    """One span cannot be used. The others of its batch can."""


def plain(value: object, depth: int = MAX_DEPTH) -> Any:
    """A value that JSON, protobuf and every database can hold."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("?", value)  # no copy unless it has one
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < 2**63 else "(a huge number)"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if not isinstance(value, Mapping | list | tuple):
        return plain(str(value))
    if not depth:
        return "(nested too deeply)"
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item, depth - 1) for key, item in value.items()}
    return [plain(item, depth - 1) for item in value]


def usage_attributes(counts: Mapping[str, Json]) -> JsonObject:
    return {names[0]: counts[count] for count, names in TOKENS.items() if counts.get(count) is not None}


def number(value: object, what: str, most: float) -> float:
    """A figure from zero to `most`. JSON may carry it as text."""
    try:
        if isinstance(value, (int, float, str)) and type(value) is not bool and 0 <= float(value) <= most:
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise BadSpan(f"{what} must be a number from 0 to {most:,.0f}, not {ascii(plain(value, 1))[:40]}")


def timestamp(value: object, what: str, per_second: int) -> float:
    return number(value, what, _LATEST * per_second) / per_second


def as_name(value: object) -> str | None:
    if value is None:
        return None
    # Nearly all are plain, and this runs ten times a span.
    if type(value) is str and value.isascii() and "\0" not in value:
        return value[:MAX_NAME].strip() or None
    if not isinstance(value, (str, int)):
        return None
    return storable(str(value), MAX_NAME).strip() or None


@lru_cache(maxsize=4096)
def spec_of(provider: str | None, name: str) -> ModelSpec:
    provider = (provider or "unknown").lower().replace(":", "-")[:40]
    provider = _PROVIDERS.get(provider, provider)
    return ModelSpec.model_construct(model=f"{provider}:{name.removeprefix(f'{provider}:')}")

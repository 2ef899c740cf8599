"""The model call that a span reports, priced as of the time that it was made."""

import json
import re
from datetime import UTC, datetime
from functools import lru_cache

from pydantic import ValidationError

from tuppence.json_types import JsonObject
from tuppence.money import MAX_CALL_USD, NANO, to_nano
from tuppence.providers import prices
from tuppence.providers.builtin.vertex import region_in
from tuppence.providers.protocol import ItemisedUsage, Usage, counts_of
from tuppence.providers.registry import provider_of
from tuppence.store.spending import ledger
from tuppence.store.tracing.span_tree import CallReport
from tuppence.tracing import conventions as names
from tuppence.tracing import foreign_usage, items, openinference
from tuppence.tracing.conventions import BadSpan, as_name, number
from tuppence.workflow.definition import ModelSpec
from tuppence.workflow.frozen import as_data
from tuppence.workflow.model_refs import Prices

_NO_TOKENS = dict.fromkeys(names.TOKENS, 0)
_SPELLINGS = [(name, count) for count, spelt in names.TOKENS.items() for name in reversed(spelt)]
_TIERS = (names.SERVICE_TIER, "gen_ai.openai.response.service_tier", "anthropic.response.service_tier")
_MODEL_CALLS = (None, "chat", "text_completion", "generate_content", "embeddings")
_CUT_SHORT = re.compile(r"(?i)(?<!connect)(?<!pool)time(?:d )?out|cancel|abort")


def report_of(attributes: JsonObject, at: float, error: str | None = None) -> CallReport | None:
    if names.ANSWERED_BY in attributes:
        return None
    attributes = _in_our_names(attributes)
    counts = _NO_TOKENS.copy()
    for name, count in _SPELLINGS:
        if name in attributes:
            counts[count] = round(number(attributes[name], name, names.MAX_TOKENS))
    counted = any(counts.values())
    bare = not (counted or attributes.keys() & {names.COST, names.COST_STATED, names.CALL_ID})
    if bare and not _may_be_billed(attributes, error):
        return None
    # If a part is larger than its total, the sender left it out of that total.
    if (cache := counts["cached_tokens"] + counts["cache_write_tokens"]) > counts["input_tokens"]:
        counts["input_tokens"] += cache
    if counts["reasoning_tokens"] > counts["output_tokens"]:
        counts["output_tokens"] += counts["reasoning_tokens"]
    spec, reply_model = _model(attributes)
    if names.PRICE in attributes:
        spec = _with_price(spec.model, str(attributes[names.PRICE]))
    usage, assumed = _usage(Usage(**counts), attributes, spec.model), False
    if names.COST in attributes:
        charge = _given(attributes)
    elif counted or prices.is_free(spec) or (isinstance(usage, ItemisedUsage) and usage.stated):
        tier = as_name(next(filter(None, map(attributes.get, _TIERS)), None))
        spec = spec if counted or prices.is_free(spec) else _model(attributes)[0]  # no tokens for a price
        if spec.provider == "vertex":
            spec, assumed = _in_its_region(spec, attributes)
        made = datetime.fromtimestamp(at, UTC)
        charge = prices.charge(spec, usage, reply_model=reply_model, service_tier=tier, at=made)
        if charge.cost and charge.cost > MAX_CALL_USD * NANO:
            raise BadSpan(f"its tokens would cost over ${MAX_CALL_USD:,}, which no one call does")
    else:
        charge = prices.Charge(None)
    estimated = int(attributes.get(names.ESTIMATED) is True or assumed)
    request_hash = as_name(attributes.get(names.REQUEST_HASH))
    if request_hash and attributes.get(names.FINISH_REASONS) in (["length"], ["refusal"]):
        request_hash = f"unkept {at!r}"  # no cache keeps its answer, so `savings` must find no repeat of it
    sizes = (
        round(usage.input_tokens * number(attributes.get(key, 0), key, 1)) for key in names.PREFIX_SHARES
    )
    hashes = (request_hash, as_name(attributes.get(names.PREFIX_HASH)), *sizes)
    beyond = (ledger.joined(charge.unpriced_units), charge.extra_cost, int(bare), 0, *hashes)
    return CallReport._make((spec.model, charge.cost, *counts_of(usage), reply_model, estimated, *beyond))


def own_price(attributes: JsonObject, table: Prices) -> JsonObject:
    """The attribute that gives a span's model its price from a configuration, if that has one for it."""
    attributes = _in_our_names(attributes)
    if names.PRICE in attributes or not attributes.keys() & {names.MODEL, names.REPLY_MODEL}:
        return {}
    spec, reply_model = _model(attributes)
    price = table.get(spec.model) or table.get(f"{spec.provider}:{reply_model}")
    return {names.PRICE: json.dumps(as_data(price), default=str)} if price else {}


def _in_our_names(attributes: JsonObject) -> JsonObject:
    if attributes.keys().isdisjoint(openinference.MARKS):
        return attributes
    return openinference.translated(attributes)


def _model(attributes: JsonObject) -> tuple[ModelSpec, str | None]:
    """The model that was asked, and the name that its reply gave."""
    reply_model = as_name(attributes.get(names.REPLY_MODEL))
    provider = as_name(attributes.get(names.PROVIDER)) or as_name(attributes.get(names.OLD_PROVIDER))
    model = as_name(attributes.get(names.MODEL)) or reply_model or "unknown"
    return names.spec_of(provider, model), reply_model


def _in_its_region(spec: ModelSpec, attributes: JsonObject) -> tuple[ModelSpec, bool]:
    """A model on Vertex, and whether its price is only assumed because the span names no region."""
    host = as_name(attributes.get("server.address")) or ""
    region = as_name(attributes.get(names.REGION)) or region_in(host)
    placed = spec.model_copy(update={"region": region or "global"})
    if region:
        return placed, False
    elsewhere = spec.model_copy(update={"region": "us"})
    return placed, prices.worst_case(placed, 1000, 1000) != prices.worst_case(elsewhere, 1000, 1000)


def _may_be_billed(attributes: JsonObject, error: str | None) -> bool:
    """Whether a span that gives no usage is a model call all the same, and not one that was turned down."""
    if not (names.MODEL in attributes or names.REPLY_MODEL in attributes):
        return False
    if attributes.get(names.OPERATION) not in _MODEL_CALLS or names.RUN_ID in attributes:
        return False  # an exported run gives an id to each call that it paid for
    if not (failure := as_name(attributes.get(names.ERROR)) or as_name(error)):
        return True
    if failure.isdecimal():
        return provider_of(_model(attributes)[0]).error_reply(None, int(failure)).billed
    return bool(_CUT_SHORT.search(failure))


def _usage(counts: Usage, attributes: JsonObject, model: str) -> Usage:
    if names.ITEMS in attributes:
        return items.read(attributes[names.ITEMS], counts)
    return foreign_usage.read(counts, attributes, model, _dollars(attributes, names.COST_STATED) or None)


def _given(attributes: JsonObject) -> prices.Charge:
    cost, units = _dollars(attributes, names.COST), as_name(attributes.get(names.UNPRICED))
    return prices.Charge(
        cost, tuple(units.split(",")) if units else (), min(cost, _dollars(attributes, names.EXTRA_COST))
    )


def _dollars(attributes: JsonObject, name: str) -> int:
    return to_nano(number(attributes[name], "the cost in dollars", MAX_CALL_USD)) if name in attributes else 0


@lru_cache(maxsize=256)
def _with_price(model: str, price: str) -> ModelSpec:
    try:
        return ModelSpec.model_validate({"model": model, "price": json.loads(price)})
    except (ValidationError, ValueError, RecursionError):
        raise BadSpan(
            f'{names.PRICE} must be JSON: "free", or input and output in dollars per million tokens'
        ) from None

"""What a call costs, in nano-dollars. An unknown price is None, never zero."""

import math
import re
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tuppence.money import NANO
from tuppence.providers import price_list, registry
from tuppence.providers.price_list import Rates
from tuppence.providers.protocol import USUAL_TERMS, ItemisedUsage, ModelConfig, Usage, combined
from tuppence.providers.surcharges import is_part_of_a_total, surcharges

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

PER_MILLION = NANO // 1_000_000  # nano-dollars a token, at one dollar per million tokens
SHORT = 30_000  # input tokens, up to which no listed model charges more for length
SLOW = Decimal("0.5")  # what a slow tier costs, as a share of a price that has no listed rates for it
TYPICAL = Usage(input_tokens=3000, output_tokens=1000)  # the call by which models' prices are compared
_ONE = Decimal(1)
MAX_NAMED = 8  # unpriced units of one call


class Charge(NamedTuple):
    """What a call is billed. It is exact if it has a `cost` and no `unpriced_units`."""

    cost: int | None  # the part that is known
    unpriced_units: tuple[str, ...] = ()
    extra_cost: int = 0  # the part of `cost` above what the token counts give at the model's usual rates


class _HighestRates(NamedTuple):
    """The highest of a model's rates on each side."""

    read: Decimal
    written: Decimal
    request: Decimal
    premium: Decimal


def is_free(spec: ModelConfig) -> bool:
    return worst_case(spec, 1, 1) == 0


def deprecated(spec: ModelConfig) -> bool:
    """Whether the provider has announced this model's end."""
    listed = registry.provider_of(spec).listing(spec.name)
    return bool(listed and listed.deprecated)


def context_window(spec: ModelConfig) -> int | None:
    """The most input tokens that the model takes."""
    provider = registry.provider_of(spec)
    listed = provider.listing(provider.listed_names(spec)[0])
    return spec.context_window or (listed.context_window if listed else None)


def cost(
    spec: ModelConfig,
    usage: Usage,
    *,
    reply_model: str | None = None,
    service_tier: str | None = None,
    at: datetime | None = None,
    calls: int = 1,
) -> int | None:
    """The price of some token counts, by the model named in the reply where that one is listed.

    With several `calls`, the usage is their sum, and each is taken to be of the average length.
    """
    rates = _own_rates(spec)
    if rates is None:
        length, second = usage.input_tokens // calls, int(at.timestamp() if at else time.time())
        names = registry.provider_of(spec).listed_names(spec, reply_model)
        rates = _listed_rates(spec.provider, names, length if length > SHORT else 0, second, service_tier)
    return (
        None if rates is None else round(_tokens(usage, rates) * PER_MILLION + calls * rates.request * NANO)
    )


def charge(
    spec: ModelConfig,
    usage: Usage,
    *,
    reply_model: str | None = None,
    service_tier: str | None = None,
    at: datetime | None = None,
) -> Charge:
    """The bill for one call: at the user's price, or else as the provider states it, or else as listed."""
    usual = cost(spec, usage, reply_model=reply_model, at=at)
    service_tier = (service_tier or "").lower()
    tier = {} if service_tier in USUAL_TERMS else {"service_tier": service_tier}
    if not (tier or isinstance(usage, ItemisedUsage)) or (own := _own_rates(spec)) == price_list.FREE:
        return Charge(usual)
    items = usage if isinstance(usage, ItemisedUsage) else ItemisedUsage()
    # A gateway that has no price for a model may state zero.
    believed = items.stated or (items.stated == 0 and registry.provider_of(spec).states_cost)
    total: int | None
    if believed and not own:
        total, unpriced = items.stated, list[str]()
    else:
        names = registry.provider_of(spec).listed_names(spec, reply_model)
        total, unpriced = _add_up(spec, own, names, usage, {**tier, **items.terms}, at or datetime.now(UTC))
        if own:
            unpriced = [unit for unit in unpriced if unit != "upstream_inference_cost"]
        elif items.fee:
            total, unpriced = (total or 0) + items.fee, [*unpriced, "upstream_inference_cost"]
    if total is None:
        return Charge(None)
    named = sorted({re.sub(r"[^\w=.:/@-]", "_", unit[:60], flags=re.ASCII) for unit in unpriced})
    return Charge(total, tuple(named[:MAX_NAMED]), 0 if usual is None else max(0, total - usual))


def worst_case(spec: ModelConfig, input_tokens: int, output_tokens: int) -> int | None:
    """The most that a call of up to this size, sent now, can cost."""
    most = None
    for read, written, request, premium in _possible_rates(spec, input_tokens):
        total = (input_tokens * read + output_tokens * written) * premium * PER_MILLION + request * NANO
        most = max(most or 0, math.ceil(total))
    return most


def held_rates(spec: ModelConfig, input_tokens: int) -> tuple[Decimal, Decimal] | None:
    """The dollars per million input and output tokens that `worst_case` allows for."""
    possible = _possible_rates(spec, input_tokens)
    return (max(one.read for one in possible), max(one.written for one in possible)) if possible else None


def _possible_rates(spec: ModelConfig, input_tokens: int) -> Collection[_HighestRates]:
    if own := _own_rates(spec):
        return [_dearest(own.times(SLOW) if spec.tier else own)]
    name, length = registry.provider_of(spec).listed_names(spec)[0], input_tokens * (input_tokens > SHORT)
    return _listed_ahead(spec.provider, name, spec.tier, length, int(time.time()))


@lru_cache(maxsize=4096)
def _listed_ahead(
    seller: str, model: str, tier: str | None, length: int, second: int
) -> frozenset[_HighestRates]:
    provider, now = registry.named(seller), datetime.fromtimestamp(second, UTC)
    if not (listed := provider.listing(model)):
        return frozenset()
    name, value = _as_listed("service_tier", tier or "")
    if not tier:
        possible = price_list.rates_ahead(listed, length, now)
    elif price_list.has_terms(provider.price_list_id, listed, now, name, value):
        possible = price_list.rates_ahead(listed, length, now, {name: value})
    else:
        possible = [rates.times(SLOW) for rates in price_list.rates_ahead(listed, length, now)]
    return frozenset(_dearest(rates, max(provider.premiums.values(), default=_ONE)) for rates in possible)


def _as_listed(name: str, value: str) -> tuple[str, str]:
    return ("processing", value) if value == "batch" else (name, value)


def _dearest(rates: Rates, premium: Decimal = _ONE) -> _HighestRates:
    read, written = max(rates.input, rates.cached, rates.cache_write), max(rates.output, rates.reasoning)
    return _HighestRates(read, written, rates.request, premium)


def _tokens(usage: Usage, rates: Rates) -> Decimal:
    """In millionths of a dollar."""
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    visible = max(0, usage.output_tokens - usage.reasoning_tokens)
    return (
        fresh * rates.input
        + usage.cached_tokens * rates.cached
        + usage.cache_write_tokens * rates.cache_write
        + visible * rates.output
        + usage.reasoning_tokens * rates.reasoning
    )


def _add_up(
    spec: ModelConfig,
    own: Rates | None,
    names: tuple[str, ...],
    usage: Usage,
    terms: Mapping[str, str],
    at: datetime,
) -> tuple[int | None, list[str]]:
    """The price of every unit that has one, and the names of the others."""
    provider = registry.provider_of(spec)
    units, passes = (usage.units, usage.passes) if isinstance(usage, ItemisedUsage) else ({}, ())
    rest = combined(usage, [part for _, part in passes], -1)
    slow = ("service_tier", spec.tier)  # the tier that the model's settings ask for
    if own:  # it covers every kind of token on any other terms, so the list is only needed for fees
        units = {unit: n for unit, n in units.items() if not is_part_of_a_total(unit)}
        terms = {name: value for name, value in terms.items() if (name, value) == slow}
    listed = _listing(spec.provider, names) if units or not own else None
    context, premium, unpriced = {}, Decimal(1), []
    for name, value in terms.items():
        asked = _as_listed(name, value)
        if (name, value) in provider.premiums:
            premium *= provider.premiums[name, value]
        elif listed and not own and price_list.has_terms(provider.price_list_id, listed, at, *asked):
            context[asked[0]] = value
        elif (name, value) == slow:
            premium *= SLOW
        else:
            unpriced.append(f"{name}={value}")
    found = price_list.rates(listed, rest.input_tokens, at, context) if listed else None
    if (rates := own._replace(listed=found.listed) if own and found else own or found) is None:
        return None, []
    added = surcharges(units, rates, provider.media_as_text)
    total = round(
        ((_tokens(rest, rates) + added.tokens) * premium + added.uses) * PER_MILLION + rates.request * NANO
    )
    for model, part in passes:
        if model is None or model in (spec.name, *names):
            amount, lacking = _add_up(spec, own, names, part, terms, at)
        else:  # an adviser runs in the same region, at its own usual speed
            shared = {name: value for name, value in terms.items() if name != "speed"}
            amount, lacking = _add_up(spec, None, (model,), part, shared, at)
        total += amount or 0
        unpriced += [f"model={model}"] if amount is None else lacking
    return total, unpriced + added.unpriced


def _listing(provider: str, names: tuple[str, ...]) -> "ModelInfo | None":
    return next(filter(None, map(registry.named(provider).listing, names)), None)


@lru_cache(maxsize=4096)
def _listed_rates(
    provider: str, names: tuple[str, ...], length: int, second: int, service_tier: str | None
) -> Rates | None:
    listed, terms = _listing(provider, names), {"service_tier": service_tier} if service_tier else None
    return price_list.rates(listed, length, datetime.fromtimestamp(second, UTC), terms) if listed else None


def _own_rates(spec: ModelConfig) -> Rates | None:
    price = spec.price
    if price is not None and not isinstance(price, str):
        cached = price.input if price.cached_input is None else price.cached_input
        write = price.input if price.cache_write is None else price.cache_write
        return Rates(price.input, cached, write, price.output, price.output)
    return price_list.FREE if price == "free" or registry.provider_of(spec).free else None

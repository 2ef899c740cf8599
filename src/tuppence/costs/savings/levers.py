"""The dollars of each lever, for the calls of one group.

Levers overlap: a call that the cache answers cannot also be half price. So they are applied in the order of
`Lever`, each to what those before it have left. A price gives only the ratio between two ways to make the
same calls, and that is applied to what was paid, so a price that has changed since distorts nothing.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from tuppence.costs.savings.hindsight import CACHE_DAYS, CallTotals, Findings, PromptCacheEstimate
from tuppence.costs.volumes import Volume
from tuppence.money import Money
from tuppence.providers.caching_rules import rules_of
from tuppence.providers.protocol import Tier
from tuppence.providers.tiers import why_not
from tuppence.store.sources import Source
from tuppence.store.spending.traffic import CallGroup
from tuppence.workflow.definition import ModelSpec

REASONING_CUT = 0.5  # the guess at what a lower effort takes off
_ALREADY_SLOW = 0.6  # calls that cost less than this share of their price had a slow tier from their app


class Lever(StrEnum):
    PROMPT_CACHE = "prompt_cache"
    CACHE = "cache"
    TIER = "tier"
    REASONING = "reasoning_effort"
    STUDENT = "student"


TITLES = {
    Lever.CACHE: "The cache",
    Lever.PROMPT_CACHE: "Prompt caching",
    Lever.TIER: "A slow tier",
    Lever.REASONING: "Less reasoning",
    Lever.STUDENT: "A student",
}


class LeverSaving(NamedTuple):
    """What a lever has saved or would have, in nano-dollars, on one step and model."""

    lever: Lever
    workflow: str
    step: str
    model: str
    calls: int
    amount: float
    alone: float = 0  # if it were the only one to be turned on
    setting: str = ""  # the line that turns it on
    where: str = ""
    caveat: str = ""
    guess: bool = False
    unpriced: int = 0  # calls whose saving is not known

    @property
    def money(self) -> Money:
        return Money.of(round(self.amount), self.guess, self.unpriced)


def used(
    call_group: CallGroup, found: Findings, spec: ModelSpec, with_unsent: float
) -> Iterator[LeverSaving]:
    """What the slow tier and prompt caching have saved.

    Calls that were not sent are recorded at the discounted price, so the saving is scaled to include them.
    `with_unsent` is the cost of the sent and the unsent calls, divided by that of the sent ones.
    """
    paid = found.firsts.plus(found.repeats)
    volume, cost, place = paid.volume, paid.cost * with_unsent, call_group[:3]
    at_normal_tier = cost / _ratio(volume.cost(spec, call_group.tier), volume.cost(spec))
    if call_group.tier:
        yield LeverSaving(Lever.TIER, *place, round(volume.calls), at_normal_tier - cost)
    if found.used_a_cache:
        uncached = at_normal_tier * _share(volume, volume.cached(0, 0), spec)
        if uncached != at_normal_tier:  # a local model reuses prompts too, but at the same price
            yield LeverSaving(Lever.PROMPT_CACHE, *place, found.used_a_cache, uncached - at_normal_tier)


def unused(
    call_group: CallGroup, found: Findings, spec: ModelSpec, source: Source
) -> tuple[list[LeverSaving], float]:
    """What each lever would have saved, which may be nothing, and what would have been left to pay."""
    whole, firsts, place = found.firsts.plus(found.repeats), found.firsts, call_group[:3]
    calls, amounts = round(firsts.volume.calls), list[LeverSaving]()

    # A price of the user's may lack the rates of a cache, which the listed one then stands in for.
    rules = rules_of(spec)
    rated = spec if rules.pays else spec.model_copy(update={"price": None})
    options = [
        (
            _with_marks(whole, found.marked),
            _with_marks(firsts, found.firsts_marked),
            _marking(source, rules.pays),
        )
    ]
    if rules.needs_mark and source != "traced":
        off = (
            "prompt_cache: false",
            _ON[source],
            "what was written to the provider's cache was too seldom read",
        )
        options.append((whole.volume.cached(0, 0), firsts.volume.cached(0, 0), off))
    best, volume, how = min(options, key=lambda option: option[0].cost(rated) or 0)
    if (cut := whole.cost * (1 - _share(whole.volume, best, rated))) > 0:
        marked, guess = found.marked.calls or found.used_a_cache, found.marked.conversations
        amounts.append(LeverSaving(Lever.PROMPT_CACHE, *place, marked, cut, cut, *how, guess))
    else:
        cut, volume = 0, firsts.volume

    left, repeats = firsts.cost * _share(firsts.volume, volume, rated), found.repeats
    cut, alone = whole.cost - cut - left + repeats.extra_cost, float(repeats.cost + repeats.extra_cost)
    amounts.append(
        LeverSaving(Lever.CACHE, *place, round(repeats.volume.calls), cut, alone, *_caching(source))
    )

    if slow := _slow_tier(call_group, whole, spec, source):
        share = 1 - _ratio(whole.volume.cost(spec, slow), whole.volume.cost(spec))
        how = _waiting(call_group, slow, source, needs_its_cache=bool(volume.cached_tokens))
        amounts.append(LeverSaving(Lever.TIER, *place, calls, left * share, whole.cost * share, *how))
        left -= left * share

    if volume.reasoning_tokens and volume.cost(spec):
        cut = left * REASONING_CUT * _share(volume, volume.reasoning, spec)
        alone = whole.cost * REASONING_CUT * _share(whole.volume, whole.volume.reasoning, spec)
        how = "reasoning_effort: low", _ON[source], "if that halves the reasoning. It may change the answers"
        amounts.append(LeverSaving(Lever.REASONING, *place, calls, cut, alone, *how, guess=True))
        left -= cut
    return amounts, left


_THROUGH_THE_GATEWAY = "once the app calls through the gateway, as with `tuppence exec`"
_ON = {
    "workflow": "on the step",
    "gateway": "on the model, in the gateway's configuration",
    "traced": "in the app's request",
}


def _caching(source: Source) -> tuple[str, str, str]:
    caveat = "if the same request may get the same answer"
    if source == "workflow":
        return f"cache: {CACHE_DAYS}d", _ON[source], caveat
    where = "in the gateway's configuration" + (f", {_THROUGH_THE_GATEWAY}" if source == "traced" else "")
    return f"gateway: {{cache: {CACHE_DAYS}d}}", where, caveat


def _marking(source: Source, has_rates: bool) -> tuple[str, str, str]:
    if not has_rates:
        return "price: {..., cached_input: ..., cache_write: ...}", "on the model", ""
    if source == "traced":
        return "tuppence exec -- YOUR-APP", "as the gateway marks an app's prompts", ""
    return "prompt_cache: true", "which is the default: take out `prompt_cache: false`", ""


def _waiting(
    call_group: CallGroup, tier: Tier, source: Source, needs_its_cache: bool
) -> tuple[str, str, str]:
    caveat = f"if the answers can wait {'up to a day' if tier == 'batch' else 'for minutes'}"
    if needs_its_cache and tier == "batch":
        caveat += ". Less, if a job misses the prompt cache"
    if call_group.in_a_batch:
        return f"--tier {tier}", "on `tuppence batch`", caveat
    if source == "traced":
        return 'service_tier="flex"', _ON[source], caveat
    return f"tier: {tier}", "on the model" if source == "workflow" else _ON[source], caveat


def _slow_tier(call_group: CallGroup, paid: CallTotals, spec: ModelSpec, source: Source) -> Tier | None:
    """An app cannot wait for a batch job."""
    listed = paid.volume.cost(spec)
    if call_group.tier or not listed or (source != "workflow" and paid.cost < _ALREADY_SLOW * listed):
        return None
    tiers: tuple[Tier, ...] = ("batch", "flex") if call_group.in_a_batch else ("flex", "batch")
    offered = (tier for tier in tiers if not why_not(spec, tier))
    return next((tier for tier in offered if tier == "flex" or source == "workflow"), None)


def _with_marks(paid: CallTotals, marked: PromptCacheEstimate) -> Volume:
    return paid.volume.cached(
        paid.volume.cached_tokens + marked.read, paid.volume.cache_write_tokens + marked.written
    )


def _share(volume: Volume, instead: Volume, spec: ModelSpec) -> float:
    return _ratio(instead.cost(spec), volume.cost(spec))


def _ratio(part: float | None, whole: float | None) -> float:
    return part / whole if part is not None and whole else 1

"""What each protocol's reply says was used."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from tuppence.json_types import Json
from tuppence.providers.protocol import USUAL_TERMS, ItemisedUsage, Usage, combined, counts_of
from tuppence.providers.wire.reader import WireEvent
from tuppence.providers.wire.units import (
    count,
    detailed_units,
    grounding,
    hosted_calls,
    listed,
    long_cache_writes,
    other_units,
    stated_cost,
)

_SEARCH_MODEL = re.compile(r"gpt-.*-search-")  # each call has a fee, of which its usage says nothing
# Where other servers count cached tokens: DeepSeek, gateways to Claude, Moonshot and Together, and Mistral.
_CACHE_READS = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens", "num_cached_tokens")
_MODALITIES = {  # Gemini's lists of details, and the unit that each kind of token in them is
    "promptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}


def chat_usage(event: WireEvent) -> Usage | None:
    model = event.get("model")
    searches = {"web_searches": 1} if isinstance(model, str) and _SEARCH_MODEL.match(model) else {}
    return _openai_usage(event.get("usage"), "prompt_tokens", "completion_tokens", searches)


def responses_usage(response: WireEvent) -> Usage | None:
    if response.get("status") in ("queued", "in_progress"):
        return None
    return _openai_usage(response.get("usage"), "input_tokens", "output_tokens", hosted_calls(response))


def messages_usage(counts: WireEvent, ran_code: bool = False) -> Usage | None:
    """`ran_code` says that the reply used Anthropic's own container, which is billed by the hour."""
    cached = count(counts, "cache_read_input_tokens")
    stored = count(counts, "cache_creation_input_tokens")
    thinking = count(counts, "output_tokens_details", "thinking_tokens")
    read = count(counts, "input_tokens") + cached + stored
    usage = usage_of(read, count(counts, "output_tokens"), cached, stored, thinking)
    units = long_cache_writes(counts.get("cache_creation"), stored)
    if ran_code:
        units["code_execution"] = 1
    iterations = listed(counts.get("iterations"))
    served_by = [it.get("model") for it in iterations if it.get("type") == "fallback_message"]
    passes = []
    for iteration in iterations:
        kind, model = iteration.get("type"), iteration.get("model")
        if kind not in ("message", "fallback_message"):  # only these are in the counts above
            if part := messages_usage({**iteration, "iterations": None}):
                passes.append((model if isinstance(model, str) else None, part))
            if kind not in ("compaction", "advisor_message"):
                units[f"{kind}_iteration"] = 1
        elif served_by and model and model not in served_by:
            units["declined_attempt"] = 1
    terms = {name: counts.get(name) for name in ("speed", "inference_geo")}
    return _itemised(usage, counts, units, terms, passes)


def gemini_usage(event: WireEvent) -> Usage | None:
    counts = event.get("usageMetadata")
    if not isinstance(counts, dict):
        return None
    thoughts = count(counts, "thoughtsTokenCount")
    usage = usage_of(
        count(counts, "promptTokenCount") + count(counts, "toolUsePromptTokenCount"),
        count(counts, "candidatesTokenCount") + thoughts,
        count(counts, "cachedContentTokenCount"),
        reasoning=thoughts,
    )
    units = Counter[str]()
    for details, unit in _MODALITIES.items():
        for part in listed(counts.get(details)):
            if (kind := str(part.get("modality")).lower()) in ("audio", "image", "video"):
                units[unit.format(kind)] += count(part, "tokenCount")
    units.update(grounding(event))
    tiers = (counts.get(name) for name in ("serviceTier", "trafficType"))  # the second is Vertex's
    named = (re.sub("^(on_demand|service_tier|traffic_type)_", "", str(t).lower()) for t in tiers if t)
    return _itemised(
        usage, counts, units, {"service_tier": next((t for t in named if t not in USUAL_TERMS), None)}
    )


def ollama_usage(event: WireEvent) -> Usage | None:
    return usage_of(count(event, "prompt_eval_count"), count(event, "eval_count"))


def _openai_usage(counts: Json, input_name: str, output_name: str, units: dict[str, int]) -> Usage | None:
    if not isinstance(counts, dict):
        return None
    if input_name not in counts:  # some servers use the other protocol's names
        chat = "prompt_tokens" in counts
        input_name, output_name = (
            ("prompt_tokens", "completion_tokens") if chat else ("input_tokens", "output_tokens")
        )
    inputs, outputs = counts.get(f"{input_name}_details"), counts.get(f"{output_name}_details")
    read, written = count(counts, input_name), count(counts, output_name)
    if not (cached := count(inputs, "cached_tokens")):
        cached = max([0, *(count(counts, name) for name in counts.keys() & _CACHE_READS)])
    stored = count(inputs, "cache_write_tokens") or count(counts, "cache_creation_input_tokens")
    reasoning = count(outputs, "reasoning_tokens") or count(counts, "reasoning_tokens")

    # Some servers leave cached or reasoning tokens out of the input and output counts. Then a part is
    # larger than its whole, or the grand total is larger than input plus output.
    extra = count(counts, "total_tokens") - read - written
    if cached + stored > read or extra in (cached + stored, cached + stored + reasoning):
        read += cached + stored
        extra -= cached + stored
    hidden = max(extra, reasoning if reasoning > written else 0)
    usage = usage_of(read, written + hidden, cached, stored, reasoning or hidden)

    units |= detailed_units("input", inputs) | detailed_units("output", outputs)
    if cached and "input_audio_tokens" in units:
        units["cache_audio_read_tokens"] = count(inputs, "cached_tokens_details", "audio_tokens")
    if stored:
        split = inputs.get("cache_write_tokens_details") if isinstance(inputs, dict) else None
        units = {**units, **long_cache_writes(split or counts.get("cache_creation"), stored)}
    return _itemised(usage, counts, units, {"service_tier": counts.get("service_tier")})


def _itemised(
    usage: Usage | None,
    counts: WireEvent,
    units: Mapping[str, int],
    terms: Mapping[str, Json],
    passes: Sequence[tuple[str | None, Usage]] = (),
) -> Usage | None:
    """The plain counts, unless the bill depends on more."""
    units = {unit: n for unit, n in units.items() if n} | other_units(counts)
    named = {name: term.lower() for name, term in terms.items() if isinstance(term, str)}
    unusual = {name: term for name, term in named.items() if term not in USUAL_TERMS}
    stated, fee = stated_cost(counts)
    if not (usage or stated or passes):
        return None
    if not (units or unusual or passes or stated is not None or fee is not None):
        return usage
    if fee is not None:
        units["upstream_inference_cost"] = 1
    totals = counts_of(combined(usage or Usage(), [part for _, part in passes]))
    return ItemisedUsage(*totals, units, unusual, stated, fee or 0, tuple(passes))


def usage_of(read: int, written: int, cached: int = 0, stored: int = 0, reasoning: int = 0) -> Usage | None:
    # Every real call has some tokens, so a server that sends zeros is not counting them.
    return Usage(read, written, cached, stored, reasoning) if read or written else None

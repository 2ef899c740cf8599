"""Finds what a reply is billed for besides plain tokens, and any cost that it states."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from tuppence.json_types import Json
from tuppence.money import MAX_CALL_USD, to_nano
from tuppence.providers.wire.reader import WireEvent

# Servers add all sorts of fields to `usage`. One that we do not know is taken for a billed unit if its name
# counts things, unless those are a timing, a limit, money, or tokens that a total already includes.
_COUNTS_THINGS = re.compile(r"(?:s|_count|_used)$|^num_")
_NOT_BILLED = re.compile(
    r"(?:^|_)(?:time|timings?|latency|duration|elapsed|queued?|ttft|[mun]s|millis|milliseconds|per|[tr]ps"
    r"|max|limit|remaining|retries|attempts|choices|bytes|status|cost|ticks|credits?)(?:_|$)"
    r"|^(?:request_count|requests|tool_calls|(?:total|processing|generation|inference)_sec(?:ond)?s)$"
    r"|^(?:num_)?tokens$"
    r"|^(?=.*token)(?!.*(?:audio|video)_tokens)"
    r"(?:.*_)?(?:prompt|input|completions?|output|total|cached?|reasoning|thinking|thoughts"
    r"|text|image|tool|draft|accepted|rejected|prediction|predicted|speculative|generated|evaluated|context"
    r"|system|prefill|decode|candidates|response)(?:_|$)"
)
_NAMES = {  # the providers' names for a unit, and the price list's
    "web_search_requests": "web_searches",
    "web_search_calls": "web_searches",
    "web_search_call": "web_searches",
    "num_search_queries": "web_searches",
    "file_search_call": "storage_searches",
    "citation_tokens": "output_citation_tokens",
}
# Tools that the app runs itself, or whose only cost is their tokens.
_FREE_TOOLS = re.compile(
    r"(?:function|custom_tool|computer|local_shell|apply_patch|mcp|tool_search|clock|web_fetch)"
    r"_(?:calls?|requests)|tool_calls_(?:requested|executed)"
)
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\.")  # these pay once for a grounded prompt, later ones by query
_LIFETIME = re.compile(r"(?:ephemeral|ttl)_(\w{1,8}?)(?:_input)?_tokens")
_USUAL_LIFETIMES = ("5m", "30m")
_NUMBER = (int, float)


def count(counts: Json, *path: str) -> int:
    """The number under some keys, or 0 if there is no plausible one."""
    for key in path:
        if not isinstance(counts, dict) or (counts := counts.get(key)) is None:
            return 0
    return int(counts) if isinstance(counts, _NUMBER) and 0 < counts < 10**10 else 0


def listed(value: Json) -> list[WireEvent]:
    """The objects in a list. Anything else is passed over, so that an odd detail cannot lose the counts."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def other_units(counts: WireEvent) -> dict[str, int]:
    """The units in a `usage` object that its token counts do not include."""
    found: dict[str, int] = {}
    for key, value in counts.items():
        if isinstance(value, dict):
            if "tool" in key and "token" not in key:
                found |= {_name(tool): n for tool, n in _positive(value) if not _FREE_TOOLS.fullmatch(tool)}
            elif key.endswith("_units"):
                found |= {_name(unit): n for unit, n in _positive(value) if _is_billed(unit)}
        elif isinstance(value, _NUMBER) and value > 0 and value is not True and _is_billed(key):
            found[_name(key)] = count(value) or 1
    return found


def detailed_units(side: str, details: Json) -> dict[str, int]:
    """What may have a price of its own in the details of the `input` or the `output` count."""
    if not isinstance(details, dict):
        return {}
    return {
        f"{side}_{key}" if key in ("audio_tokens", "image_tokens", "video_tokens") else _name(key): n
        for key, n in _positive(details)
        if ("cache" not in key and _is_billed(key)) or (side, key) == ("output", "image_tokens")
    }


def grounding(event: WireEvent) -> Counter[str]:
    """The lookups that Google made for a reply of Gemini's."""
    found = Counter[str]()
    for candidate in listed(event.get("candidates")):
        if not isinstance(made := candidate.get("groundingMetadata"), dict):
            continue
        searches = _distinct(made.get("webSearchQueries"))
        found["web_searches"] += billed_searches(str(event.get("modelVersion")), searches)
        found["image_searches"] += _distinct(made.get("imageSearchQueries"))
        if any(chunk.get("maps") for chunk in listed(made.get("groundingChunks"))):
            found["maps_grounding"] += 1
        else:
            found["retrieval_queries"] += _distinct(made.get("retrievalQueries"))
    return +found


def billed_searches(model: str, queries: int) -> int:
    return min(1, queries) if _BILLED_BY_PROMPT.search(model) else queries


def long_cache_writes(by_lifetime: Json, written: int) -> dict[str, int]:
    """Tokens that were cached for longer than usual. A stream's split may be older than its total."""
    if not written or not isinstance(by_lifetime, dict):
        return {}
    lifetimes = ((_LIFETIME.fullmatch(key), n) for key, n in _positive(by_lifetime))
    return {
        f"cache_write_{found[1]}_tokens": min(n, written)
        for found, n in lifetimes
        if found and found[1] not in _USUAL_LIFETIMES
    }


def hosted_calls(response: WireEvent) -> dict[str, int]:
    """The calls that OpenAI's own tools made for a response."""
    found = Counter[str]()
    for item in listed(response.get("output")):
        kind = item.get("type")
        if isinstance(kind, str) and kind.endswith("_call") and _has_a_fee(kind, item):
            found[_name(kind)] += 1
    match response.get("tool_usage"):
        case {"web_search": {"num_requests": int(searches)}}:
            found["web_searches"] = count(searches)
    return found


def stated_cost(counts: WireEvent) -> tuple[int | None, int | None]:
    """The whole cost in nano-dollars, if it is stated. Otherwise, any fee that comes on top of the tokens."""
    cost = counts.get("cost")
    if cost is None:
        ticks = counts.get("cost_in_usd_ticks")  # xAI's
        return _nano(ticks / 10**10) if isinstance(ticks, int) and 0 < ticks < 10**18 else None, None
    charged = _nano(cost.get("total_cost") if isinstance(cost, dict) else cost)  # Perplexity's has parts
    if charged is None or counts.get("is_byok") is not True:
        return charged, None
    # With the user's own key, OpenRouter's figure is only its fee, and the model's maker bills the rest.
    details = counts.get("cost_details")
    upstream = _nano(details.get("upstream_inference_cost")) if isinstance(details, dict) else None
    return (None, charged) if upstream is None else (charged + upstream, None)


def _has_a_fee(kind: str, item: WireEvent) -> bool:
    match kind, item:
        case _, {"status": "failed"}:
            return False
        case "web_search_call", {"action": {"type": "open_page" | "find_in_page" | "find"}}:
            return False
        case "shell_call", {"environment": {"type": str(place)}}:
            return place != "local"
    return kind != "shell_call" and not _FREE_TOOLS.fullmatch(kind)


def _distinct(queries: Json) -> int:
    return len({str(query) for query in queries if query}) if isinstance(queries, list) else 0


def _positive(counts: WireEvent) -> Iterator[tuple[str, int]]:
    return ((key, n) for key, value in counts.items() if (n := count(value) or count(value, "invocation")))


@lru_cache(maxsize=1024)
def _is_billed(key: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[:100]).lower()
    return bool(_COUNTS_THINGS.search(name)) and not _NOT_BILLED.search(name)


def _name(unit: str) -> str:
    return _NAMES.get(unit, unit)


def _nano(usd: Json) -> int | None:
    try:
        if isinstance(usd, int | float | str) and not isinstance(usd, bool):
            return to_nano(float(usd)) if 0 <= float(usd) <= MAX_CALL_USD else None
    except (ValueError, OverflowError):
        pass
    return None

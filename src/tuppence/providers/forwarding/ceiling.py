"""The most that an app's request can cost on one model."""

from datetime import UTC, datetime, timedelta

from tuppence.providers import prices
from tuppence.providers.forwarding.billable import BillableContent
from tuppence.providers.forwarding.request import Bound
from tuppence.providers.protocol import ItemisedUsage, ModelConfig
from tuppence.providers.registry import provider_of

# No provider publishes a limit on what one search adds to the prompt. Usual results are under half of this.
SEARCH_TOKENS = 32_000
MAX_USES = 1000  # of all a request's tools together, since each use is priced on its own


def bound_of(
    spec: ModelConfig, billable: BillableContent, limit: int, uses: list[int], window: int | None
) -> Bound:
    """`uses` says how often each of the request's lookups may be used.

    The model runs again after each lookup, on a prompt that has grown by its own output and the result.
    """
    most, written = window or 10**9, limit * billable.answers + billable.predicted
    read = min(most, billable.input_tokens + billable.searches_anyway * SEARCH_TOKENS)
    passes = [_pass(spec, billable, read, written, "web_searches" if billable.searches_anyway else None)]
    if billable.compacts:
        passes *= 2
    if uses:
        lookups = [
            _lookup(tool, most) for tool, n in zip(billable.lookups, uses, strict=True) for _ in range(n)
        ]
        for size, fee in sorted(lookups, key=lambda lookup: -lookup[0]):
            read = min(most, read + written + size)
            passes.append(_pass(spec, billable, read, written, fee))
    if len(passes) == 1:
        return passes[0]
    inputs, outputs, costs, _ = zip(*passes, strict=True)
    return Bound(sum(inputs), sum(outputs), None if None in costs else sum(costs))


def _lookup(tool: object, window: int) -> tuple[int, str | None]:
    """The tokens that one use of a tool can add, and the unit of its fee."""
    match tool:
        case {"type": "file_search"}:
            return SEARCH_TOKENS, "storage_searches"
        case {"type": str(kind), "max_content_tokens": int(size)} if "fetch" in kind:
            return max(size, SEARCH_TOKENS), None
        case {"type": str(kind)} if "fetch" in kind:
            return window, None
    return SEARCH_TOKENS, "web_searches"


def _pass(spec: ModelConfig, billable: BillableContent, read: int, written: int, fee: str | None) -> Bound:
    usual = prices.worst_case(spec, read, written)
    if not usual or not (fee or billable.terms or billable.audio or billable.long_cache):
        return Bound(read, written, usual, plain=True)
    terms = {**dict(provider_of(spec).premiums.keys()), **billable.terms}
    units = {fee: 1} if fee else {}
    if billable.audio:
        units |= {"input_audio_tokens": read, "output_audio_tokens": written}
    costs, now = [usual], datetime.now(UTC)
    for at in (now, now + timedelta(days=1)):  # a price may change while the call is under way
        whole = prices.charge(spec, ItemisedUsage(read, written, 0, read, 0, units, terms), at=at)
        if whole.cost is None or whole.unpriced_units:
            return Bound(read, written, None)
        # A cache that lasts for hours costs twice the input, which the price list does not always know.
        more = prices.charge(spec, ItemisedUsage(read, terms=terms), at=at).cost if billable.long_cache else 0
        costs.append(whole.cost + (more or 0))
    return Bound(read, written, max(costs))

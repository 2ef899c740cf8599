"""Goes through recorded calls in order, and finds those that a cache or a marked prefix would have served."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from tuppence.costs.volumes import Volume
from tuppence.providers.prefixes.recent import LIFETIME_S
from tuppence.store.spending.ledger import FAILED
from tuppence.store.spending.traffic import CallFacts, CallGroup

CACHE_DAYS = 7
_CACHE_S = CACHE_DAYS * 86_400
_AT_ONCE = 256  # rows that are summed together
_SIZE_STEPS = 30  # two sizes that are within about 3% are taken for the same


@dataclass(slots=True)
class CallTotals:
    """Some calls of one group. `cost` leaves out what their tokens do not explain, such as searches."""

    cost: int = 0
    extra_cost: int = 0
    volume: Volume = field(default_factory=Volume)

    def plus(self, other: "CallTotals") -> "CallTotals":
        return CallTotals(
            self.cost + other.cost, self.extra_cost + other.extra_cost, self.volume.plus(other.volume)
        )

    def add(self, figures: list[CallFacts]) -> None:
        if figures:
            cost, extra, *tokens = map(sum, zip(*figures, strict=True))
            self.cost, self.extra_cost = self.cost + cost - extra, self.extra_cost + extra
            self.volume = self.volume.plus(Volume(len(figures), *tokens))
            figures.clear()


@dataclass(slots=True)
class PromptCacheEstimate:
    """What the gate's marks would have done for calls that neither read nor wrote a provider's cache."""

    calls: int = 0
    read: int = 0
    written: int = 0
    conversations: bool = False  # which turn follows which is then judged by their sizes


@dataclass(slots=True)
class Findings:
    firsts: CallTotals = field(default_factory=CallTotals)
    repeats: CallTotals = field(default_factory=CallTotals)  # of a request that had been answered
    marked: PromptCacheEstimate = field(default_factory=PromptCacheEstimate)
    firsts_marked: PromptCacheEstimate = field(
        default_factory=PromptCacheEstimate
    )  # if the repeats had not been sent
    used_a_cache: int = 0  # calls that read or wrote the provider's
    unhashed: int = 0


class _ProviderCache:
    """Follows the rules of `gate/prompt_caching.py`, from hashes and sizes."""

    def __init__(self) -> None:
        self._prefixes: dict[tuple[str, str | None], tuple[float, int]] = {}  # last use, and if it is cached
        self._turns: dict[tuple[CallGroup, int], float] = {}  # when a turn of about this size was written
        self._swept_at = 0.0

    def use(self, call_group: CallGroup, call: CallFacts, minimum: int, into: PromptCacheEstimate) -> None:
        _, _, model, tier, in_a_batch, _, at, _, _, prefix, size, continued, _, _, whole, _, r, w, _ = call
        stale, read, cached, was_marked = at - LIFETIME_S, 0, 0, r or w
        if size >= minimum:
            last = self._prefixes.get(key := (model, prefix))
            if last and last[0] > stale:
                read, cached = size if last[1] else 0, size
            elif in_a_batch:
                cached = size
            self._prefixes[key] = at, cached or was_marked
        if continued >= minimum and tier != "batch":
            step = round(math.log(continued) * _SIZE_STEPS)
            if any(self._turns.pop((call_group, near), stale) > stale for near in (step, step - 1, step + 1)):
                read = max(read, continued)
            self._turns[call_group, round(math.log(max(whole, 1)) * _SIZE_STEPS)], cached = at, whole
            into.conversations = True
        if cached and not was_marked:
            into.calls += 1
            into.read += read
            into.written += cached - read
        if at > self._swept_at + 12 * LIFETIME_S:
            self._prefixes = {key: use for key, use in self._prefixes.items() if use[0] > stale}
            self._swept_at = at


def look_back(
    calls: Iterable[CallFacts],
    minimum_of: Callable[[str], int | None],
    first_hits: Mapping[tuple[str, str, str], float],
) -> dict[CallGroup, Findings]:
    """`minimum_of` gives the fewest tokens that a model caches, or None if it takes no marks.

    `first_hits` is by workflow, step and model. The cache was on by then, so only a later answer can show
    that more is to be had from it.
    """
    call_groups: dict[
        CallFacts, tuple[CallGroup, Findings, int | None, list[CallFacts], list[CallFacts]]
    ] = {}
    answered, answered_before, turned_at = dict[str, float](), dict[str, float](), -math.inf
    as_sent, without_repeats = _ProviderCache(), _ProviderCache()
    for call in calls:
        if not (known := call_groups.get(key := call[:6])):
            call_group = CallGroup._make(key)
            known = call_groups[key] = (
                call_group,
                Findings(),
                None if call_group.is_replay else minimum_of(call_group.model),
                [],
                [],
            )
        call_group, found, minimum, firsts, repeats = known
        at, overhead, request, _, size, continued = call[6:12]
        if at > turned_at + _CACHE_S:  # so that memory holds two weeks of hashes at most
            answered, answered_before, turned_at = {}, answered, at
        if call[16] or call[17]:
            found.used_a_cache += 1
        is_repeat = False
        if request is None:
            found.unhashed += 1
        elif not call_group.is_replay:
            earlier = answered.get(request) or answered_before.get(request, -math.inf)
            is_repeat = earlier > at - _CACHE_S and earlier > first_hits.get(call_group[:3], -math.inf)
            if not is_repeat and overhead != FAILED:
                answered[request] = at
        (figures := repeats if is_repeat else firsts).append(call[12:])
        if len(figures) >= _AT_ONCE:
            (found.repeats if is_repeat else found.firsts).add(figures)
        if minimum and (size >= minimum or continued >= minimum):
            as_sent.use(call_group, call, minimum, found.marked)
            if not is_repeat:
                without_repeats.use(call_group, call, minimum, found.firsts_marked)
    for _, found, _, firsts, repeats in call_groups.values():
        found.firsts.add(firsts)
        found.repeats.add(repeats)
    return {call_group: found for call_group, found, *_ in call_groups.values()}

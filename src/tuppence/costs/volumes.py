"""The tokens of many calls to one model, and what they cost with a prompt cache or on a slow tier."""

from typing import NamedTuple

from tuppence.providers import prices
from tuppence.providers.protocol import Tier, Usage
from tuppence.workflow.definition import ModelSpec

_MANY = 10_000


class Volume(NamedTuple):
    """Sums, which in a forecast need not be whole. The parts of input and output are as in `Usage`."""

    calls: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cached_tokens: float = 0
    cache_write_tokens: float = 0
    reasoning_tokens: float = 0

    def plus(self, other: "Volume") -> "Volume":
        return Volume._make(mine + theirs for mine, theirs in zip(self, other, strict=True))

    def times(self, share: float) -> "Volume":
        return Volume._make(figure * share for figure in self)

    def cached(self, read: float, written: float) -> "Volume":
        return self._replace(cached_tokens=read, cache_write_tokens=written)

    @property
    def reasoning(self) -> "Volume":
        """Its reasoning alone."""
        return Volume(self.calls, output_tokens=self.reasoning_tokens, reasoning_tokens=self.reasoning_tokens)

    def cost(self, spec: ModelSpec, tier: Tier | None = None) -> float | None:
        """In nano-dollars at today's price, or None without one. Each call counts as of average length."""
        if not self.calls:
            return 0
        many = self.times(_MANY / self.calls)  # so that rounding to whole tokens loses nothing
        normal = prices.cost(spec, Usage(*map(round, many[1:])), calls=_MANY)
        if normal and tier:
            one = Usage(*(round(tokens / self.calls) for tokens in self[1:]))
            slow = prices.charge(spec.on_tier(tier), one, service_tier=tier).cost
            usual = prices.cost(spec, one)
            return normal * self.calls / _MANY * (slow / usual if slow and usual else 1)
        return normal and normal * self.calls / _MANY

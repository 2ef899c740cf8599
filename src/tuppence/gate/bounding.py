"""The gate's stage for an app's own request: put it in a model's form, and find the most that it can cost.

Under a budget, what the app left unlimited is given a limit, which is lowered until the call fits.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from tuppence.gate.admission import Admission, prepare
from tuppence.gate.bounds import input_bound
from tuppence.gate.call import Answer, Call, OverBudget
from tuppence.gate.caller import Caller
from tuppence.json_types import Json, JsonObject
from tuppence.providers import prices
from tuppence.providers.forwarding.added_fields import SMALLEST_LIMIT
from tuppence.providers.forwarding.apis import CHAT, EMBEDDINGS, MESSAGES, Api
from tuppence.providers.forwarding.billable import BillableContent, billable_content, limit_of
from tuppence.providers.forwarding.ceiling import MAX_USES, bound_of
from tuppence.providers.forwarding.request import TOOL_LIMIT_HEADER, Bound, Forwarded, unfit
from tuppence.providers.forwarding.settings import filled_in, yielding_to
from tuppence.providers.forwarding.translation import translated
from tuppence.providers.lazy import LazyModel
from tuppence.providers.protocol import Request, changed
from tuppence.providers.registry import provider_of
from tuppence.providers.wire.units import listed
from tuppence.workflow.definition import ModelSpec

if TYPE_CHECKING:
    from tuppence.providers.forwarding.client import Forwarder

GENEROUS_LIMIT, GENEROUS_USES = 32_000, 5
WORTH_COUNTING = 32_000  # bytes. Text has about a token to four of them, so a count can make a call fit
_COUNT_MARGIN, _COUNT_EXTRA = 1.1, 1000


def can_take(spec: ModelSpec, api: Api) -> bool:
    """As it is, or translated."""
    return api is CHAT or api.name in provider_of(spec).apis(spec.name)


def with_margin(counted: int) -> int:
    """A provider calls its count of tokens an estimate."""
    return int(counted * _COUNT_MARGIN) + _COUNT_EXTRA


class Bounding:
    def __init__(self, forward: Callable[[ModelSpec], LazyModel], next_stage: Admission) -> None:
        self._forward, self._next_stage = forward, next_stage

    async def __call__(self, call: Call, caller: Caller) -> Answer:
        if not isinstance(call.request, Forwarded):
            return await self._next_stage(call, caller)
        plan = await self._plan(call, call.request, caller)
        while True:
            try:
                return await self._next_stage(call._replace(request=plan.request()), caller)
            except OverBudget as refusal:
                if not await plan.shrink((refusal.balance.limit or 0) - refusal.balance.spent):
                    raise

    async def _plan(self, call: Call, request: Forwarded, caller: Caller) -> "_Plan":
        spec = call.model
        capped = any(account.limit is not None for account in call.accounts) and not prices.is_free(spec)
        if request.api.name in provider_of(spec).apis(spec.name):
            await prepare(model := self._forward(spec), caller)
            request = filled_in(request, spec.reasoning_effort, spec.extra_body)
            plan = _Plan(spec, request, capped, cast("Forwarder", model.client))
        elif request.api is CHAT:
            own = replace(translated(request.body, spec), tier=request.tier, start_by=request.start_by)
            own = yielding_to(request.body, call._replace(request=own).to(spec).request)
            plan = _Plan(spec, request, capped, own)
        else:
            advice = "" if request.api is EMBEDDINGS else ". Ask it at /v1/chat/completions"
            raise unfit(f"{spec.model} does not speak {request.api.title}, which is not translated{advice}")
        if capped:
            await plan.close_gaps()
        return plan


class _Plan:
    """How one request goes to one model: through a forwarder, or as our own request."""

    def __init__(self, spec: ModelSpec, given: Forwarded, capped: bool, way: "Forwarder | Request") -> None:
        self._spec, self._given, self._capped, self._way = spec, given, capped, way
        self._window = None if given.api is EMBEDDINGS else prices.context_window(spec)
        if self._window and "context-1m" in given.headers.get("anthropic-beta", ""):
            self._window = max(self._window, 1_000_000)
        billable = self._billable = billable_content(given, spec.name, spec.image_tokens)
        if isinstance(way, Request):
            self._billable, self._window = BillableContent(input_bound(way), billable.limit), None
        elif way.usual_tier and given.body.get("service_tier") in (None, "auto"):
            billable.terms["service_tier"] = way.usual_tier
        stated = (
            billable.limit if billable.limit is not None else spec.max_tokens if given.api.limit_keys else 0
        )
        self._limit_is_open, self._limit = stated is None, self._generous() if stated is None else stated
        self._stated_uses = [limit_of(tool, given) for tool in self._billable.lookups]
        self._open_uses, self._counted = GENEROUS_USES, False

    async def close_gaps(self) -> None:
        """Make sure that the bound is one, or refuse the request."""
        billable, model = self._billable, self._spec.model
        if sum(self._uses(self._open_uses)) > MAX_USES:
            billable.unbounded = f"a set of tools that may be used over {MAX_USES:,} times in all"
        if billable.unbounded:
            raise unfit(f"{billable.unbounded} can cost any amount, so it cannot be used under a budget")
        if billable.unseen and not await self._count():
            if not self._window:
                raise unfit(
                    f"the size of {billable.unseen} is not known, and {model} neither counts tokens nor has "
                    "a known context window, so a budget cannot cover it. Give the model a `context_window`"
                )
            billable.input_tokens = self._window
        unusual = billable.terms or billable.audio or billable.lookups or billable.searches_anyway
        if unusual and self._bound().cost is None and prices.worst_case(self._spec, 1, 1) is not None:
            terms = [f"`{name}: {value[:40]}`" for name, value in billable.terms.items()]
            what = " or ".join(terms) or ("audio" if billable.audio else "searches")
            raise unfit(f"{model} has no known price for {what}, so a budget cannot cover this request")

    def request(self) -> Request:
        given, spec, billable = self._given, self._spec, self._billable
        if isinstance(way := self._way, Request):
            return replace(way, max_tokens=self._limit, marks=given.marks, on_begun=given.on_begun)
        bound, body, notes = self._bound(), given.body, given.notes
        if spec.temperature is not None and given.api.limit_keys and body.get("temperature") is None:
            body = {**body, "temperature": spec.temperature}
        if self._capped and None in self._stated_uses:
            body, notes = self._with_uses(body), [*notes, (TOOL_LIMIT_HEADER, b"%d" % self._open_uses)]
        if self._capped and provider_of(spec).states_cost:
            body = _with_max_price(body, spec, bound.input_tokens)
        if billable.limit is None:
            adds_limit = self._capped or not self._limit_is_open
        else:
            adds_limit = self._capped and not self._reads_its_limit()
        return changed(given, body=body, notes=notes, bound=bound, max_tokens=self._limit * adds_limit)

    async def shrink(self, room: int) -> bool:
        """Lower the bound towards `room`. False if it is as low as it can be."""

        def cost(limit: int, uses: int) -> int:
            return self._bound(limit, uses).cost or 0

        before, billable = self._bound(), self._billable
        if billable.input_tokens > WORTH_COUNTING:
            for_input = cost(0, 1)
            if for_input // 8 < room < 2 * for_input + cost(self._limit, 0):
                await self._count()
        while self._open_uses > 1 and cost(self._limit, self._open_uses) > room:
            self._open_uses -= 1
        if self._limit_is_open:
            fits = bisect_right(range(self._limit + 1), room, key=lambda n: cost(n, self._open_uses)) - 1
            self._limit = min(self._limit, max(fits, SMALLEST_LIMIT))
        return self._bound() != before

    async def _count(self) -> bool:
        billable, way = self._billable, self._way
        in_a_thread = self._given.api is MESSAGES and MESSAGES.previous(self._given.body)  # it is not counted
        if self._counted or billable.fetched or isinstance(way, Request) or in_a_thread:
            return False
        self._counted = True
        if (counted := await way.count(self._given)) is None:
            return False
        most = with_margin(counted)
        billable.input_tokens = most if billable.unseen else min(most, billable.input_tokens)
        return True

    def _reads_its_limit(self) -> bool:
        """If not, the app's limit is sent under the name that the model does read."""
        api, body = self._given.api, self._given.body
        read = provider_of(self._spec).chat_limit_keys if api is CHAT else api.limit_keys[:1]
        return any(body.get(key) is not None for key in read)

    def _generous(self) -> int:
        provider = provider_of(self._spec)
        if provider.embedded:
            return provider.output_limit
        # A model with a smaller window also refuses a limit this high: gpt-4o takes 16,384.
        return min(GENEROUS_LIMIT, max(4096, (prices.context_window(self._spec) or 128_000) // 8))

    def _bound(self, limit: int | None = None, uses: int | None = None) -> Bound:
        limit = self._limit if limit is None else limit
        each = self._uses(self._open_uses if uses is None else uses) if self._capped else []
        return bound_of(self._spec, self._billable, limit, each, self._window)

    def _uses(self, unless_stated: int) -> list[int]:
        return [unless_stated if stated is None else stated for stated in self._stated_uses]

    def _with_uses(self, body: JsonObject) -> JsonObject:
        if self._given.api is not MESSAGES:
            return {**body, "max_tool_calls": self._open_uses}
        unlimited = [tool for tool in self._billable.lookups if tool.get("max_uses") is None]
        tools = listed(body["tools"])
        return {**body, "tools": [{**t, "max_uses": self._open_uses} if t in unlimited else t for t in tools]}


def _with_max_price(body: JsonObject, spec: ModelSpec, input_tokens: int) -> JsonObject:
    """Tells a provider whose prices vary not to go above the hold's. The app may ask for less."""
    if not (rates := prices.held_rates(spec, input_tokens)):
        return body
    routing = asked if isinstance(asked := body.get("provider"), dict) else {}
    most: dict[str, Json] = dict(own) if isinstance(own := routing.get("max_price"), dict) else {}
    for side, rate in zip(("prompt", "completion"), map(float, rates), strict=True):
        most[side] = min(rate, lower) if isinstance(lower := most.get(side), int | float) else rate
    return {**body, "provider": {**routing, "max_price": most}}

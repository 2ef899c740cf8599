"""What goes into the gate, and what comes out."""

import time
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tuppence.errors import SetupError, TuppenceError
from tuppence.json_types import Json
from tuppence.money import dollars
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import Reply, Request, changed
from tuppence.store.spending.accounts import Account, Balance
from tuppence.workflow.definition import ModelSpec


class Call(NamedTuple):
    """A request for a model. Each of its `accounts` pays for it, and the ledger keeps its `attributes`."""

    request: Request
    model: ModelSpec
    accounts: Sequence[Account] = ()
    attributes: Mapping[str, Json] = MappingProxyType({})
    fallbacks: Sequence[ModelSpec] = ()

    def to(self, model: ModelSpec) -> "Call":
        """The call as one model gets it. Settings that the request leaves open become that model's own."""
        request = self.request
        if isinstance(request, Forwarded):  # the next stage sees to these
            return Call(request, model, self.accounts, self.attributes)
        temperature = model.temperature if request.temperature is None else request.temperature
        request = changed(
            request,
            max_tokens=request.max_tokens or model.output_limit,
            temperature=temperature,
            reasoning_effort=request.reasoning_effort or model.reasoning_effort,
            extra_body=model.extra_body,
        )
        if request.files:
            side = request.max_image_size or model.max_image_size
            request = changed(request, max_image_size=side, pdf=model.pdf)
        return Call(request, model, self.accounts, self.attributes)


class ReuseHint(NamedTuple):
    """What a caller knows of the calls after this one. It decides whether the prompt is worth caching."""

    fixed: tuple[int, int] | None = None  # the message and character up to which its step's calls agree
    again: bool = False  # more calls with that start are about to come
    continues: bool | None = None  # the next call will repeat all of this one. None leaves the gate to judge
    allowed: bool = True
    alone: bool = False  # it is to share nothing with other runs


class Answer(NamedTuple):
    reply: Reply
    model: str  # the one that answered, which may be a fallback
    call: str  # the id of its row in the ledger
    limit: int  # the output limit that the model was given
    overdrawn: Balance | None = None  # an account that is past its limit, as the bill was above the hold
    cache_key: str | None = None  # under which the cache may have it


class OverBudget(TuppenceError):
    """An account cannot pay for a call, which was not sent. `amount` is the most that the call may cost."""

    def __init__(self, balance: Balance, amount: int) -> None:
        account, limit = balance.account, dollars(balance.limit or 0)
        self.balance, self.amount = balance, amount
        self.resets_at = account.period.resets_at(time.time())
        budget = f"the budget of {limit} for {account.name.strip()}"
        if account.called:
            budget = f"the {limit} in {account.called}"
        self.cause = f"{dollars(balance.spent)} of {budget} is spent"
        self.cause += f", and the call may cost up to {dollars(amount)}" if amount else ""
        super().__init__(
            self.cause
            + (f". It resets on {utc(self.resets_at)}" if self.resets_at else "")
            + (". Waiting will not renew it" if account.called and not self.resets_at else "")
        )


def utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d at %H:%M UTC", time.gmtime(moment))


class BudgetHeldByJobs(OverBudget):
    """Only the holds of batch jobs leave no room for a call, and those may stay for a day."""

    def __str__(self) -> str:
        return f"{super().__str__()}. Batch jobs hold the rest until they end"


class Queued(TuppenceError):
    """The call is in a batch job. Its caller is told of its end through the store."""


class Unpriced(SetupError):
    def __init__(self, model: str) -> None:
        super().__init__(
            f"{model} has no known price, so a budget cannot cover it. Give the model a `price` "
            "({input: ..., output: ...} in dollars per million tokens), or `price: free`"
        )

"""The gate's last stage: send a call once, and settle its hold however the call ends."""

import asyncio
import contextlib
import time
from dataclasses import fields
from functools import partial

from tuppence.errors import TuppenceError
from tuppence.gate.call import Answer
from tuppence.gate.holds import Hold, Holds
from tuppence.gate.limits import Permit
from tuppence.money import dollars
from tuppence.providers import prices
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import CappedRequest, CountedError, Model, ModelError, Reply, Request, Usage
from tuppence.providers.registry import limit_key, provider_of
from tuppence.store.spending import accounts, ledger
from tuppence.store.spending.accounts import Balance
from tuppence.store.spending.ledger import CallRow
from tuppence.workflow.definition import ModelSpec

LONGEST_WAIT_S = 300.0  # a provider that asks for more ends the retries; the run can be resumed later
RATE_LIMIT_PAUSE_S = 1.0  # after a 429 that names no time


class Sending:
    def __init__(self, holds: Holds) -> None:
        self._holds = holds

    async def __call__(self, model: Model, hold: Hold, permit: Permit) -> Answer:
        call, caller, shared, used = hold.call, hold.caller, hold.shared_permit, None
        unsaved = caller.store.writer.unsaved_calls
        unsaved.add(id := hold.worst_case.id)

        def forget(written: asyncio.Future[None]) -> None:
            unsaved.discard(id)
            written.exception()  # if the call was cancelled, nobody else looks

        try:
            reply = await self._send(model, hold, permit)
            used = reply.usage.input_tokens + reply.usage.output_tokens if reply.usage else None
        except BaseException:
            unsaved.discard(id)  # there is no reply to lose, and its hold is on disk
            raise
        finally:
            permit.release(used)
        charged = _priced(hold, reply.usage, reply)._replace(overhead=caller.overhead_if_answered)
        self._holds.settle(hold, charged, reply, partial(shared.used, tokens=used) if shared else None)
        (written := caller.sync()).add_done_callback(forget)
        with caller.waiting():
            await asyncio.shield(written)
        overran = hold.worst_case.cost is not None and (charged.cost or 0) > hold.worst_case.cost
        overdrawn = await _overdrawn(hold, charged) if overran else None
        return Answer(reply, call.model.model, charged.id, call.request.max_tokens, overdrawn)

    async def _send(self, model: Model, hold: Hold, permit: Permit) -> Reply:
        """A reply, which is left to be settled. Any other end is settled here."""
        caller = hold.caller
        try:
            await caller.checkpoint()
            request = await _capped(hold)
        except asyncio.CancelledError:
            self._holds.settle_unsent(hold)
            raise
        permit.send()
        with caller.working():
            try:
                return await model.complete(request, partial(caller.on_text, hold.worst_case.id))
            except ModelError as error:
                raise self._failed(hold, permit, error) from None
            except BaseException as error:
                caller.stalled.add(hold.call.model.model)
                cause = (
                    repr(error) if isinstance(error, Exception) else "stopped before the reply was complete"
                )
                self._holds.settle(hold, caller.charged_if_cut_off(hold.call, _priced(hold, None)), cause)
                raise

    def _failed(self, hold: Hold, permit: Permit, error: ModelError) -> ModelError:
        """Settle a call that failed, slow down if the provider asks for that, and give the error to raise."""
        too_long = not error.permanent and (error.retry_after or 0) > LONGEST_WAIT_S
        pause_all = None
        if error.kind == "rate_limit" and not too_long:
            seconds = RATE_LIMIT_PAUSE_S if error.retry_after is None else error.retry_after
            permit.limiter.pause(seconds)
            pause_all = partial(hold.shared_permit.pause, seconds=seconds) if hold.shared_permit else None
        usage = error.usage if isinstance(error, CountedError) else None
        self._holds.settle(hold, _priced(hold, usage) if error.billed else None, str(error), pause_all)
        if not too_long and error.kind != "quota":
            return error
        wait = f" (it asks for a wait of {error.retry_after:.0f}s; resume after that)" if too_long else ""
        hold.caller.exhausted[limit_key(hold.call.model)] = reason = f"{error}{wait}"
        spent = ModelError(reason, "quota", retry_after=error.retry_after)
        spent.rejection = error.rejection
        return spent


async def _capped(hold: Hold) -> Request:
    """The request. Under a budget, it tells a provider whose prices vary not to go above the hold's."""
    spec, request = hold.call.model, hold.loaded or hold.call.request
    if not provider_of(spec).states_cost or spec.price == "free" or isinstance(request, Forwarded):
        return request
    with contextlib.suppress(TuppenceError):  # if the store cannot tell, the cap is the safe choice
        if all(balance.limit is None for balance in await _balances(hold)):
            return request
    rates = prices.held_rates(spec, hold.worst_case.input_tokens)
    given = {field.name: getattr(request, field.name) for field in fields(Request)}
    return CappedRequest(**given, max_price=rates) if rates else request


def _priced(hold: Hold, usage: Usage | None, reply: Reply | None = None) -> CallRow:
    return priced(hold.worst_case, hold.call.model, usage, reply)


def priced(worst_case: CallRow, spec: ModelSpec, usage: Usage | None, reply: Reply | None = None) -> CallRow:
    """The ledger's row for a call that was billed. Without its usage, it is charged at its worst case."""
    named, tier = (reply.model, reply.service_tier) if reply else (None, None)
    row, duration = worst_case, time.time() - worst_case.started_at
    if reply and reply.finish != "stop":  # no cache keeps it, so `savings` must find no repeat of it
        row = row._replace(request_hash=row.id)
    if usage is None:
        return row._replace(duration=duration, reply_model=named)
    if row.tier and (tier := tier or row.tier).lower() != row.tier:  # it was served on another after all
        row = row._replace(tier=None)
    cost, units, extra = prices.charge(spec, usage, reply_model=named, service_tier=tier)
    row = row.counted(usage)
    if cost is None and row.cost is not None:  # a model with no price answered in place of the one asked
        return row._replace(duration=duration, reply_model=named)
    unpriced = ledger.joined(units)
    return row._replace(
        duration=duration,
        reply_model=named,
        cost=cost,
        estimated=0,
        unpriced_units=unpriced,
        extra_cost=extra,
    )


async def _overdrawn(hold: Hold, charged: CallRow) -> Balance | None:
    cause = "it counted more tokens than it was sent or allowed"
    if charged.extra_cost:
        cause = "it charged more than its usual price for those tokens"
    hold.caller.warn(
        f"{charged.model} billed {dollars(charged.cost or 0)} for a call whose worst case was "
        f"{dollars(hold.worst_case.cost or 0)}: {cause}"
    )
    return next((b for b in await _balances(hold) if b.limit is not None and b.spent > b.limit), None)


async def _balances(hold: Hold) -> list[Balance]:
    payers, at = hold.call.accounts, hold.worst_case.started_at
    return await hold.caller.store.read(lambda db: accounts.balances(db, payers, at))

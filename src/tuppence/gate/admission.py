"""The stage that lets a call go on once it has both a rate permit and a hold.

The permit comes first, so that a crash is not charged for calls that were still in line for one. A call that
must wait for room in a budget gives the permit back meanwhile, so that it holds up no caller who can pay.
"""

from collections.abc import Callable

from tuppence.gate.bounds import input_bound
from tuppence.gate.call import Answer, Call
from tuppence.gate.caller import Caller
from tuppence.gate.holds import MODEL_FULL, Hold, Holds
from tuppence.gate.limits import Permit, SharedPermit, limiter_for
from tuppence.gate.sending import Sending
from tuppence.providers import file_forms, prices
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import Model, ModelError, Request
from tuppence.providers.registry import limit_key, provider_of
from tuppence.store.spending.ledger import CallRow
from tuppence.store.texts import dumps
from tuppence.workflow.definition import ModelSpec


class Admission:
    def __init__(
        self,
        connect: Callable[[ModelSpec], Model],
        forward: Callable[[ModelSpec], Model],
        holds: Holds,
        next_stage: Sending,
    ) -> None:
        self._connect, self._forward, self._holds, self._next_stage = connect, forward, holds, next_stage

    async def __call__(self, call: Call, caller: Caller) -> Answer:
        spec, worst_case = call.model, worst_case_of(call, caller)
        model = (self._forward if isinstance(call.request, Forwarded) else self._connect)(spec)
        limiter = limiter_for(key := limit_key(spec))
        tokens = worst_case.input_tokens + worst_case.output_tokens
        # Each process has an embedded model of its own, so its limits are not shared.
        clustered = caller.store.backend.shared and not provider_of(spec).embedded
        shared = SharedPermit(spec, key, tokens) if clustered else None
        hold = Hold(call, caller, worst_case, shared)

        permit: Permit | None = None

        async def admit(check_for_dead: bool) -> str | None:
            nonlocal permit
            permit = permit or await limiter.acquire(spec, tokens)
            if reason := caller.exhausted.get(key):
                raise ModelError(reason, "quota")
            if call.request.files and not hold.loaded:
                hold.loaded = await loaded(call, caller)
            full = await self._holds.take(hold, check_for_dead)
            if full and full != MODEL_FULL:
                permit.release()
                permit = None
            return full and f"{full} {key}"

        await caller.checkpoint()
        with caller.waiting():
            await prepare(model, caller)
            try:
                await self._holds.until_room(admit)
            except BaseException:
                if permit:
                    permit.release()
                raise
        assert permit
        return await self._next_stage(model, hold, permit)


async def prepare(model: Model, caller: Caller) -> None:
    try:
        await model.prepare(caller.on_progress)
    except ModelError as error:
        error.kind = "setup" if error.permanent else error.kind
        raise


async def loaded(call: Call, caller: Caller) -> Request:
    """The request, with the content of any files that it has."""
    if not call.request.files:
        return call.request
    from tuppence.gate.attaching import with_contents

    return await with_contents(call, caller.store)


def worst_case_of(call: Call, caller: Caller) -> CallRow:
    if isinstance(request := call.request, Forwarded):
        read, written, cost, _ = request.bound
    else:
        read, written = input_bound(request), request.max_tokens
        if request.files:
            read += request.file_tokens or file_forms.most_tokens(
                request.files, call.model, request.max_image_size
            )
        cost = prices.worst_case(call.model, read, written)
    return CallRow(
        *caller.place(),
        model=call.model.model,
        started_at=0.0,  # set when the hold is taken
        attributes=dumps(dict(call.attributes)),
        cost=cost,
        input_tokens=read,
        output_tokens=written,
        estimated=1,
        overhead=caller.overhead_if_unanswered,
        tier=call.model.tier,
        request_hash=caller.request_hash,
        prefix_hash=caller.prefix.hash,
        prefix_tokens=round(read * caller.prefix.share),
        continued_tokens=round(read * caller.prefix.continued),
    )

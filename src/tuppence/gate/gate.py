"""Every model call passes here."""

import asyncio
from collections.abc import Callable

from tuppence.gate.admission import Admission
from tuppence.gate.bounding import Bounding
from tuppence.gate.caching import Caching
from tuppence.gate.call import Answer, Call
from tuppence.gate.caller import Caller
from tuppence.gate.fallbacks import Fallbacks
from tuppence.gate.holds import Holds
from tuppence.gate.pdf_counting import PdfCounting
from tuppence.gate.prompt_caching import PromptCaching
from tuppence.gate.queueing import Queueing
from tuppence.gate.sending import Sending
from tuppence.gate.tiers import Tiers
from tuppence.providers.lazy import LazyModel
from tuppence.providers.prefixes.recent import RecentPrompts
from tuppence.providers.protocol import Model, ModelError
from tuppence.store.store import Store
from tuppence.workflow.definition import ModelSpec


class Gate:
    """One for each store and event loop. It needs no workflow, and it never retries a model."""

    def __init__(
        self,
        store: Store,
        connect: Callable[[ModelSpec], Model],
        forward: Callable[[ModelSpec], LazyModel] | None = None,  # like `connect`, for an app's own request
        recent: RecentPrompts | None = None,  # for prompts that are to be remembered beyond this gate's life
    ) -> None:
        self._store = store
        holds = Holds(store)
        # The stages, from the last to the first. Each passes the call on to the one above it.
        sending = Sending(holds)  # send, and settle
        admission = Admission(connect, forward or connect, holds, sending)  # take a rate permit and a hold
        bounding = Bounding(forward, admission) if forward else admission  # bound an app's own request
        tiers = Tiers(Queueing(connect, holds), bounding)  # try the model's slow tier: a batch job, or flex
        counting = PdfCounting(connect, forward, tiers) if forward else tiers  # bound a PDF
        prompt_caching = PromptCaching(recent or RecentPrompts(), counting)  # mark a shared prefix
        caching = Caching(prompt_caching)  # answer from the cache
        self._first_stage = Fallbacks(caching)  # choose the model

    async def call(self, call: Call, caller: Caller | None = None) -> Answer:
        """Raises OverBudget, Unpriced, ModelError or Queued. What was spent is always on disk by then."""
        caller = caller or Caller(self._store)
        try:
            return await self._first_stage(call, caller)
        except ModelError:
            with caller.waiting():
                await asyncio.shield(caller.sync())
            raise

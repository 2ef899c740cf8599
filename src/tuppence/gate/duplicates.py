"""Of identical calls, in whichever processes, one is sent and the others wait for its answer."""

import asyncio
import logging
import math
import time
import weakref
from functools import partial

from tuppence.gate.cached_replies import Hit, unpacked
from tuppence.gate.call import Call, Queued
from tuppence.gate.caller import Caller, new_call_id
from tuppence.gate.queueing import settings_of
from tuppence.store import cache
from tuppence.store.cache import CachedAnswer, CacheQuery, Claim
from tuppence.store.database.backend import Connection
from tuppence.store.spending import jobs
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.texts import dumps

POLL_S = 0.05  # for a call that another process has in flight
MOST_WAITS = 2  # if this many calls bring no answer to share, their duplicates stop going one at a time

# By a claim's id. Its own call has the lock if that is in this process, or else the one duplicate that polls.
Lines = weakref.WeakValueDictionary[str, asyncio.Lock]
Found = CachedAnswer | Claim | str | None  # text is the id of a call in a batch job

log = logging.getLogger("tuppence.store")


class CacheLookup:
    """One call's wait for an answer, and then its claim if it has to fetch that itself."""

    def __init__(self, call: Call, caller: Caller, wanted: CacheQuery, lines: Lines) -> None:
        self._call, self._caller, self._wanted, self._lines = call, caller, wanted, lines
        self._store, self._id = caller.store, new_call_id()
        self._for_a_job = call.model.tier == "batch" and caller.can_wait and not caller.is_overdue(call)
        # A claim lasts only until its call is in a job, so there is no reason to give up on those.
        self._waits = math.inf if self._for_a_job else MOST_WAITS
        self._line: asyncio.Lock | None = None  # once it may have a claim

    async def answer_or_claim(self) -> Hit | None:
        """Raises Queued if a batch job is to bring the answer."""
        call, caller = self._call, self._caller
        until = asyncio.get_running_loop().time() + (Caller if self._for_a_job else caller).patience
        while found := await self._store.read(self._look) or await self._claim():
            if isinstance(found, str):
                await self._join(found)
            elif isinstance(found, Claim):
                await self._wait_for(found, until)
            elif (hit := unpacked(found, call.model, call.request)) and caller.accepts(hit.reply):
                return hit
            else:
                self._wanted = self._wanted._replace(since=math.nextafter(found.asked_at, math.inf))
        return None

    async def keep(self, new: CachedAnswer) -> None:
        """The call is paid for, so it does not fail with the cache."""
        await asyncio.wait([self._release(new)])

    def end(self) -> None:
        """It cannot wait, as it may be cancelled."""
        if self._line:
            self._release(None)

    def _release(self, new: CachedAnswer | None) -> asyncio.Future[None]:
        line, self._line = self._line, None

        def write(db: Connection) -> None:
            cache.end_claim(db, self._id)
            if new:
                cache.put(db, new)

        def tell_duplicates(written: asyncio.Future[None]) -> None:
            assert line
            line.release()
            if not written.cancelled() and (error := written.exception()) and new:
                log.warning("An answer could not be cached: %s", error)

        writing = self._store.writer.write(write, [cache.lock_of(self._wanted.key)])
        writing.add_done_callback(lambda _: self._store.owner.let_go(self._id))
        (written := asyncio.wrap_future(writing)).add_done_callback(tell_duplicates)
        return written

    def _look(self, db: Connection) -> Found:
        wanted = self._wanted
        found: Found = cache.find(db, wanted)
        if not found and self._for_a_job:
            found = jobs.call_with_key(db, wanted.key, wanted.since, settings_of(self._call.model))
        return found or (cache.claim_to_wait_for(db, wanted) if self._waits else None)

    async def _claim(self) -> Found:
        """Returns what has turned up meanwhile, if anything has."""
        owner, wanted = self._store.owner, self._wanted

        def claim(db: Connection) -> Found:
            if not (found := self._look(db)):
                owner.lease(db, self._id)
                cache.add_claim(db, Claim(self._id, wanted.key, owner.id, time.time(), wanted.tier))
            return found

        self._line = self._lines[self._id] = asyncio.Lock()
        await self._line.acquire()
        if found := await self._store.write(claim, [cache.lock_of(wanted.key)]):
            self._line = None
        return found

    async def _wait_for(self, claim: Claim, until: float) -> None:
        self._waits -= 1
        try:
            async with asyncio.timeout_at(until), self._lines.setdefault(claim.id, asyncio.Lock()):
                while await self._store.read(partial(cache.is_in_flight, claim=claim)):
                    await self._caller.checkpoint()
                    await asyncio.sleep(POLL_S)
        except TimeoutError:
            self._waits = 0

    async def _join(self, original: str) -> None:
        """It returns only if that call has ended meanwhile."""
        call, caller = self._call, self._caller
        row, ticket = unsent_row(call, caller, None), caller.ticket(call)

        def join(db: Connection) -> str | None:
            return None if jobs.add_duplicate(db, original, row, ticket) else "it has ended"

        if not await caller.hold(call, CallRow(*row[:8], cost=0), join):
            raise Queued(f"an identical call waits in a batch job of {call.model.model}")


def unsent_row(call: Call, caller: Caller, saved: int | None) -> UnsentCall:
    attributes = dumps(dict(call.attributes))
    return UnsentCall(*caller.place(), call.model.model, time.time(), attributes, "cache", saved)

"""The stage that answers a call from the cache, and fills the cache with the answers of the others."""

import time
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

from tuppence.gate.cache_keys import narrowed, next_key
from tuppence.gate.cached_replies import packed
from tuppence.gate.call import Answer, Call
from tuppence.gate.caller import Caller, Stage
from tuppence.gate.duplicates import CacheLookup, Lines, unsent_row
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.request_hashes import SHORT, request_hash
from tuppence.store import cache
from tuppence.store.cache import CachedAnswer, CacheQuery
from tuppence.workflow.cache_setting import CachePolicy


class Caching:
    def __init__(self, next_stage: Stage) -> None:
        self._next_stage, self._lines = next_stage, Lines()

    def __call__(self, call: Call, caller: Caller) -> Awaitable[Answer]:
        key = next_key(call, caller)
        caller.request_hash = key[:SHORT]
        if policy := caller.cache_policy(call.model):
            if wanted := _wanted(key, call, caller, policy):
                caller.request_hash = _for_the_ledger(wanted.key, wanted.since)
                return self._through_cache(call, caller, wanted)
            caller.request_hash = _for_the_ledger(key, time.time())
            lacking = next(name for name in policy.each if call.attributes.get(name) in (None, ""))
            caller.warn(f"the cache is kept for each {lacking}, so it was not used without that attribute")
        elif caller.fresh_since:
            caller.request_hash = _for_the_ledger(key, caller.fresh_since)
        return self._next_stage(call, caller)

    async def has_answer(self, call: Call, caller: Caller) -> bool:
        policy = caller.cache_policy(call.model)
        wanted = policy and _wanted(next_key(call, caller, counts=False), call, caller, policy)
        with caller.waiting():
            return bool(wanted and await caller.store.read(partial(cache.find, wanted=wanted)))

    async def _through_cache(self, call: Call, caller: Caller, wanted: CacheQuery) -> Answer:
        lookup, key = CacheLookup(call, caller, wanted, self._lines), wanted.key
        try:
            with caller.waiting():
                if hit := await lookup.answer_or_claim():
                    row = unsent_row(call, caller, hit.saved)
                    used = partial(cache.note_use, key=key, at=row.started_at)
                    await caller.record_unsent(call, row, hit.reply, used)
                    return Answer(hit.reply, row.model, row.id, call.request.max_tokens, cache_key=key)
            if isinstance(call.request, Forwarded):
                call = call._replace(request=replace(call.request, keeps_answer=True))
            caller.cached_as = key, wanted.seconds
            asked_at, answer = time.time(), await self._next_stage(call, caller)
            if caller.accepts(answer.reply) and (kept := packed(answer.reply, call.model, call.request)):
                now = time.time()
                with caller.waiting():  # store it first, or the caller's next request could get the old one
                    await lookup.keep(
                        CachedAnswer(key, caller.workflow, asked_at, now, now + wanted.seconds, kept)
                    )
            return answer._replace(cache_key=key)
        finally:
            caller.cached_as = Caller.cached_as
            lookup.end()


def _for_the_ledger(key: str, since: float) -> str:
    """A call that takes no answer from before some time is no repeat of the calls before it."""
    return (request_hash(key, since) if since else key)[:SHORT]


def _wanted(key: str, call: Call, caller: Caller, policy: CachePolicy) -> CacheQuery | None:
    if not (own := narrowed(key, call, policy)):
        return None
    return CacheQuery(own, time.time(), policy.seconds, caller.fresh_since, call.model.tier)

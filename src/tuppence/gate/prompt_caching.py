"""The stage that lets a provider cache a prompt's start, when that has just been used or soon will be."""

import asyncio
import contextlib
import time
from collections.abc import Hashable, Sequence

from tuppence.gate.call import Answer, Call
from tuppence.gate.caller import Caller, Stage
from tuppence.providers.caching_rules import CachingRules, rules_of
from tuppence.providers.forwarding.apis import CHAT, EMBEDDINGS, RESPONSES
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.prefixes.prompt import FlatPrompt
from tuppence.providers.prefixes.recent import LIFETIME_S, SHORTEST, RecentPrompts, SharedStart, prefix_of
from tuppence.providers.protocol import CacheMark, Request, changed
from tuppence.providers.registry import provider_of
from tuppence.store.spending import ledger
from tuppence.workflow.definition import ModelSpec

# The longest wait for another call's reply to begin. A reply that is not streamed shows no beginning, but
# its prompt is cached within seconds all the same.
PATIENCE_S, APPS_PATIENCE_S = 60.0, 5.0


class PromptCaching:
    def __init__(self, recent: RecentPrompts, next_stage: Stage) -> None:
        self._recent, self._next_stage = recent, next_stage

    async def __call__(self, call: Call, caller: Caller) -> Answer:
        request, spec, reuse_hint = call.request, call.model, caller.reuse_hint
        prompt = _flat(request, spec)
        fixed = (
            prompt.snap(prompt.blocks[reuse_hint.fixed[0]].start + reuse_hint.fixed[1])
            if reuse_hint.fixed
            else 0
        )
        if prompt.has_marks or prompt.size(len(prompt.text)) < SHORTEST:
            caller.prefix = prefix_of(prompt, fixed)
            return await self._next_stage(call, caller)
        rules = _rules_that_apply(request, spec) if spec.prompt_cache and reuse_hint.allowed else None
        in_a_job = spec.tier == "batch"
        if in_a_job:  # its next turn will come too late to find this one in the cache
            reuse_hint = reuse_hint._replace(continues=False)
        expected = reuse_hint.again or bool(reuse_hint.continues)
        may_be_lone = not (expected or reuse_hint.alone) and prompt.last_turn <= fixed
        if rules and rules.needs_mark and may_be_lone and rules.long_enough(prompt.size(fixed)):
            expected = await _used_lately(call, caller, prompt.digest(fixed))
        seen = self._recent.see(_scope(call, caller), prompt, fixed, expected)
        caller.prefix = seen.prefix
        shared = [start for start in seen.shared if rules and rules.long_enough(prompt.size(start.place))]
        continues = seen.prefix.continued > 0 if reuse_hint.continues is None else reuse_hint.continues
        marks = _marks(prompt, shared, continues, rules) if rules and rules.needs_mark else ()
        del prompt
        turn = _Turn(() if in_a_job else shared)
        try:
            if shared or marks:
                await turn.wait(caller)
                call = call._replace(request=changed(request, marks=marks, on_begun=turn.begin))
            answer = await self._next_stage(call, caller)
            turn.begin()
            return answer
        finally:
            turn.end()
            if not (turn.begun or in_a_job):
                self._recent.forget(seen)


def _flat(request: Request, spec: ModelSpec) -> FlatPrompt:
    if not isinstance(request, Forwarded):
        return FlatPrompt.of_request(request)
    translated = request.api is CHAT and "chat" not in provider_of(spec).apis(spec.name)
    return FlatPrompt.of_body({} if request.api is EMBEDDINGS else request.body, translated)


def _rules_that_apply(request: Request, spec: ModelSpec) -> CachingRules | None:
    """An app's call is not even held back, unless it can be marked."""
    rules = rules_of(spec)
    if isinstance(request, Forwarded) and (request.api is RESPONSES or not rules.needs_mark):
        return None
    return rules if rules.pays else None


def _marks(
    prompt: FlatPrompt, shared: list[SharedStart], continues: bool, rules: CachingRules
) -> tuple[CacheMark, ...]:
    places = [start.place for start in shared]
    # The provider looks only 20 blocks back for the turn before, so that is marked too.
    for end in (prompt.last_turn, len(prompt.text)) if continues else ():
        if end > max(places, default=0) and rules.long_enough(prompt.size(end)):
            places.append(end)
    return tuple(filter(None, map(prompt.mark_at, places)))


class _Turn:
    """A provider can read a prefix from its cache only once the reply that wrote it has begun."""

    def __init__(self, shared: Sequence[SharedStart]) -> None:
        self.begun, self._shared, self._leads = False, shared, list[SharedStart]()

    async def wait(self, caller: Caller) -> None:
        """Wait while another call writes one of its prefixes. This call writes any that are left."""
        if any(start.writing for start in self._shared):
            with caller.waiting(), contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_S if caller.in_a_run else APPS_PATIENCE_S):
                    while writing := next((start.writing for start in self._shared if start.writing), None):
                        await writing.wait()
            for start in self._shared:
                if start.writing:  # patience has run out, so later calls need not wait either
                    _release(start, cached=True)
        now = time.monotonic()
        self._leads = [start for start in self._shared if start.cached_until <= now]
        for start in self._leads:
            start.writing = asyncio.Event()

    def begin(self) -> None:
        if not self.begun:
            self.begun, self._leads = True, []
            for start in self._shared:
                _release(start, cached=True)

    def end(self) -> None:
        """If it failed before its reply began, the next in line takes its place."""
        for start in self._leads:
            _release(start, cached=False)


def _release(start: SharedStart, cached: bool) -> None:
    if cached:
        start.cached_until = time.monotonic() + LIFETIME_S
    if writing := start.writing:
        start.writing = None
        writing.set()


def _scope(call: Call, caller: Caller) -> Hashable:
    """Keys are kept apart, or the cached tokens in one's reply would tell it how another's prompts begin."""
    spec = call.model
    place = spec.model, spec.base_url, spec.api_key_env, spec.key_file, spec.region, spec.deployment
    return place, caller.scope[0], caller.reuse_hint.alone and caller.run_id


async def _used_lately(call: Call, caller: Caller, prefix: str) -> bool:
    """By another process, such as the last command in a shell's loop."""
    since = time.time() - LIFETIME_S
    with caller.waiting():
        return await caller.store.read(lambda db: ledger.has_prefix(db, call.model.model, prefix, since))

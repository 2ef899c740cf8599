"""Each model's concurrency and per-minute limits, shared by a process's runs and by a cluster's workers."""

import asyncio
import contextlib
import math
import threading
import time
from collections import deque
from dataclasses import dataclass

from tuppence.providers.registry import provider_of
from tuppence.store.database.backend import Connection
from tuppence.store.spending import permits
from tuppence.workflow.definition import ModelSpec

# A provider counts a request from its arrival, which is a little after it is sent.
WINDOW_S = 62.0

_limiters: dict[str, "Limiter"] = {}


@dataclass(slots=True)
class Permit:
    limiter: "Limiter"
    tokens: int
    expires: float | None = None  # set when the request is sent

    def send(self) -> None:
        self.limiter.count_sent(self)

    def release(self, tokens_used: int | None = None) -> None:
        self.limiter.take_back(self, tokens_used)


class Limiter:
    """Callers are served in the order that they came."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._line: deque[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = deque()
        self._sent: deque[Permit] = deque()
        self._active = self._requests = self._tokens = 0
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        return self._paused_until > time.monotonic()

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def acquire(self, spec: ModelSpec, tokens: int) -> Permit:
        with self._lock:
            if not self._line and not self._delay(spec, tokens):
                return self._grant(tokens)
            self._line.append(place := (asyncio.get_running_loop(), turn := asyncio.Event()))
        try:
            while True:
                with self._lock:
                    delay = self._delay(spec, tokens) if self._line[0] is place else math.inf
                    if not delay:
                        return self._grant(tokens)
                    turn.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if delay == math.inf else delay):
                        await turn.wait()
        finally:
            with self._lock:
                self._line.remove(place)
                self._wake()

    def count_sent(self, permit: Permit) -> None:
        with self._lock:
            permit.expires = time.monotonic() + WINDOW_S
            self._sent.append(permit)
            self._wake()

    def take_back(self, permit: Permit, tokens_used: int | None) -> None:
        with self._lock:
            self._active -= 1
            if permit.expires is None:
                self._requests -= 1
                self._tokens -= permit.tokens
            elif tokens_used is not None and permit.expires > time.monotonic():
                self._tokens += tokens_used - permit.tokens
                permit.tokens = tokens_used
            self._wake()

    def _delay(self, spec: ModelSpec, tokens: int) -> float:
        """How long before it is worth looking again; 0 if there is room now."""
        now = time.monotonic()
        while self._sent and (self._sent[0].expires or 0) <= now:
            self._requests -= 1
            self._tokens -= self._sent.popleft().tokens
        if self._paused_until > now:
            return self._paused_until - now
        if self._active >= (spec.concurrency or provider_of(spec).concurrency or math.inf):
            return math.inf
        if _minute_is_full(spec, self._requests, self._tokens, tokens):
            return (self._sent[0].expires or 0) - now if self._sent else math.inf
        return 0

    def _grant(self, tokens: int) -> Permit:
        self._active += 1
        self._requests += 1
        self._tokens += tokens
        return Permit(self, tokens)

    def _wake(self) -> None:
        if self._line:
            loop, turn = self._line[0]
            loop.call_soon_threadsafe(turn.set)


def limiter_for(key: str) -> Limiter:
    """`key` is a model's `limit_key`."""
    return _limiters.get(key) or _limiters.setdefault(key, Limiter())


class SharedPermit:
    """The same limits over all processes on a shared database. Each method runs in a transaction."""

    def __init__(self, spec: ModelSpec, key: str, tokens: int) -> None:
        self._spec, self._key, self._tokens, self._taken_at = spec, key, tokens, 0.0

    def is_full(self, db: Connection) -> bool:
        spec, now = self._spec, time.time()
        if not (spec.concurrency or spec.requests_per_minute or spec.tokens_per_minute):
            return (permits.paused_until(db, self._key) or 0) > now
        load = permits.load(db, self._key, now - WINDOW_S)
        busy = (load.paused_until or 0) > now or load.active >= (spec.concurrency or math.inf)
        return busy or _minute_is_full(spec, load.requests, load.tokens, self._tokens)

    def take(self, db: Connection, call_id: str) -> None:
        self._taken_at = now = time.time()
        if self._spec.concurrency:
            permits.take(db, self._key, call_id, self._spec.concurrency)
        if any(limits := (self._spec.requests_per_minute, self._spec.tokens_per_minute)):
            permits.count(db, self._key, now, self._tokens, now - WINDOW_S, limits)

    def used(self, db: Connection, tokens: int | None) -> None:
        if tokens is not None and self._spec.tokens_per_minute:
            permits.correct(db, self._key, self._taken_at, tokens - self._tokens)

    def pause(self, db: Connection, seconds: float) -> None:
        permits.pause(db, self._key, time.time() + seconds)


def _minute_is_full(spec: ModelSpec, requests: int, tokens: int, more: int) -> bool:
    # A request whose worst case alone is over the limit goes when the minute is empty.
    too_large = tokens > 0 and tokens + more > (spec.tokens_per_minute or math.inf)
    return too_large or requests >= (spec.requests_per_minute or math.inf)

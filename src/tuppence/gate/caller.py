"""Whoever makes a call. The gate stores the call's start and end through them, and tells them how it goes."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from tuppence.gate.cached_replies import is_complete
from tuppence.gate.call import Answer, Call, ReuseHint
from tuppence.json_types import JsonObject
from tuppence.providers.prefixes.recent import Prefix
from tuppence.providers.protocol import Reply
from tuppence.store.database.backend import Connection
from tuppence.store.journal import LATE_S, Effect, Evicted
from tuppence.store.notifications import Recipient
from tuppence.store.spending import holds, ledger, unsent
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.store import Store
from tuppence.workflow.cache_setting import CachePolicy, policy_of
from tuppence.workflow.definition import ModelSpec
from tuppence.workflow.paths import place_of

T = TypeVar("T")

# Among many calls, each waits a moment to share its commits, which takes far less CPU. A lone one never does.
SIBLINGS, COMMIT_DELAY_S = 8, 0.004


class Caller:
    """A caller outside any run, for one call at a time. The engine's subclass journals what this only stores.

    The ledger files the call under `workflow` and `path`.
    """

    run_id = ""  # or a trace's id
    in_a_run = False
    notify: Sequence[Recipient] = ()  # those to tell when one of its budgets runs low
    reuse_hint = ReuseHint()
    scope: tuple[str | None, ...] = (None,)  # answers are shared within one: a key's name, and more
    request_hash: str | None = None  # of the call that it has in the gate, for the ledger
    prefix = Prefix()  # likewise
    can_wait = False  # in the store, with no process, for a batch job
    pool: str | None = None  # the batch that its run is a row of
    cached_as: tuple[str | None, float] = (None, 0.0)  # that call's key in the cache, and its seconds there
    fresh_since = 0.0  # it takes no cached answer that was asked for before this time
    patience = 600.0  # seconds that it waits for an identical call in flight, before it sends its own
    overhead_if_answered, overhead_if_unanswered = 0, ledger.FAILED

    def __init__(self, store: Store, workflow: str = "", path: str = "") -> None:
        self.store, self.workflow, self.path = store, workflow, path
        self.stalled: set[str] = set()  # models that it gave up waiting for; their fallbacks now go first
        self.exhausted: dict[str, str] = {}  # models that are not worth asking again, each with the reason
        self.asked: dict[str, int] = {}  # by each request's key, how often it has been made
        self._settling: asyncio.Future[None] | None = None

    @property
    def committed(self) -> bool:
        """Whether part of a reply has gone where it cannot be taken back, so that no fallback can answer."""
        return False

    def place(self) -> tuple[str, str, str, str, str]:
        """The first five columns of the ledger's row for its next call."""
        return new_call_id(), self.run_id, self.workflow, place_of(self.path), self.path

    def charged_if_cut_off(self, call: Call, worst_case: CallRow) -> CallRow:
        """The ledger's row for a call that was stopped, and whose usage will never come."""
        return worst_case

    async def hold(self, call: Call, worst_case: CallRow, take: Callable[[Connection], T | None]) -> T | None:
        """Run `take` in a transaction, and wait until it is on disk. It returns a refusal, or None."""
        store, asked_at = self.store, time.monotonic()

        def leased(db: Connection) -> T | None:
            store.owner.lease(db, worst_case.id)
            return take(db)

        try:
            refusal = await self._write(leased)
        except Exception:
            store.owner.let_go(worst_case.id)
            raise
        late = store.backend.shared and time.monotonic() - asked_at > LATE_S
        if refusal is not None:
            store.owner.let_go(worst_case.id)
        elif late and not await store.write(partial(holds.exists, call_id=worst_case.id), locks=()):
            store.owner.let_go(worst_case.id)
            raise Evicted("the call was not sent, because this process fell silent and lost its lease")
        return refusal

    def settle(
        self, call: Call, charged: CallRow, end: Reply | str, effect: Callable[[Connection], None]
    ) -> None:
        """Have `effect` written. `end` is the reply or the error. It cannot wait, as it may be cancelled."""
        self._settling = self._write(effect, partial(self.store.owner.let_go, charged.id))

    def _write(
        self, work: Callable[[Connection], T], then: Callable[[], None] | None = None
    ) -> asyncio.Future[T]:
        busy = len(self.store.owner.leased) > SIBLINGS
        return self.store.writer.write_soon(work, then, COMMIT_DELAY_S if busy else 0, locks=())

    def ticket(self, call: Call) -> JsonObject:
        """What lets another process file the result of a call in a batch job."""
        raise NotImplementedError

    def is_overdue(self, call: Call) -> bool:
        """Whether the call missed its deadline in a batch job. Any other failure there is raised."""
        return False

    def job_refused_schema(self, call: Call) -> bool:
        """Whether a batch job turned the call's schema down, which then goes into the prompt."""
        return False

    def cache_policy(self, spec: ModelSpec) -> CachePolicy | None:
        return policy_of(spec.cache)

    def accepts(self, reply: Reply) -> bool:
        """Whether a reply is a whole and valid answer. No other goes into the cache, or comes out of it."""
        return is_complete(reply)

    async def record_unsent(
        self, call: Call, row: UnsentCall, reply: Reply, also: Effect | None = None
    ) -> None:
        """Take a reply that no model was asked for, and wait until that is on disk."""
        self.on_text(row.id, reply.text)
        await self.store.write(partial(write_unsent, row, also), locks=())

    def sync(self) -> asyncio.Future[None]:
        """Done when what was settled is on disk. Others may wait for it too, so shield it."""
        return self._settling or self.store.writer.write_soon(lambda db: None, locks=())

    async def checkpoint(self) -> None:
        """Awaited before a call goes any further, so that a caller who is shutting down can stop it."""

    def waiting(self) -> contextlib.AbstractContextManager[object]:
        """Entered while the call waits for a model to load, for a rate permit, a budget or the store."""
        return contextlib.nullcontext()

    def working(self) -> contextlib.AbstractContextManager[object]:
        """Entered while the model works on the call."""
        return contextlib.nullcontext()

    def on_progress(self, what: str, done: int, total: int | None) -> None:
        """A model is being downloaded or loaded."""

    def on_text(self, call_id: str, text: str) -> None:
        """The next piece of a reply has come."""

    def warn(self, message: str) -> None:
        """Something about this call is worth knowing."""

    def warn_once(self, messages: Iterable[str]) -> None:
        """These are true of every call to this model, so they need not be repeated."""


Stage = Callable[[Call, Caller], Awaitable[Answer]]


def write_unsent(row: UnsentCall, also: Effect | None, db: Connection) -> None:
    unsent.record(db, [row])
    if also:
        also(db)


def new_call_id() -> str:
    """Ids that sort by time keep the ledger's index growing at one end."""
    return f"{time.time_ns() // 1000:x}{secrets.token_hex(4)}"

"""The sweeping of deadlines and webhooks, for as long as anything on an event loop has use for it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Iterable
from functools import partial

from tuppence.engine import webhooks
from tuppence.engine.approvals.timeouts import DeadlineWaiter
from tuppence.engine.sweeper import Sweeper
from tuppence.errors import StoreError
from tuppence.store.store import Store
from tuppence.workflow.webhooks import Webhook

LINGER_S = 4.0  # a process that is done stays for the retries that fall due this soon
LAST_S = 15.0  # and for this long at most
_POLL_S = 0.1

log = logging.getLogger("tuppence.notify")

_running: dict[tuple[Store, asyncio.AbstractEventLoop], "_Background"] = {}


@contextlib.asynccontextmanager
async def sweeping(
    store: Store, workflows: Iterable[str] = (), notify: Iterable[Webhook] = ()
) -> AsyncIterator[None]:
    """The last user to leave waits for the messages that are due, unless it is being cancelled."""
    key = store, asyncio.get_running_loop()
    shared = _running.get(key) or _running.setdefault(key, _Background(store))
    shared.webhooks.workflows.update(workflows)
    for warning in sorted({*webhooks.setup_warnings(notify)} - shared.warned):
        shared.warned.add(warning)
        log.warning("%s", warning)
    shared.users += 1
    try:
        yield
    finally:
        shared.users -= 1
        if not shared.users:
            del _running[key]
            task = asyncio.current_task()
            await shared.close(0 if task and task.cancelling() else LAST_S)


class _Background:
    def __init__(self, store: Store) -> None:
        self.users, self.warned, self.webhooks = 0, set[str](), webhooks.WebhookWaiter(store)
        self._store, self._closing = store, asyncio.Event()
        self._sweeper = Sweeper(store, DeadlineWaiter(store), self.webhooks)
        self._task = asyncio.create_task(self._sweep())

    async def close(self, patience: float) -> None:
        self._closing.set()
        with contextlib.suppress(TimeoutError, StoreError):  # what is left stays in the store
            await asyncio.wait_for(self._task, patience)

    async def _sweep(self) -> None:
        await self._sweeper.keep_sweeping(until=self._closing)
        leaving = time.time() + LINGER_S
        while await self._store.read(partial(self.webhooks.due, within=max(0, leaving - time.time()))):
            await self._sweeper.sweep()
            await asyncio.sleep(_POLL_S)

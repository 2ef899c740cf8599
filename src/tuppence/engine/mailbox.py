"""Acting on what other processes send to a run while it executes: decisions, and a request to cancel."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from tuppence.engine.context import RunContext
from tuppence.engine.outcome import Outcome
from tuppence.errors import TuppenceError
from tuppence.events import ApprovalDecided
from tuppence.store.history import inbox
from tuppence.store.history.inbox import Mail


class Mailbox:
    def __init__(self, run: RunContext, cancel: Callable[[], None]) -> None:
        self._run, self._cancel = run, cancel
        self._reading: asyncio.Task[None] | None = None

    def deliver(self, mail: Mail) -> None:
        run = self._run
        if mail.cancel:
            self._cancel()
        for id, verdict in mail.decisions.items():
            if (request := run.progress.requests[id]).decision is None:
                remove = partial(inbox.remove, run_id=run.id, subject=id)
                run.journal.append(request.path, ApprovalDecided(id, **verdict), remove)
                for notify in list(run.on_decision):
                    notify(id)

    def watch_during(self, steps: asyncio.Task[Outcome]) -> None:
        """Mail that comes after the steps have ended is left for the transaction that stops the run."""
        self._run.journal.on_mail = partial(self._on_mail, steps)

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    def _on_mail(self, steps: asyncio.Task[Outcome]) -> None:
        if not steps.done() and (not self._reading or self._reading.done()):
            self._reading = asyncio.create_task(self._read(steps))

    async def _read(self, steps: asyncio.Task[Outcome]) -> None:
        with contextlib.suppress(TuppenceError):  # the next write will report it
            mail = await self._run.store.read(partial(inbox.read, run_id=self._run.id))
            if not steps.done():
                self.deliver(mail)

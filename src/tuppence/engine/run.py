"""One process's execution of a run: from taking it to leaving it completed, failed or paused."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Sequence
from functools import partial

from tuppence.engine import budgets, crashes, notices, stopping
from tuppence.engine.approvals import deciding, timeouts
from tuppence.engine.approvals.deciding import Review
from tuppence.engine.context import RunContext
from tuppence.engine.drain import Drain
from tuppence.engine.jobs.waiter import tend
from tuppence.engine.listeners import Listener, listeners_with
from tuppence.engine.mailbox import Mailbox
from tuppence.engine.outcome import Outcome
from tuppence.engine.progress import Progress
from tuppence.engine.resources import shared_resources
from tuppence.engine.results import RunResult, result_of
from tuppence.engine.start import NewRun, Start, nano_budget
from tuppence.engine.state.typed import StateType
from tuppence.engine.steps.root import run_steps
from tuppence.engine.stored import StoredRun, note_resume, revise
from tuppence.errors import StepError, StoreError, UsageError
from tuppence.events import ApprovalRequested, RunStarted
from tuppence.status import Status
from tuppence.store import waits
from tuppence.store.database.backend import Connection
from tuppence.store.history import inbox, runs
from tuppence.store.history.inbox import NO_MAIL, Mail
from tuppence.store.history.runs import RunRow
from tuppence.store.journal import Effect
from tuppence.store.ownership import Force
from tuppence.store.spending import jobs
from tuppence.store.store import Store
from tuppence.store.waits import Awaited
from tuppence.workflow.definition import Definition


class Run:
    """Call `start`, `resume` or `decide`, once. Cancelling the task that awaits it cancels the run.

    The listener gets each event, and also `text` and `loading`, which are not stored.
    """

    id: str
    definition: Definition
    context: RunContext

    def __init__(self, store: Store, listener: Listener | None = None) -> None:
        self.store = store
        self.progress = Progress()
        self.worker: str | None = None  # on a cluster, a failure says whose keys and code were used
        self.tends_jobs = True  # false where a batch or a sweeper gathers the calls of many runs into jobs
        self.on_creation: Effect | None = None  # for the transaction in which `start` stores the run
        self._listeners = listeners_with(listener)
        self._stop_as: Status | None = None
        self._drain = Drain()
        self._warnings: Sequence[str] = ()
        self._steps: asyncio.Task[Outcome] | None = None
        self._leaving: asyncio.Future[Mail | None] | None = None

    async def start(self, definition: Definition, start: Start) -> RunResult:
        row = self._create(definition, start.rows(definition, Status.RUNNING))
        return await self._after_jobs(await self._execute(row))

    async def resume(
        self,
        run_id: str,
        *,
        budget: float | None = None,
        definition: Definition | None = None,
        recovering: bool = False,
        force: Force = False,
    ) -> RunResult:
        """Go on with a stored run. A `definition` with the same steps replaces the stored one.

        `recovering` is for servers and workers: it leaves a run that has stopped by itself as it is, retries
        no step that has failed, and honours a cancel that its last owner never read. `force` takes the run
        from a living owner.
        """
        if not (definition or recovering):
            await budgets.refresh(self.store, run_id)
        self.tends_jobs &= not recovering
        if self.tends_jobs and run_id in await self.store.read(partial(jobs.still_waiting, run_ids=[run_id])):
            await tend(self.store, partial(jobs.of_run, run_id=run_id))
        return await self._after_jobs(
            await self._take_over(run_id, definition, nano_budget(budget), recovering, not recovering, force)
        )

    async def decide(
        self, run_id: str, which: str, review: Review, definition: Definition | None = None
    ) -> RunResult:
        """Decide on a request for approval, and carry the run on unless another process does."""
        post = await deciding.prepare(self.store, run_id, which, review, definition)
        if not definition:
            await budgets.refresh(self.store, run_id)
        paused, self._warnings = await self.store.write(post)
        if paused:
            with contextlib.suppress(runs.RunBusy):  # whoever got there first reads the decision
                return await self._after_jobs(await self._take_over(run_id, definition))
        return await self._as_stored(run_id, definition)

    def stop(self, status: Status = Status.CANCELLED) -> None:
        """Stop now, as `cancelled`, or as `interrupted` for someone else to go on with."""
        if not self._stop_as:
            self._stop_as = status
            if self._steps:
                self._steps.cancel()

    def drain(self) -> None:
        """Stop as `interrupted` once the calls and functions in flight have finished, and start no others."""
        self._drain.begin(partial(self.stop, Status.INTERRUPTED))

    async def _after_jobs(self, result: RunResult) -> RunResult:
        """Submit the batch jobs that the run has stopped for, and go on if one of them ends at once."""
        while self.tends_jobs and self.progress.stopped.queued and not self._stop_as:
            await tend(self.store, partial(jobs.of_run, run_id=self.id))
            woken = await self.store.read(lambda db: waits.among(db, Awaited.WAKE, [self.id]))
            if not woken or self.progress.status is not Status.WAITING:
                break
            earlier, self.progress = self.progress, Progress()
            try:
                result = await self._take_over(self.id, self.definition)
            except runs.RunBusy:  # a server got there first
                self.progress = earlier
                break
        return result

    def _create(self, definition: Definition, new: NewRun) -> RunRow:
        journal, self.definition = self._open(new.row.id).journal, definition
        journal.create(new.row, definition.frozen, new.join, self.on_creation)
        journal.append("", new.created)
        return new.row

    def _open(self, run_id: str) -> RunContext:
        self.id = run_id
        self.context = RunContext(self.store, run_id, self.progress, self._listeners, self._drain)
        return self.context

    async def _take_over(
        self,
        run_id: str,
        definition: Definition | None,
        new_budget: int | None = None,
        recovering: bool = False,
        retrying: bool = False,
        force: Force = False,
    ) -> RunResult:
        def taken(db: Connection, row: RunRow) -> tuple[StoredRun, Mail]:
            stored = revise(db, StoredRun.load(db, run_id), definition, new_budget)
            if not recovering:
                inbox.remove_cancel(db, run_id)
            waits.forget_run(db, run_id)
            begun = len(stored.events) > 1 and not stored.waits_for_a_job
            if retrying and (begun or new_budget is not None):  # with the claim, so no crash comes between
                stored.events.append(note_resume(db, run_id, new_budget is not None))
            if any(isinstance(e.event, ApprovalRequested) and e.event.deadline for e in stored.events):
                timeouts.expire(db, stored)
            return stored, inbox.read(db, run_id)

        context = self._open(run_id)
        try:
            claimed = await context.journal.claim(taken, force=force, unfinished_only=recovering)
            if not claimed:
                return await self._as_stored(run_id, definition)
            stored, mail = claimed
            self.definition = definition or stored.definition
            context.revised = self.definition.frozen != stored.frozen
            for entry in stored.events:
                context.apply(entry)
        except Exception as error:
            await self._drop(error)
            if isinstance(error, StoreError):  # the claim may have been stored all the same
                context.journal.abandon()
            raise
        except BaseException:
            context.journal.close()
            raise
        return await self._execute(stored.row, mail)

    async def _as_stored(self, run_id: str, definition: Definition | None) -> RunResult:
        stored = await self.store.read(lambda db: StoredRun.load(db, run_id))
        self.id, self.definition, self.progress = run_id, definition or stored.definition, stored.progress
        return self._result()

    def _execute(self, row: RunRow, mail: Mail | None = None) -> Awaitable[RunResult]:
        sweeps = self.definition.needs_sweeping and not self.progress.created.replay
        return self._while_sweeping(row, mail) if sweeps else self._until_it_stops(row, mail)

    async def _while_sweeping(self, row: RunRow, mail: Mail | None) -> RunResult:
        from tuppence.engine.background import sweeping

        async with sweeping(self.store, [self.definition.id], self.definition.notify):
            return await self._until_it_stops(row, mail)

    async def _until_it_stops(self, row: RunRow, mail: Mail | None) -> RunResult:
        context, journal, mailbox = self.context, self.context.journal, Mailbox(self.context, self.stop)
        context.definition, context.pool = self.definition, row.pool
        if self.definition.notify:
            context.notify = notices.recipients(self.definition, self.progress)
        try:
            journal.append(
                "", RunStarted(row.workflow, self.progress.created.attributes, row.conversation, row.budget)
            )
            if mail is None:  # a new run, which can be stored with the start of its first steps
                journal.expect_more()
            async with shared_resources() as context.resources:
                while self.progress.status is Status.RUNNING:
                    mailbox.deliver(mail or NO_MAIL)
                    mail = await self._leave(row, await self._run_steps(row, mailbox))
        except asyncio.CancelledError:
            if self._leaving:
                await self._leaving
            if self.progress.status is Status.RUNNING and not journal.failure:
                await self._leave(row, Outcome(self._stop_as or Status.CANCELLED))
            raise
        except Exception as error:
            await self._drop(error)
            raise
        finally:
            journal.close()
            if journal.failure or self.progress.running_since is not None:
                journal.abandon()
            mailbox.close()
            self._steps = None  # with no cycle left, a run's texts are freed as it ends
        return self._result()

    async def _run_steps(self, row: RunRow, mailbox: Mailbox) -> Outcome:
        if self._stop_as:
            return Outcome(self._stop_as)
        self._steps = self.context.loop.create_task(run_steps(self.context, row))
        mailbox.watch_during(self._steps)
        try:
            return await self._steps
        except asyncio.CancelledError:
            if self._stop_as and not ((task := asyncio.current_task()) and task.cancelling()):
                return Outcome(self._stop_as)
            raise

    async def _leave(self, row: RunRow, outcome: Outcome) -> Mail | None:
        """Leave the run, unless a decision has come that lets it go on: then return the mail."""
        if not self._stop_as and self.context.has_decided(outcome.approvals):
            return NO_MAIL
        stopped = await stopping.last_event(self.context, outcome, self.worker)
        self._leaving = asyncio.ensure_future(
            stopping.leave(self.context, row, stopped, bool(outcome.approvals))
        )
        return await asyncio.shield(self._leaving)

    async def _drop(self, error: Exception) -> None:
        """Fail the run after an internal error, or it would seem to go on and later turns would wait for it.

        A worker leaves it for another, which may do better.
        """
        try:
            with contextlib.suppress(Exception):  # the first error is the one to report
                await self.context.journal.sync()
        finally:
            self.context.journal.close()
        if not (self.worker or isinstance(error, StoreError | UsageError)):
            said = f"an internal error ({type(error).__name__}) stopped it; its process has the traceback"
            with contextlib.suppress(Exception):
                await self.store.write(
                    lambda db: crashes.fail_dropped(db, self.id, self.store.owner.id, said)
                )

    def _result(self) -> RunResult:
        result = result_of(self.id, self.definition, self.progress)
        result.warnings += self._warnings
        if result.state is not None:
            with contextlib.suppress(StepError):  # its model is not importable here, so it stays JSON
                return dataclasses.replace(result, state=StateType(self.definition).typed(result.state))
        return result

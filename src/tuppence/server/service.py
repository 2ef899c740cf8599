"""The served workflows and their runs. A request is stored before it is acknowledged."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from tuppence.cluster.placement import Placement
from tuppence.cluster.routed import RoutedRun
from tuppence.engine import budgets, crashes, stored
from tuppence.engine.approvals import deciding
from tuppence.engine.approvals.corrections import BadCorrection
from tuppence.engine.approvals.deciding import Review
from tuppence.engine.background import sweeping
from tuppence.engine.jobs.waiter import JobWaiter
from tuppence.engine.jobs.waking import RunWaker
from tuppence.engine.listeners import Listener
from tuppence.engine.resources import shared_resources
from tuppence.engine.results import RunResult
from tuppence.engine.retention import retaining
from tuppence.engine.run import Run
from tuppence.engine.start import Start
from tuppence.engine.sweeper import Sweeper
from tuppence.errors import StoreError, UsageError
from tuppence.events import Entry
from tuppence.server import admission
from tuppence.server.admission import PLACEMENT, Refused
from tuppence.server.bodies import VALUE_BYTES
from tuppence.server.reloading import Reloader
from tuppence.server.unfinished_replies import UnfinishedReplies
from tuppence.status import Status
from tuppence.store.clients.keys import NamedKey
from tuppence.store.database.backend import Connection
from tuppence.store.database.writer import Locks
from tuppence.store.history import runs
from tuppence.store.history.runs import RunRow
from tuppence.store.store import Store
from tuppence.workflow.definition import Definition
from tuppence.workflow.editing import with_budgets
from tuppence.workflow.loading.current_budgets import CurrentBudgets
from tuppence.workflow.model_refs import Prices
from tuppence.workflow.values import size_of

MAX_RUNS = 1000
MAX_INPUTS = 256 * 2**20  # characters, over all the runs that clients have started and that are unfinished
POLL_S = 0.25  # for runs that another process executes
MAX_READS = 4  # of runs' events at a time, or threads read large runs faster than they can be sent
SWEEP_S = 2.0
CANCEL_WAIT_S = 5.0

log = logging.getLogger("tuppence.server")


@contextlib.contextmanager
def _as_conflict() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise Refused(400 if isinstance(error, BadCorrection) else 409, str(error)) from error


class Service:
    def __init__(
        self,
        store: Store,
        workflows: Iterable[Definition] = (),
        max_runs: int = MAX_RUNS,
        cluster: Placement | None = None,
        prices: Prices | None = None,  # for the spans that it takes in
        retention: float | None = None,  # seconds
        reload: bool = False,
    ) -> None:
        self._retention = retention
        self.store, self.prices = store, prices
        self._placement = cluster.stored if cluster else PLACEMENT
        self.workflows: dict[str, Definition] = {}
        for definition in workflows:
            if (first := self.workflows.setdefault(definition.id, definition)).frozen != definition.frozen:
                raise UsageError(f"{first.file} and {definition.file} both have the id {first.id}")
        self._budgets = {id: (CurrentBudgets.of(one), one.every_budget) for id, one in self.workflows.items()}
        self.reloaders = {
            id: Reloader(one, self._replace) for id, one in self.workflows.items() if reload and one.file
        }
        self.writing = UnfinishedReplies()
        self.max_runs = max_runs
        self.stopped = False
        self.stopping = False
        self._admitting = self._input_size = 0
        self._tasks: dict[str, asyncio.Task[RunResult | None]] = {}
        self._executing: set[Run] = set()
        self._broken: set[str] = set()  # executing these raised, so they wait for a resume or a restart
        self._listeners: dict[str, list[Listener]] = {}
        self._suspects_turn = asyncio.Lock()
        self.reading = asyncio.Semaphore(MAX_READS)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        notify = [one for workflow in self.workflows.values() for one in workflow.notify]
        async with (
            shared_resources(),
            sweeping(self.store, self.workflows, notify),
            retaining(self.store, self._retention),
        ):
            own_jobs = JobWaiter(self.store, lambda job: job.workflow in self.workflows)
            waits = Sweeper(self.store, own_jobs, RunWaker(self.store, self._placement_after_waiting))
            watches = (reloader.watch() for reloader in self.reloaders.values())
            chores = [*map(asyncio.create_task, (self._sweep(), waits.keep_sweeping(), *watches))]
            try:
                yield
            finally:
                for chore in chores:
                    chore.cancel()
                await self.stop()

    async def stop(self, grace: float = 0) -> None:
        """Take no more runs, and leave those that outlast `grace` seconds for the next start."""
        self.stopping = True
        if self._tasks and grace:
            log.warning("waiting up to %.0f s for unfinished runs (%d)", grace, len(self._tasks))
            await self._finished(grace / 2)
            for run in self._executing:
                run.drain()  # a call that is cut off is charged, and then made again
            await self._finished(grace / 2)
        self.stopped = True
        for run in self._executing:
            run.stop(Status.INTERRUPTED)
        await self._finished(None)

    def workflow(self, name: str | None) -> Definition:
        """A served workflow. Where there is only one, it need not be named."""
        if name is None and len(self.workflows) == 1:
            name = next(iter(self.workflows))
        if name in self.workflows:
            current, last = self._budgets[name]
            if (budgets := current.get(at_once=True)) is not last:  # a worker gets them with the stored run
                self.workflows[name] = with_budgets(self.workflows[name], budgets)
                self._budgets[name] = current, budgets
            return self.workflows[name]
        served = f"Served here: {', '.join(self.workflows) or 'none'}"
        if name is None:
            raise Refused(400, f"name a workflow. {served}")
        raise Refused(404, f"there is no workflow {name[:80]!r}. {served}")

    async def submit(
        self, workflow: str | None, start: Start, key: str | None = None, caller: NamedKey | None = None
    ) -> str:
        """Store a run and set it going. A request that repeats an earlier one's `key` gets that run's id."""
        definition = self.workflow(workflow)
        admission.allowed_budget(definition, start.budget)
        start = replace(admission.from_client(definition, start, key, caller), placement=self._placement)

        def create(db: Connection) -> RunRow:
            return runs.get(db, stored.submit(db, definition, start))

        def earlier(db: Connection) -> RunRow | None:
            return admission.earlier_run(db, start.run_id or "") if key else None

        if key and (row := await self.store.read(earlier)):  # it is answered even when there is no room
            run_id = row.id
        else:
            run_id = await self._admit(
                lambda db: earlier(db) or create(db),
                size_of([start.input, start.history], VALUE_BYTES),
                locks=(),
            )
        admission.accepted_run.set(run_id)
        return run_id

    async def resume(self, run_id: str, budget: float | None = None) -> None:
        """Go on with a stopped run. `budget` is its new total, up to the workflow's."""

        def reopen(db: Connection) -> RunRow:
            row = admission.served_run(db, run_id, self.workflows)
            if row.status == Status.RUNNING:
                raise Refused(409, f"run {run_id} is running")
            if row.status != Status.COMPLETED:
                if (total := admission.allowed_budget(self.workflows[row.workflow], budget)) is not None:
                    stored.revise(db, stored.StoredRun.load(db, run_id), None, total)
                # Not as `budget_given`, which would lift the budgets of nested workflows.
                stored.resume_at(db, row, row.placement or self._placement)
            return runs.get(db, run_id)

        await self._admit(reopen)

    async def decide(self, run_id: str, step: str, review: Review) -> list[str]:
        """Approve or reject a request, and carry the run on. Returns warnings of what was not kept."""
        await self.store.read(lambda db: admission.served_run(db, run_id, self.workflows))
        warnings: list[str] = []

        def record(db: Connection) -> RunRow:
            with _as_conflict():
                paused, warnings[:] = post(db)
            if paused:
                row = runs.get(db, run_id)
                stored.requeue(db, row, row.placement or self._placement)
            return runs.get(db, run_id)

        with _as_conflict():
            post = await deciding.prepare(self.store, run_id, step, review)
        await self._admit(record)
        return warnings

    async def cancel(self, run_id: str) -> None:
        """Stop any run in the store, and give its process a moment to do so."""
        if await self.store.write(lambda db: stored.cancel(db, run_id)) == Status.RUNNING:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wait(run_id), CANCEL_WAIT_S)

    async def result(self, run_id: str) -> RunResult:
        async with self.reading:
            return await self.store.read(lambda db: stored.StoredRun.load(db, run_id).result())

    async def wait(self, run_id: str) -> RunResult:
        """A run's result once it stops, in whichever process. It is unfinished if the server stops first."""
        while True:
            if (task := self._tasks.get(run_id)) and (result := await asyncio.shield(task)):
                return result
            if not self.goes_on(await self.store.read(lambda db: runs.get(db, run_id))):
                return await self.result(run_id)
            await asyncio.sleep(POLL_S)

    def goes_on(self, row: RunRow) -> bool:
        """Whether more of a run can be expected here without anyone asking for it."""
        if self.stopped or (row.id in self._broken and row.status != Status.RUNNING):
            return False
        return row.status in (Status.PENDING, Status.RUNNING) or (
            row.status == Status.INTERRUPTED and self._ours(row)
        )

    @contextlib.contextmanager
    def listening(self, run_id: str, listener: Listener) -> Iterator[None]:
        """Hear a run's events while this process executes it, each before it is on disk."""
        (listeners := self._listeners.setdefault(run_id, [])).append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[run_id]

    def _replace(self, definition: Definition) -> None:
        self.workflows[definition.id] = definition
        self._budgets[definition.id] = CurrentBudgets.of(definition), definition.every_budget

    async def _execute(self, row: RunRow) -> RunResult | None:
        """Have a stored run executed. None if that is left to another process."""
        served, run = self.workflow(row.workflow), RoutedRun(self.store, self._tell)
        # A run that began before its file was edited goes on as it began, but under today's budgets.
        definition = served if runs.hash_of(served.frozen) == row.definition else None
        self._executing.add(run)
        try:
            if not definition:
                await budgets.refresh(self.store, row.id, served)
            return await run.resume(row.id, definition=definition, recovering=True)
        except runs.RunBusy:
            return None
        finally:
            self._executing.remove(run)
            self.writing.forget(row.id)

    async def _admit(self, work: Callable[[Connection], RunRow], size: int = 0, locks: Locks = None) -> str:
        if self.stopping:
            raise Refused(503, "the server is stopping. Try again")
        if trouble := self.store.writer.trouble:
            raise Refused(503, f"{trouble}. Try again later")
        if self._room() <= 0:
            raise Refused(429, f"the server has {self.max_runs:,} unfinished runs. Try again shortly")
        if self._input_size + size > MAX_INPUTS:
            raise Refused(429, "the server's unfinished runs have too much input together. Try again shortly")

        def within_memory(db: Connection) -> RunRow:
            try:
                return work(db)
            except MemoryError:  # the writer would try it for ever, ahead of the replies that were paid for
                raise Refused(503, "the server is short of memory. Try again shortly") from None

        def give_back(_: object = None) -> None:
            self._input_size -= size

        self._admitting, self._input_size, task = self._admitting + 1, self._input_size + size, None
        try:
            if (row := await self.store.write(within_memory, locks)).status == Status.PENDING:
                (task := self._launch(row)).add_done_callback(give_back)
        finally:
            self._admitting -= 1
            if not task:
                give_back()
        return row.id

    async def _finished(self, patience: float | None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=patience)

    def _room(self) -> int:
        return self.max_runs - len(self._tasks) - self._admitting

    def _ours(self, row: RunRow) -> bool:
        placed = row.placement == PLACEMENT or bool(Placement.parse(row.placement))
        return placed and row.workflow in self.workflows

    def _placement_after_waiting(self, row: RunRow) -> str | None:
        """It also takes on the runs that a command has left, if it serves their workflow."""
        here = row.workflow in self.workflows and row.placement in (None, PLACEMENT)
        return self._placement if here else None

    def _launch(self, row: RunRow, suspect: bool = False) -> asyncio.Task[RunResult | None]:
        self._broken.discard(row.id)
        self._tasks[row.id] = asyncio.create_task(self._attend(row, self._tasks.get(row.id), suspect))
        return self._tasks[row.id]

    async def _attend(
        self, row: RunRow, before: asyncio.Task[RunResult | None] | None, suspect: bool
    ) -> RunResult | None:
        try:
            if before:  # the run has stopped and been resumed, and its last task has yet to end
                await before
            if suspect:
                async with self._suspects_turn:
                    return None if self.stopping else await self._execute(row)
            return None if self.stopped else await self._execute(row)
        except StoreError as error:
            log.error("run %s will be tried again: %s", row.id, error)
        except Exception:
            self._broken.add(row.id)
            log.exception("run %s could not be executed", row.id)
        finally:
            if self._tasks.get(row.id) is asyncio.current_task():
                del self._tasks[row.id]
        return None

    async def _sweep(self) -> None:
        """Take up the runs that an earlier start, or another server on this database, has left."""
        while not self.stopping:
            try:
                for row in await self.store.read(partial(runs.unattended, placement=PLACEMENT)):
                    if self._can_take_up(row):
                        await self._take_up(row)
            except StoreError as error:
                log.error("%s", error)
            await asyncio.sleep(SWEEP_S)

    def _can_take_up(self, row: RunRow) -> bool:
        known = row.id in self._tasks or row.id in self._broken
        return self._ours(row) and not known and self._room() > 0 and not self.stopping

    async def _take_up(self, row: RunRow) -> None:
        count = 0
        if row.epoch >= crashes.SUSPECT:  # each start raises it, so most runs' events need not be read
            count = await self.store.read(partial(crashes.in_a_row, run_id=row.id))
        if count >= crashes.DEADLY and row.status == Status.INTERRUPTED:
            if error := await self.store.write(partial(crashes.give_up, run_id=row.id)):
                log.error("run %s failed: %s", row.id, error)
        elif self._can_take_up(row):
            self._launch(row, suspect=count >= crashes.SUSPECT)

    def _tell(self, entry: Entry) -> None:
        self.writing.hear(entry)
        for listener in self._listeners.get(entry.run_id, ()):
            listener(entry)

"""A worker: Temporal hands it a run's id, and it resumes that run from the journal."""

import asyncio
import logging
import time
from collections import Counter
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from tuppence.cluster.client import Cluster
from tuppence.cluster.workflow import ACTIVITY, RunWorkflow
from tuppence.engine import background, crashes
from tuppence.engine.jobs.waiter import JobWaiter
from tuppence.engine.jobs.waking import RunWaker
from tuppence.engine.resources import shared_resources
from tuppence.engine.run import Run
from tuppence.engine.sweeper import Sweeper
from tuppence.errors import StoreError, TuppenceError
from tuppence.events import Entry, RunStarted
from tuppence.status import UNFINISHED, Status
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs
from tuppence.store.store import Store

HEARTBEAT_S = 1.0
SWEEP_S = 3.0
TURN_WAIT_S = 10.0  # then a turn gives up its slot, which the turn before it may be waiting for

log = logging.getLogger("tuppence.cluster")


class Worker:
    def __init__(self, store: Store, cluster: Cluster, slots: int, grace: float) -> None:
        self._store, self._cluster, self._slots, self._grace = store, cluster, slots, grace
        self._name = owners.describe(store.owner.id)
        self._runs: set[Run] = set()
        self._draining = asyncio.Event()

    async def work(self) -> None:
        """Take runs until `drain` is called, and return once they have all been left."""
        await self._store.write(lambda db: None)  # a database that cannot be used is reported now
        placement, beat = self._cluster.placement, timedelta(seconds=HEARTBEAT_S)
        temporal = TemporalWorker(
            await self._cluster.connect(),
            task_queue=placement.task_queue,
            workflows=[RunWorkflow],
            activities=[self._attempt],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=self._slots,
            max_cached_workflows=0,  # a cached workflow would wait for this worker after it has died
            max_heartbeat_throttle_interval=2 * beat,
            graceful_shutdown_timeout=timedelta(seconds=self._grace),
            disable_eager_activity_execution=True,
        )
        async with shared_resources(), background.sweeping(self._store), temporal:
            log.info(
                "The worker that is %s takes runs from the task queue %s at %s, %d at a time",
                *(self._name, placement.task_queue, placement.address, self._slots),
            )
            waker = RunWaker(
                self._store, lambda row: row.placement if placement.serves(row.placement) else None
            )
            waits = Sweeper(self._store, JobWaiter(self._store, lambda job: False), waker)
            sweeping, waiting = map(asyncio.create_task, (self._sweep(), waits.keep_sweeping()))
            try:
                await self._draining.wait()
            finally:
                sweeping.cancel()
                waiting.cancel()
        log.info("Stopped")

    def drain(self) -> None:
        self._draining.set()
        for run in self._runs:
            run.drain()
        log.info("Draining: calls in flight have %gs to finish, and their runs move on", self._grace)

    @activity.defn(name=ACTIVITY)
    async def _attempt(self, run_id: str) -> bool:
        """Returns whether the run still needs a worker."""
        try:
            return self._draining.is_set() or await self._attend(run_id)
        except runs.RunNotFound:
            log.error(
                "run %s is not in %s. Is that the database it was sent from?",
                run_id,
                self._store.backend.name,
            )
            failure = ApplicationError("the run is not in this worker's database", non_retryable=True)
        except Exception as error:
            log.error(
                "run %s will be tried again: %s", run_id, error, exc_info=not isinstance(error, TuppenceError)
            )
            # The error's own text may quote a prompt, and Temporal would keep it.
            failure = ApplicationError(f"see the log of {self._name}", type=type(error).__name__)
        raise failure

    async def _attend(self, run_id: str) -> bool:
        """Keep Temporal told that the run is in hand, for as long as it is."""
        turn_since: float | None = None

        def note(entry: Entry) -> None:
            nonlocal turn_since
            if isinstance(entry.event, RunStarted) and entry.event.conversation_id:
                turn_since = time.monotonic()

        run = Run(self._store, note)
        run.worker = self._name
        self._runs.add(run)
        executing = asyncio.create_task(self._execute(run, run_id))
        try:
            while not (await asyncio.wait([executing], timeout=HEARTBEAT_S))[0]:
                activity.heartbeat()
                if turn_since and not run.progress.recalled and time.monotonic() > turn_since + TURN_WAIT_S:
                    run.drain()
            return executing.result()
        except asyncio.CancelledError:
            # Either the time to drain is up, or Temporal has given up on this attempt. Then a reply that
            # comes before the next attempt does is still worth storing.
            if activity.is_worker_shutdown():
                run.stop(Status.INTERRUPTED)
            run.drain()
            await asyncio.gather(asyncio.shield(executing), return_exceptions=True)
            log.warning("run %s is left to another worker", run_id)
            raise
        finally:
            self._runs.discard(run)

    async def _execute(self, run: Run, run_id: str) -> bool:
        tries = activity.info().attempt
        while True:
            row = await self._store.read(lambda db: runs.get(db, run_id))
            if not self._cluster.placement.serves(row.placement):
                return False  # it has left this queue since it was sent
            if row.status == Status.RUNNING:
                # Temporal refuses this from an attempt that it has replaced. If it accepts, the owner
                # just seen is an older attempt; and if a newer one takes the run meanwhile, the epoch moves.
                client = await self._cluster.connect()
                await client.get_async_activity_handle(task_token=activity.info().task_token).heartbeat()
            if tries > crashes.DEADLY:
                await self._store.write(lambda db: crashes.give_up(db, run_id, overdue=True))
            try:
                result = await run.resume(
                    run_id,
                    recovering=True,
                    force=lambda now: row.status == Status.RUNNING and now.epoch == row.epoch,  # noqa: B023
                )
                break
            except runs.RunBusy:
                continue
            except StoreError:
                raise
            except Exception:
                # Until then another worker may do better, as it does in the middle of an upgrade.
                if tries < crashes.DEADLY or not await self._store.write(
                    lambda db: self._give_up(db, run_id)
                ):
                    raise
                log.exception("run %s failed", run_id)
                return False
        if result.status == Status.FAILED:
            log.warning("run %s failed: %s", run_id, result.error)
        return result.status in UNFINISHED

    def _give_up(self, db: Connection, run_id: str) -> bool:
        error = (
            f"the workers could not execute it: see the log of {self._name}. Check that they have the "
            "same version of Tuppence as the sender, and then resume"
        )
        return crashes.fail_dropped(db, run_id, self._store.owner.id, error)

    async def _sweep(self) -> None:
        """Send the runs that the store says are wanted, in case their sender died or Temporal forgot them.

        Most are only waiting their turn, so each is sent less and less often. Sending again is harmless.
        """
        sightings = Counter[tuple[str, int]]()
        while True:
            try:
                found = await self._store.read(self._unattended)
                sightings = Counter({key: sightings[key] + 1 for key in found})
                for (run_id, _), count in sightings.items():
                    if count in (2, 4, 8, 16, 32) or count % 64 == 0:
                        await self._cluster.send(run_id, wake=False)
            except StoreError as error:
                log.error("%s", error)
            await asyncio.sleep(SWEEP_S)

    def _unattended(self, db: Connection) -> list[tuple[str, int]]:
        return [
            (row.id, row.epoch)
            for row in runs.unattended(db)
            if self._cluster.placement.serves(row.placement)
        ]

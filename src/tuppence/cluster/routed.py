"""A run as a command or a program drives it, wherever it executes."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tuppence.cluster.placement import Placement, require_shared
from tuppence.cluster.watching import wait_for_news
from tuppence.engine import budgets, stored
from tuppence.engine.approvals import deciding
from tuppence.engine.approvals.deciding import Review
from tuppence.engine.listeners import Listener
from tuppence.engine.results import RunResult
from tuppence.engine.run import Run
from tuppence.engine.start import Start, nano_budget
from tuppence.engine.stored import StoredRun
from tuppence.events import Entry, RunStarted
from tuppence.status import UNFINISHED, Status
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, runs
from tuppence.store.ownership import Force
from tuppence.store.store import Store
from tuppence.workflow.definition import Definition

if TYPE_CHECKING:
    from tuppence.cluster.client import Cluster


class RoutedRun(Run):
    """A `Run` that goes to the cluster that it is given, or was on before. Any other executes here.

    One on a cluster is followed through the store, so its listener gets only the events that are stored.
    """

    def __init__(self, store: Store, listener: Listener | None = None, to: Placement | None = None) -> None:
        super().__init__(store, listener)
        self._to, self._listener = to, listener
        self._news = asyncio.Event()

    async def start(self, definition: Definition, start: Start) -> RunResult:
        if not self._to:
            return await super().start(definition, start)
        cluster = await reach(self.store, self._to)
        placed = replace(start, placement=self._to.stored)
        run_id = await self.store.write(lambda db: stored.submit(db, definition, placed), locks=())
        return await self._follow(run_id, definition, [], cluster)

    async def resume(
        self,
        run_id: str,
        *,
        budget: float | None = None,
        definition: Definition | None = None,
        recovering: bool = False,
        force: Force = False,
    ) -> RunResult:
        """A run that a worker is executing is only followed."""
        if not (to := await self._destination(run_id)):
            return await super().resume(
                run_id, budget=budget, definition=definition, recovering=recovering, force=force
            )
        cluster, new_budget = _cluster(to), nano_budget(budget)
        if not (definition or recovering):
            await budgets.refresh(self.store, run_id)

        def requeue(db: Connection) -> StoredRun:
            row = (found := StoredRun.load(db, run_id)).row
            if row.status == Status.RUNNING and new_budget is not None:
                raise runs.RunBusy.of(row)
            if row.status not in (Status.RUNNING, Status.COMPLETED) and not recovering:
                stored.revise(db, found, definition, new_budget)
                if found.waits_for_a_job and new_budget is None:
                    stored.requeue(db, row, to.stored)
                else:
                    stored.resume_at(db, row, to.stored, budget_given=new_budget is not None)
                return StoredRun.load(db, run_id)
            return found

        return await self._go_on(await self.store.write(requeue), definition, cluster)

    async def decide(
        self, run_id: str, which: str, review: Review, definition: Definition | None = None
    ) -> RunResult:
        if not (to := await self._destination(run_id)):
            return await super().decide(run_id, which, review, definition)
        cluster, post = _cluster(to), await deciding.prepare(self.store, run_id, which, review, definition)
        if not definition:
            await budgets.refresh(self.store, run_id)

        def decide(db: Connection) -> StoredRun:
            paused, self._warnings = post(db)
            if paused:
                found = stored.revise(db, StoredRun.load(db, run_id), definition, None)
                stored.requeue(db, found.row, to.stored)
            return StoredRun.load(db, run_id)

        return await self._go_on(await self.store.write(decide), definition, cluster)

    def stop(self, status: Status = Status.CANCELLED) -> None:
        """On a cluster, `interrupted` ends only the following."""
        super().stop(status)
        self._news.set()

    async def _destination(self, run_id: str) -> Placement | None:
        if self._to or not self.store.backend.shared:
            return self._to
        return Placement.parse((await self.store.read(lambda db: runs.get(db, run_id))).placement)

    async def _go_on(self, found: StoredRun, definition: Definition | None, cluster: "Cluster") -> RunResult:
        past, status = found.events, found.row.status
        if status == Status.RUNNING and self._listener:  # a display starts from the run's latest start
            starts = (n for n, entry in enumerate(past) if isinstance(entry.event, RunStarted))
            past = past[: max(starts, default=0)]
        wanted = cluster if status in (Status.PENDING, Status.INTERRUPTED) else None
        return await self._follow(found.row.id, definition or found.definition, past, wanted)

    async def _follow(
        self, run_id: str, definition: Definition, past: list[Entry], send_to: "Cluster | None"
    ) -> RunResult:
        self.id, self.definition = run_id, definition
        for entry in past:
            self.progress.apply(entry)
        seen, cancelled = len(past), False
        cancel = partial(stored.cancel, run_id=run_id)
        try:
            if send_to:
                await send_to.send(run_id)
            while True:
                await wait_for_news(self.store, run_id, seen if self._listener else math.inf, self._news)
                if self._stop_as == Status.CANCELLED and not cancelled:
                    cancelled = bool(await self.store.write(cancel))
                status, fresh = await self.store.read(partial(_since, run_id=run_id, seen=seen))
                seen += len(fresh)
                for entry in fresh:
                    self.progress.apply(entry)
                    if self._listener:
                        self._listener(entry)
                if status not in UNFINISHED or self._stop_as == Status.INTERRUPTED:
                    self.progress.status = status
                    return self._result()
        except asyncio.CancelledError:
            if self._stop_as != Status.INTERRUPTED:
                await self.store.write(cancel)
            raise


async def reach(store: Store, placement: Placement) -> "Cluster":
    """Check both settings, so that a mistake in one is reported before anything is stored."""
    require_shared(store)
    await (cluster := _cluster(placement)).connect()
    return cluster


async def on_cluster(store: Store, to: Placement) -> Callable[[str, Definition], Awaitable[RunResult]]:
    """What a batch executes its rows with."""
    await reach(store, to)
    return lambda run_id, definition: RoutedRun(store, to=to).resume(run_id, definition=definition)


def withdraw(db: Connection, run_id: str) -> None:
    """Take a run off its cluster."""
    if (row := runs.get(db, run_id)).status == Status.RUNNING:
        raise runs.RunBusy.of(row, ". Cancel it first")
    runs.set_placement(db, run_id, None)


def _since(db: Connection, run_id: str, seen: int) -> tuple[Status, list[Entry]]:
    return runs.get(db, run_id).status, list(events.read(db, run_id, seen))


def _cluster(placement: Placement) -> "Cluster":
    from tuppence.cluster.client import cluster_at

    return cluster_at(placement)

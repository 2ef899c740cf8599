"""Taking a batch's rows through providers' batch jobs: one round of jobs for each stage of the workflow."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from tuppence.batch import register
from tuppence.batch.dispatch import Dispatcher
from tuppence.batch.spool import RowResult, Spool
from tuppence.engine.jobs import crowding, settling
from tuppence.engine.jobs.waiter import JobWaiter
from tuppence.engine.sweeper import SWEEP_S, Sweeper
from tuppence.events import Shortfall
from tuppence.store.database.backend import Connection
from tuppence.store.history import batches, runs
from tuppence.store.spending import jobs
from tuppence.store.spending.jobs import JobRow, JobState
from tuppence.store.store import Store

_AT_ONCE = 500  # rows looked up in one transaction
_IN_DOUBT = (
    "a job's submission was cut short. Making sure that the provider lacks it, before sending it again"
)


class JobRounds:
    """A job is submitted only when every row has gone as far as it can, so that it has all their calls."""

    def __init__(
        self,
        store: Store,
        batch: str,
        spool: Spool,
        dispatcher: Dispatcher,
        record: Callable[[int, RowResult], None],
        note: Callable[[str], None],
        has_the_keys: bool,  # on a cluster, only the workers may
    ) -> None:
        self._store, self._batch, self._spool, self._dispatcher = store, batch, spool, dispatcher
        self._record, self._note = record, note
        self._jobs = partial(jobs.of_pool, pool=batch)
        self._sweeper = Sweeper(store, JobWaiter(store, lambda job: has_the_keys and job.pool == batch))
        self._warned, self._said = False, set[str]()

    async def work(self, wait: bool) -> None:
        """Returns when the rows can only wait for jobs, or with `wait`, when none does."""
        await self._look(submit=False)  # a job that a crash left open can take more rows
        going_on = await self._can_go_on(crowded_too=True)  # the budget may be larger now
        while True:
            await self._dispatcher.work(going_on)
            await self._warn_of_crowding()
            await self._look(submit=True)
            going_on = await self._can_go_on()
            while not going_on and await self._until_a_job_ends(wait):
                going_on = await self._can_go_on()
            if not going_on:
                return

    def _queued(self) -> Iterator[tuple[int, RowResult]]:
        return ((number, self._spool.result(number)) for number in self._spool.queued())

    async def _look(self, submit: bool) -> None:
        def is_whole(db: Connection, job: JobRow) -> bool:
            return submit and (job.pool == self._batch or not batches.is_running(db, job.pool))

        def have_looked_at(db: Connection) -> None:
            jobs.close(db, [job for job in self._jobs(db) if job.state != JobState.OPEN or is_whole(db, job)])

        if await self._store.read(self._jobs) or any(self._queued()):
            await self._store.write(have_looked_at)
            await self._sweeper.sweep()

    async def _until_a_job_ends(self, wait: bool) -> bool:
        """Without `wait`, it stays only to find out whether a job whose submission was cut short exists."""
        if not any(self._queued()):
            return False
        first = found = await self._store.read(jobs.every)
        patience = time.monotonic() + 2 * settling.DOUBT_S + SWEEP_S
        while first and {job.id for job in first} <= {job.id for job in found}:
            own = [job for job in found if job.pool == self._batch]
            in_doubt = any(job.state == JobState.SENDING and (job.doubted_at or job.error) for job in own)
            if not (wait or (in_doubt and time.monotonic() < patience)):
                return False
            for text in [*(job.error for job in own if job.error), *[_IN_DOUBT] * in_doubt]:
                if text not in self._said:
                    self._said.add(text)
                    self._note(text)
            await asyncio.sleep(SWEEP_S)
            await self._sweeper.sweep()
            found = await self._store.read(jobs.every)
        return True

    async def _can_go_on(self, crowded_too: bool = False) -> list[int]:
        going_on, queued = [], self._queued()
        while some := dict(islice(queued, _AT_ONCE)):
            waiting, ended = await self._store.read(partial(_standing, results=list(some.values())))
            for number, result in some.items():
                if result.run_id in ended:  # another process has carried it on, or cancelled it
                    self._record(number, ended[result.run_id])
                elif result.queued not in waiting or (crowded_too and result.crowded):
                    going_on.append(number)
        return going_on

    async def _warn_of_crowding(self) -> None:
        """Once, about the budget that lacks the most."""
        missing, found = Counter[str](), dict[str, Shortfall]()
        for _, result in () if self._warned else self._queued():
            if short := result.crowded:
                found[key := short.get("key", "")] = short
                missing[key] += short["amount"]
        for key, amount in missing.most_common(1):
            if self._dispatcher.crowded:  # the rows that were not begun are taken to be like the others
                rows = sum(1 for _ in self._queued())
                held = await self._store.read(partial(_held, batch=self._batch, key=key))
                amount += (held + amount) * sum(1 for _ in self._spool.due(again=False)) // rows
            self._warned, short = True, found[key]
            short["amount"] = amount
            self._note(await self._store.read(partial(crowding.advice, short=short)))


def _standing(db: Connection, results: list[RowResult]) -> tuple[set[str], dict[str, RowResult]]:
    """Of these rows' runs, those that must still wait, and the results of those that have ended."""
    ended = runs.ended_among(db, [result.run_id for result in results if result.run_id])
    waiting = jobs.still_waiting(db, [result.queued for result in results if result.queued])
    return waiting, {id: register.stored_result(db, id) for id in ended}


def _held(db: Connection, batch: str, key: str) -> int:
    return sum(call.cost or 0 for job in jobs.of_pool(db, batch) for call in jobs.held_on(db, job.id, key))

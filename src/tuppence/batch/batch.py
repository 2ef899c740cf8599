"""A batch: each row is an ordinary run, and all of them draw on one budget."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast

from tuppence.batch import earlier_runs, register, row_files, upgrade
from tuppence.batch.columns import columns_of_files, columns_of_numbers, columns_read
from tuppence.batch.dispatch import Dispatcher
from tuppence.batch.job_rounds import JobRounds
from tuppence.batch.rows import Rows
from tuppence.batch.spool import RowResult, Spool
from tuppence.batch.version import version_of
from tuppence.batch.writing import Output
from tuppence.engine import background, stored
from tuppence.engine.listeners import Listener
from tuppence.engine.resources import shared_resources
from tuppence.engine.results import RunResult
from tuppence.engine.run import Run
from tuppence.engine.start import Start, nano_budget, refuse_unpriced
from tuppence.engine.stopping import SELECTIVE
from tuppence.errors import StoreError, UsageError
from tuppence.gate.student.standing import standings
from tuppence.json_types import Json, JsonObject
from tuppence.money import Money, dollars
from tuppence.status import Status
from tuppence.store import ownership
from tuppence.store.database.backend import Connection
from tuppence.store.history import batches, runs
from tuppence.store.scratch.row_matching import RowMatcher
from tuppence.store.scratch.spool import RowEntry
from tuppence.store.spending import accounts, jobs, unsent
from tuppence.store.spending.accounts import Account, AccountKind
from tuppence.store.spending.jobs import JobRow
from tuppence.store.spending.unsent import UnsentTotal
from tuppence.store.store import Store
from tuppence.workflow.cache_setting import attributes_within, caches_within
from tuppence.workflow.definition import Definition
from tuppence.workflow.edited import product_of
from tuppence.workflow.values import as_fields, spellings

POLL_S = 0.2  # for a batch, or a row's run, that another process has
_AT_ONCE = 500  # rows looked up in one transaction

# Carries a stored run on until it stops. It is given the workflow as it is now, whose limits may be newer.
Execute = Callable[[str, Definition], Awaitable[RunResult]]


@dataclass(frozen=True)
class BatchSettings:
    concurrency: int
    budget: float | None = None  # for all rows, over all restarts; None keeps the one that the batch has
    limit: int | None = None  # only the first rows
    fresh: bool = False  # a new batch, whatever was done for this file before
    encoding: str = "utf-8"
    attributes: Mapping[str, Json] = field(default_factory=dict)
    placement: str | None = None  # of the rows' runs
    wait: bool = False  # for providers' batch jobs to end


@dataclass
class Tally:
    rows: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    reused: int = 0  # rows that were complete before this time
    executed: int = 0  # rows whose run has stopped this time, other than for a batch job
    queued: int = 0  # rows that wait for a batch job
    jobs: Sequence[JobRow] = ()  # the batch's, once it has stopped
    spent: int = 0  # by the batch in all, on earlier versions of its rows too
    spent_before: int = 0
    budget: int | None = None
    bases: set[str] = field(default_factory=set)
    stopped_by: RowResult | None = None
    unsent: list[UnsentTotal] = field(default_factory=list)  # in all
    warnings: list[str] = field(default_factory=list)  # of students that could not work this time
    began: float = field(default_factory=time.time)

    @property
    def money(self) -> Money:
        return Money.of(self.spent, "estimated" in self.bases, "partial" in self.bases)


class Batch:
    """Making one reads and checks everything, and spends nothing. Then `run` it once, and `close` it.

    One with no `out` is only to `look` at.
    """

    def __init__(self, definition: Definition, rows: Path, out: Path | None, settings: BatchSettings) -> None:
        self.id, self.workflow_id = "", definition.id
        self._definition, self._settings = definition, settings
        self._cap, self._version = nano_budget(settings.budget), version_of(definition)
        # Raises now what would otherwise fail every row.
        Start(attributes=settings.attributes, budget=settings.budget).rows(definition, Status.PENDING)
        self._rows = Rows(
            rows,
            columns_read(definition),
            settings.encoding,
            columns_of_numbers(definition),
            columns_of_files(definition),
        )
        self._spool = Spool(self._rows)
        self.tally = Tally(min(self._spool.count, settings.limit or self._spool.count), budget=self._cap)
        self.written = False
        self._output = Output(out, self._rows, self.tally.rows) if out else None
        self._matcher = RowMatcher()
        named = {name for budget in definition.every_budget for name in budget.attributes}
        self._attribute_columns = self._columns_for(named)
        self._cache_columns = self._columns_for(attributes_within(definition) - named)

    def close(self) -> None:
        self._matcher.close()
        self._spool.close()

    async def run(self, store: Store, execute: Execute, note: Callable[[str], None]) -> None:
        """Do the rows that are not complete, and write the results, even when cancelled."""
        assert self._output
        self._store, self._execute, self._note = store, execute, note
        for text in self.notes:
            note(text)
        await store.read(self._refuse_repeats)
        await self._take()
        try:
            await self._plan()
            tally, concurrency = self.tally, self._settings.concurrency
            cached = any(caches_within(self._definition))
            dispatcher = Dispatcher(self._spool, tally.rows, concurrency, self._row, cached)
            here = not self._settings.placement
            stages = JobRounds(
                store, self.id, self._spool, dispatcher, self._replace, note, has_the_keys=here
            )
            try:
                async with self._sweeping(), shared_resources() as resources:
                    alone = tally.rows - tally.reused == 1
                    (resources.lone_pools.add if alone else resources.lone_pools.discard)(self.id)
                    await stages.work(self._settings.wait)
            finally:
                tally.stopped_by = dispatcher.stopped_by
                for text in self._output.write(self._table):
                    note(text)
                self.written = True
        finally:
            await self._release()
            await store.read(self._count_spend)

    def _sweeping(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Held across the rows, so that none of them waits for its own messages to be delivered."""
        if not (definition := self._definition).needs_sweeping:
            return contextlib.nullcontext()
        return background.sweeping(self._store, [definition.id], definition.notify)

    @property
    def notes(self) -> list[str]:
        """The choices that were made in reading the rows, and what the cache would need of them."""
        definition = self._definition
        given = {name for _, step, owner in definition.walk() for name in (*step.metadata, *owner.metadata)}
        lacking = attributes_within(definition) - given - self._settings.attributes.keys()
        unused = (
            f"the cache is kept for each '{name}', so it is not used: no column or --attribute gives that"
            for name in sorted(lacking)
            if not spellings(name, self._rows.fields)
        )
        return [*self._rows.notes, *unused]

    def look(self, db: Connection) -> set[int]:
        """The numbers of the rows that are complete. It reads the batch's spend too, and changes nothing."""
        self._refuse_repeats(db)
        found = register.recognise(db, self.workflow_id, self._rows.path, self._spool)
        if self._settings.fresh or not found:
            return set()
        self.id, numbers = found.batch, range(1, self.tally.rows + 1)
        self._count_spend(db)
        self.tally.budget = self.tally.budget if self._cap is None else self._cap
        stored = ((n, runs.find(db, self._run_id(self._spool.entry(n)))) for n in numbers)
        return {number for number, run in stored if run and run.status == Status.COMPLETED}

    def inputs(self, without: Collection[int]) -> Iterator[Json]:
        numbers = (number for number in range(1, self.tally.rows + 1) if number not in without)
        usable = (values for values in map(self._spool.values, numbers) if not row_files.fault_of(values))
        return map(self._rows.input_of, usable)

    def bad_files(self) -> list[str]:
        """Why each row that has an unusable file will fail."""
        rows = map(self._spool.values, range(1, self.tally.rows + 1))
        return [*filter(None, map(row_files.fault_of, rows))]

    def results(self) -> Iterator[tuple[str, RowResult]]:
        """Each row's line in the file, or its name in the folder, and its result."""
        for number in range(1, self.tally.rows + 1):
            place = f"line {self._spool.entry(number).line}"
            if self._rows.format == "folder":
                place = str(*row_files.cells_of(self._spool.values(number)).values())
            yield place, self._spool.result(number)

    def _table(self) -> Iterator[tuple[JsonObject, RowResult]]:
        for number in range(1, self.tally.rows + 1):
            cells, result = row_files.cells_of(self._spool.values(number)), self._spool.result(number)
            yield cells, result._replace(output=product_of(self._definition, result.output))

    def _refuse_repeats(self, db: Connection) -> None:
        if not self._settings.fresh:
            upgrade.refuse_repeats(db, self._definition, self._version, self._rows, self._spool)

    async def _take(self) -> None:
        """Find the batch of these rows, and wait until no other process is running it."""
        file, store = self._rows.path, self._store

        def take(db: Connection) -> tuple[str, str | None, str | None]:
            # In one transaction, so that `prune` cannot remove the batch in between.
            id, known_as = register.identify(db, self.workflow_id, file, self._spool, self._settings.fresh)
            return id, known_as, batches.take(db, id, store.owner)

        self.id, known_as, holder = await store.write(take)
        if known_as:
            self._note(f"{file} has the rows of {known_as}, so it is the same batch")
        if holder:
            self._note(f"{holder} is running this batch; waiting for it to stop")
        while holder:
            await asyncio.sleep(POLL_S)
            self.id, _, holder = await store.write(take)

    async def _release(self) -> None:
        store, id = self._store, self.id

        def unless_taken_again(db: Connection) -> None:
            if id not in store.owner.leased:
                batches.release(db, id, store.owner)

        try:
            await store.write(partial(batches.release, batch=id, owner=store.owner))
        except StoreError:  # others would wait for the batch for as long as this process lives
            store.owner.let_go(id)
            store.write_once_it_works(unless_taken_again)
            raise

    async def _plan(self) -> None:
        def prepare(db: Connection) -> register.Changes | None:
            ownership.charge_dead_holders(db)  # so that calls lost in a crash count as spent from the start
            if self._cap is not None:
                accounts.set_limit(db, Account.of_pool(self.id), self._cap)
            self._count_spend(db)
            self._fresh_since = batches.fresh_since(db, self.id, self._settings.fresh)
            if self.tally.budget is not None:
                refuse_unpriced(self._definition)
            return register.update(db, self.id, self._version, self._spool)

        changes, tally, pruned = await self._store.write(prepare), self.tally, 0
        tally.spent_before = tally.spent
        for first in range(1, tally.rows + 1, _AT_ONCE):
            numbers = range(first, min(first + _AT_ONCE, tally.rows + 1))
            pruned += await self._look_up(numbers)
        tally.reused = tally.statuses[Status.COMPLETED]
        if tally.queued:  # or each look at the jobs would pay for the failed rows again
            self._spool.forget_retries()
        if changes and tally.reused < tally.rows:
            await earlier_runs.match(
                self._matcher, self._store, self.id, self._spool, self._rows, self._run_id
            )
        for text in self._noticed(changes, pruned):
            self._note(text)

    async def _look_up(self, numbers: range) -> int:
        """Learn where these rows stand. Returns how many had a run that is no longer stored."""
        entries, pruned = list(map(self._spool.entry, numbers)), 0
        ids = list(map(self._run_id, entries))
        # The read may be made twice, so it changes nothing.
        results = await self._store.read(lambda db: [register.stored_result(db, id) for id in ids])
        for entry, run_id, result in zip(entries, ids, results, strict=True):
            self._record(entry.number, result)
            if result.status != Status.COMPLETED and not result.queued:
                self._spool.enqueue(entry.number, again=result.status in (Status.FAILED, Status.WAITING))
            pruned += entry.earlier == run_id and not result.run_id
        return pruned

    def _noticed(self, changes: register.Changes | None, pruned: int) -> Iterator[str]:
        tally = self.tally
        if changes:
            yield (
                f"going on with the batch of {self.workflow_id} on these rows, whatever --out and --config "
                "are; --fresh starts another, and pays for every row"
            )
        if changes and changes.workflow:
            yield "the workflow has changed; a row that runs again pays only for calls whose request changed"
        if changes:
            found = [f"{n:,} {kind}" for kind in ("changed", "new", "removed") if (n := changes.rows[kind])]
            if found := [*found, *(["another order"] if changes.rows["moved"] else [])]:
                yield f"the rows differ from last time: {', '.join(found)}"
        for name in self._attribute_columns:
            yield f"a budget reads the attribute '{name}', which each row takes from its column of that name"
        for name in self._cache_columns:
            yield f"the cache is kept for each '{name}', which each row takes from its column of that name"
        if duplicates := self._spool.duplicates:
            yield f"duplicates of an earlier row: {duplicates:,}. Each has a run of its own"
        if pruned:
            yield f"rows that run again because their runs were pruned: {pruned:,}"
        if tally.reused:
            yield f"already done: {tally.reused:,} of {tally.rows:,}"
        if self._cap is None and tally.budget is not None:
            yield f"the batch keeps its budget of {dollars(tally.budget)}"
        if tally.spent and tally.budget is not None:
            yield f"the {dollars(tally.spent)} spent before counts against its {dollars(tally.budget)}"

    def _run_id(self, entry: RowEntry) -> str:
        return register.run_id_of(self.id, self._version, entry)

    async def _row(self, number: int) -> RowResult:
        entry, store = self._spool.entry(number), self._store
        run_id = self._run_id(entry)
        others = [other for other in self._matcher.runs_of(number) if other != run_id]
        try:
            given = self._rows.start_of(self._spool.values(number), self._definition)
            result = None if others else await self._begin(number, run_id, given)
            result = result or await store.write(
                lambda db: self._submit(db, entry, run_id, given, others), locks=()
            )
            result = result or register.result_of(await self._execute(run_id, self._definition))
            if result.status == Status.OVER_BUDGET or result.queued == run_id:  # the store has the budget
                result = await store.read(lambda db: register.stored_result(db, run_id))
            if result.shared_budget == SELECTIVE and not self._attribute_columns:  # so all rows meet it
                result = result._replace(shared_budget=AccountKind.BUDGET)
        except UsageError as error:  # this row cannot be a run: it is too large, say
            result = RowResult(Status.FAILED, error=str(error))
        except asyncio.CancelledError:
            self._replace(number, await store.read(lambda db: register.stored_result(db, run_id)))
            raise
        self.tally.executed += not result.queued
        self._replace(number, result)
        return result

    async def _begin(self, number: int, run_id: str, given: Start) -> RowResult | None:
        """Store a new row's run together with its first steps. None if the row must be submitted."""
        if not isinstance(self._execute, InProcess) or self._spool.result(number).run_id:
            return None
        run = self._execute.new_run()
        run.on_creation = partial(batches.set_run, batch=self.id, number=number, run_id=run_id)
        with contextlib.suppress(runs.RunExists):
            return register.result_of(await run.start(self._definition, self._start(given, run_id)))
        return None

    def _start(
        self, given: Start, run_id: str, rerun_of: str | None = None, others: Sequence[str] = ()
    ) -> Start:
        in_row = self._attributes_in(as_fields(cast(Json, given.input)))
        return replace(
            given,
            run_id=run_id,
            attributes={**in_row, **self._settings.attributes},
            pool=self.id,
            placement=self._settings.placement,
            rerun_of=rerun_of,
            fresh_since=self._fresh_since,
            replies_of=tuple(other for other in others if other != rerun_of),
        )

    def _submit(
        self, db: Connection, entry: RowEntry, run_id: str, given: Start, others: list[str]
    ) -> RowResult | None:
        """`others` are the row's other runs, oldest first. A result means that it cannot start yet."""
        definition, settings = self._definition, self._settings
        if others and (waiting := register.supersede(db, others)):
            return waiting
        if not (row := runs.find(db, run_id)):
            latest = entry.earlier if entry.earlier in others else next(reversed(others), None)
            input = as_fields(cast(Json, given.input))
            rerun_of = register.worth_reusing(db, latest, input, in_place=latest == entry.earlier)
            stored.submit(db, definition, self._start(given, run_id, rerun_of, others))
        elif row.definition != runs.hash_of(definition.frozen):  # its own budget may be another now
            runs.set_budget(db, run_id, nano_budget(definition.budget))
        if row and others:
            batches.offer_replies(db, run_id, others)
        if row and row.placement and not settings.placement and row.status != Status.RUNNING:
            # It is to execute here, and a worker would take it away in the middle of a call.
            runs.set_placement(db, run_id, None)
        batches.set_run(db, self.id, entry.number, run_id)
        return None

    def _columns_for(self, attributes: set[str]) -> list[str]:
        open = attributes - self._settings.attributes.keys()
        return sorted(name for name in open if spellings(name, self._rows.fields))

    def _attributes_in(self, row: JsonObject) -> JsonObject:
        names = (*self._attribute_columns, *self._cache_columns)
        cells = {name: row[found] for name in names for found in spellings(name, row)[:1]}
        return {name: cell.strip() if isinstance(cell, str) else cell for name, cell in cells.items()}

    def _record(self, number: int, result: RowResult) -> None:
        self.tally.statuses[result.status] += 1
        self.tally.queued += bool(result.queued)
        self.tally.bases.add(result.basis)
        self._spool.record(number, result)

    def _replace(self, number: int, result: RowResult) -> None:
        before = self._spool.result(number)
        self.tally.statuses[before.status] -= 1
        self.tally.queued -= bool(before.queued)
        self.tally.spent += result.cost - before.cost
        self._record(number, result)

    def _count_spend(self, db: Connection) -> None:
        balance = accounts.balance(db, Account.of_pool(self.id))
        self.tally.budget, self.tally.spent = balance.limit, balance.spent
        self.tally.jobs = jobs.of_pool(db, self.id)
        self.tally.unsent = unsent.totals_of_batch(db, self.id)
        self.tally.warnings = [
            f"{row.step}: every call went to the teacher, because {tally.trouble}"
            for row, tally in standings(db, self.workflow_id)
            if tally.trouble and row.used_at >= self.tally.began
        ]


class InProcess:
    """The `Execute` for this process. It can also start a run that is not stored yet, which costs less."""

    def __init__(self, store: Store, listener: Listener | None = None) -> None:
        self._store, self._listener = store, listener

    async def __call__(self, run_id: str, definition: Definition) -> RunResult:
        while True:
            with contextlib.suppress(runs.RunBusy):  # someone has resumed or approved it elsewhere
                return await self.new_run().resume(run_id, definition=definition)
            await asyncio.sleep(POLL_S)

    def new_run(self) -> Run:
        (run := Run(self._store, self._listener)).tends_jobs = False
        return run

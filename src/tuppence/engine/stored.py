"""A run as the store has it, and what any process can do to one that it does not own."""

from dataclasses import dataclass, replace
from functools import cached_property

from tuppence.engine import notices
from tuppence.engine.progress import Progress
from tuppence.engine.results import RunResult, result_of
from tuppence.engine.start import Start, nano_budget, refuse_unpriced
from tuppence.errors import UsageError
from tuppence.events import Entry, RunCreated, RunResumed, RunStopped
from tuppence.money import to_usd
from tuppence.status import ENDED, Status
from tuppence.store import ownership, waits
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, inbox, runs
from tuppence.store.history.runs import RunRow
from tuppence.store.spending import jobs, unsettled
from tuppence.store.spending.unsettled import Unsettled
from tuppence.store.waits import Awaited
from tuppence.workflow.definition import Definition
from tuppence.workflow.templates import names_in_expression


@dataclass
class StoredRun:
    row: RunRow
    frozen: str
    events: list[Entry]  # a request has only its last message here. `events.read` gives them whole
    unsettled: Unsettled

    @classmethod
    def load(cls, db: Connection, run_id: str) -> "StoredRun":
        row = runs.get(db, run_id)
        return cls(
            row,
            runs.definition(db, row.definition),
            list(events.read_abridged(db, run_id)),
            unsettled.calls(db, run_id),
        )

    @cached_property
    def definition(self) -> Definition:
        return Definition.thaw(self.frozen)

    @cached_property
    def progress(self) -> Progress:
        progress = Progress(self.events)
        if self.row.status == Status.INTERRUPTED:
            progress.interrupt()
            progress.count_lost(self.unsettled.lost)
        progress.status = self.row.status
        return progress

    @property
    def waits_for_a_job(self) -> bool:
        """Going on from there is no `resume` of steps that have failed, or two might take turns for ever."""
        stops = (entry.event for entry in reversed(self.events) if isinstance(entry.event, RunStopped))
        return next((stop.queued and stop.status is Status.WAITING for stop in stops), False)

    def result(self) -> RunResult:
        return result_of(self.row.id, self.definition, self.progress)

    def again(self, definition: Definition, budget: float | None = None, ask_again: bool = False) -> Start:
        """The start of a rerun. A budget that was given to this run itself carries over."""
        created, own = self.progress.created, self.row.budget
        if budget is None and own is not None and own != nano_budget(self.definition.budget):
            budget = to_usd(own)
        return Start(
            created.input,
            budget=budget,
            variables={name: v for name, v in created.variables.items() if name in definition.variables},
            attributes=created.attributes,
            history=created.history or None,
            rerun_of=self.row.id,
            ask_again=ask_again,
            now=created.now or self.row.created_at,
            last_message=created.last_message,
        )


def definition_of(db: Connection, row: RunRow) -> Definition:
    """The workflow that a run was made with, read without its events."""
    return Definition.thaw(runs.definition(db, row.definition))


def submit(db: Connection, definition: Definition, start: Start) -> str:
    """Store a run as pending, for whoever resumes it."""
    if start.rerun_of and not start.now and (earlier := runs.find(db, start.rerun_of)):
        first = next(events.read(db, earlier.id, limit=1)).event  # or its prompts would differ
        assert isinstance(first, RunCreated)
        start = replace(start, now=first.now or earlier.created_at, last_message=first.last_message)
    row, created, *_ = new = start.rows(definition, Status.PENDING)
    runs.create(db, row, definition.frozen)
    new.join(db)
    events.append(db, row.id, "", created)
    return row.id


def revise(db: Connection, stored: StoredRun, definition: Definition | None, budget: int | None) -> StoredRun:
    """Give a run that is to go on a newer definition of the same steps, or a new total budget."""

    def outline(of: Definition) -> object:
        # Finished items are known by their number, so a list must stay as it was.
        return of.id, {
            place: (
                step.kind,
                set(step.depends_on),
                step.for_each,
                [*map(owner.variables.get, sorted(names_in_expression(step.for_each)))],
            )
            for place, step, owner in of.walk()
        }

    run_id = stored.row.id
    if definition and definition.frozen != stored.frozen:
        if outline(definition) != outline(stored.definition):
            raise UsageError(
                f"run {run_id} was made by a workflow with other steps or items. Rerun it instead"
            )
        runs.set_definition(db, run_id, definition.frozen)
        if budget is None and stored.row.budget == nano_budget(stored.definition.budget):
            budget = nano_budget(definition.budget)
    if budget is None:
        return stored
    refuse_unpriced(definition or stored.definition)
    runs.set_budget(db, run_id, budget)
    return replace(stored, row=stored.row._replace(budget=budget))


def requeue(db: Connection, row: RunRow, placement: str) -> None:
    """Make a run that nobody is executing pending again, for whoever serves `placement`."""
    if row.owner:
        ownership.evict(db, row.id)
    inbox.remove_cancel(db, row.id)
    runs.set_pending(db, row.id)
    runs.set_placement(db, row.id, placement)


def resume_at(db: Connection, row: RunRow, placement: str, budget_given: bool = False) -> None:
    """`requeue`, with the steps that have failed to be tried again."""
    requeue(db, row, placement)
    note_resume(db, row.id, budget_given)


def note_resume(db: Connection, run_id: str, budget_given: bool) -> Entry:
    return events.append(db, run_id, "", RunResumed(budget_given))


def cancel(db: Connection, run_id: str) -> Status:
    """Stop a run, or ask its owner to. Returns its status: `running` until the owner has heard."""
    stored = StoredRun.load(db, run_id)
    status = stored.row.status
    if status == Status.RUNNING:
        inbox.post_cancel(db, run_id)
    if status in (Status.RUNNING, *ENDED):
        return status
    end(db, stored, Status.CANCELLED)
    waits.schedule(db, Awaited.JOB, [job.id for job in jobs.of_run(db, run_id)])  # it may be unwanted now
    return Status.CANCELLED


def end(db: Connection, stored: StoredRun, status: Status, error: str | None = None) -> None:
    """Stop a run that nobody is executing."""
    ownership.evict(db, run_id := stored.row.id)
    events.append(db, run_id, "", RunStopped(status, None, error, unattended=True))
    ownership.release(db, run_id, status, error, stored.progress.duration)
    try:
        to = notices.recipients(stored.definition, stored.progress) if status is Status.FAILED else None
    except Exception:  # what has failed the run may be that this version cannot read its definition
        return
    if to:
        notices.run_failed(db, to, run_id, error)

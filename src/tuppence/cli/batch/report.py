"""What `batch` says when it has stopped: how the rows stand, and what to do next."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tuppence.batch.batch import Batch
from tuppence.cli import options as o
from tuppence.cli.display import jobs
from tuppence.cli.runs.driving import EXIT_CODES
from tuppence.cli.terminal import cost, counted, one_line, say, say_json, unsent_line, warn
from tuppence.money import dollars, to_usd
from tuppence.status import Status
from tuppence.store.spending.accounts import AccountKind

_SHOWN = 5  # rows of each status


def report(batch: Batch, out: Path, db: str | None, as_json: bool, interrupted: bool, fresh: bool) -> int:
    """Returns the exit code."""
    tally = batch.tally
    counts = dict((+tally.statuses).most_common())
    worst = next(
        (s for s in (Status.OVER_BUDGET, Status.FAILED, Status.CANCELLED, Status.WAITING) if s in counts),
        Status.COMPLETED,
    )
    cause = Status.WAITING if tally.queued else tally.stopped_by.status if tally.stopped_by else worst
    status = Status.CANCELLED if interrupted else cause
    if as_json:
        say_json(
            {
                "batch_id": batch.id,
                "workflow_id": batch.workflow_id,
                "status": status,
                "error": tally.stopped_by.error if tally.stopped_by else None,
                "out": str(out) if batch.written else None,
                "rows": tally.rows,
                "statuses": counts,
                "already_done": tally.reused,
                "cost_usd": to_usd(tally.spent),
                "new_cost_usd": to_usd(tally.spent - tally.spent_before),
                "cost_basis": tally.money.basis,
                "unsent": [total.to_json() for total in tally.unsent],
                "budget_usd": None if tally.budget is None else to_usd(tally.budget),
                "jobs": list(map(jobs.as_json, tally.jobs)),
            }
        )
    elif batch.written:
        listed = ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in counts.items())
        spent = cost(tally.money)
        spent += "" if tally.budget is None else f" of {dollars(tally.budget)}"
        spent += f" ({dollars(tally.spent - tally.spent_before)} this time)" if tally.spent_before else ""
        say(f"Wrote {counted(tally.rows, 'row')} to {out}: {listed}. Spent: {spent}")
        for total in tally.unsent:
            say(unsent_line(total))
    for warning in tally.warnings:
        warn(f"warning: {one_line(warning, 600)}")
    if interrupted:
        warn("Stopped. Run the same command again to go on.")
    else:
        for line in _advice(batch, db):
            warn(line)
    if fresh and status != Status.COMPLETED:
        warn("Leave out --fresh next time, or the batch starts anew and pays for every row again.")
    return EXIT_CODES.get(status, 1)


def _advice(batch: Batch, db: str | None) -> Iterator[str]:
    tally, cause = batch.tally, batch.tally.stopped_by
    if tally.queued:
        yield from _waiting(batch, db)
    elif cause and cause.shared_budget:
        yield f"Stopped: {cause.error}."
        if cause.shared_budget == AccountKind.POOL:
            yield "Run the command again with a larger --budget, which is the total for the whole batch."
        # A row that cost nothing had its answers from elsewhere, and the others have not.
        if paid := [row.cost for _, row in batch.results() if row.status == Status.COMPLETED and row.cost]:
            rest = sum(paid) * (tally.rows - tally.statuses[Status.COMPLETED]) // len(paid)
            yield f"At the cost so far, the other rows need about {dollars(rest)} more."
    elif cause:
        yield f"Stopped early, because no row from anywhere in the file gets through: {cause.error}"
        yield "Put that right, and run the same command again."
    else:
        over = "Raise the workflow's `budget`, which is for each row, and run this again."
        if tally.statuses[Status.OVER_BUDGET] and any(result.shared_budget for _, result in batch.results()):
            over = "Run the same command again once those budgets have reset, or you have raised them."
        for status, next_step in (
            (Status.OVER_BUDGET, over),
            (Status.FAILED, "Run the same command again to retry only the rows that failed."),
            (Status.CANCELLED, "Run the same command again to go on with them."),
            (
                Status.WAITING,
                f"`{o.command('approvals', db)}` lists them. Approve or reject them, then run the same "
                "command again to update the results.",
            ),
        ):
            if number := tally.statuses[status]:
                yield f"{counted(number, 'row')} {status.replace('_', ' ')}:"
                yield from _examples(batch, status, db)
                yield from [f"  and {number - _SHOWN:,} more; see the results"] if number > _SHOWN else []
                yield next_step


def _waiting(batch: Batch, db: str | None) -> Iterator[str]:
    tally = batch.tally
    yield f"Waiting for batch jobs, which can take a day: {counted(tally.queued, 'row')}."
    yield from jobs.lines(tally.jobs)
    if earlier := sum(1 for _, result in batch.results() if result.queued and not result.run_id):
        yield f"Calls from before your edit are reused where they still fit: {counted(earlier, 'row')}."
    if pending := tally.statuses[Status.PENDING]:
        yield f"Not begun, for lack of room in the budget: {counted(pending, 'row')}."
    if failed := tally.statuses[Status.FAILED]:
        yield f"{counted(failed, 'row')} failed, and can be retried once no row waits:"
        yield from _examples(batch, Status.FAILED, db)
    yield "Run the same command again to pick up the answers, or add --wait to stay until they come."
    yield f"To cancel the jobs: {o.command(f'cancel {batch.id}', db)}"


def _examples(batch: Batch, status: str, db: str | None) -> Iterator[str]:
    for place, result in islice((row for row in batch.results() if row[1].status == status), _SHOWN):
        text, place = result.error or status, one_line(place, 200)
        if result.approval:
            step, request = result.approval
            approve = o.command(f"approve {result.run_id} {request}", db)
            yield f"  {place}: {step} waits for approval: {approve}"
        elif text.startswith(f"{place} "):  # a file's refusal has its name
            yield f"  {one_line(text, 300)}"
        else:
            yield f"  {place}: {one_line(text, 300)}" + (f" (run {result.run_id})" * bool(result.run_id))

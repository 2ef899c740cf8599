"""Commands on requests for approval."""

import asyncio
import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tuppence.cli import options as o
from tuppence.cli.terminal import counted, local_time, one_line, say, say_json, table, warn
from tuppence.errors import UsageError

if TYPE_CHECKING:
    from tuppence.engine.approvals.listing import WaitingRequest
    from tuppence.store.store import Store

Request = Annotated[
    str, Argument(metavar="STEP", help="The request's id, or its step's if that has asked once.")
]
Comment = Annotated[str, Option(metavar="TEXT", help="Kept with the decision, and readable by later steps.")]

_OVERDUE_SHOWN = 5


def approvals(
    workflow: o.WorkflowId = None,
    limit: Annotated[int, Option(min=1, max=10**9, metavar="N", help="How many to list.")] = 1000,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """List the requests that wait for a person, the oldest first."""
    from tuppence.engine.approvals.listing import waiting
    from tuppence.store import notifications
    from tuppence.store.database.backend import Connection
    from tuppence.store.store import open_store

    def read(tx: Connection) -> "tuple[list[WaitingRequest], list[str]]":
        in_time, late = [], []
        for one in waiting(tx, workflow, overdue=True):
            if one.request.is_overdue:
                late.append(one.run.id)
            else:
                in_time.append(one)
            if len(in_time) > limit:
                break
        return in_time, list(dict.fromkeys(late))

    with open_store(o.existing(db)) as store:
        found, late = store.read_sync(read)
        if store.read_sync(lambda tx: notifications.due_by(tx, time.time())):
            asyncio.run(_deliver(store))
    if as_json:
        say_json([one.to_json() for one in found[:limit]])
    elif found:
        header = ["run", "request", "step", "asked", "times out", "input", "question", "value"]
        say(table(header, map(_cells, found[:limit])))
        warn(f"\nDecide with: {o.command('approve RUN REQUEST [--set FIELD=VALUE]', db)}, or with reject")
    else:
        warn("Nothing waits for approval.")
    if len(found) > limit:
        warn(f"More than {limit:,} wait. --limit lists more.")
    if late:
        warn(f"The timeout has passed in {counted(len(late), 'run')}. To carry on, run the batch again, or:")
        warn("\n".join(f"  {o.command(f'resume {id}', db)}" for id in late[:_OVERDUE_SHOWN]))


async def _deliver(store: "Store") -> None:
    from tuppence.engine.background import sweeping

    async with sweeping(store):
        pass


def _cells(one: "WaitingRequest") -> list[str]:
    from tuppence.workflow.values import to_text

    request = one.request
    asked, ends = (local_time(at) if at else "" for at in (request.asked_at, request.deadline))
    value = one_line(to_text(request.edit["value"]), 60) if request.edit else ""
    given, question = one_line(one.run.input_preview, 40), one_line(request.text, 40)
    return [one.run.id, request.id, request.path, asked, ends, given, question, value]


def approve(
    run_id: o.RunId,
    step: Request,
    fields: Annotated[
        list[str] | None,
        Option("--set", metavar="FIELD=VALUE", help="Correct a field, such as total or lines.0.amount."),
    ] = None,
    value: Annotated[
        str | None, Option(metavar="TEXT_OR_JSON", help="Replace the whole value that is under review.")
    ] = None,
    comment: Comment = "",
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Approve a request, with any corrections, and carry the run on."""
    from tuppence.cli.runs.driving import Driver
    from tuppence.engine.approvals.deciding import Review
    from tuppence.store.quality.feedback import local_user

    o.load_env(env_file)
    if len(given := o.pairs("--set", fields)) < len(set(fields or ())):
        raise UsageError("--set gives one field two values. Keep the one that you mean")
    review = Review(True, o.typed(comment), local_user(), "command", given, o.typed_if_given(value))
    Driver(o.existing(db), as_json, quiet).report(lambda run: run.decide(run_id, step, review))


def reject(
    run_id: o.RunId,
    step: Request,
    comment: Comment = "",
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Reject a request. Nothing that depends on it runs."""
    from tuppence.cli.runs.driving import Driver
    from tuppence.engine.approvals.deciding import Review
    from tuppence.store.quality.feedback import local_user

    o.load_env(env_file)
    review = Review(False, o.typed(comment), local_user(), "command")
    Driver(o.existing(db), as_json, quiet).report(lambda run: run.decide(run_id, step, review))

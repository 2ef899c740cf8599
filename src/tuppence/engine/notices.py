"""What a run tells the webhooks of `notify`. A replay tells them nothing."""

import time
from collections.abc import Sequence

from tuppence.engine.progress import Progress
from tuppence.events import ApprovalRequested
from tuppence.json_types import JsonObject
from tuppence.store import notifications
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs
from tuppence.store.notifications import Notice, Recipient, shortened
from tuppence.store.texts import iso_time
from tuppence.workflow.definition import Definition


def recipients(definition: Definition, progress: Progress) -> list[Recipient]:
    return [] if progress.created.replay else notifications.recipients(definition.notify)


def approval_waits(
    db: Connection, to: Sequence[Recipient], run_id: str, path: str, asked: ApprovalRequested
) -> None:
    row, question = runs.get(db, run_id), shortened(asked.text.strip())
    lines = [f"{row.workflow}: {path} waits for approval.", question, f"tuppence approve {run_id} {asked.id}"]
    if asked.deadline:
        until = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(asked.deadline))
        outcome = "approved" if asked.on_timeout == "approve" else "rejected"
        lines.append(f"If nobody decides by {until}, it is {outcome}.")
    data: JsonObject = {
        "workflow_id": row.workflow,
        "run_id": run_id,
        "id": asked.id,
        "step": path,
        "text": question,
        "deadline": iso_time(asked.deadline) if asked.deadline else None,
    }
    identity = [run_id, row.created_at, asked.id]
    notifications.add(
        db, to, Notice("approval.waiting", identity, row.workflow, "\n".join(lines), data, run_id, row.pool)
    )


def run_failed(
    db: Connection, to: Sequence[Recipient], run_id: str, error: str | None, is_final: bool = False
) -> None:
    """A failure that `is_final` comes again at each resume, with nothing tried, and is told of only once."""
    row, error = runs.get(db, run_id), shortened(error or "")
    identity = [run_id, row.created_at, None if is_final else row.epoch]
    text = f"{row.workflow}: run {run_id} failed.\n{error}"
    data: JsonObject = {"workflow_id": row.workflow, "run_id": run_id, "error": error}
    notifications.add(db, to, Notice("run.failed", identity, row.workflow, text, data, run_id, row.pool))


def failed_only_by_rejection(progress: Progress) -> bool:
    failed = [step for step in progress.steps.values() if step.given_up and not (step.final or step.parts)]
    return bool(failed) and all(step.rejected for step in failed)

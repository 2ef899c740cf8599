"""What waits for a person, over all runs."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from tuppence.engine.progress import ApprovalRequest
from tuppence.engine.results import is_open
from tuppence.engine.stored import StoredRun
from tuppence.json_types import JsonObject
from tuppence.store import activity
from tuppence.store.database.backend import Connection
from tuppence.store.history import inbox
from tuppence.store.history.runs import RunRow
from tuppence.store.texts import iso_time

_AT_ONCE = 200  # runs


class WaitingRequest(NamedTuple):
    run: RunRow
    request: ApprovalRequest  # its `edit` has the value and the schema

    def to_json(self) -> JsonObject:
        run, request, edit = self.run, self.request, self.request.edit
        return {
            "run_id": run.id,
            "workflow_id": run.workflow,
            "id": request.id,
            "step": request.path,
            "text": request.text,
            "value": edit["value"] if edit else None,
            "schema": edit["schema"] if edit else None,
            "asked_at": iso_time(request.asked_at),
            "deadline": iso_time(request.deadline) if request.deadline else None,
            "on_timeout": request.on_timeout if request.deadline else None,
        }


def waiting(db: Connection, workflow: str | None = None, overdue: bool = False) -> Iterator[WaitingRequest]:
    """The requests that a person can still decide, those of the oldest run first. Runs are read as needed.

    With `overdue`, also those that have timed out, and whose run nobody has carried on.
    """
    for offset in count(0, _AT_ONCE):
        if not (rows := activity.asking(db, _AT_ONCE, offset, workflow)):
            return
        for row in rows:
            progress, unread = StoredRun.load(db, row.id).progress, inbox.read(db, row.id).decisions
            for id, request in progress.requests.items():
                if is_open(progress, id) and (overdue if request.is_overdue else id not in unread):
                    yield WaitingRequest(row, request)

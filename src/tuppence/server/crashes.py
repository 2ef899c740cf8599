"""Runs that were being executed when a server died. One of them may be what kills it, at every start."""

from tuppence.engine import stored
from tuppence.store import events, runs
from tuppence.store.backend import Connection

SUSPECT = 3  # crashes in a row. Such runs take turns, so that the next crash counts against only one of them
DEADLY = 5


def in_a_row(db: Connection, run_id: str) -> int:
    """How often an unattended run has been started since it last stopped or completed a step."""
    count = 0
    for event in events.read(db, run_id):
        if event.type == "run_started":
            count += 1
        elif event.type == "run_stopped" or (
            event.type == "step_finished" and event.data["status"] == "completed"
        ):
            count = 0
    return count


def give_up(db: Connection, run_id: str) -> str | None:
    """Fail a deadly run, and give its error. None if it has been taken up or stopped meanwhile."""
    if runs.get(db, run_id).status != "interrupted" or (count := in_a_row(db, run_id)) < DEADLY:
        return None
    found = stored.Stored.load(db, run_id)
    at = next((event.step for event in reversed(found.events) if event.type == "step_started"), "its start")
    error = (
        f"the server died {count} times in a row while this run was at {at}. Look for a function that uses "
        "up the memory or ends the process, and then resume"
    )
    stored.end(db, found, "failed", error)
    return error

"""The calls that came through a gateway or were traced, by the ids that their apps were given."""

import re
import time
from typing import NamedTuple

from tuppence.store.database.backend import Connection

# As `spans.call_id` makes it for a gateway, or `traced_id`.
_ID = re.compile(r"[\da-f]{1,16}-(call|span)-[\da-f]{32}-[\da-f]{16}")
_TRACER_DUE_S = 600.0  # after a traced call's start
_SPAN_DUE_S = 10.0  # after a call's end. A span that is later than this was lost, or has been pruned


class AppCall(NamedTuple):
    call_id: str
    trace_id: str
    app: str
    step: str
    started_at: float
    error: str | None
    labels: str  # its attributes, as JSON
    key_name: str | None


COLUMNS = ", ".join(AppCall._fields)


def is_id(id: str) -> bool:
    return bool(_ID.fullmatch(id))


def traced_id(trace_id: str, span_id: str, started_at: float) -> str | None:
    """None for ids that are not OpenTelemetry's. It is the ledger's id, with hyphens to suit a URL."""
    id = f"{round(started_at * 1e6):x}-span-{trace_id}-{span_id}"
    return id if is_id(id) else None


def is_traced(id: str) -> bool:
    return "-span-" in id


def in_ledger(id: str) -> str:
    return id.replace("-", " ") if is_traced(id) else id


def find(db: Connection, id: str) -> AppCall | None:
    row = is_id(id) and db.execute(f"SELECT {COLUMNS} FROM spans WHERE call_id = ?", (id,)).fetchone()
    return AppCall(*row) if row else None


def of_span(db: Connection, trace: int, span_id: str) -> AppCall | None:
    query = f"SELECT {COLUMNS} FROM spans WHERE trace = ? AND id = ? AND call_id IS NOT NULL"
    return AppCall(*row) if (row := db.execute(query, (trace, span_id)).fetchone()) else None


def is_under_way(db: Connection, id: str) -> bool:
    """Whether a call has begun, and its span is still to come."""
    if not is_id(id) or find(db, id):
        return False
    if is_traced(id):  # the store knows nothing of it until its span arrives
        return abs(time.time() - int(id.partition("-")[0], 16) / 1e6) < _TRACER_DUE_S
    query = (
        "SELECT 1 FROM holds WHERE id = ? "
        "UNION ALL SELECT 1 FROM calls WHERE id = ? AND started_at + duration > ? "
        "UNION ALL SELECT 1 FROM unsent_calls WHERE id = ? AND started_at > ?"
    )
    return bool(db.execute(query, (id, *(id, time.time() - _SPAN_DUE_S) * 2)).fetchall())

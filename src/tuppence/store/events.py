"""The events of a run, as rows. docs/reference/store.md lists their types and data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tuppence.store.backend import Connection
from tuppence.store.texts import pack, unpack


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run. `step` is the step's path, or empty for the run itself."""

    run_id: str
    type: str
    step: str
    data: dict[str, Any]
    at: float


def insert(db: Connection, run_id: str, last_seq: int, events: Sequence[tuple[Event, str]]) -> None:
    """Add events, each with its data already as JSON."""
    rows = [
        (run_id, seq, event.at, event.type, event.step, pack(db, run_id, data))
        for seq, (event, data) in enumerate(events, last_seq + 1)
    ]
    db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)


def last_seq(db: Connection, run_id: str) -> int:
    return db.execute("SELECT max(seq) FROM events WHERE run_id = ?", (run_id,)).fetchone()[0] or 0


def read(db: Connection, run_id: str, after: int = 0, limit: int = 2**62) -> Iterator[Event]:
    """A run's events in order. They are numbered from 1 with no gaps, so `after` is a count."""
    rows = db.execute(
        "SELECT type, path, data, at FROM events WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT ?",
        (run_id, after, limit),
    ).fetchall()
    return (Event(run_id, type, path, unpack(db, data), at) for type, path, data, at in rows)


def read_replies(db: Connection, run_id: str) -> list[Event]:
    """The events that hold a model's reply."""
    return [event for event in read(db, run_id) if event.type == "call_finished" and "reply" in event.data]

"""The events of a run, as rows."""

import time
from collections.abc import Iterator, Sequence
from operator import itemgetter

from tuppence.events import (
    AttemptFailed,
    BaseEvent,
    CallFinished,
    CallStarted,
    Entry,
    RunCreated,
    StepFinished,
    parse_event,
)
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_all, insert_into
from tuppence.store.database.overlap import holding_run, holding_runs
from tuppence.store.texts import dumps, pack, unpack

Unwritten = tuple[float, str, str, str]  # the time, type and path of an event, and its data as JSON
EventRow = tuple[str, int, float, str, str, str]

_PAGE = 500
_INSERT = insert_into("events", ("run_id", "seq", "at", "type", "path", "data"))


def unwritten(entry: Entry) -> Unwritten:
    return entry.at, entry.event.type, entry.step, dumps(entry.event.to_data())


def rows(db: Connection, run_id: str, after: int, new: Sequence[Unwritten]) -> list[EventRow]:
    return [
        (run_id, seq, at, type, path, pack(db, run_id, data))
        for seq, (at, type, path, data) in enumerate(new, after + 1)
    ]


def insert(db: Connection, rows: Sequence[EventRow]) -> None:
    insert_all(holding_runs(db, map(itemgetter(0), rows)), _INSERT, rows)


def append(db: Connection, run_id: str, path: str, event: BaseEvent) -> Entry:
    """Add an event to a run that nobody is executing."""
    entry = Entry(run_id, path, event, time.time())
    insert(db, rows(db, run_id, last_seq(db, run_id), [unwritten(entry)]))
    return entry


def last_seq(db: Connection, run_id: str) -> int:
    query = "SELECT max(seq) FROM events WHERE run_id = ?"
    return holding_run(db, run_id).execute(query, (run_id,)).fetchone()[0] or 0


def read(db: Connection, run_id: str, after: int = 0, limit: int = 2**62) -> Iterator[Entry]:
    """A run's events in order. They are numbered from 1 with no gaps, so `after` is a count."""
    query = "SELECT type, path, data, at FROM events WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT ?"
    for start in range(after, after + limit, _PAGE):
        page = run_id, start, min(_PAGE, after + limit - start)
        rows = holding_run(db, run_id).execute(query, page).fetchall()
        for type, path, data, at in rows:
            yield Entry(run_id, path, parse_event(type, unpack(db, data)), at)
        if len(rows) < _PAGE:
            return


def created(db: Connection, run_id: str) -> RunCreated | None:
    """A run's first event. None if there is no such run."""
    first = next(read(db, run_id, limit=1), None)
    return first.event if first and isinstance(first.event, RunCreated) else None


def read_abridged(db: Connection, run_id: str) -> Iterator[Entry]:
    """With only the last message of each request, since each turn of a tool loop repeats all before it."""
    for entry in read(db, run_id):
        if isinstance(entry.event, CallStarted) and entry.event.request:
            del entry.event.request["messages"][:-1]
        yield entry


def read_replies(db: Connection, run_id: str, drops: bool = False) -> list[Entry]:
    """The events that hold a model's reply and, with `drops`, those that discard one."""
    return [
        entry
        for entry in read(db, run_id)
        if (isinstance(entry.event, CallFinished) and entry.event.reply)
        or (drops and isinstance(entry.event, AttemptFailed | StepFinished) and entry.event.dropped)
    ]

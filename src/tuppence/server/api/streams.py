"""Server-sent events. They are read from the store, so any process may be executing the run."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from functools import partial

from starlette.responses import StreamingResponse

from tuppence.errors import TuppenceError, UsageError
from tuppence.events import Entry, Loading, TextStreamed
from tuppence.server.service import POLL_S, Service
from tuppence.store.clients.keys import NamedKey, still_works
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, runs
from tuppence.store.history.runs import RunRow
from tuppence.store.texts import dumps

KEEP_ALIVE, KEEP_ALIVE_S = ": keep-alive\n\n", 15.0
GATHER_S = 0.03  # events that come this close together share one read
PAGE, PAGE_BYTES = 500, 2**20  # events read at a time, and the size at which they end early
MAX_LIVE = 10_000  # a client that falls further behind loses live text, which the stored reply repeats


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, frames: AsyncIterator[str], headers: Mapping[str, str] | None = None) -> None:
        super().__init__(frames, headers={"X-Accel-Buffering": "no", **(headers or {})})


async def follow(service: Service, run_id: str, after: int, key: NamedKey | None) -> AsyncIterator[str]:
    """A run's events, until it stops or `key` no longer works."""
    live: deque[Entry] = deque(maxlen=MAX_LIVE)
    news, spoke_at = asyncio.Event(), time.monotonic()

    def hear(entry: Entry) -> None:
        if isinstance(entry.event, TextStreamed | Loading):
            live.append(entry)
        news.set()

    # If the store fails the stream ends, and the client connects again with the last id that it saw.
    with service.listening(run_id, hear), contextlib.suppress(TuppenceError):
        while True:
            news.clear()
            read_at = time.time()
            async with service.reading:
                row, page, caught_up = await service.store.read(
                    partial(_read, run_id=run_id, after=after, key=key)
                )
            frames, after = _numbered(page, after, live), after + len(page)
            page.clear()
            if caught_up:
                frames += _live_until(live, read_at)  # what came later may follow an event not yet read
            if frames or time.monotonic() > spoke_at + KEEP_ALIVE_S:
                yield _emptied(frames) or KEEP_ALIVE
                spoke_at = time.monotonic()
            if caught_up:
                if not service.goes_on(row):
                    return
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), POLL_S)
                await asyncio.sleep(GATHER_S)


def _read(
    db: Connection, run_id: str, after: int, key: NamedKey | None
) -> tuple[RunRow, list[tuple[float, str]], bool]:
    """The run, its next events' times and frames, and whether those are its last so far."""
    if not still_works(db, key):
        raise UsageError("the key no longer works")
    row, page, size = runs.get(db, run_id), [], 0
    for entry in events.read(db, run_id, after, PAGE):
        page.append((entry.at, frame := _frame(entry)))
        if (size := size + len(frame)) > PAGE_BYTES:
            return row, page, False
    return row, page, len(page) < PAGE


def _numbered(page: list[tuple[float, str]], after: int, live: deque[Entry]) -> list[str]:
    frames = []
    for id, (at, frame) in enumerate(page, after + 1):
        frames += [*_live_until(live, at), f"id: {id}\n", frame]
    return frames


def _emptied(frames: list[str]) -> str:
    """Joins the frames and clears the list, so that a client which stalls keeps only one copy in memory."""
    text = "".join(frames)
    frames.clear()
    return text


def _live_until(live: deque[Entry], at: float) -> list[str]:
    frames = []
    while live and live[0].at <= at:
        frames.append(_frame(live.popleft()))
    return frames


def _frame(entry: Entry) -> str:
    event = entry.public()
    data = {"type": event.type, "step": event.step, "at": event.at, "data": event.data}
    return f"event: {event.type}\ndata: {dumps(data)}\n\n"

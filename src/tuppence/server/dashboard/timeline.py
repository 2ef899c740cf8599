"""A run's events, folded for its page. It holds no prompt or output, only where each is in the journal.

The latest few are kept, so that a page that follows a long run reads only the events that are new.
"""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuppence import events as e
from tuppence.engine.progress import Progress, StepProgress, is_sign_of_life
from tuppence.engine.results import is_open
from tuppence.engine.stored import definition_of
from tuppence.events import Entry, Verdict
from tuppence.files import references
from tuppence.json_types import JsonObject
from tuppence.status import ENDED, Status
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, inbox
from tuppence.store.history.runs import RunRow
from tuppence.store.spending import unsettled
from tuppence.store.spending.unsettled import Unsettled
from tuppence.workflow.definition import Definition

_KEPT, _KEPT_STEPS = 32, 200_000
_PAGE = 2000  # events read at a time


class ShownApproval(NamedTuple):
    """A request for approval."""

    id: str
    path: str
    text: str
    number: int  # of its event
    decision: Verdict | None
    open: bool  # it still needs a person
    edit: e.Editable | None
    deadline: float | None
    on_timeout: str | None

    @property
    def question(self) -> str:
        """Its text, with each file's name in place of the reference."""
        return references.split(self.text)[0]

    @property
    def files(self) -> list[JsonObject]:
        """Those that its text names."""
        return references.split(self.text)[1]


class RunTimeline:
    row: RunRow
    definition: Definition
    unsettled: Unsettled

    def __init__(self) -> None:
        self.progress = Progress()
        self.numbers: dict[str, list[int]] = defaultdict(list)  # each path's events, but for `ends`
        self.ends: dict[int, int] = {}  # for the event that starts a call, the one that finishes it
        self.models: dict[str, list[str]] = defaultdict(list)  # of each path's calls
        self._open: dict[tuple[object, ...], int] = {}
        self.times: dict[str, tuple[float, float]] = {}  # each path's first start and last end, by `clock`
        self._asked: dict[str, int] = {}
        self._read = 0
        self.enough: tuple[int, int] | None = None  # what it last needed, and a budget to finish with

    def catch_up(self, db: Connection, row: RunRow) -> None:
        self.row = row
        self.definition = definition_of(db, row)
        for after in range(self._read, events.last_seq(db, row.id), _PAGE):
            for entry in events.read(db, row.id, after, _PAGE):
                self._apply(entry)

    def is_ahead_of(self, db: Connection, run_id: str) -> bool:
        """A page whose read began later may have brought it past what this read can see."""
        return self._read > events.last_seq(db, run_id)

    def clock(self, at: float) -> float:
        """Seconds into the run, without those for which it was paused."""
        since = self.progress.running_since
        return self.progress.duration + (0 if since is None else max(0, at - since))

    @property
    def elapsed(self) -> float:
        if self.row.status == Status.RUNNING:
            return self.clock(time.time())
        return max([self.progress.duration, *(end for _, end in self.times.values())])

    def status(self, step: StepProgress) -> Status:
        return (
            Status.INTERRUPTED
            if step.status == Status.RUNNING and self.row.status == Status.INTERRUPTED
            else step.status
        )

    def extent(self, step: StepProgress, now: float) -> tuple[float, float] | None:
        times = self.times.get(step.path)
        return (times[0], now) if times and self.status(step) == Status.RUNNING else times

    def requests(self, db: Connection) -> list[ShownApproval]:
        """Every request for approval. A decision lies in the inbox until the run reads it."""
        if not self.progress.requests:
            return []
        unread, ended, found = inbox.read(db, self.row.id).decisions, self.row.status in ENDED, []
        for id, request in self.progress.requests.items():
            decision = request.decision or unread.get(id)
            waits = not (ended or decision) and is_open(self.progress, id)
            terms = request.edit, request.deadline, request.on_timeout
            found.append(
                ShownApproval(id, request.path, request.text, self._asked[id], decision, waits, *terms)
            )
        return found

    def still_shown(
        self, db: Connection, listed: Sequence[ShownApproval], showing: list[list[str]]
    ) -> list[ShownApproval]:
        """`listed`, and the requests whose cards are on the screen, to say what has become of them."""
        ids = {asked.id for asked in listed} | {key[-1] for key in showing if key[0] == self.row.id}
        return [asked for asked in self.requests(db) if asked.id in ids]

    def _apply(self, entry: Entry) -> None:
        self._read += 1
        path, event, call = entry.step, entry.event, _call_of(entry)
        if isinstance(event, e.CallFinished | e.ToolFinished) and call in self._open:
            self.ends[self._open.pop(call)] = self._read
        else:
            self.numbers[path].append(self._read)
        if isinstance(event, e.CallStarted | e.ToolStarted):
            self._open[call] = self._read
        elif isinstance(event, e.ApprovalRequested):
            self._asked[event.id] = self._read
        elif isinstance(event, e.CallFinished) and not event.reused:
            self.models[path].append(event.model)
        self.progress.apply(replace(entry, event=_without_texts(event)))
        now = self.clock(entry.at)
        if isinstance(event, e.StepStarted) or (path in self.times and is_sign_of_life(event)):
            self.times[path] = (self.times.get(path, (now,))[0], now)
        # A step that is stopped with its run has no last event of its own.
        if isinstance(event, e.RunStopped):
            for path, (start, _) in self.times.items():
                if (step := self.progress.steps[path]).status in (Status.CANCELLED, Status.INTERRUPTED):
                    self.times[path] = (start, min(now, start + step.duration))


def _call_of(entry: Entry) -> tuple[object, ...]:
    """What the two events of a model call or a tool call have in common."""
    match entry.event:
        case e.CallStarted(call=call) | e.CallFinished(call=call):
            return entry.step, call
        case e.ToolStarted(key=key, n=n) | e.ToolFinished(key=key, n=n):
            return entry.step, key, n
    return ()


def _without_texts(event: e.BaseEvent) -> e.BaseEvent:
    match event:
        case e.RunCreated():
            return replace(event, input=None, variables={}, history=())
        case e.TurnRecalled():
            return e.TurnRecalled((), {})
        case e.StepFinished():
            return replace(event, output=None, writes=())
        case e.RunStopped():
            return replace(event, output=None, state=None)
    return event


_timelines: dict[tuple[str, float], RunTimeline] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def timeline_of(db: Connection, row: RunRow) -> Iterator[RunTimeline]:
    """It is taken out of the cache while in use, so that no two threads share one."""
    key = (row.id, row.created_at)
    with _lock:
        timeline = _timelines.pop(key, None)
    if not timeline or timeline.is_ahead_of(db, row.id):
        timeline = RunTimeline()
    timeline.catch_up(db, row)
    timeline.unsettled = unsettled.calls(db, row.id)
    timeline.progress.count_lost(timeline.unsettled.lost)
    yield timeline
    if timeline.unsettled.lost:  # their events are still to come, and would be counted again
        return
    with _lock:
        _timelines[key] = timeline
        while len(_timelines) > _KEPT or sum(len(kept.times) for kept in _timelines.values()) > _KEPT_STEPS:
            del _timelines[next(iter(_timelines))]
